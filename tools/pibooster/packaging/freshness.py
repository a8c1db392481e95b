# SPDX-License-Identifier: GPL-2.0-only
"""Refuse to package a Xen or a Linux that lacks security fixes which Debian's has."""

import re
from pathlib import Path

from pibooster import build
from pibooster.build import files, releases, sources
from pibooster.build.apt import Apt
from pibooster.errors import PiBoosterError
from pibooster.host import updates
from pibooster.host.machine import Machine

OPTION = "--allow-missing-fixes"


def check(project: str, release: str, tree: Path | None, *, allow: bool) -> str | None:
    """Raise if the source is older than Debian's, unless that is allowed. Return a warning, if there is one.

    Nothing is compiled.
    """
    version, listed = _of_tree(project, release, tree) if tree else _of_debian(project, release)
    if project == "linux" and not tree and (successor := _successor(release)):
        listed.append(successor)
    # A binary may be published before its source.
    offered = [*listed, *updates.offered(Machine(), project, release)]
    if not offered:
        return f"{tree} was not compared with Debian's security updates, as apt lists none"
    if not (newer := updates.newer(version, offered)):
        return None
    name = sources.NAMES[project]
    origin = f"{tree} holds" if tree else "the newest source that apt could fetch is"
    problem = (
        f"{origin} {name} {version}, but Debian has {newer}. "
        "It LACKS THE SECURITY FIXES made between the two."
    )
    if allow:
        return problem
    raise PiBoosterError(
        f"{problem} Try again when the mirror has the newer source, give that source with --{project}-src, "
        f"or leave {name} out with --only. For a machine that runs nothing untrusted, add {OPTION}."
    )


def _of_debian(project: str, release: str) -> tuple[str, list[str]]:
    found: sources.Source | build.XenBuild | build.LinuxBuild
    if build.may_build():
        found = sources.refresh(project, release)
    elif project == "xen":
        found = build.xen("patched", release, for_lab=False)
    else:
        found = build.linux("patched", release=release)
    return found.version, [found.newest_version]


def _successor(release: str) -> str | None:
    """The backports fix only their newest Linux. Return its version, if that is of a later release."""
    suite = sources.linux_archives(release)[0]
    if not (build.may_build() and suite.endswith("-backports")):
        return None
    newest = Apt(suite).newest("linux-source", source=False)
    return None if newest.startswith(f"{release}.") else newest


def tree_version(tree: Path) -> str:
    """The version of a tree of the user's, in a form that can be compared with Debian's."""
    # Only Debian's changelog tells how many of the stable branch's commits a "-pre" has. Kbuild writes
    # one too, for linux-upstream, which may be out of date.
    debians = re.match(r"(?:xen|linux)[-\d.]* \((\S+)\)", files.read_if_present(tree / "debian/changelog"))
    return debians[1] if debians else updates.as_debian(sources.identify(tree)[2])


def _of_tree(project: str, release: str, tree: Path) -> tuple[str, list[str]]:
    version = tree_version(tree)
    try:
        if project == "xen":
            return version, [Apt(releases.xen_suite(release)).newest("xen", source=True)]
        return version, [
            Apt(sources.linux_archives(release)[0]).newest(f"linux-source-{release}", source=False)
        ]
    except PiBoosterError:  # a tree of one's own is the way to build without a mirror
        return version, []

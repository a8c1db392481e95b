# SPDX-License-Identifier: GPL-2.0-only
"""Pristine source trees in the cache, from Debian's packages or from a tree of the user's."""

import functools
import itertools
import json
import os
import re
import time
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import files, releases
from pibooster.build.apt import Apt, Download, UnavailableError, host_suite
from pibooster.build.steps import capture, run_step
from pibooster.console import warn
from pibooster.errors import PiBoosterError
from pibooster.paths import cache_dir
from pibooster.resources import locked, require_space, require_tools

NAMES = {"xen": "Xen", "linux": "Linux"}
LINUX_RELEASE_VARIABLE = "PIBOOSTER_LINUX_RELEASE"
_GIB = {"xen": 0.2, "linux": 2.0}
_RECHECK_SECONDS = 24 * 3600
#: For each project: the makefile that holds its version, and the variables that make up a release.
_VERSION_FILES = {
    "xen": ("xen/Makefile", "XEN_VERSION", "XEN_SUBVERSION"),
    "linux": ("Makefile", "VERSION", "PATCHLEVEL"),
}


@dataclass(frozen=True)
class Source:
    """A tree with no patch of ours and nothing built. Never write to it: build trees share its files."""

    path: Path
    version: str
    newest_version: str  #: what Debian lists; later than `version` if it couldn't be fetched
    key: str  #: changes whenever the content does


def identify(tree: Path, expected: str | None = None) -> tuple[str, str, str]:
    """The project, release and version of a source tree, such as ("linux", "6.12", "6.12.9")."""
    for project, (makefile, major, minor) in _VERSION_FILES.items():
        if (tree / makefile).is_file():
            text = (tree / makefile).read_text(errors="replace")
            values = dict(re.findall(r"^(?:export )?(\w+) *\??= *([\w.-]*)", text, re.MULTILINE)[::-1])
            if major in values and minor in values:
                if expected and expected != project:
                    raise PiBoosterError(
                        f"{tree} holds {NAMES[project]}; give a {NAMES[expected]} source tree"
                    )
                release = f"{values[major]}.{values[minor]}"
                rest = values.get("XEN_EXTRAVERSION", f".{values.get('SUBLEVEL', '0')}")
                return project, release, release + rest
    raise PiBoosterError(f"{tree} is not a Xen or Linux source tree; give the top folder of an unpacked one")


def tree_variable(project: str) -> str:
    return f"PIBOOSTER_{project.upper()}_SRC"


def user_tree(project: str, given: Path | None) -> Path | None:
    """The user's own tree: `given`, or else $PIBOOSTER_XEN_SRC or $PIBOOSTER_LINUX_SRC."""
    chosen = given or os.environ.get(tree_variable(project))
    if not chosen:
        return None
    tree = Path(chosen).expanduser().resolve()
    identify(tree, project)
    return tree


def linux_release(chosen: str | None = None, tree: Path | None = None) -> str:
    """`chosen`, $PIBOOSTER_LINUX_RELEASE, the release of the user's tree if it has a series, or 6.12."""
    if release := chosen or os.environ.get(LINUX_RELEASE_VARIABLE):
        releases.linux_suites(release)  # Refuses one that has no series.
        return release
    if (own := user_tree("linux", tree)) and (found := identify(own)[1]) in releases.LINUX_SUITES:
        return found
    return releases.DEFAULT_LINUX


def label(project: str, release: str, tree: Path | None) -> str:
    """A name for everything made from one origin."""
    return f"{project}-{release}" + (f"-{files.digest(str(tree))[:8]}" if tree else "")


@functools.cache
def get(project: str, release: str, tree: Path | None = None) -> Source:
    """The pristine source. It is settled once for each process, so that stock and patched share it."""
    return _snapshot(project, release, tree) if tree else _from_debian(project, release, _RECHECK_SECONDS)


def refresh(project: str, release: str) -> Source:
    """Ask Debian for a newer version now. Otherwise that happens once a day."""
    get.cache_clear()
    return _from_debian(project, release, 0)


def _home(project: str, release: str, tree: Path | None) -> Path:
    return cache_dir() / "sources" / label(project, release, tree)


def _prune(home: Path, keep: Path) -> None:
    for other in home.iterdir():
        if other.is_dir() and other != keep:
            files.remove(other)


def _from_debian(project: str, release: str, max_age: float) -> Source:
    home = _home(project, release, None)
    record = home / "checked.json"
    with locked(home / "lock"):
        known = json.loads(files.read_if_present(record) or "{}")
        if not (known and 0 <= time.time() - known["time"] < max_age and (home / known["version"]).is_dir()):
            download = _download(project, release)
            if not (home / download.version).is_dir():
                _unpack(project, download, home / download.version)
            known = {"version": download.version, "newest": download.newest, "time": time.time()}
            files.write(record, json.dumps(known))
            _prune(home, home / download.version)
    return Source(home / known["version"], known["version"], known["newest"], key=known["version"])


def linux_archives(release: str) -> list[str]:
    """The suites that carry a Linux release, this machine's own first."""
    return sorted(releases.linux_suites(release), key=lambda suite: suite != host_suite())


def _download(project: str, release: str) -> Download:
    if project == "xen":
        return Apt(releases.xen_suite(release)).download_source("xen")
    package = f"linux-source-{release}"
    suites = linux_archives(release)
    for suite, other in itertools.pairwise(suites):
        try:
            return Apt(suite).download_binary(package)
        except UnavailableError as error:
            warn(f"{error}\nTrying Debian {other}'s copy.")
    try:
        return Apt(suites[-1]).download_binary(package)
    except UnavailableError as error:
        raise UnavailableError(
            f"{error}\nIf Debian has dropped Linux {release}, give a tree of it with --linux-src, "
            "or choose another --linux-release."
        ) from error


def _unpack(project: str, download: Download, destination: Path) -> None:
    require_tools({"dpkg-source": "dpkg-dev", "xz": "xz-utils"})
    require_space(destination, _GIB[project])
    title, log = f"Unpacking {NAMES[project]} {download.version}", destination.parent / "unpack.log"
    with files.replacing(destination) as partial:
        if project == "xen":
            # apt has checked the files against the signed index; the uploader's key is rarely installed.
            run_step(title, ["dpkg-source", "--no-check", "--no-copy", "-x", download.path, partial], log=log)
            files.remove(partial / ".pc")  # Debian's patches are part of the base; quilt must not see them.
        else:
            partial.mkdir()
            pipeline = (
                'dpkg-deb --fsys-tarfile "$1" | tar -xO --wildcards "./usr/src/linux-source-*.tar.xz"'
                " | tar -xvJ --no-same-owner --strip-components=1"
            )
            run_step(
                title, ["bash", "-o", "pipefail", "-c", pipeline, "-", download.path], log=log, cwd=partial
            )


def _snapshot(project: str, release: str, tree: Path) -> Source:
    home = _home(project, release, tree)
    if home.is_relative_to(tree):
        raise PiBoosterError(f"the cache is inside {tree}; set PIBOOSTER_CACHE to a folder outside it")
    _, its_release, version = identify(tree)
    if its_release != release:
        warn(f"{tree} is {NAMES[project]} {its_release}, and the series is for {release}")
    # ctime too: tools that put an mtime back can't put that back.
    find = ["find", ".", "-name", ".git", "-prune", "-o", "!", "-type", "d", "-printf", r"%p %s %T@ %C@\n"]
    key = files.digest("\n".join(sorted(capture(find, cwd=tree).splitlines())))
    with locked(home / "lock"):
        if not (home / key).is_dir():
            require_tools({"rsync": "rsync", "make": "make"})
            require_space(home, _GIB[project])
            with files.replacing(home / key) as partial:
                # Links that lead out of the tree become copies, so that no later write can follow one.
                copy = ["rsync", "-rlptv", "--copy-unsafe-links", "--chmod=u+w", "--exclude=.git"]
                run_step(f"Copying {tree}", [*copy, f"{tree}/", partial], log=home / "copy.log")
                top, clean = (partial / "xen", "distclean") if project == "xen" else (partial, "mrproper")
                if (top / ".config").exists() or (top / "include/config").exists():
                    run_step("Cleaning the copy", ["make", clean], log=home / "clean.log", cwd=top)
            _prune(home, home / key)
    return Source(home / key, version, version, key)

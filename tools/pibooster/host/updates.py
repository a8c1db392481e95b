# SPDX-License-Identifier: GPL-2.0-only
"""Whether PiBooster's Xen and kernel, as installed and as running, have Debian's security fixes.

Debian's versions are what apt's lists last said. Only the same series counts, as no other can be patched.
"""

import os
import re
import subprocess
from collections.abc import Iterable

from pibooster.host import installation
from pibooster.host.machine import Machine

_DPKG_DATABASE = "var/lib/dpkg"
_DEBIAN_PACKAGES = {
    "xen": ("xen-hypervisor-{}-amd64", "xen-utils-{}"),
    "linux": ("linux-source-{}", "linux-image-amd64"),
}
_NAMES = {"xen": "Xen", "linux": "kernel"}


def warning(machine: Machine, project: str, running: str | None) -> str | None:
    """What "xen" or "linux" lacks. `running` is the version of the build of PiBooster's that runs, if any."""
    name, package = _NAMES[project], f"pibooster-{project}"
    rebuild = (
        f"Run `./build.sh deb --only {project}` and install the result; until then, boot Debian's {name}."
    )

    def stale(how: str, version: str, remedy: str) -> str | None:
        debians = newer(version, offered(machine, project, ".".join(version.split(".")[:2])))
        return debians and (
            f"PiBooster's {name} {how} {version}, but Debian has {debians}. "
            f"It LACKS THE SECURITY FIXES made between the two. {remedy}"
        )

    packaged, found = "", None
    if package in installation.packages(machine):
        database, field = machine.root / _DPKG_DATABASE, "--showformat=${PiBooster-Source-Version}"
        packaged = _output("dpkg-query", f"--admindir={database}", field, "--show", package)
        if project == "xen":  # which also knows what was listed at its build
            found = _output(str(machine.root / installation.XEN_CHECK))
        elif packaged:
            found = stale("is built from", packaged, rebuild)
    reboot = f"Reboot into the one that is installed, {packaged}." if packaged else "Reboot."
    if not found and running and not (project == "xen" and packaged):
        found = stale("runs as", as_debian(running), reboot if packaged else rebuild)
    if not found and installation.reboot_required(machine)[project]:
        found = (
            f"The {name} that runs is a build of PiBooster's that has been replaced or removed. It LACKS "
            f"ANY SECURITY FIXES made since. {reboot}"
        )
    return found or None


def as_debian(version: str) -> str:
    """A version as Xen or Linux reports it, in the form that dpkg sorts: 4.17.6-pre is before 4.17.6."""
    found = re.match(r"([\d.]*)(?:-(pre|rc\d*)\b)?", version)
    assert found
    return "~".join(filter(None, found.groups()))


def offered(machine: Machine, project: str, series: str) -> list[str]:
    """The versions of Debian's Xen or Linux of this series that are installed, or that apt would install."""
    status = machine.root / _DPKG_DATABASE / "status"
    if not status.exists():
        return []
    names = (name.format(series) for name in _DEBIAN_PACKAGES[project])
    policy = _output("apt-cache", f"-oDir={machine.root}", f"-oDir::State::status={status}", "policy", *names)
    return re.findall(rf"^ *(?:Installed|Candidate): ({re.escape(series)}\.\S+)", policy, re.MULTILINE)


def newer(version: str, others: Iterable[str]) -> str | None:
    """The newest of Debian's versions `others`, if its source is newer than `version`."""
    newest = version
    for other in others:
        source = re.sub(r"\+b\d+$", "", other)  # a rebuild
        # A version with no Debian revision says nothing of those, and 1-1~deb12u1 is a backport of 1-1.
        if re.match(rf"{re.escape(source)}~(deb|bpo)", version) or source.rpartition("-")[0] == version:
            continue
        if subprocess.run(("dpkg", "--compare-versions", source, "gt", newest)).returncode == 0:
            newest = source
    return None if newest == version else newest


def _output(*command: str) -> str:
    """Return what a program prints, which is nothing if this machine lacks it."""
    try:
        done = subprocess.run(
            command, capture_output=True, errors="replace", env=os.environ | {"LC_ALL": "C"}
        )
    except FileNotFoundError:
        return ""
    return done.stdout.strip()

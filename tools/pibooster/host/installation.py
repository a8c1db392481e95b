# SPDX-License-Identifier: GPL-2.0-only
"""What PiBooster's Debian packages put on a machine. Paths are relative to its root."""

import os
import re
import subprocess

from pibooster.host.machine import Machine

XEN = "boot/pibooster/xen.gz"
COUNTERS_XEN = "boot/pibooster/xen-counters.gz"
LINUX = "boot/pibooster/vmlinuz"
SETTINGS = "etc/default/pibooster"
XEN_CHECK = "usr/lib/pibooster/check-xen"

_DPKG_DATABASE = "var/lib/dpkg"
_STALE_KERNEL = (
    "PiBooster's kernel {}, but Debian has {}. It LACKS THE SECURITY FIXES made between the two. {}"
)
_REBUILD = "Run `./build.sh deb --only linux` and install the result; until then, boot Debian's kernel."


def packages(machine: Machine) -> list[str]:
    """Return which of the hypervisor's and the kernel's packages are installed."""
    images = {"pibooster-xen": XEN, "pibooster-linux": LINUX}
    return [name for name, path in images.items() if os.path.exists(machine.root / path)]


def security_warning(machine: Machine) -> str | None:
    """Return pibooster-xen's own warning, if it is installed and Debian has a newer Xen."""
    check = machine.root / XEN_CHECK
    if not check.exists():
        return None
    return _output(str(check)) or None


def kernel_warning(machine: Machine, running: str | None) -> str | None:
    """Warn if Debian has a newer kernel than pibooster-linux's, or than the patched one that is `running`.

    Only the same series counts, as no other can be patched. Debian's is what apt's lists last said.
    """
    database = machine.root / _DPKG_DATABASE
    if not (database / "status").exists():
        return None
    packaged = ""
    if "pibooster-linux" in packages(machine):
        field = "--showformat=${PiBooster-Source-Version}"
        packaged = _output("dpkg-query", f"--admindir={database}", field, "--show", "pibooster-linux")
    if packaged and (newer := _newer_kernel(machine, packaged)):
        return _STALE_KERNEL.format(f"is built from {packaged}", newer, _REBUILD)
    upstream = re.match(r"[\d.]+", running or "")
    if upstream and (newer := _newer_kernel(machine, upstream[0])):
        remedy = f"Reboot into the one that is installed, {packaged}." if packaged else _REBUILD
        return _STALE_KERNEL.format(f"runs as {upstream[0]}", newer, remedy)
    return None


def _newer_kernel(machine: Machine, version: str) -> str | None:
    series = ".".join(version.split(".")[:2])
    places = (f"-oDir={machine.root}", f"-oDir::State::status={machine.root / _DPKG_DATABASE}/status")
    policy = _output("apt-cache", *places, "policy", f"linux-source-{series}", "linux-image-amd64")
    newest = version
    for offered in re.findall(
        rf"^ *(?:Installed|Candidate): ({re.escape(series)}\.\S+)", policy, re.MULTILINE
    ):
        source = re.sub(r"\+b\d+$", "", offered)  # a rebuild
        # A version with no Debian revision says nothing of those, and 1-1~deb12u1 is a backport of 1-1.
        if version.startswith(f"{source}~") or source.startswith(f"{version}-"):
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

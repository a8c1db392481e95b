# SPDX-License-Identifier: GPL-2.0-only
"""What PiBooster's Debian packages put on a machine, and whether it runs that. Nothing here forks.

Paths are relative to the machine's root.
"""

import gzip
import os
import zlib

from pibooster.host.machine import Machine

XEN = "boot/pibooster/xen.gz"
COUNTERS_XEN = "boot/pibooster/xen-counters.gz"
LINUX = "boot/pibooster/vmlinuz"
#: Takes the end of the package's name: nothing, or "-baseline".
LINUX_RELEASE = "usr/share/pibooster/linux{}.release"
SETTINGS = "etc/default/pibooster"
XEN_CHECK = "usr/lib/pibooster/check-xen"
DOCUMENTS = "usr/share/doc/pibooster"


def packages(machine: Machine) -> list[str]:
    """Return which of the hypervisor's and the kernel's packages are installed."""
    images = {"pibooster-xen": XEN, "pibooster-linux": LINUX}
    return [name for name, path in images.items() if os.path.exists(machine.root / path)]


def runs_our_xen(machine: Machine) -> bool:
    """Whether this is Dom0 of a Xen that PiBooster has built."""
    return machine.is_dom0() and machine.text("sys/hypervisor/compilation/compiled_by") == "pibooster"


def reboot_required(machine: Machine) -> dict[str, bool]:
    """For "xen" and "linux": whether a build of PiBooster's runs that its package has replaced or removed."""
    asked = [name.removesuffix("-baseline") for name in machine.text("run/reboot-required.pkgs").split()]
    return {
        "xen": "pibooster-xen" in asked or _runs_another_xen(machine),
        "linux": "pibooster-linux" in asked or _runs_another_kernel(machine),
    }


def _runs_another_xen(machine: Machine) -> bool:
    if not runs_our_xen(machine):
        return False
    try:
        build_id = (machine.root / "sys/hypervisor/properties/buildid").read_bytes()
        images = (gzip.decompress((machine.root / path).read_bytes()) for path in (XEN, COUNTERS_XEN))
        return not any(build_id in image for image in images)
    except (OSError, EOFError, zlib.error):  # no package, or a /boot that only root may read
        return False


def _runs_another_kernel(machine: Machine) -> bool:
    running = machine.platform().kernel
    installed = machine.text(LINUX_RELEASE.format("-baseline" * ("-baseline" in running)))
    return "(pibooster@pibooster)" in machine.text("proc/version") and installed not in ("", running)

# SPDX-License-Identifier: GPL-2.0-only
"""What PiBooster's Debian packages put on a machine. Paths are relative to its root."""

import os
import subprocess

from pibooster.host.machine import Machine

XEN = "boot/pibooster/xen.gz"
COUNTERS_XEN = "boot/pibooster/xen-counters.gz"
LINUX = "boot/pibooster/vmlinuz"
SETTINGS = "etc/default/pibooster"
XEN_CHECK = "usr/lib/pibooster/check-xen"


def packages(machine: Machine) -> list[str]:
    """Return which of the hypervisor's and the kernel's packages are installed."""
    images = {"pibooster-xen": XEN, "pibooster-linux": LINUX}
    return [name for name, path in images.items() if os.path.exists(machine.root / path)]


def security_warning(machine: Machine) -> str | None:
    """Return pibooster-xen's own warning, if it is installed and Debian has a newer Xen."""
    check = machine.root / XEN_CHECK
    if not check.exists():
        return None
    return subprocess.run([check], capture_output=True, errors="replace").stdout.strip() or None

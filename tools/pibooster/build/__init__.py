# SPDX-License-Identifier: GPL-2.0-only
"""Stock and patched Xen and Linux, built on demand and cached.

With PIBOOSTER_NO_BUILD=1, xen() and linux() return the last finished build without looking at its inputs.
"""

from pibooster.build.builder import may_build
from pibooster.build.hypervisor import XenBuild, xen
from pibooster.build.kernel import LinuxBuild, kernel_make, linux

__all__ = ["LinuxBuild", "XenBuild", "kernel_make", "linux", "may_build", "xen"]

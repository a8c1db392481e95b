# SPDX-License-Identifier: GPL-2.0-only
"""The machine as Linux describes it, and the way to its hypervisor."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

from pibooster.host.libraries import ethtool, hypercall, xenstore
from pibooster.host.libraries.hypfs import Hypfs, HypfsError, open_hypfs

_XENFEAT_DOM0 = 1 << 11
_QEMU = ("0x1af4", "0x1100")


class Identity(NamedTuple):
    """Where this kernel runs. Without Xen, all fields but `kernel` are None."""

    kernel: str
    xen_version: str | None = None
    role: str | None = None  # dom0 or domu
    guest_type: str | None = None  # PV, PVH or HVM

    def describe(self) -> str:
        if self.role is None:
            return f"Linux {self.kernel}, not under Xen"
        role = "Dom0" if self.role == "dom0" else "DomU"
        return f"Linux {self.kernel}, {self.guest_type} {role} on Xen {self.xen_version}"


class Machine:
    """Access to /sys and /proc below `root`, and to Xen."""

    def __init__(self, root: Path = Path("/"), hypfs: Callable[[], Hypfs] = open_hypfs) -> None:
        self.root = root
        self._open_hypfs = hypfs

    def text(self, path: str) -> str:
        """Return a world-readable file's content, or "" if there is no such file."""
        try:
            return (self.root / path).read_text(errors="replace").strip()
        except FileNotFoundError:
            return ""

    def platform(self) -> Identity:
        kernel = self.text("proc/sys/kernel/osrelease")
        if self.text("sys/hypervisor/type") != "xen":
            return Identity(kernel)
        major, minor, extra = (
            self.text(f"sys/hypervisor/version/{part}") for part in ("major", "minor", "extra")
        )
        return Identity(
            kernel,
            xen_version=f"{major}.{minor}{extra}",
            role="dom0" if self.is_dom0() else "domu",
            guest_type=self.text("sys/hypervisor/guest_type"),
        )

    def is_dom0(self) -> bool:
        features = self.text("sys/hypervisor/properties/features")
        return bool(int(features or "0", 16) & _XENFEAT_DOM0)

    def is_emulated(self) -> bool:
        """Whether the firmware or a PCI device is QEMU's. A PV kernel may show no firmware."""
        devices = (device.relative_to(self.root) for device in self.root.glob("sys/bus/pci/devices/*"))
        return self.text("sys/class/dmi/id/sys_vendor") == "QEMU" or any(
            (self.text(f"{device}/subsystem_vendor"), self.text(f"{device}/subsystem_device")) == _QEMU
            for device in devices
        )

    def domain_names(self, domids: Iterable[int]) -> dict[int, str]:
        return xenstore.domain_names(domids)

    def interface_statistics(self, interface: str) -> dict[str, int]:
        return ethtool.statistics(interface)

    def xen_fast_paths(self) -> bool | None:
        return hypercall.fast_paths()

    def hypfs(self) -> Hypfs:
        if not self.is_dom0():
            raise HypfsError("only a Xen Dom0 can read them; run this in Dom0")
        return self._open_hypfs()

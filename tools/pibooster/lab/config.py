# SPDX-License-Identifier: GPL-2.0-only
"""What a lab machine and its guests are made of."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from pibooster.build.hypervisor import XenBuild, XenBuilder
from pibooster.build.kernel import LinuxBuild, LinuxBuilder
from pibooster.build.releases import DEFAULT_XEN, LINUX_SUITES, XEN_SUITES
from pibooster.errors import PiBoosterError
from pibooster.lab.models import MODELS, Model

XEN_VARIANTS = (*XenBuilder.variants, "none")
LINUX_VARIANTS = tuple(LinuxBuilder.variants)
DOM0_IOMMU_MODES = ("strict", "relaxed")
IOMMUS = tuple(MODELS)
DOM0_TYPES = ("pv", "pvh")
DOMU_TYPES = ("pv", "pvh", "hvm")
#: The Debian packages that Dom0 needs for an HVM guest. The guest image lacks them.
DEVICE_MODEL = ("qemu-system-xen", "seabios")
#: "nic" is two cards joined only to each other, whose PCI names are "nic" and "nic-peer".
DEVICES = ("edu", "edu-peer", "nvme", "nic")
MAX_CPUS = 64  # CONFIG_NR_CPUS in configs/lab.config
MIN_DOMAIN_MB = 128
XEN_OWN_MB = 128
SPARE_MB = 1024

#: The "nvme" device's namespace, in whichever domain owned the device when that domain booted.
SCRATCH_DISK = "/dev/scratch"
#: The interfaces of the "nic" pair. They start down and without addresses.
NIC_INTERFACES = ("nic0", "nic1")
#: Dom0's address on the bridge that every DomU's eth0 is joined to.
DOM0_ADDRESS = "10.77.0.1"
BRIDGE = "xenbr0"


def _choose(what: str, value: object, choices: Collection[str]) -> None:
    if isinstance(value, str) and value not in choices:
        raise PiBoosterError(f"unknown {what} {value!r}; choose from {', '.join(choices)}")


def _check_size(cpus: int, memory_mb: int) -> None:
    if not 1 <= cpus <= MAX_CPUS:
        raise PiBoosterError(f"the lab's kernel takes 1 to {MAX_CPUS} CPUs, not {cpus}")
    if memory_mb < MIN_DOMAIN_MB:
        raise PiBoosterError(f"{memory_mb} MiB can't boot Linux; give at least {MIN_DOMAIN_MB}")


@dataclass(frozen=True, kw_only=True)
class LabConfig:
    """An emulated machine. With ``xen="none"`` Linux boots natively in `dom0_memory_mb`."""

    xen: str | XenBuild | Path = "patched"
    linux: str | LinuxBuild | Path = "patched"
    xen_release: str = DEFAULT_XEN
    #: For every domain whose kernel is a variant's name. By default, as for `build.linux`.
    linux_release: str | None = None
    #: A PVH Dom0 needs the "amd" machine. It is strict whatever `dom0_iommu` says.
    dom0_type: str = "pv"
    dom0_iommu: str = "strict"
    #: The type of machine: "vtd" is Intel's, and "amd" AMD's.
    iommu: str = "vtd"
    caching_mode: bool = False
    cpus: int = 1
    #: The whole machine. By default, Dom0's memory and 1 GiB for Xen and the guests.
    memory_mb: int | None = None
    dom0_memory_mb: int = 768
    mitigations: bool = False
    #: Make one guest nanosecond one instruction. Idle waits are skipped.
    icount: bool = False
    devices: tuple[str, ...] = ("nvme",)
    xen_args: tuple[str, ...] = ()
    linux_args: tuple[str, ...] = ()
    qemu_args: tuple[str, ...] = ()
    boot_timeout: float = 300.0
    #: Changes to the guest image that every domain sees, as `packages.installed` makes them.
    root_overlay: Path | None = None

    def __post_init__(self) -> None:
        _choose("Xen variant", self.xen, XEN_VARIANTS)
        _choose("Linux variant", self.linux, LINUX_VARIANTS)
        _choose("Xen release", self.xen_release, XEN_SUITES)
        if self.linux_release is not None:
            _choose("Linux release", self.linux_release, LINUX_SUITES)
        _choose("Dom0 IOMMU mode", self.dom0_iommu, DOM0_IOMMU_MODES)
        _choose("IOMMU", self.iommu, IOMMUS)
        _choose("type of Dom0", self.dom0_type, DOM0_TYPES)
        self.require_type(self.dom0_type, "Dom0")
        for device in self.devices:
            _choose("device", device, DEVICES)
        _check_size(self.cpus, self.dom0_memory_mb)
        if self.caching_mode and self.iommu != "vtd":
            raise PiBoosterError("caching mode is a feature of VT-d; drop it or choose vtd")
        least = max(self.dom0_memory_mb + XEN_OWN_MB, self.model.least_mb)
        if not self.native and self.machine_mb < least:
            raise PiBoosterError(
                f"the {self.iommu} machine with {self.machine_mb} MiB can't hold Xen and a Dom0 of "
                f"{self.dom0_memory_mb} MiB; give it {least} or more"
            )

    def require_type(self, kind: str, what: str) -> None:
        """Refuse a type of domain that this machine can't run."""
        if kind == "pv":
            return
        if self.native:
            raise PiBoosterError(f"a machine without Xen has no {kind.upper()} {what}; choose a Xen variant")
        if not self.model.runs_hvm:
            raise PiBoosterError(
                f"a {kind.upper()} {what} needs hardware virtualisation, which QEMU emulates only for AMD; "
                'choose the amd machine, with --iommu amd or iommu="amd"'
            )

    def require_room_for(self, guest: DomuConfig) -> None:
        """Refuse a guest that this machine can't run."""
        self.require_type(guest.type, "guest")
        if guest.pci and self.dom0_type == "pvh":
            raise PiBoosterError("Xen can't pass a device through from a PVH Dom0; give the guest pci=()")

    @property
    def native(self) -> bool:
        """Whether Linux boots without Xen."""
        return self.xen == "none"

    @property
    def parallel(self) -> bool:
        """Whether CPUs run at the same time. The first is then unfit for PVH and HVM.

        When any of QEMU's CPUs restores the FPU, cpu_clear_ignne() rewrites a word of the first one's flags
        without a lock. That word also says whether nested paging is on, so a domain there triple-faults.
        """
        return self.cpus > 1 and not self.icount

    @property
    def model(self) -> Model:
        """The machine's CPU and IOMMU."""
        return MODELS[self.iommu]

    @property
    def machine_mb(self) -> int:
        """The emulated machine's memory."""
        if self.native:
            return self.dom0_memory_mb
        return self.dom0_memory_mb + SPARE_MB if self.memory_mb is None else self.memory_mb


class _Usual(tuple[str, ...]):
    """A default, as against the same value given on purpose."""


@dataclass(frozen=True, kw_only=True)
class DomuConfig:
    """A guest with a virtual root disk, a virtual NIC and, unless it is PVH, an IOMMU context."""

    #: "pvh" and "hvm" need the "amd" machine.
    type: str = "pv"
    #: By default, the same kernel as Dom0.
    linux: str | LinuxBuild | Path | None = None
    #: By default "domu1", "domu2" and so on.
    name: str | None = None
    vcpus: int = 1
    memory_mb: int = 384
    #: The lab's devices to pass through: "nvme", "edu", "edu-peer", "nic" or "nic-peer".
    #: A PVH guest can have none, and that is its default.
    pci: tuple[str, ...] = _Usual(("nvme",))
    #: Block devices that become xvdb, xvdc and so on. The root is xvda, and always Dom0's.
    disks: tuple[str, ...] = ()
    #: The name of a running guest that has `disks` and serves them, in Dom0's place.
    disks_from: str | None = None
    #: The name of a running guest that serves the virtual NIC, and routes its packets.
    network_from: str | None = None
    #: Mount the root read-only, with /tmp, /var/tmp and /root in memory, so that the guest can be
    #: saved in one lab and restored in another.
    movable: bool = False
    linux_args: tuple[str, ...] = ()
    #: More lines for the xl configuration, such as "maxmem = 512". Later lines win.
    xl_config: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _choose("Linux variant", self.linux, LINUX_VARIANTS)
        _choose("type of guest", self.type, DOMU_TYPES)
        _check_size(self.vcpus, self.memory_mb)
        if self.type == "pvh" and isinstance(self.pci, _Usual):
            object.__setattr__(self, "pci", ())
        if self.type == "pvh" and self.pci:
            raise PiBoosterError("Xen can't pass a device through to a PVH guest; choose pv or hvm")
        if self.name is not None and not re.fullmatch(r"[A-Za-z][\w.-]*", self.name, re.ASCII):
            raise PiBoosterError(
                f"bad domain name {self.name!r}; use a letter, then letters, digits, '.', '_', '-'"
            )

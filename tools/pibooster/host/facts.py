# SPDX-License-Identifier: GPL-2.0-only
"""Gather what `pibooster doctor` judges by, and note what could not be read."""

from dataclasses import dataclass, field

from pibooster.host import boot_options, flushes, installation, ptcache, toolstack, updates, xen_log
from pibooster.host.backends import Backends
from pibooster.host.backends import read as read_backends
from pibooster.host.machine import Identity, Machine

_EFIVARS = "sys/firmware/efi/efivars"
_SECURE_BOOT = "SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c"
_SHIM_VALIDATION_OFF = "MokSBStateRT-605dab50-e046-4300-abb6-3dd810dd8b23"
# Xen renames the DMAR table, to hide it from Dom0.
_IOMMU_TABLES = {"DMAR": "VT-d", "RMAD": "VT-d", "IVRS": "AMD-Vi"}


@dataclass
class Facts:
    """None stands for "unknown" or "does not apply"."""

    platform: Identity
    xen: str | None = None  # patched, counters or stock
    linux: str | None = None  # patched or stock
    xen_command_line: str | None = None
    firmware_iommu: str | None = None  # VT-d or AMD-Vi, if ACPI lists one
    iommu: bool | None = None  # whether Xen uses one
    dom0_iommu: str | None = None  # of a PV Dom0: strict, relaxed or passthrough
    guests: list[toolstack.Guest] | None = None
    guests_with_cache: list[int] = field(default_factory=list)
    pci_devices: int | None = None  # passed through to this DomU
    cache_enabled: bool | None = None
    cache_supported: bool | None = None
    xen_fast_paths: bool | None = None
    linux_fast_paths: bool | None = None
    secure_boot: bool | None = None
    installed: list[str] = field(default_factory=list)  # of pibooster-xen and pibooster-linux
    security_warning: str | None = None  # about Xen
    unreadable: list[str] = field(default_factory=list)
    kernel_warning: str | None = None
    iommu_faults: list[xen_log.Faults] | None = None
    reboot_required: dict[str, bool] = field(default_factory=dict)  # by component: xen, linux
    backends: Backends = field(default_factory=Backends)

    def passthrough_guests(self) -> list[toolstack.Guest]:
        """Return the guests whose page tables cost IOTLB flushes."""
        return [guest for guest in self.guests or () if guest.type == "pv" and guest.pci_devices]

    def driver_domains(self) -> list[toolstack.Guest]:
        """Return the guests whose back ends pay a flush for each unmap, unless they copy."""
        serving = (guest for guest in self.guests or () if guest.driver_domain)
        return [guest for guest in serving if guest.type != "pv" or guest.pci_devices]


def gather(machine: Machine) -> Facts:
    facts = Facts(machine.platform())
    facts.installed = installation.packages(machine)
    facts.backends = read_backends(machine)
    if facts.platform.guest_type == "PV":
        _add_kernel(machine, facts)
    elif facts.platform.role:
        facts.linux = "patched" if facts.backends.patched() else "stock"
    xen = facts.platform.xen_version if installation.runs_our_xen(machine) else None
    kernel = facts.platform.kernel if facts.linux == "patched" else None
    facts.security_warning = updates.warning(machine, "xen", xen)
    facts.kernel_warning = updates.warning(machine, "linux", kernel)
    facts.reboot_required = installation.reboot_required(machine)
    if facts.platform.role == "domu":
        facts.pci_devices = len(list(machine.root.glob("sys/bus/pci/devices/*")))
    else:
        _add_firmware(machine, facts)
    if facts.platform.role == "dom0":
        _add_hypervisor(machine, facts)
        _add_guests(facts)
    if facts.cache_supported:
        # Only a patched Xen offers marks, and only to a domain that has flushes to save.
        facts.xen, facts.iommu = "patched", True
        if facts.platform.role == "dom0":
            facts.dom0_iommu = "strict"
    if facts.xen == "patched" and facts.xen_fast_paths is None and facts.xen_command_line is not None:
        facts.xen_fast_paths = boot_options.xen_fast_paths(facts.xen_command_line)
    return facts


def _add_kernel(machine: Machine, facts: Facts) -> None:
    cache = ptcache.read(machine)
    facts.linux = "patched" if cache else "stock"
    if cache:
        facts.cache_enabled = bool(cache["enabled"])
        facts.cache_supported = bool(cache["supported"])
        # The kernel doesn't say whether they are on.
        facts.linux_fast_paths = boot_options.linux_fast_paths(
            machine.text("proc/cmdline"), facts.platform.kernel
        )


def _add_firmware(machine: Machine, facts: Facts) -> None:
    for table, name in _IOMMU_TABLES.items():
        if (machine.root / "sys/firmware/acpi/tables" / table).exists():
            facts.firmware_iommu = name
    try:
        facts.secure_boot = _secure_boot(machine)
    except OSError as error:
        facts.unreadable.append(f"Secure Boot's state: {error.strerror}; try `mokutil --sb-state` as root")


def _secure_boot(machine: Machine) -> bool:
    variables = machine.root / _EFIVARS
    if not variables.parent.exists():
        return False  # booted through a BIOS
    if not any(variables.iterdir()):
        raise OSError(0, f"efivarfs is not mounted on /{_EFIVARS}")

    def is_set(name: str) -> bool:
        path = variables / name
        return path.exists() and path.read_bytes()[4:] == b"\1"  # four bytes of attributes come first

    return is_set(_SECURE_BOOT) and not is_set(_SHIM_VALIDATION_OFF)


def _add_hypervisor(machine: Machine, facts: Facts) -> None:
    counters = flushes.read(machine)
    if counters.build == "unknown":
        facts.unreadable.append(f"Xen's counters: {counters.problem}")
    else:
        facts.xen = counters.build
    is_pv = facts.platform.guest_type == "PV"
    if is_pv and counters.build == "patched":
        facts.xen_fast_paths = machine.xen_fast_paths()
    # In no other mode does a page table cost Dom0 a flush.
    seen_strict = bool(counters.domains.get(0, {}).get("cause-type"))
    facts.guests_with_cache = [
        domid for domid, values in counters.domains.items() if domid and values.get("marks")
    ]
    try:
        info = toolstack.info()
    except toolstack.ToolstackError as error:
        facts.unreadable.append(f"Xen's command line and IOMMU mode: {error}")
        return
    facts.xen_command_line = info.get("xen_commandline", "")
    facts.iommu = "directio" in info.get("virt_caps", "")
    log = _add_faults(machine, facts) if facts.iommu else ""
    if facts.iommu and is_pv:
        facts.dom0_iommu = (
            xen_log.dom0_iommu_mode(log)
            or ("strict" if seen_strict else None)
            or boot_options.dom0_iommu_mode(facts.xen_command_line)
        )


def _add_faults(machine: Machine, facts: Facts) -> str:
    """Return the log that they are taken from."""
    try:
        log = toolstack.log()
    except toolstack.ToolstackError as error:
        facts.unreadable.append(f"Xen's log, with any IOMMU faults: {error}")
        return ""
    facts.iommu_faults = xen_log.faults(log)
    for faults in facts.iommu_faults:
        faults.passed_through = (machine.root / "sys/bus/pci/drivers/pciback" / faults.device).exists()
    return log


def _add_guests(facts: Facts) -> None:
    try:
        facts.guests = toolstack.guests()
    except toolstack.ToolstackError as error:
        facts.unreadable.append(f"the guests and their devices: {error}")

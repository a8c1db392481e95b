# SPDX-License-Identifier: GPL-2.0-only
"""The emulated hardware and the boot command lines.

File names are relative to the run's directory, because QEMU gives commas and spaces a meaning.
"""

from collections.abc import Iterable

from pibooster.errors import PiBoosterError
from pibooster.lab.config import LabConfig

XEN, LINUX, INITRAMFS, ROOT_IMAGE = "xen", "bzImage", "initramfs.cpio", "root.img"
ROOT_OVERLAY = "root.qcow2"
SERIAL_LOG, TRACE_LOG = "serial.log", "trace.log"

#: Slots on bus 0. Legacy interrupt lines repeat every four, so only the two edu devices share one.
PCI_SLOTS = {
    "root": 0x08,
    "agent": 0x09,
    "nvme": 0x0A,
    "edu": 0x0B,
    "nic": 0x0C,
    "nic-peer": 0x0D,
    "edu-peer": 0x0F,
}
MAX_DOMUS = 4
#: The root controller's namespaces are private copies of the image: Dom0's, one that nothing
#: writes, and one for each DomU.
READ_ONLY_NAMESPACE = 2
DOM0_DRIVE = "root1"
SCRATCH_BYTES = 1 << 30
SCRATCH_IMAGE = "scratch.img"

_NO_XEN_MITIGATIONS = ("spec-ctrl=no", "xpti=no", "pv-l1tf=no")
# With icount, guest time races ahead whenever the guest waits for the host's disk.
_NO_DISK_TIMEOUTS = ("nvme_core.io_timeout=1000000", "nvme_core.admin_timeout=1000000")


def pci_devices(config: LabConfig) -> list[str]:
    """Return the names of the PCI functions that can be passed through."""
    return [*dict.fromkeys(config.devices), *(["nic-peer"] if "nic" in config.devices else [])]


def _has_spare_cpu(config: LabConfig) -> bool:
    return config.parallel and config.dom0_type == "pvh"


def xen_command_line(config: LabConfig) -> str:
    """Return Xen's parameters."""
    words = ["console=com1", "loglvl=all", "guest_loglvl=all", "serial_tx_buffer=256k", "bootscrub=no"]
    words += [f"dom0_mem={config.dom0_memory_mb}M,max:{config.dom0_memory_mb}M"]
    words += ["dom0=pvh"] if config.dom0_type == "pvh" else []
    words += ["dom0_nodes=1"] if _has_spare_cpu(config) else []
    words += ["dom0-iommu=strict"] if config.dom0_iommu == "strict" else []
    # On a busy host, credit2 can leave a runnable vCPU waiting for ever beside an idle CPU.
    words += ["sched=credit"] if config.cpus > 1 else []
    # With QEMU's AMD-Vi remapping its interrupts, a NIC can fall silent. The likely cause is that Xen then
    # ends each interrupt by making the line edge-triggered for a moment, and QEMU drops one raised meanwhile.
    words += ["iommu=no-intremap"] if config.iommu == "amd" and config.cpus > 1 else []
    words += () if config.mitigations else _NO_XEN_MITIGATIONS
    # With lazy switching, vCPUs get each other's vector registers under QEMU, on stock Xen too.
    words += ["spec-ctrl=eager-fpu"]
    return " ".join([*words, *config.xen_args])


def linux_command_line(config: LabConfig, name: str, devices: Iterable[str], more: Iterable[str]) -> str:
    """Return the parameters of any domain's kernel. guest/boot.sh reads the ``lab_`` ones."""
    words = [f"console={'ttyS0' if config.native else 'hvc0'}", "loglevel=5", "oops=panic", "panic=-1"]
    words += [] if config.mitigations else ["mitigations=off"]
    words += _NO_DISK_TIMEOUTS if config.icount else ()
    return " ".join([*words, f"lab_name={name}", f"lab_devices={','.join(devices)}", *more])


def dom0_command_line(config: LabConfig) -> str:
    """Return the parameters of Dom0's kernel, or of the native one."""
    # pciback disowns the legacy interrupts of a guest's device, which would look like a stuck line.
    return linux_command_line(config, "dom0", pci_devices(config), ("noirqdebug", *config.linux_args))


def _platform(config: LabConfig) -> list[str]:
    args = config.model.qemu_arguments(caching_mode=config.caching_mode)
    args += ["-m", str(config.machine_mb)]
    if _has_spare_cpu(config):  # Only a node of its own keeps Dom0 off a CPU from the start.
        args += ["-smp", f"sockets={config.cpus + 1}", "-numa", "node,cpus=0"]
        args += ["-object", f"memory-backend-ram,id=ram,size={config.machine_mb}M"]
        args += ["-numa", f"node,cpus=1-{config.cpus},memdev=ram"]
    else:
        args += ["-smp", str(config.cpus)]
    if config.icount:  # There is one instruction clock, so the CPUs take turns.
        return [*args, "-accel", "tcg,thread=single", "-icount", "shift=0,sleep=off"]
    return [*args, "-accel", "tcg,thread=multi"]


def _device(model: str, name: str, *options: str) -> list[str]:
    return ["-device", ",".join((model, f"id={name}", f"addr={PCI_SLOTS[name]:#x}", *options))]


def _devices(config: LabConfig) -> list[str]:
    args = _device("nvme", "root", "serial=root")
    image = f"format=raw,file={ROOT_IMAGE}"
    if config.root_overlay:
        image = f"format=qcow2,file={ROOT_OVERLAY},backing.driver=raw,backing.file.filename={ROOT_IMAGE}"
    for nsid in range(1, READ_ONLY_NAMESPACE + MAX_DOMUS + 1):
        args += ["-drive", f"if=none,id=root{nsid},snapshot=on,{image}"]
        args += ["-device", f"nvme-ns,bus=root,nsid={nsid},drive=root{nsid}"]
    if "nvme" in config.devices:
        args += ["-drive", f"if=none,id=scratch,format=raw,cache=unsafe,file={SCRATCH_IMAGE}"]
        args += _device("nvme", "nvme", "serial=scratch", "drive=scratch")
    for name in ("edu", "edu-peer"):
        if name in config.devices:
            args += _device("edu", name, "dma_mask=0xffffffffff")
    if "nic" in config.devices:
        for port, name in enumerate(("nic", "nic-peer")):
            args += ["-netdev", f"hubport,id=port{port},hubid=0"]
            args += _device("e1000", name, f"netdev=port{port}", f"mac=52:54:00:77:00:0{port}", "romfile=")
    return args


def _boot(config: LabConfig) -> list[str]:
    linux = dom0_command_line(config)
    if config.native:
        return ["-kernel", LINUX, "-append", linux, "-initrd", INITRAMFS]
    modules = f"{LINUX} {linux.replace(',', ',,')},{INITRAMFS}"
    return ["-kernel", XEN, "-append", xen_command_line(config), "-initrd", modules]


def qemu_arguments(config: LabConfig, *, agent_fd: int, monitor_fd: int) -> list[str]:
    """Return QEMU's arguments. The agent and the monitor use sockets that QEMU inherits."""
    args = _platform(config) + _devices(config)
    # By default virtio goes round the IOMMU, which a PVH Dom0's addresses need.
    translated = ("iommu_platform=on", "disable-legacy=on") if config.dom0_type == "pvh" else ()
    args += _device("virtio-serial-pci", "agent", "max_ports=2", "ioeventfd=off", *translated)
    args += ["-chardev", f"socket,id=agent,fd={agent_fd}", "-device", "virtserialport,nr=1,chardev=agent"]
    args += ["-chardev", f"socket,id=monitor,fd={monitor_fd}", "-mon", "monitor,mode=control"]
    args += ["-serial", f"file:{SERIAL_LOG}", "-D", TRACE_LOG]
    for event in config.model.events:
        args += ["-trace", event]
    return [*args, *_boot(config), *config.qemu_args]


def pci_address(config: LabConfig, device: str) -> str:
    """Return Dom0's address of a device."""
    present = pci_devices(config)
    if device not in present:
        raise PiBoosterError(
            f"this lab has no device {device!r}, only {', '.join(present) or 'its root disk'}; "
            "add it to the machine's devices"
        )
    return f"0000:00:{PCI_SLOTS[device]:02x}.0"

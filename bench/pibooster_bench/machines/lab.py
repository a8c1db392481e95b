# SPDX-License-Identifier: GPL-2.0-only
"""The lab as a machine to measure: any group can be booted, and every time is an emulated one."""

from __future__ import annotations

import contextlib
import hashlib
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from pibooster import build
from pibooster.console import progress
from pibooster.errors import PiBoosterError, UsageError
from pibooster.lab import (
    DOM0_ADDRESS,
    NIC_INTERFACES,
    SCRATCH_DISK,
    Domain,
    DomuConfig,
    Lab,
    LabConfig,
    LabJob,
    guest_program,
)
from pibooster.lab.models import MODELS
from pibooster.paths import cache_dir
from pibooster.resources import locked
from pibooster_bench.machines.services import service
from pibooster_bench.machines.system import Boot, Provider, System, cpu_models, prepare_module
from pibooster_bench.results import Setup
from pibooster_bench.results.groups import GROUPS, RELAXED, Cache, has_mitigations, iommu_mode

BROWSER_MB = 2560
SMALL_PAGES = "transparent_hugepage=never"
_BUSY_TIME = Path(__file__).with_name("busytime.c")
_XEN_AND_SPARE_MB = 256
_VIRTUAL_DISK = "/dev/xvdb"
_OWN_ADDRESS, _PEER_ADDRESS = "10.78.0.1", "10.78.0.2"
_NETSERVER = ("netserver", "-D", "-4", "-L")
_NETSERVER_READY = "Starting netserver"


@dataclass(kw_only=True)
class _LabSystem(System):
    target: Domain
    lab: Lab
    virtual_io: bool
    _linked: bool = False
    _clock: LabJob | None = None

    def traced_flushes(self) -> int:
        return self.lab.traced_flushes(self.target)

    def instructions(self) -> int:
        # Under icount, that is the time for which Xen has run any vCPU.
        if self._clock is None:
            path = "/run/pibooster-busytime"
            self.lab.dom0.put(path, self.compile(_BUSY_TIME).read_bytes(), 0o755)
            self._clock = self.lab.dom0.spawn([path])
        with contextlib.suppress(OSError):  # it has ended, and read_line() says why
            self._clock.write(b"\n")
        return int(self._clock.read_line())

    def compile(self, source: Path, *cflags: str) -> Path:
        return guest_program(source, *cflags)

    def kernel_module(self, source: Path) -> Path:
        kernel = self.lab.linux
        assert isinstance(kernel, build.LinuxBuild)
        key = hashlib.sha256(kernel.image.read_bytes() + source.read_bytes()).hexdigest()[:16]
        folder = cache_dir() / "programs" / key
        module = folder / f"{source.stem}.ko"
        with locked(folder / "lock"):
            if not module.exists():
                prepare_module(source, folder)
                build.kernel_make(kernel.tree, f"M={folder}", "modules")
        return module

    @contextlib.contextmanager
    def disk(self) -> Iterator[str]:
        yield _VIRTUAL_DISK if self.virtual_io else SCRATCH_DISK

    @contextlib.contextmanager
    def peer(self) -> Iterator[str]:
        prefix: tuple[str, ...] = ()
        if self.virtual_io:
            address = DOM0_ADDRESS
        else:
            self._link()
            address, prefix = _PEER_ADDRESS, ("ip", "netns", "exec", "peer")
        with service(self.lab.dom0, [*prefix, *_NETSERVER, address], _NETSERVER_READY):
            yield address

    def _link(self) -> None:
        """Bring up the two cards. The peer's is in a namespace, or Linux would use loopback."""
        if self._linked:
            return
        own, peer = NIC_INTERFACES
        self.lab.dom0.run(
            f"ip netns add peer && ip link set {peer} netns peer && "
            f"ip -n peer address add {_PEER_ADDRESS}/24 dev {peer} && ip -n peer link set {peer} up"
        )
        self.target.run(
            f"ip address add {_OWN_ADDRESS}/24 dev {own} && ip link set {own} up && "
            f"busybox ping -c 1 -w 60 {_PEER_ADDRESS} || busybox ping -c 5 -w 60 {_PEER_ADDRESS}"
        )
        self._linked = True


@dataclass(frozen=True)
class LabMachine(Provider):
    xen_release: str = "4.17"
    iommu: str = "vtd"
    cpus: int = 1
    linux_release: str | None = None
    dom0_type: str = "pv"

    def __post_init__(self) -> None:
        try:
            LabConfig(
                xen_release=self.xen_release,
                linux_release=self.linux_release,
                iommu=self.iommu,
                cpus=self.cpus,
                dom0_type=self.dom0_type,
            )
        except PiBoosterError as error:
            raise UsageError(str(error)) from None

    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        if boot.domain == "domu" and not GROUPS[boot.group].xen and not boot.platform.profiled:
            return "there is no DomU without Xen"
        if GROUPS[boot.group].pvh and not boot.platform.profiled:
            return "QEMU makes a PVH domain exit at each page fault, which this suite can't leave out"
        if GROUPS[boot.group].pvh and self.iommu != "amd":
            return "pvh needs the AMD machine, and so do the groups beside it; add --iommu amd"
        if self.dom0_type == "pvh" and GROUPS[boot.group].xen:
            if iommu_mode(boot.group, boot.scenario) == RELAXED:
                return "a PVH Dom0 is always strict"
            if boot.domain == "domu" and not boot.platform.virtual_io:
                return "Xen can't pass a device through from a PVH Dom0"
        if "installation" in uses:
            return "the lab's guests don't have your installation; run this on the host"
        return None

    def configure(self, boot: Boot) -> tuple[LabConfig, DomuConfig | None]:
        """The machine for a boot, and its guest if that is what is measured."""
        group, platform = GROUPS[boot.group], boot.platform
        stock_xen = "counters" if platform.xen_counters else "stock"
        # pv-fastpath=no would do, but Xen tests that switch at every empty entry, which costs a few percent.
        patched_xen = "patched" if group.fast_paths else "cache"
        linux_args: tuple[str, ...] = ()
        linux_args += ("xen_ptcache=off",) if group.cache in (Cache.OFF, Cache.SWITCHED) else ()
        linux_args += () if group.fast_paths else ("xen_pv_fastpath=off",)
        linux_args += (SMALL_PAGES,) if platform.small_pages and (group.pvh or not group.xen) else ()
        cpus = platform.cpus if platform.icount else self.cpus
        memory = max(platform.memory_mb, BROWSER_MB if boot.browser else 0)
        dom0_memory, guest = max(memory, LabConfig.dom0_memory_mb), None
        if boot.domain == "domu" and not group.xen:  # a machine of the guest's size takes its place
            dom0_memory = max(memory, DomuConfig.memory_mb)
        elif boot.domain == "domu":
            dom0_memory = LabConfig.dom0_memory_mb
            guest = DomuConfig(
                type="pvh" if group.pvh else "pv",
                vcpus=cpus,
                memory_mb=max(memory, DomuConfig.memory_mb),
                pci=() if platform.virtual_io or group.pvh else ("nvme", "nic"),
                disks=(SCRATCH_DISK,) if platform.virtual_io else (),
                linux_args=linux_args,
            )
        dom0_type = "pvh" if group.pvh and not guest else self.dom0_type
        needed = dom0_memory + (guest.memory_mb if guest else 0) + _XEN_AND_SPARE_MB
        config = LabConfig(
            xen="none" if not group.xen else patched_xen if group.patched_xen else stock_xen,
            linux="patched" if group.patched else "stock",
            xen_release=self.xen_release,
            linux_release=self.linux_release,
            dom0_type=dom0_type if group.xen else "pv",
            dom0_iommu=iommu_mode(boot.group, boot.scenario),
            iommu=self.iommu,
            cpus=cpus,
            dom0_memory_mb=dom0_memory,
            memory_mb=max(needed, MODELS[self.iommu].least_mb),
            mitigations=has_mitigations(boot.scenario),
            icount=platform.icount,
            devices=("nvme", "nic"),
            linux_args=linux_args,
            # If idle time were skipped, a wait for the host would fill up with timer interrupts.
            qemu_args=("-icount", "sleep=on") if platform.icount else (),
        )
        return config, guest

    @contextlib.contextmanager
    def boot(self, boot: Boot) -> Iterator[System]:
        config, guest = self.configure(boot)
        with tempfile.TemporaryDirectory(prefix="pibooster-bench-") as host_dir:
            if boot.platform.adjust_lab:
                config = boot.platform.adjust_lab(config, Path(host_dir))
            # A guest goes with its machine; destroying it first would only take time.
            lab = Lab(config)
            with contextlib.ExitStack() as running:
                with progress(lambda: "booting"):
                    running.enter_context(lab)
                    target = lab.start_domu(guest) if guest else lab.dom0
                yield _LabSystem(
                    target=target,
                    setup=_setup(lab, target.get("/proc/cmdline").decode().strip(), guest),
                    dom0=lab.dom0,
                    domid=target.domid,
                    host_dir=Path(host_dir),
                    lab=lab,
                    is_pv=guest is not None or config.dom0_type == "pv",
                    virtual_io=boot.platform.virtual_io,
                )


def _setup(lab: Lab, linux_cmdline: str, guest: DomuConfig | None) -> Setup:
    config = lab.config
    # Emulated time, and the pace of a load that fills the CPU, follow the host's speed. Instructions don't.
    models = [] if config.icount else cpu_models(Path("/proc/cpuinfo").read_text())
    setup = Setup(
        emulated=True,
        machine=lab.qemu.version,
        cpus=config.cpus,
        linux_version=lab.linux.version,
        linux_patch_hash=lab.linux.patch_hash,
        linux_cmdline=linux_cmdline,
        details={
            "clock": "instructions" if config.icount else "wall",
            "memory-mib": str(guest.memory_mb if guest else config.dom0_memory_mb),
            "caching-mode": "on" if config.caching_mode else "off",
            "flushes-from": "QEMU's trace",
            "cpu-model": config.model.cpu,
            "emulator-host": models[0] if models else "",
        },
    )
    if lab.xen is None:
        return setup
    return replace(
        setup,
        xen_version=lab.xen.version,
        xen_patch_hash=lab.xen.patch_hash,
        xen_cmdline=lab.xen_command_line,
        iommu=config.iommu,
        iommu_mode=config.dom0_iommu,
    )

# SPDX-License-Identifier: GPL-2.0-only
"""A running lab machine."""

from __future__ import annotations

import contextlib
import re
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Self

from pibooster.errors import PiBoosterError
from pibooster.lab import logs, machine
from pibooster.lab.binaries import resolve_linux, resolve_xen
from pibooster.lab.config import DomuConfig, LabConfig
from pibooster.lab.domain import Domain
from pibooster.lab.domu import Domu
from pibooster.lab.errors import LabEnvironmentError
from pibooster.lab.image import guest_image
from pibooster.lab.initramfs import initramfs
from pibooster.lab.qemu import Qemu
from pibooster.lab.toolstack import Toolstack
from pibooster.lab.trace import IommuTrace
from pibooster.paths import cache_dir

_KEEP_LOGS_SECONDS = 7 * 24 * 3600
_HALTED = re.compile(r"\(XEN\) .*Hardware Dom0 (halted|crashed)")
_BULKY_FILES = (machine.INITRAMFS, machine.SCRATCH_IMAGE, machine.TRACE_LOG)


def _new_run_directory() -> Path:
    runs = cache_dir() / "runs"
    runs.mkdir(exist_ok=True)
    for old in runs.iterdir():
        with contextlib.suppress(FileNotFoundError):  # another lab is pruning too
            if time.time() - old.stat().st_mtime > _KEEP_LOGS_SECONDS:
                shutil.rmtree(old, ignore_errors=True)
    return Path(tempfile.mkdtemp(prefix=time.strftime("%Y%m%d-%H%M%S-"), dir=runs))


class Dom0(Domain):
    """The control domain, or the only kernel of a machine without Xen."""

    def __init__(self, lab: Lab) -> None:
        super().__init__()
        self.name = "Linux" if lab.config.native else "Dom0"
        self._lab = lab

    @property
    def domids(self) -> list[int]:
        return [0]

    def check_alive(self) -> None:
        self._lab.check_running()

    def console_tail(self) -> str:
        return logs.log_tail("Serial log", self._lab.serial_log)

    def _outside_counters(self) -> dict[str, int]:
        return self._lab.traced_counters(self)


class Lab:
    """An emulated machine that runs while the ``with`` block does. Its logs stay in `directory`.

    Making one builds whatever it needs; entering it boots it.
    """

    def __init__(self, config: LabConfig | None = None) -> None:
        self.config = config = config or LabConfig()
        self.xen = None if config.native else resolve_xen(config.xen, config.xen_release)
        self.linux = resolve_linux(config.linux, config.linux_release)
        self._image = guest_image(config.xen_release)
        self.initramfs = initramfs()
        self.directory = _new_run_directory()
        self.serial_log = self.directory / machine.SERIAL_LOG
        self.qemu = Qemu(config, self.directory)
        self.dom0 = Dom0(self)
        self.toolstack: Toolstack[Domu] = Toolstack(config, self.dom0, self.initramfs)
        self._trace = IommuTrace(self.directory / machine.TRACE_LOG, caching_mode=config.caching_mode)
        self._tracing_misses = False
        self._expected: list[str] = []
        self._running = False

    def __enter__(self) -> Self:
        try:
            self._boot()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _boot(self) -> None:
        (self.directory / machine.ROOT_IMAGE).symlink_to(self._image)
        if self.config.root_overlay:
            (self.directory / machine.ROOT_OVERLAY).symlink_to(self.config.root_overlay)
        (self.directory / machine.LINUX).symlink_to(self.linux.image)
        if self.xen:
            (self.directory / machine.XEN).symlink_to(self.xen.image)
        (self.directory / machine.INITRAMFS).write_bytes(self.initramfs)
        with (self.directory / machine.SCRATCH_IMAGE).open("wb") as scratch:
            scratch.truncate(machine.SCRATCH_BYTES)
        self.qemu.start()
        self._running = True
        self.dom0.channel.listen(self.qemu.agent.recv)
        self.dom0.channel.connect(self.qemu.agent.sendall)
        if not self.dom0.channel.wait_ready(self.config.boot_timeout):
            raise self.dom0.crash(f"did not boot within {self.config.boot_timeout:g} s")

    def close(self) -> None:
        """Stop the machine. Its logs and its trace's counts can still be read."""
        self._running = False
        self.qemu.stop()
        for domain in (self.dom0, *self.toolstack.domus):
            domain.channel.disconnect()
        self._trace.update()
        for name in _BULKY_FILES:
            (self.directory / name).unlink(missing_ok=True)

    def check_running(self) -> None:
        """Raise unless QEMU is running."""
        if not self._running:
            raise PiBoosterError("the lab is not running; use it inside `with Lab(...) as lab:`")
        status = self.qemu.status
        if status is None:
            if _HALTED.search(logs.read_log(self.serial_log)):
                raise self.dom0.crash("has halted, and Xen with it")
            return
        if status == 0:
            raise self.dom0.crash("stopped: the machine crashed, rebooted or powered off")
        said = logs.log_tail("QEMU's log", self.qemu.log)
        if status > 0 and not logs.read_log(self.serial_log):
            raise LabEnvironmentError(f"QEMU refused to start the machine\n{said}")
        how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
        raise self.dom0.crash(f"stopped: QEMU {how}\n{said}")

    @property
    def qemu_command(self) -> list[str]:
        """QEMU's argument vector. Its file names are relative to `directory`."""
        return self.qemu.argv

    @property
    def command_line(self) -> str:
        """QEMU's command line, as one would type it."""
        return shlex.join(self.qemu.argv)

    @property
    def xen_command_line(self) -> str:
        """Xen's parameters."""
        return "" if self.config.native else machine.xen_command_line(self.config)

    @property
    def linux_command_line(self) -> str:
        """The parameters of Dom0's kernel."""
        return machine.dom0_command_line(self.config)

    def monitor(self, command: str) -> str:
        """Run a command in QEMU's monitor, such as "info pci", and return what it prints."""
        self.check_running()
        try:
            return str(self.qemu.execute("human-monitor-command", **{"command-line": command}))
        except OSError as error:
            raise self.dom0.crash(f"is lost: QEMU's monitor doesn't answer ({error})") from error

    def pci_address(self, device: str) -> str:
        """Return Dom0's address of one of the lab's devices, such as "0000:00:0b.0"."""
        return machine.pci_address(self.config, device)

    def start_domu(self, config: DomuConfig | None = None) -> Domu:
        """Start a guest with xl, and wait until it takes commands."""
        return Domu.create(self, config or DomuConfig())

    def traced_flushes(self, domain: Domain | None = None) -> int:
        """Return the IOTLB flushes that QEMU has seen: of one domain's context, or all of them."""
        if domain is None:
            return self._trace.flushes()
        return sum(map(self._trace.flushes, domain.domids))

    def traced_waits(self, domain: Domain | None = None) -> int:
        """Return how often Xen has waited for those flushes. Up to four can share a wait."""
        if domain is None:
            return self._trace.waits()
        return sum(map(self._trace.waits, domain.domids))

    def traced_misses(self, domain: Domain | None = None) -> int:
        """Return the IOTLB misses of one domain's devices, or of all. Counting starts at the first call."""
        if not self._tracing_misses:
            self.monitor(f"trace-event {self.config.model.miss_event} on")
            self._tracing_misses = True
        if domain is None:
            return self._trace.misses()
        return sum(map(self._trace.misses, domain.domids))

    def traced_counters(self, domain: Domain) -> dict[str, int]:
        """Return the trace's part of a domain's counters."""
        return {
            "qemu.flushes": self.traced_flushes(domain),
            "qemu.total.flushes": self.traced_flushes(),
            "qemu.waits": self.traced_waits(domain),
            "qemu.total.waits": self.traced_waits(),
        }

    def dma_faults(self) -> list[str]:
        """Return QEMU's trace line for each DMA that the IOMMU has refused."""
        return self._trace.faults()

    def xen_log(self) -> str:
        """Return Xen's messages so far."""
        lines = logs.read_log(self.serial_log).splitlines(keepends=True)
        return "".join(line[line.index("(XEN)") :] for line in lines if "(XEN)" in line)

    def expect(self, *patterns: str) -> None:
        """Keep lines that match these regular expressions out of `log_problems`."""
        self._expected += patterns

    def log_problems(self, allow: Iterable[str] = ()) -> list[str]:
        """Return each warning, bug and IOMMU fault so far, from every console and from the trace."""
        consoles = dict.fromkeys([self.serial_log, *self.directory.glob("console-*.log")])
        lines = [line for path in consoles for line in logs.problem_lines(logs.read_log(path))]
        return logs.without(lines + self.dma_faults(), [*self._expected, *allow])

# SPDX-License-Identifier: GPL-2.0-only
"""A domain under a load that checks itself, for the tests of a domain's life."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pibooster.build.sources import linux_release
from pibooster.lab import NIC_INTERFACES, SCRATCH_DISK, Domain, Lab, guest_program
from pibooster.target import CommandError, Job, Result

from tests.support.frametest import SYSFS
from tests.support.waiting import wait_until

_KPF_ACTIVE, _KPF_PRIVATE_2, _KPF_ARCH_3 = 1 << 6, 1 << 36, 1 << 42
_FLAGS = {"6.12": (_KPF_ARCH_3, _KPF_PRIVATE_2), "7.3": (_KPF_PRIVATE_2, _KPF_ACTIVE)}
#: The flags of the cache's pages and of ready pages in /proc/kpageflags.
KPF_MARKED, KPF_READY = _FLAGS[linux_release()]
#: On a page that has this one, they mean something else.
KPF_LRU = 1 << 5
#: The patched kernel under test. "debug" adds lockdep, DEBUG_VM and PAGE_TABLE_CHECK.
LINUX = os.environ.get("PIBOOSTER_TEST_LINUX", "patched")
#: What every life test boots: two CPUs that run in parallel, a disk and a pair of NICs.
MACHINE = {"linux": LINUX, "cpus": 2, "devices": ("nvme", "nic")}
#: Those devices, as a DomU is given them.
PCI = ("nvme", "nic", "nic-peer")

WORK = "/run/life"
FORK, DISK, NIC, HOG = (f"{WORK}/life_{name}" for name in ("fork", "disk", "nic", "hog"))
PAGE_KB = 4
AS_NOBODY = "env -C /tmp setpriv --reuid=65534 --regid=65534 --clear-groups"
#: Only tells a hang from a slow machine. No test depends on how long something takes.
PATIENCE = 300.0

_SOURCES = Path(__file__).with_name("guest")
SPARED_BY_OOM = "echo -1000 > /proc/self/oom_score_adj && exec"
#: Makes e1000 receive into whole pages. See life_nic.c.
_JUMBO_MTU = 16000
_DEVICE_COUNTERS = ("/proc/net/dev", "/proc/interrupts")
_serial = itertools.count()


class Subject:
    """Dom0 or a DomU, with the test programs installed and a disk that may be overwritten."""

    def __init__(self, lab: Lab, target: Domain, disk: str = SCRATCH_DISK) -> None:
        self.lab, self.target, self.disk = lab, target, disk
        for path in (FORK, DISK, NIC, HOG):
            self.install(path)
        #: Whether the domain has the pair of NICs now. If so, loads and sweeps check them too.
        self.has_nics = False
        if "nic" in (lab.config.devices if target is lab.dom0 else target.config.pci):
            self.start_nics()

    def start_nics(self) -> None:
        self.target.run(
            f"""set -e
            for nic in {" ".join(NIC_INTERFACES)}; do ip link set $nic mtu {_JUMBO_MTU} up; done
            for nic in {" ".join(NIC_INTERFACES)}; do
                until read state < /sys/class/net/$nic/operstate && test $state = up; do sleep 0.2; done
            done""",
            timeout=PATIENCE,
        )
        self.has_nics = True

    def install(self, path: str, sources: Path = _SOURCES) -> None:
        """Compile the program of that name from `sources`, and put it at `path`."""
        program = guest_program(sources / f"{Path(path).name}.c", "-static", "-s")
        self.target.put(path, program.read_bytes(), 0o755)

    def read(self, path: str) -> str:
        return self.target.get(path).decode().strip()

    def write(self, path: str, value: object) -> None:
        self.target.put(path, f"{value}\n".encode())

    def exists(self, path: str) -> bool:
        return self.target.run(["test", "-e", path], check=False).status == 0

    def table(self, path: str) -> dict[str, int]:
        """Read a file of names and numbers, such as /proc/meminfo."""
        return {name: int(n) for name, n in re.findall(r"^(\S+?):? +(\d+)", self.read(path), re.M)}

    def cache(self, name: str) -> int:
        """Read one of the cache's sysfs files."""
        return int(self.read(f"{SYSFS}/{name}"))

    def set_cache(self, name: str, value: int | str) -> None:
        self.write(f"{SYSFS}/{name}", value)

    def fill_cache(self, pages: int) -> None:
        """Leave at least `pages` in the cache, by making that many tables and freeing them."""
        self.set_cache("max_pages", max(self.cache("max_pages"), 2 * pages))
        self.target.run([HOG, "tables", str(pages + pages // 8)])
        wait_until(f"{pages} pages are cached", lambda: self.cache("cached_pages") >= pages)

    def start_disk_load(self, disk: str, pause_ms: int) -> Worker:
        return Worker.start(self, f"{SPARED_BY_OOM} {DISK} loop {disk} {{file}} {pause_ms * 1000}")

    def start_nic_load(self, pause_ms: int) -> Worker:
        return Worker.start(self, f"{SPARED_BY_OOM} {NIC} loop {{file}} {pause_ms * 1000}")

    def sweep(self, disk: str | None = None) -> None:
        """Have each device write to nearly every free page, and check each page."""
        self.sweep_disk(disk)
        if self.has_nics:
            self.sweep_nic()

    def sweep_disk(self, disk: str | None = None) -> int:
        """Return the bytes checked."""
        return self._sweep(DISK, "sweep", disk or self.disk)

    def sweep_nic(self) -> int:
        """Return the bytes checked. No load may be using the NICs."""
        return self._sweep(NIC, "sweep")

    def _sweep(self, *argv: str) -> int:
        try:
            checked = int(self.target.run(argv, timeout=900).stdout)
        except CommandError as error:
            # They tell a lost interrupt or a dropped frame from lost DMA.
            error.add_note("\n".join(map(self.read, _DEVICE_COUNTERS)))
            raise
        assert checked, "no free memory to check"
        return checked

    def assert_healthy(self) -> None:
        """Fail on an IOMMU fault, on a warning from Xen or Linux, or on a page that stayed marked."""
        problems = self.lab.log_problems()
        assert not problems, "\n".join(problems[:20])
        assert not self.exists(SYSFS) or self.cache("leaked_pages") == 0


@dataclass
class Worker:
    """A guest program that publishes a count in a file, and stops when the file is removed."""

    domain: Subject
    file: str
    job: Job

    @classmethod
    def start(cls, domain: Subject, command: str) -> Worker:
        """Start a shell `command`, in which {file} stands for the file."""
        file = f"{WORK}/progress.{next(_serial)}"
        # As wide as progress() in life.h writes it: a file that grows could be read half old, half new.
        domain.write(file, "0".rjust(20))
        return cls(domain, file, domain.target.start(command.format(file=file)))

    def count(self) -> int:
        if not self.job.running():
            result = self.job.wait()
            raise AssertionError(self._failure("ended early,", result))
        return int(self.domain.read(self.file))

    def _failure(self, what: str, result: Result) -> str:
        """Only the kernel's log says where a program was when a signal killed it."""
        log = self.domain.target.kernel_log().splitlines()[-10:]
        return "\n".join([f"a load {what} with status {result.status}:", result.tail(), *log])

    def advance(self, amount: int = 1) -> None:
        goal = self.count() + amount
        wait_until(f"a load has counted to {goal}", lambda: self.count() >= goal)

    def ask_to_stop(self) -> None:
        self.domain.target.run(["rm", "-f", self.file])

    def finish(self) -> str:
        """Stop the program, which must have found nothing wrong, and return its output."""
        self.ask_to_stop()
        result = self.job.wait(PATIENCE)
        assert result.status == 0, self._failure("ended", result)
        return result.stdout


class Load:
    """Process creation, checked direct I/O and, with NICs, checked frames, all running until `finish`."""

    def __init__(self, domain: Subject, *, fork_pause_ms: int = 5, disk_pause_ms: int = 30) -> None:
        self.domain = domain
        self.forks = Worker.start(domain, f"{SPARED_BY_OOM} {FORK} {{file}} {fork_pause_ms * 1000}")
        self.disk = domain.start_disk_load(domain.disk, disk_pause_ms)
        self.nic = domain.start_nic_load(disk_pause_ms) if domain.has_nics else None

    def advance(self, processes: int = 4) -> None:
        """Wait until every load has done more work."""
        self.forks.advance(processes)
        self.disk.advance()
        if self.nic:
            self.nic.advance()

    def flushes_per_process(self) -> float:
        """Measure the domain's IOTLB flushes, as QEMU traces them, once the load is warm."""
        lab, target = self.domain.lab, self.domain.target
        self.forks.advance(30)
        flushes, processes = lab.traced_flushes(target), self.forks.count()
        self.forks.advance(60)
        processes = self.forks.count() - processes
        return (lab.traced_flushes(target) - flushes) / processes

    def assert_saving(self, expected: bool = True) -> None:
        """Without the cache a process costs about ten flushes. With it, a rare refill costs one."""
        rate = self.flushes_per_process()
        assert rate < 0.2 if expected else rate > 4, f"{rate:.2f} flushes per process"

    def finish(self) -> tuple[int, int]:
        """Stop, and return the number of processes made and of the disk's bytes checked."""
        self.advance()
        if self.nic:
            self.nic.finish()
        return int(self.forks.finish()), int(self.disk.finish())


@contextlib.contextmanager
def busy(domain: Subject, *, sweep: bool = True) -> Iterator[Load]:
    """Run the body under load. Then fail on any lost byte, IOMMU fault or warning.

    The load meets only some of the pages that the body freed. The closing sweep meets nearly all.
    """
    load = Load(domain)
    try:
        load.advance()
        yield load
        load.finish()
    except BaseException:
        with contextlib.suppress(Exception):
            for worker in filter(None, (load.forks, load.disk, load.nic)):
                worker.ask_to_stop()
        raise
    if sweep:
        domain.sweep()
    domain.assert_healthy()

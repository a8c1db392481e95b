# SPDX-License-Identifier: GPL-2.0-only
"""A domain under a load that checks itself, for the tests of a domain's life."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from pibooster.lab import SCRATCH_DISK, Domain, Lab, guest_program
from pibooster.target import Job

#: The patched kernel under test. "debug" adds lockdep, DEBUG_VM and PAGE_TABLE_CHECK.
LINUX = os.environ.get("PIBOOSTER_TEST_LINUX", "patched")

SYSFS = "/sys/kernel/mm/xen_ptcache"
WORK = "/run/life"
FORK, DISK, HOG = (f"{WORK}/life_{name}" for name in ("fork", "disk", "hog"))
PAGE_KB = 4
AS_NOBODY = "env -C /tmp setpriv --reuid=65534 --regid=65534 --clear-groups"
#: Only tells a hang from a slow machine. No test depends on how long something takes.
PATIENCE = 300.0

_SOURCES = Path(__file__).parents[1] / "guest"
_SPARED_BY_OOM = "echo -1000 > /proc/self/oom_score_adj && exec"
_serial = itertools.count()


def wait_until(condition: Callable[[], object], what: str) -> None:
    """Poll until `condition` holds."""
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)


class Subject:
    """Dom0 or a DomU, with the test programs installed and a disk that may be overwritten."""

    def __init__(self, lab: Lab, target: Domain, disk: str = SCRATCH_DISK) -> None:
        self.lab, self.target, self.disk = lab, target, disk
        for path in (FORK, DISK, HOG):
            self.install(path)

    def install(self, path: str) -> None:
        """Compile the program of that name from tests/guest, and put it at `path`."""
        program = guest_program(_SOURCES / f"{Path(path).name}.c", "-static", "-s")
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

    def set_cache(self, name: str, value: int) -> None:
        self.write(f"{SYSFS}/{name}", value)

    def fill_cache(self, pages: int) -> None:
        """Leave at least `pages` in the cache, by making that many tables and freeing them."""
        self.set_cache("max_pages", max(self.cache("max_pages"), 2 * pages))
        self.target.run([HOG, "tables", str(pages + pages // 8)])
        wait_until(lambda: self.cache("cached_pages") >= pages, f"{pages} pages are cached")

    def start_disk_load(self, disk: str, pause_ms: int) -> Worker:
        return Worker.start(self, f"{_SPARED_BY_OOM} {DISK} loop {disk} {{file}} {pause_ms * 1000}")

    def sweep(self, disk: str | None = None) -> int:
        """Have the disk write to nearly every free page, check each, and return the bytes checked."""
        checked = int(self.target.run([DISK, "sweep", disk or self.disk]).stdout)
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
            raise AssertionError(f"a load ended early, with status {result.status}:\n{result.tail()}")
        return int(self.domain.read(self.file))

    def advance(self, amount: int = 1) -> None:
        goal = self.count() + amount
        wait_until(lambda: self.count() >= goal, f"a load has counted to {goal}")

    def ask_to_stop(self) -> None:
        self.domain.target.run(["rm", "-f", self.file])

    def finish(self) -> str:
        """Stop the program, which must have found nothing wrong, and return its output."""
        self.ask_to_stop()
        result = self.job.wait(PATIENCE)
        assert result.status == 0, f"a load ended with status {result.status}:\n{result.tail()}"
        return result.stdout


class Load:
    """Process creation and checked direct I/O, both running until `finish`."""

    def __init__(self, domain: Subject, *, fork_pause_ms: int = 5, disk_pause_ms: int = 30) -> None:
        self.domain = domain
        self.forks = Worker.start(domain, f"{_SPARED_BY_OOM} {FORK} {{file}} {fork_pause_ms * 1000}")
        self.disk = domain.start_disk_load(domain.disk, disk_pause_ms)

    def advance(self, processes: int = 4) -> None:
        """Wait until both loads have done more work."""
        self.forks.advance(processes)
        self.disk.advance()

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
        """Stop, and return the number of processes made and of bytes checked."""
        self.advance()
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
            load.forks.ask_to_stop()
            load.disk.ask_to_stop()
        raise
    if sweep:
        domain.sweep()
    domain.assert_healthy()

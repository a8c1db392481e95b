# SPDX-License-Identifier: GPL-2.0-only
"""Loads without a browser, at a set rate or flat out."""

import math
import mmap
import os
import subprocess
from collections.abc import Callable

from pibooster.errors import PiBoosterError
from pibooster_stress.run import KILL_SECONDS, StressLoad, StressRun

# A shell makes the processes, because forking Python would mostly measure the copying of its heap.
# Each script takes one order a line, and answers with an empty line.
_SCRIPTS = {
    "fork": "while read -r _; do (:) || exit; echo; done",
    "exec": "while read -r _; do (exec /bin/true) || exit; echo; done",
    # The shell answers once all children exist; each then leaves on reading a line of its own.
    "burst": """exec 3<&0
        while read -r n; do
            while [ "$n" -gt 0 ]; do (read -r _ <&3) & n=$((n - 1)); done
            echo; wait; echo
        done""",
}

_MAP_NORESERVE = 0x4000
# Far enough apart for a PTE table each, and for the default width to span whole PMD tables.
_STRIDE_BYTES = 64 * 2**20


class _PacedLoad(StressLoad):
    def __init__(self, name: str, count: int | None, rate: float | None, width: int) -> None:
        self.name = name
        self._count = count or math.inf
        self._rate = rate or math.inf
        self._width = width
        self._done = 0

    def _repeat(self, run: StressRun, step: Callable[[int], None], batch: int = 1) -> None:
        """Call `step` with the number of operations to do, until a limit is reached."""
        start = run.elapsed()
        while self._done < self._count and run.remaining() > 0:
            size = int(min(batch, self._count - self._done))
            # Every step has its place on the schedule, so a late one doesn't lower the rate.
            delay = start + (self._done + size) / self._rate - run.elapsed()
            run.wait(min(delay, run.remaining()))
            if delay <= 0:
                step(size)

    def totals(self, seconds: float) -> dict[str, float]:
        return {"operations": self._done, "operations_per_second": round(self._done / seconds, 2)}


class ProcessLoad(_PacedLoad):
    """fork, exec and burst. An operation is one process."""

    def drive(self, run: StressRun) -> None:
        pipe = subprocess.PIPE
        command = ("/bin/sh", "-c", _SCRIPTS[self.name])
        # A session of its own keeps Ctrl-C from reaching the shell before us.
        with subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, bufsize=0, start_new_session=True
        ) as shell:
            try:
                batch = self._width if self.name == "burst" else 1
                self._repeat(run, lambda size: self._step(run, shell, size), batch)
            finally:
                run.census.kill(KILL_SECONDS)

    def _step(self, run: StressRun, shell: subprocess.Popen[bytes], size: int) -> None:
        self._order(run, shell, b"%d\n" % size)
        if run.memory.due():
            run.census.update()
            run.memory.sample(run.census.members)
        if self.name == "burst":
            self._order(run, shell, b"\n" * size)
        self._done += size

    def _order(self, run: StressRun, shell: subprocess.Popen[bytes], order: bytes) -> None:
        assert shell.stdin and shell.stdout
        answer = b""
        try:
            shell.stdin.write(order)
            # A burst's children hold the pipe open, so the shell's death need not show as its end.
            while not (ready := run.wait(descriptor=shell.stdout.fileno())) and shell.poll() is None:
                pass
            if ready:
                answer = shell.stdout.read(4096)
        except BrokenPipeError:
            pass
        if answer != b"\n":
            reason = answer.decode(errors="replace").strip() or "it was killed"
            raise PiBoosterError(
                f"the shell that makes the processes failed ({reason}); "
                "check free memory and `ulimit -u`, or lower --width"
            )

    def processes(self, run: StressRun) -> tuple[int, int]:
        return self._done, self._done


class MmapLoad(_PacedLoad):
    """Page tables made and freed inside one process. An operation is one sparse mapping."""

    def drive(self, run: StressRun) -> None:
        self._repeat(run, lambda _size: self._step(run))

    def _step(self, run: StressRun) -> None:
        size = self._width * _STRIDE_BYTES
        try:
            area = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | _MAP_NORESERVE)
        except OSError as error:
            raise PiBoosterError(
                f"cannot reserve {size >> 20} MiB of address space ({error.strerror}); "
                "lower --width, or check `ulimit -v` and vm.overcommit_memory"
            ) from error
        with area:
            if os.path.exists("/sys/kernel/mm/transparent_hugepage"):
                area.madvise(mmap.MADV_NOHUGEPAGE)  # a huge page needs no PTE table
            area[::_STRIDE_BYTES] = b"\1" * self._width
            if run.memory.due():
                run.memory.sample((os.getpid(),))
        self._done += 1

    def processes(self, run: StressRun) -> tuple[int, int]:
        return 0, 0

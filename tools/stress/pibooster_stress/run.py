# SPDX-License-Identifier: GPL-2.0-only
"""What every load shares: the clock, stopping, measuring and the summary."""

import math
import os
import select
import signal
import time
from abc import ABC, abstractmethod

from pibooster_stress.census import Census, adopt_orphans
from pibooster_stress.events import Printer
from pibooster_stress.memory import MemoryMeter

_LONGEST_WAIT_SECONDS = 1.0
KILL_SECONDS = 60.0


class Interrupted(Exception):
    """A signal has asked the run to stop."""


class StressLoad(ABC):
    name: str

    @abstractmethod
    def drive(self, run: "StressRun") -> None:
        """Work until a limit is reached. Leave no process or file behind, however this ends."""

    @abstractmethod
    def processes(self, run: "StressRun") -> tuple[int, int]:
        """Return how many processes were created, and how many exited."""

    @abstractmethod
    def totals(self, seconds: float) -> dict[str, float]:
        """Return the summary's fields that are this load's own."""


class StressRun:
    """One run of a load.

    A signal only sets a flag, and wait() raises it. So the load is interrupted
    at known places, and a second Ctrl-C can't break into its cleanup.
    """

    def __init__(self, duration: float | None, *, as_json: bool) -> None:
        self.census = Census()
        self.memory = MemoryMeter()
        self._printer = Printer(as_json=as_json)
        self._signal = 0
        self._wakeup, self._wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._start = time.monotonic()
        self._duration = duration or math.inf

    def elapsed(self) -> float:
        return time.monotonic() - self._start

    def remaining(self) -> float:
        return self._duration - self.elapsed()

    def emit(self, event: str, **fields: object) -> None:
        self._printer.event(event, self.elapsed(), fields)

    def wait(self, seconds: float = math.inf, descriptor: int | None = None) -> bool:
        """Wait, for a second at most, and return whether `descriptor` is readable."""
        watched = [self._wakeup] if descriptor is None else [self._wakeup, descriptor]
        readable, _, _ = select.select(watched, [], [], max(0, min(seconds, _LONGEST_WAIT_SECONDS)))
        if self._signal:
            raise Interrupted
        self._printer.waiting(self.elapsed())
        return descriptor in readable

    def execute(self, load: StressLoad) -> int:
        """Drive the load, print the summary however it ends, and return the exit status."""
        adopt_orphans()
        signal.set_wakeup_fd(self._wakeup_writer)
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # nohup
                signal.signal(number, self._note_signal)
        self.emit("start", load=load.name)
        stopped_by = "error"
        try:
            load.drive(self)
            stopped_by = "limit"
        except Interrupted:
            stopped_by = "signal"
        finally:
            self._summarise(load, stopped_by)
        return 128 + self._signal if stopped_by == "signal" else 0

    def _note_signal(self, number: int, _frame: object) -> None:
        self._signal = self._signal or number

    def _summarise(self, load: StressLoad, stopped_by: str) -> None:
        seconds = self.elapsed()
        created, exited = load.processes(self)
        self.emit(
            "summary",
            load=load.name,
            stopped_by=stopped_by,
            **load.totals(seconds),
            processes_created=created,
            processes_exited=exited,
            created_per_minute=round(created * 60 / seconds, 1),
            exited_per_minute=round(exited * 60 / seconds, 1),
            memory_peak_bytes=self.memory.peak,
            memory_mean_bytes=self.memory.mean,
        )

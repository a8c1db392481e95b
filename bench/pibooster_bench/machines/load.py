# SPDX-License-Identifier: GPL-2.0-only
"""The background load: `pibooster stress`, run on the target."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pibooster.errors import PiBoosterError
from pibooster.target import Job
from pibooster_bench.machines.system import System

BUSY_STATES = ("firefox", "process", "none")

_START_TIMEOUT = 1800.0
_STOP_GRACE = 180.0  # an emulated Firefox is slow to quit
_POLL_SECONDS = 0.25

Event = dict[str, Any]


@dataclass(frozen=True)
class BusyState:
    """The paper's busy state, or a cheaper stand-in."""

    state: str
    process_rate: int
    round_seconds: int
    lead_in: int

    @classmethod
    def from_settings(cls, settings: Mapping[str, int | str]) -> BusyState:
        numbers = (int(settings[name]) for name in ("process-rate", "round-seconds", "lead-in"))
        return cls(str(settings["state"]), *numbers)

    def arguments(self, system: System) -> list[str]:
        """What to pass to `pibooster stress`."""
        if self.state != "firefox":
            return process_load(self.process_rate)
        # The lab's guests have no use for the content sandbox, and it is very slow there.
        sandbox = ["--no-sandbox"] if system.lab else []
        return ["firefox", "--round-seconds", str(self.round_seconds), *sandbox]


def process_load(rate: int) -> list[str]:
    """The arguments for `rate` times fork and exec a second."""
    return ["exec", "--rate", str(rate)]


class Stress:
    """A load that runs until it is stopped."""

    def __init__(self, job: Job) -> None:
        self._job = job

    def events(self, name: str) -> list[Event]:
        """The events of one kind so far."""
        whole_lines = self._job.output().split("\n")[:-1]
        events = (json.loads(line) for line in whole_lines if line.startswith("{"))
        return [event for event in events if event["event"] == name]

    def check(self) -> None:
        """Fail if the load has ended: what was measured since then was not under load."""
        if not self._job.running():
            result = self._job.wait()
            raise PiBoosterError(f"the load ended early, with status {result.status}\n{result.tail()}")

    def wait_for(self, name: str) -> Event:
        deadline = time.monotonic() + _START_TIMEOUT
        while not (events := self.events(name)):
            self.check()
            if time.monotonic() > deadline:
                raise PiBoosterError(f"the load reported no {name} within {_START_TIMEOUT:g} s")
            time.sleep(_POLL_SECONDS)
        return events[0]


@contextlib.contextmanager
def stress(system: System, arguments: Sequence[str]) -> Iterator[Stress]:
    """Keep a load running inside the context. Its events stay readable afterwards."""
    job = system.target.start([*system.command, "stress", *arguments, "--json"])
    try:
        load = Stress(job)
        yield load
        load.check()
    except BaseException:
        with contextlib.suppress(PiBoosterError):
            job.stop(_STOP_GRACE)
        raise
    job.stop(_STOP_GRACE)

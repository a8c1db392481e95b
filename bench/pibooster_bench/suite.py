# SPDX-License-Identifier: GPL-2.0-only
"""What a suite is, and all that it sees of the machine that it measures."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.target import Target
from pibooster_bench.machines.load import BusyState
from pibooster_bench.machines.system import Platform, System
from pibooster_bench.results import Group, Kind, Sample, StepKey
from pibooster_bench.results.groups import GROUPS, Cache

__all__ = ["PROFILES", "Context", "Load", "Platform", "Setting", "Suite", "Value"]

PROFILES = ("quick", "paper")

Value = int | str


@dataclass(frozen=True)
class Setting:
    """A size or a choice, with its value in each profile. `--set SUITE.NAME=VALUE` overrides it.

    A suite with an empty setting is left out until that is given.
    """

    quick: Value
    paper: Value
    help: str
    minimum: int = 1
    choices: tuple[str, ...] = ()

    @classmethod
    def fixed(cls, value: Value) -> Setting:
        """What a command's own options have decided, to be recorded with the samples."""
        return cls(value, value, "")

    def value(self, profile: str) -> Value:
        return self.quick if profile == "quick" else self.paper


class Load(Enum):
    """A suite's relation to the busy state."""

    NONE = "none"  # it runs on a quiet machine
    OWN = "own"  # it starts the load, and for the dyn group switches the cache on, itself
    BUSY = "busy"  # the runner keeps the busy state going around it


@dataclass(frozen=True)
class Suite:
    """One experiment. The tuples are defaults, which the command line can replace."""

    name: str
    summary: str
    run: Callable[[Context], Iterable[Sample]]
    groups: tuple[str, ...] = (Group.BASELINE, Group.DYN)
    domains: tuple[str, ...] = ("dom0",)
    scenarios: tuple[str, ...] = ("strict",)
    platform: Platform = field(default_factory=Platform)
    load: Load = Load.NONE
    #: Boots per group. 0 leaves the suite out of that profile unless it is named.
    repeats: Setting = Setting(1, 5, "boots per group")
    settings: Mapping[str, Setting] = field(default_factory=dict)
    #: What a real host must be given, "disk" or "peer", or what only it has: "installation".
    #: A suite that uses the "lab" runs nowhere else.
    uses: tuple[str, ...] = ()
    #: Says why a step makes no sense, such as a cache's size where there is no cache.
    excludes: Callable[[StepKey], str | None] = lambda key: None


@dataclass
class Context:
    """One step of one suite."""

    key: StepKey
    system: System
    settings: Mapping[str, Value]
    #: An empty folder on the target, removed after the step.
    work_dir: str
    busy: BusyState
    #: Whether the target's clock counts instructions.
    icount: bool = False
    notes: list[str] = field(default_factory=list)
    #: Where groups run side by side, waits until the others have come this far.
    meet: Callable[[], None] = lambda: None

    @property
    def target(self) -> Target:
        return self.system.target

    @property
    def cache(self) -> Cache:
        return GROUPS[self.key.group].cache

    def number(self, name: str) -> int:
        return int(self.settings[name])

    def note(self, text: str) -> None:
        """Keep a remark for the reader with the step's samples."""
        if text not in self.notes:
            self.notes.append(text)

    def put(self, name: str, data: bytes | str, mode: int = 0o644) -> str:
        """Write a file in the work folder, and return its path."""
        path = f"{self.work_dir}/{name}"
        self.target.put(path, data.encode() if isinstance(data, str) else data, mode)
        return path

    def program(self, source: Path, *cflags: str) -> str:
        """Compile a C file for the target, and return the program's path there."""
        return self.put(source.stem, self.system.compile(source, *cflags).read_bytes(), 0o755)

    def require(self, program: str, package: str) -> str:
        """Return a program's path on the target, or name the package that has it."""
        lookup = ["sh", "-c", 'PATH=$PATH:/usr/sbin:/sbin:/usr/games; command -v "$0"', program]
        found = self.target.run(lookup, check=False)
        if found.status != 0:
            raise PiBoosterError(f"{program} is missing; run `apt install {package}`")
        return found.stdout.strip()

    def cost(self) -> int:
        """Since some moment: under icount the machine's instructions, and otherwise nanoseconds."""
        return self.system.instructions() if self.icount else time.monotonic_ns()

    def duration(self, metric: str, nanoseconds: float, unit: str = "us") -> Sample:
        """A time that the target measured with its CPU busy. Under icount, that is instructions."""
        if self.icount:
            return Sample(metric, nanoseconds, "instructions", Kind.INSTRUCTIONS)
        return Sample(metric, nanoseconds / {"ns": 1, "us": 1e3}[unit], unit, Kind.WALL_TIME)

# SPDX-License-Identifier: GPL-2.0-only
"""What a benchmark yields: samples, the steps that hold them, and runs of steps."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from enum import StrEnum
from typing import Any

#: No reading comes near it or its inverse, and the statistics can still take their powers and ratios.
LARGEST = 1e30


def in_range(number: float) -> bool:
    return number == 0 or 1 / LARGEST <= abs(number) <= LARGEST


class Kind(StrEnum):
    """What a value counts. Values of different kinds are never averaged together."""

    EVENTS = "events"
    INSTRUCTIONS = "instructions"
    WALL_TIME = "wall-time"  # also throughput and scores: anything that depends on a clock
    BYTES = "bytes"
    RATIO = "ratio"


class Better(StrEnum):
    """The direction in which a value improves."""

    LOWER = "lower"
    HIGHER = "higher"
    NEITHER = "neither"


@dataclass(frozen=True)
class Sample:
    """One raw reading. `time` (seconds into the step) or `load` makes it a point of a curve."""

    metric: str
    value: float
    unit: str
    kind: Kind
    better: Better = Better.LOWER
    time: float | None = None
    load: float | None = None

    def __post_init__(self) -> None:
        _require_text(metric=self.metric, unit=self.unit)
        object.__setattr__(self, "kind", Kind(self.kind))
        object.__setattr__(self, "better", Better(self.better))
        for number in (self.value, *(x for x in (self.time, self.load) if x is not None)):
            if isinstance(number, bool) or not math.isfinite(number):
                raise ValueError(f"{self.metric}: {number!r} is not a finite number")
            if not in_range(number):
                raise ValueError(f"{self.metric}: {number:g} is outside {1 / LARGEST:g} to {LARGEST:g}")


@dataclass(frozen=True)
class Setup:
    """The system that a step ran on. An empty string means unknown or not applicable."""

    emulated: bool
    machine: str = ""  # the CPU model, or the emulator and its version
    cpus: int = 0
    xen_version: str = ""
    xen_patch_hash: str = ""
    xen_cmdline: str = ""
    linux_version: str = ""
    linux_patch_hash: str = ""
    linux_cmdline: str = ""
    iommu: str = ""  # "vtd" or "amd"
    iommu_mode: str = ""  # "strict" or "relaxed"
    details: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.emulated, bool) or not isinstance(self.cpus, int) or not in_range(self.cpus):
            raise TypeError("emulated must be true or false, and cpus a whole number")
        _require_text(**{f.name: getattr(self, f.name) for f in fields(self) if f.type == "str"})
        object.__setattr__(self, "details", {k: str(v) for k, v in dict(self.details).items()})


@dataclass(frozen=True)
class StepKey:
    """A unit of work. Groups are compared within one suite, domain and scenario."""

    suite: str
    group: str
    domain: str = "dom0"
    repeat: int = 0
    scenario: str = "strict"  # the conditions shared by the groups, as in "relaxed+mitigations"

    def __post_init__(self) -> None:
        _require_text(suite=self.suite, group=self.group, domain=self.domain, scenario=self.scenario)
        if not isinstance(self.repeat, int) or not in_range(self.repeat):
            raise TypeError("repeat must be a whole number")

    @property
    def label(self) -> str:
        return f"{self.suite}, {self.group}, {self.domain}, {self.scenario}, repeat {self.repeat + 1}"


@dataclass(frozen=True)
class Step:
    """A finished step. `notes` says what a reader should know, such as why a case is absent."""

    key: StepKey
    setup: Setup
    samples: tuple[Sample, ...]
    notes: tuple[str, ...] = ()
    finished: str = ""


@dataclass(frozen=True)
class Run:
    """A run folder as it was read. `failures` holds the steps that failed and never finished."""

    name: str
    created: str = ""
    profile: str = ""
    plan: Mapping[str, Any] = field(default_factory=dict)
    steps: tuple[Step, ...] = ()
    failures: Mapping[StepKey, str] = field(default_factory=dict)


def _require_text(**values: object) -> None:
    for name, value in values.items():
        if not isinstance(value, str):
            raise TypeError(f"{name} must be text, not {value!r}")

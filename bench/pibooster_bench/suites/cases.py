# SPDX-License-Identifier: GPL-2.0-only
"""Benchmarks that are commands: timed in the busy state, or counted in instructions without it."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from pibooster.errors import PiBoosterError
from pibooster.target import Command, Result
from pibooster_bench.results import Better, Group, Kind, Sample, StepKey
from pibooster_bench.results.groups import GROUPS
from pibooster_bench.suite import Context, Load, Setting, Suite, Value

#: Far more than any case needs; it only keeps a hang from lasting for ever.
TIMEOUT = 4 * 3600.0
ROUNDS = {
    "rounds": Setting(1, 3, "measurements of each case in one boot"),
    "warmups": Setting(0, 1, "unrecorded rounds before those", minimum=0),
}


@dataclass(frozen=True)
class Reading:
    """A benchmark's own figure for one run, and the units of work that it did."""

    value: float
    unit: str
    work: float = 1
    better: Better = Better.HIGHER


@dataclass(frozen=True)
class Case:
    """A command, and how to read its output. With no `read`, its running time is the figure."""

    metric: str
    command: Command
    read: Callable[[Result], Reading] | None = None
    #: The unit of work, for the counts.
    per: str = "run"


def rounds(context: Context) -> Iterator[bool]:
    """For each round, whether it is recorded."""
    return iter([False] * context.number("warmups") + [True] * context.number("rounds"))


def find_number(pattern: str, text: str, program: str) -> float:
    """The first group of `pattern` in a program's output."""
    match = re.search(pattern, text, re.MULTILINE)
    if not match:
        raise PiBoosterError(f"{program} printed no result; its output ends with: {text[-400:]!r}")
    return float(match[1])


def run_cases(
    context: Context, cases: Sequence[Case], *, count_flushes: bool = False, does_dma: bool = False
) -> Iterator[Sample]:
    """Run each case in turn, round after round.

    Flushes are counted only where no background load adds its own: under icount, or on request.
    For cases that do DMA, the lab also counts the whole machine's IOTLB misses, with such a load too.
    """
    meter = _InstructionMeter(context) if context.icount else None
    lab = context.system.lab if does_dma else None
    for recorded in rounds(context):
        for case in cases:
            before = context.system.counters()
            misses = -lab.traced_misses() if lab else 0
            result, cost = meter.run(case.command) if meter else _timed(context, case.command)
            misses += lab.traced_misses() if lab else 0
            after = context.system.counters()
            reading = case.read(result) if case.read else Reading(cost, "s", better=Better.LOWER)
            if not recorded:
                continue
            if meter:
                yield Sample(case.metric, cost / reading.work, f"instructions/{case.per}", Kind.INSTRUCTIONS)
            else:
                yield Sample(case.metric, reading.value, reading.unit, Kind.WALL_TIME, reading.better)
            if lab:
                yield Sample(
                    f"{case.metric}.misses", misses / reading.work, f"misses/{case.per}", Kind.EVENTS
                )
            if meter or count_flushes:
                counters = ("flushes", "dom0-flushes") if context.key.domain == "domu" else ("flushes",)
                for name in (name for name in counters if name in before):
                    flushes = (after[name] - before[name]) / reading.work
                    yield Sample(f"{case.metric}.{name}", flushes, f"flushes/{case.per}", Kind.EVENTS)


def _timed(context: Context, command: Command) -> tuple[Result, float]:
    start = time.monotonic()
    result = context.target.run(command, timeout=TIMEOUT)
    return result, time.monotonic() - start


class _InstructionMeter:
    """Counts the instructions while a command runs, less those of an empty command."""

    def __init__(self, context: Context) -> None:
        self._system = context.system
        self._overhead = 0.0
        self._overhead = min(self.run(["true"])[1] for _ in range(2))

    def run(self, command: Command) -> tuple[Result, float]:
        before = self._system.instructions()
        result = self._system.target.run(command, timeout=TIMEOUT)
        return result, self._system.instructions() - before - self._overhead


def needs_xen(key: StepKey) -> str | None:
    return None if GROUPS[key.group].xen else f"{key.group} has no Xen"


def with_instruction_twin(suite: Suite, settings: Mapping[str, Setting] | None = None) -> tuple[Suite, Suite]:
    """`suite`, and the same work on a quiet machine whose clock counts instructions.

    The twin's work must be fixed, so `settings` take the place of a duration.
    """
    kept = {name: setting for name, setting in suite.settings.items() if name != "seconds"}
    twin = replace(
        suite,
        name=f"{suite.name}-instructions",
        summary=f"{suite.name}, in instructions per unit of work",
        groups=(*(g for g in suite.groups if g not in (Group.PRE, Group.DYN, Group.PATCHED)), Group.PATCHED),
        platform=replace(suite.platform, icount=True),
        load=Load.NONE,
        settings={**{name: _emulated(setting) for name, setting in kept.items()}, **(settings or {})},
        excludes=lambda key: needs_xen(key) or suite.excludes(key),
    )
    return suite, twin


def _emulated(setting: Setting) -> Setting:
    """Counts repeat closely, and emulation is slow: sizes made for hardware would gain nothing."""
    paper: Value = setting.paper if setting in ROUNDS.values() else setting.quick
    return replace(setting, paper=paper)

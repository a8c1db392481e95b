# SPDX-License-Identifier: GPL-2.0-only
"""The project's targets, each judged from the data as met, missed or not measured."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from pibooster_bench.analysis import stats
from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import Ratio, Significance, Summary
from pibooster_bench.analysis.tables import number, ratio_text
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report.data import FORKCOST, MIB, Data, timelines
from pibooster_bench.results import Better, Group, Kind
from pibooster_bench.results.groups import NATIVE_PATCHED, SCENARIOS
from pibooster_bench.suites.catalog import SETS

_REFILL_PAGES = 64
_IDLE_SECONDS = 12 * 60
_FULL_MINUTES = 30
_FLUSH_RATE_GROUPS = (Group.BASELINE, Group.OFF, Group.PRE, Group.DYN)


class Outcome(StrEnum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"


class Finding(NamedTuple):
    """A target's outcome under one set of conditions. `met` is None if the data can't say."""

    where: str
    evidence: str
    met: bool | None

    @property
    def status(self) -> Outcome:
        return Outcome.NOT_MEASURED if self.met is None else Outcome.MET if self.met else Outcome.MISSED


class Goal(NamedTuple):
    text: str
    check: Callable[[Data], Iterable[Finding]]

    def findings(self, data: Data) -> list[Finding]:
        return list(self.check(data)) or [Finding("", "", None)]


def _steps(data: Data, suite: str, *groups: str) -> Iterator[tuple[str, Timeline]]:
    """Every step of these groups: a target holds for each, not for their mean."""
    for comparison in data.of(suite):
        for group in groups:
            for step in comparison.experiment.groups.get(group, ()):
                yield f"{comparison.experiment.conditions}, {group}", Timeline(step)


def _under_firefox(data: Data, *groups: str) -> Iterator[tuple[str, list[Timeline]]]:
    for comparison in data.of("flush-rate"):
        lines = timelines(comparison)
        if all(group in lines and lines[group].under_firefox for group in groups):
            yield comparison.experiment.conditions, [lines[group] for group in groups]


def _full_length(data: Data) -> Iterator[Finding]:
    for where, lines in _under_firefox(data, *_FLUSH_RATE_GROUPS):
        minutes = min(line.length for line in lines) / 60
        yield Finding(where, f"{minutes:.1f} minutes", round(minutes, 1) >= _FULL_MINUTES)


def _warm_flushes(data: Data) -> Iterator[Finding]:
    for where, lines in _under_firefox(data, Group.BASELINE, Group.PRE):
        stock, ours = (line.per_minute("flushes", line.warm) for line in lines)
        if stock and ours is not None:
            yield Finding(where, f"{number(ours)} a minute against {number(stock)}", ours <= 0.01 * stock)


def _switch(data: Data) -> Iterator[Finding]:
    for where, line in _steps(data, "switch", Group.DYN):
        if (seconds := line.value("seconds-to-zero")) is not None:
            later = number(line.value("flushes-after-zero"))
            yield Finding(where, f"{number(seconds, digits=2)} s; {later} flushes later on", seconds <= 10)


def _dyn_joins_pre(data: Data) -> Iterator[Finding]:
    for where, (baseline, pre, dyn) in _under_firefox(data, Group.BASELINE, Group.PRE, Group.DYN):
        stock = baseline.per_minute("flushes", baseline.load_start)
        # The interval in which the switch fell is left out. Both groups are taken over the same minutes.
        theirs, ours = (line.per_minute("flushes", dyn.cache_start) for line in (pre, dyn))
        if stock and ours is not None and theirs is not None:
            evidence = f"dyn {number(ours)} a minute, pre {number(theirs)}"
            yield Finding(where, evidence, ours <= theirs + 0.01 * stock)


def _misses(data: Data) -> Iterator[Finding]:
    for where, line in _steps(data, "flush-rate", Group.PRE, Group.DYN):
        if share := line.miss_share(line.warm):
            misses, allocations = share
            evidence = f"{number(misses)} of {number(allocations)}: {number(100 * misses / allocations, 3)} %"
            yield Finding(where, evidence, misses < 0.001 * allocations)


def _peak(data: Data) -> Iterator[Finding]:
    for where, line in _steps(data, "flush-rate", Group.PRE, Group.DYN):
        cached, in_use = line.value("peak-cached-pages"), line.value("peak-in-use")
        if cached is not None and in_use:
            limit = 1.25 * in_use + _REFILL_PAGES * max(1, line.step.setup.cpus)
            yield Finding(where, f"{number(cached)} pages; the limit is {limit:,.0f}", cached <= limit)


def _idle(data: Data) -> Iterator[Finding]:
    for where, line in _steps(data, "idle-shrink", Group.PRE, Group.PATCHED, Group.CACHE):
        points = line.points("cached-bytes")
        if points and round(points[-1][0]) >= _IDLE_SECONDS:
            size = next(size for time, size in points if round(time) >= _IDLE_SECONDS)
            yield Finding(where, f"{size / MIB:.2f} MiB, from {points[0][1] / MIB:.2f}", size <= MIB)


def _no_worse(where: str, ratio: Ratio, remark: str = "") -> Finding:
    met = None if ratio.verdict is Significance.UNTESTED else ratio.verdict is not Significance.WORSE
    return Finding(where, f"{ratio_text(ratio)}, {ratio.verdict}{remark}", met)


def _instructions(data: Data) -> Iterator[Finding]:
    uncounted = dict.fromkeys(SETS["instructions"])
    for comparison in data.comparisons:
        if mean := comparison.geometric_mean(Kind.INSTRUCTIONS, Group.PATCHED):
            worse = [
                f"{row.measure.label} {ratio.value:.3f}×"
                for row in comparison.rows_of(Kind.INSTRUCTIONS)
                if (ratio := row.ratios.get(Group.PATCHED))
                and ratio.verdict is Significance.WORSE
                and ratio.value
            ]
            remark = f"; worse alone: {', '.join(worse)}" if worse else ""
            yield _no_worse(comparison.experiment.title, mean, remark)
            uncounted.pop(comparison.experiment.suite, None)
    if uncounted:
        yield Finding(", ".join(uncounted), "", None)


def _fork_comparisons(data: Data) -> list[Comparison]:
    return [c for c in data.of(FORKCOST) if Group.PATCHED in c.experiment.groups]


def _fork_limit(metric: str, over: str, limit: float, data: Data) -> Iterator[Finding]:
    """Judged by the ratio itself. Dom0 needs a finding in both of its modes."""
    found = {}
    for comparison in _fork_comparisons(data):
        row, experiment = comparison.row(metric), comparison.experiment
        if (ratio := row and row.ratio(Group.PATCHED, over)) and ratio.value is not None:
            low, high = ratio.interval or (ratio.value, ratio.value)
            remark = (
                ", one sample"
                if ratio.verdict is Significance.UNTESTED
                else ", within noise" * (low <= limit < high)
            )
            finding = Finding(experiment.conditions, ratio_text(ratio) + remark, ratio.value <= limit)
            found[experiment.domain, experiment.scenario] = finding
    for scenario in SCENARIOS:
        if found and "+" not in scenario:
            found.setdefault(("dom0", scenario), Finding(f"Dom0, {scenario}", "", None))
    return (found[place] for place in sorted(found))


def _per_page(data: Data) -> Iterator[Finding]:
    for comparison in _fork_comparisons(data):
        small, large = (
            row and row.summaries.get(Group.PATCHED)
            for row in (comparison.row(f"fork-{mib}m.instructions") for mib in (64, 640))
        )
        if small and large:
            error = None if large.squared_error is None else large.squared_error / 100
            ratio = stats.ratio(small, Summary(large.count, large.mean / 10, error), Better.LOWER)
            yield _no_worse(comparison.experiment.conditions, ratio)


def _dense(data: Data) -> Iterator[Finding]:
    for comparison in _fork_comparisons(data):
        if (row := comparison.row("dense.instructions")) and Group.PATCHED in row.ratios:
            yield _no_worse(comparison.experiment.conditions, row.ratios[Group.PATCHED])


def _native(data: Data) -> Iterator[Finding]:
    # Native groups belong to every scenario, so one comparison has them all.
    for comparison in data.of(FORKCOST)[:1]:
        if mean := comparison.geometric_mean(Kind.INSTRUCTIONS, NATIVE_PATCHED, Group.NATIVE):
            yield _no_worse("no Xen", mean)


def _limit(text: str, metric: str, limit: float, over: str = Group.BASELINE) -> Goal:
    name = "stock" if over == Group.BASELINE else over
    return Goal(f"{text} at most {limit:g}× {name}", partial(_fork_limit, metric, over, limit))


CACHE_TARGETS = (
    Goal("All four flush-rate groups ran for the paper's thirty minutes under Firefox", _full_length),
    Goal("At least 99 % fewer flushes under Firefox from the second round on", _warm_flushes),
    Goal("No flushes within 10 s of the switch, under a steady process load", _switch),
    Goal("Under Firefox, dyn stays at pre's level (within 1 % of the baseline's rate)", _dyn_joins_pre),
    Goal("Misses under 0.1 % after the first round", _misses),
    Goal("The cache's peak within 1.25× the peak of tables in use, plus one refill a CPU", _peak),
    Goal("The cache at 1 MiB or less after twelve idle minutes", _idle),
    Goal("No suite significantly worse than stock in instructions (geometric mean)", _instructions),
)
FORK_TARGETS = (
    _limit("fork+exit: instructions", "fork+exit.instructions", 0.5),
    _limit("fork+exec: instructions", "fork+exec.instructions", 0.6),
    _limit("fork+sh: instructions", "fork+sh.instructions", 0.65),
    _limit("fork with 64 MiB dirty: instructions", "fork-64m.instructions", 0.4),
    _limit("fork+exit: hypercalls", "fork+exit.hypercalls", 0.33),
    _limit("fork+exit: CPU TLB flushes", "fork+exit.tlb-flushes", 0.6),
    Goal("The cost of a page doesn't grow from a heap of 64 MiB to 640 MiB", _per_page),
    Goal("Dense tables get no slower", _dense),
    Goal("Native Linux gets no slower", _native),
)
FORK_AIMS = (
    _limit("fork+exit: instructions", "fork+exit.instructions", 1.5, Group.NATIVE),
    _limit("fork+exec: instructions", "fork+exec.instructions", 1.5, Group.NATIVE),
    _limit("fork+sh: instructions", "fork+sh.instructions", 1.5, Group.NATIVE),
    _limit("fork with 64 MiB dirty: instructions", "fork-64m.instructions", 2, Group.NATIVE),
    _limit("fork+exit: hypercalls", "fork+exit.hypercalls", 0.15),
    _limit("fork+exit: CPU TLB flushes", "fork+exit.tlb-flushes", 0.25),
)
#: Each list's title, its goals, and whether a release must meet them.
LISTS = (
    ("The cache", CACHE_TARGETS, True),
    ("Fork and exec, required", FORK_TARGETS, True),
    ("Fork and exec, further aims", FORK_AIMS, False),
)

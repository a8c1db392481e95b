# SPDX-License-Identifier: GPL-2.0-only
"""The project's targets, each judged from the data as met, missed or not measured."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import Significance
from pibooster_bench.analysis.tables import number
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report.data import FORKCOST, MIB, Data, timelines
from pibooster_bench.report.goals import Figures, Finding, Goal, no_worse
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.groups import RELAXED
from pibooster_bench.suites.catalog import SETS

_REFILL_PAGES = 64
_IDLE_SECONDS = 12 * 60
_FULL_MINUTES = 30
_FLUSH_RATE_GROUPS = (Group.BASELINE, Group.OFF, Group.PRE, Group.DYN)

_FORK, _MEMORY = (Figures(suite, ("strict", RELAXED)) for suite in (FORKCOST, "memcost"))
_IO, _DOMAINS, _SCALING = map(Figures, ("guest-io-instructions", "domains", "cache-scaling"))
#: The most instructions that each case may take, as a part of stock's.
_FORK_LIMITS = {"fork+exit": 0.42, "fork+exec": 0.5, "spawn": 0.5, "fork+sh": 0.65, "fork-64m": 0.24}
_RANGE_LIMITS = {
    "mremap": 0.2, "mprotect": 0.45, "munmap": 0.45, "dontneed": 0.45, "touch": 0.75, "rewrite": 0.75,
}  # fmt: skip
_STREAMS = [f"send-to-{place}{tso}" for place in ("dom0", "guest", "nic") for tso in ("", "-no-tso")]
_TRIPS = [f"round-trips-{size}" for size in (100, 700, 1400)]
_DISK = [f"disk-{direction}{size}" for size in ("", "-4k") for direction in ("write", "read")]
#: The same for guest I/O, as a part of a stock relaxed Dom0's.
_IO_LIMITS = {
    **dict.fromkeys(_STREAMS, 0.85),
    **dict.fromkeys(_DISK, 1.05),
    **dict.fromkeys(["receive", *_TRIPS, "small-packets", *(f"persistent-{case}" for case in _DISK)], 1.0),
}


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
            yield no_worse(comparison.experiment.title, mean, remark)
            uncounted.pop(comparison.experiment.suite, None)
    if uncounted:
        yield Finding(", ".join(uncounted), "", None)


def _fork_comparisons(data: Data) -> list[Comparison]:
    return [c for c in data.of(FORKCOST) if Group.PATCHED in c.experiment.groups]


def _dense(data: Data) -> Iterator[Finding]:
    for comparison in _fork_comparisons(data):
        if (row := comparison.row("dense.instructions")) and Group.PATCHED in row.ratios:
            yield no_worse(comparison.experiment.conditions, row.ratios[Group.PATCHED])


def _native(data: Data) -> Iterator[Finding]:
    # Native groups belong to every scenario, so one comparison has them all.
    for comparison in data.of(FORKCOST)[:1]:
        if mean := comparison.geometric_mean(Kind.INSTRUCTIONS, Group.NATIVE_PATCHED, Group.NATIVE):
            yield no_worse("no Xen", mean)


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
SCALING_TARGETS = (
    _SCALING.growth("vcpus-8.cache", "vcpus-32.cache", 1.1),
    _SCALING.growth("vcpus-8.pool-locks", "vcpus-32.pool-locks", 1.1),
    _SCALING.growth("restore-512m.hook", "restore-5120m.hook", 1),
)
STRICT_TARGETS = (
    *(_IO.at_most(f"{case}.flushes", 1) for case in _STREAMS),
    *(_IO._replace(group="xen-only").at_most(f"{case}.flushes", 20) for case in _STREAMS),
    *(_IO.at_most(f"{case}.flushes", 10) for case in _TRIPS),
    *(_IO.at_most(f"{case}.flushes", 12) for case in _DISK),
    _DOMAINS.at_most("balloon-out.flushes", 5),
    _DOMAINS.at_most("start-stock-guest.flushes", 300),
    _DOMAINS.against(Group.BASELINE, "boot.flushes", 0.15),
    *(_IO.against(Group.RELAXED, case, limit) for case, limit in _IO_LIMITS.items()),
)
MEMORY_TARGETS = (
    *(_FORK.against(Group.BASELINE, f"{case}.instructions", limit) for case, limit in _FORK_LIMITS.items()),
    _FORK.against(Group.BASELINE, "fork+exit.hypercalls", 0.33),
    _FORK.against(Group.BASELINE, "fork+exit.tlb-flushes", 0.6),
    _FORK.at_most("fork+exec.hypercalls", 170),
    _FORK.at_most("fork+exec.tlb-flushes", 12),
    *(_MEMORY.against(Group.BASELINE, f"{op}-8m.instructions", limit) for op, limit in _RANGE_LIMITS.items()),
    *(_MEMORY.against(Group.BASELINE, f"{case}.instructions", 1) for case in ("switch", "pipe", "syscall")),
    Figures(FORKCOST).growth("fork-64m.instructions", "fork-640m.instructions", 10),
    *(
        Figures("memcost").growth(f"{op}-8m.instructions", f"{op}-80m.instructions", 10)
        for op in _RANGE_LIMITS
    ),
    Goal("Dense tables get no slower", _dense),
    Goal("Native Linux gets no slower", _native),
)
MEMORY_AIMS = (
    *(_FORK.against(Group.NATIVE, f"{case}.instructions", 1.5) for case in _FORK_LIMITS),
    *(
        _MEMORY.against(Group.NATIVE, f"{op}-8m.instructions", 3 if op == "mremap" else 1.5)
        for op in _RANGE_LIMITS
    ),
    _FORK.against(Group.BASELINE, "fork+exit.hypercalls", 0.15),
    _FORK.against(Group.BASELINE, "fork+exit.tlb-flushes", 0.25),
)
#: Each list's title, its goals, and whether they are required.
LISTS = (
    ("The cache", CACHE_TARGETS, True),
    ("The cache on a large host", SCALING_TARGETS, True),
    ("A strict Dom0 and its guests", STRICT_TARGETS, True),
    ("Memory management, required", MEMORY_TARGETS, True),
    ("Memory management, further aims", MEMORY_AIMS, False),
)

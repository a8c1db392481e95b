# SPDX-License-Identifier: GPL-2.0-only
"""What the report's sections look things up in: comparisons by suite, and a step's time series."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison, compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.results import Group, Run, Step

MIB = 1 << 20


class Data:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.comparisons = [compare(experiment) for experiment in experiments(runs)]

    def of(self, *suites: str) -> list[Comparison]:
        """The comparisons of these suites: one for each domain and scenario that was measured."""
        return [c for suite in suites for c in self.comparisons if c.experiment.suite == suite]


def subject(comparison: Comparison) -> str | None:
    """The group that stands for PiBooster, where a table has room for one ratio."""
    others = [group for group in comparison.experiment.groups if group != comparison.baseline]
    preferred = [group for group in (Group.PATCHED, Group.DYN, Group.PRE) if group in others]
    return next(iter([*preferred, *reversed(others)]), None)


class Span(NamedTuple):
    start: float
    end: float
    value: float


class Timeline:
    """One step's series and markers, with time counted in seconds from the start of the step."""

    def __init__(self, step: Step) -> None:
        self.step = step

    def values(self, metric: str) -> list[float]:
        return [s.value for s in self.step.samples if s.metric == metric and s.time is None]

    def value(self, metric: str) -> float | None:
        return next(iter(self.values(metric)), None)

    def points(self, metric: str) -> list[tuple[float, float]]:
        return sorted(
            (s.time, s.value) for s in self.step.samples if s.metric == metric and s.time is not None
        )

    def intervals(self, metric: str, since: float = 0) -> list[Span]:
        """The intervals of a count that lie wholly after `since`."""
        points = [(0.0, 0.0), *self.points(metric)]
        return [
            Span(start, end, value) for (start, _), (end, value) in pairwise(points) if since <= start < end
        ]

    def total(self, metric: str, since: float = 0) -> float:
        return sum(interval.value for interval in self.intervals(metric, since))

    def per_minute(self, metric: str, since: float | None) -> float | None:
        intervals = [] if since is None else self.intervals(metric, since)
        if not intervals:
            return None
        return 60 * sum(i.value for i in intervals) / (intervals[-1].end - intervals[0].start)

    def miss_share(self, since: float | None) -> tuple[float, float] | None:
        """Misses and all allocations, if there were any."""
        if since is None:
            return None
        misses = self.total("misses", since)
        allocations = misses + self.total("hits", since)
        return (misses, allocations) if allocations else None

    @property
    def load_start(self) -> float:
        return self.value("load-start") or 0

    @property
    def length(self) -> float:
        """How long the load ran."""
        return max((sample.time or 0 for sample in self.step.samples), default=0) - self.load_start

    @property
    def cache_start(self) -> float:
        """Since when both the load and the cache were on."""
        return self.value("switch-on") or self.load_start

    @property
    def warm(self) -> float | None:
        """The end of the first browser round that ran wholly with the cache on."""
        rounds = pairwise([self.load_start, *sorted(self.values("round-end"))])
        return next((end for start, end in rounds if start >= self.cache_start), None)

    @property
    def under_firefox(self) -> bool:
        return self.step.setup.details.get("busy-state") == "firefox"


def timelines(comparison: Comparison) -> dict[str, Timeline]:
    """Each group's most telling step: under Firefox if any was, then the longest, then the latest."""
    return {
        group: max(
            map(Timeline, steps), key=lambda t: (t.under_firefox, round(t.length / 10), t.step.finished)
        )
        for group, steps in comparison.experiment.groups.items()
    }

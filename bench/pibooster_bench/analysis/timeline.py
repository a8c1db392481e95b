# SPDX-License-Identifier: GPL-2.0-only
"""A step's time series. `compare` and the report both take their rates from here."""

from __future__ import annotations

from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from pibooster_bench.results import Better, Kind, Sample, Step


def is_marker(sample: Sample) -> bool:
    """A marker says when something happened in a time series, so it has no useful mean or ratio."""
    return sample.kind is Kind.WALL_TIME and sample.better is Better.NEITHER


def is_count(sample: Sample) -> bool:
    """Whether it counts events in the interval that ends at its time. Pages are a size, not events."""
    return sample.time is not None and sample.kind is Kind.EVENTS and sample.unit != "pages"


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

    def mean_rate(self, metric: str) -> float | None:
        """The mean of a rate, each of whose points holds for the interval that ends there."""
        spans = self.intervals(metric, self.load_start)
        return fmean([s.value for s in spans], [s.end - s.start for s in spans]) if spans else None

    def mean_size(self, metric: str) -> float | None:
        """The mean of a size, while both the load and the cache were on."""
        sizes = [size for time, size in self.points(metric) if time > self.cache_start]
        return fmean(sizes) if sizes else None

    def figure(self, sample: Sample) -> float | None:
        """What stands for the whole series that `sample` is a point of. A count becomes one a minute."""
        if is_count(sample):
            return self.per_minute(sample.metric, self.load_start)
        return self.mean_rate(sample.metric) if sample.unit.endswith("/s") else self.mean_size(sample.metric)

    def miss_share(self, since: float | None) -> tuple[float, float] | None:
        """Misses and all allocations, if there were any."""
        if since is None:
            return None
        misses = self.total("misses", since)
        allocations = misses + self.total("hits", since)
        return (misses, allocations) if allocations else None

    @property
    def markers(self) -> dict[str, float]:
        return {sample.metric: sample.value for sample in self.step.samples if is_marker(sample)}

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

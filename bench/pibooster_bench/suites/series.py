# SPDX-License-Identifier: GPL-2.0-only
"""Counters sampled over time."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping

from pibooster.errors import PiBoosterError
from pibooster.host.ptcache import LEVELS
from pibooster_bench.results import Better, Kind, Sample
from pibooster_bench.suite import Context

#: Metric, counter, unit and direction of the counts that are recorded for each interval.
_COUNTS = (
    ("flushes", "flushes", "flushes", Better.LOWER),
    ("processes", "linux.tasks_created", "tasks", Better.NEITHER),
    ("hits", "ptcache.hits", "tables", Better.NEITHER),
    ("misses", "ptcache.misses", "tables", Better.LOWER),
    *((f"misses.{level}", f"ptcache.{level}.misses", "tables", Better.LOWER) for level in LEVELS),
)
#: Metric and counter of the sizes that are recorded at each interval's end.
_SIZES = (
    ("cached-pages", "ptcache.cached_pages"),
    *((f"in-use.{level}", f"ptcache.{level}.in_use") for level in LEVELS),
)


def require_flushes(counters: Mapping[str, int]) -> None:
    if "flushes" not in counters:
        raise PiBoosterError(
            "this domain's IOTLB flushes can't be counted: boot the counters-only or the patched Xen, "
            "and run as root in Dom0 (with --guest, to measure a DomU that has an IOMMU context)"
        )


class Series:
    """Reads the counters on a fixed grid, so that one late reading doesn't shift the rest."""

    def __init__(self, context: Context, interval: float) -> None:
        self._system = context.system
        self._interval = interval
        self._ticks = 0
        self.counters = self._system.counters()
        self._start = time.monotonic()
        #: When `counters` was read, in seconds since the series began.
        self.time = 0.0

    def now(self) -> float:
        return round(time.monotonic() - self._start, 3)

    def advance(self) -> dict[str, int]:
        """Wait for the end of the next interval, and return how much each counter grew in it."""
        # A tick that has passed is skipped: catching up would make intervals of no length.
        self._ticks = max(self._ticks + 1, math.ceil(self.now() / self._interval))
        time.sleep(max(0.0, self._ticks * self._interval - self.now()))
        before, self.counters = self.counters, self._system.counters()
        self.time = self.now()
        return {name: value - before[name] for name, value in self.counters.items() if name in before}

    def samples(self, grown: Mapping[str, int]) -> list[Sample]:
        """The last interval's counts and the sizes at its end, as far as this system has them."""
        counts = [
            Sample(metric, grown[counter], unit, Kind.EVENTS, better, time=self.time)
            for metric, counter, unit, better in _COUNTS
            if counter in grown
        ]
        sizes = [
            Sample(metric, self.counters[counter], "pages", Kind.EVENTS, Better.NEITHER, time=self.time)
            for metric, counter in _SIZES
            if counter in self.counters
        ]
        return counts + sizes


def marker(name: str, seconds: float) -> Sample:
    """The moment at which something happened in a series."""
    return Sample(name, round(seconds, 3), "s", Kind.WALL_TIME, Better.NEITHER)

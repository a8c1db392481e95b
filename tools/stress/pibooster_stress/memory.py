# SPDX-License-Identifier: GPL-2.0-only
"""The peak and mean of a load's memory."""

from collections.abc import Iterable

from pibooster_stress.census import memory_bytes
from pibooster_stress.throttle import Throttle

_PERIOD_SECONDS = 2.0


class MemoryMeter:
    def __init__(self) -> None:
        self.peak = 0
        self._recent_peak = 0
        self._sum = 0
        self._samples = 0
        self._throttle = Throttle(_PERIOD_SECONDS)  # a sample walks every page table of the load

    @property
    def mean(self) -> int:
        return self._sum // self._samples if self._samples else 0

    def due(self) -> bool:
        return self._throttle.due()

    def sample(self, pids: Iterable[int]) -> None:
        with self._throttle.turn():
            total = sum(map(memory_bytes, pids))
        if total:
            self.peak = max(self.peak, total)
            self._recent_peak = max(self._recent_peak, total)
            self._sum += total
            self._samples += 1

    def take_recent_peak(self) -> int:
        """Return the peak since the last call."""
        peak, self._recent_peak = self._recent_peak, 0
        return peak

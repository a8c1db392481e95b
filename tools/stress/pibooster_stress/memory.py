# SPDX-License-Identifier: GPL-2.0-only
"""Sample a load's memory without becoming a load."""

import time
from collections.abc import Iterable

from pibooster_stress.census import memory_bytes

_PERIOD_SECONDS = 2.0
# A sample walks every page table of the load. Spend at most this share of the time on it.
_MAX_DUTY = 0.02


class MemoryMeter:
    def __init__(self) -> None:
        self.peak = 0
        self._recent_peak = 0
        self._sum = 0
        self._samples = 0
        self._next = 0.0

    @property
    def mean(self) -> int:
        return self._sum // self._samples if self._samples else 0

    def due(self) -> bool:
        return time.monotonic() >= self._next

    def sample(self, pids: Iterable[int]) -> None:
        start = time.thread_time()
        total = sum(map(memory_bytes, pids))
        self._next = time.monotonic() + max(_PERIOD_SECONDS, (time.thread_time() - start) / _MAX_DUTY)
        if total:
            self.peak = max(self.peak, total)
            self._recent_peak = max(self._recent_peak, total)
            self._sum += total
            self._samples += 1

    def take_recent_peak(self) -> int:
        """Return the peak since the last call."""
        peak, self._recent_peak = self._recent_peak, 0
        return peak

# SPDX-License-Identifier: GPL-2.0-only
"""Keep measuring from becoming a load of its own, however slow the machine."""

import contextlib
import time
from collections.abc import Iterator

_MAX_DUTY = 0.02


class Throttle:
    """Spaces a task by `period` seconds, or by more if it would take over 2 % of the time."""

    def __init__(self, period: float) -> None:
        self._period = period
        self._next = 0.0

    def remaining(self) -> float:
        return self._next - time.monotonic()

    def due(self) -> bool:
        return self.remaining() <= 0

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        start = time.thread_time()
        yield
        self._next = time.monotonic() + max(self._period, (time.thread_time() - start) / _MAX_DUTY)

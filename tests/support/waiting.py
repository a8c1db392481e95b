# SPDX-License-Identifier: GPL-2.0-only
"""Polling, for what a test can't be told of."""

import time
from collections.abc import Callable


def wait_until(what: str, condition: Callable[[], object], timeout: float = 300) -> None:
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.1)

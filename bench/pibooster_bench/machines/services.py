# SPDX-License-Identifier: GPL-2.0-only
"""Servers that run on a target while a benchmark talks to them."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from pibooster.errors import PiBoosterError
from pibooster.target import Command, Target, describe

_START_TIMEOUT = 120.0
_POLL_SECONDS = 0.1


@contextlib.contextmanager
def service(target: Target, command: Command, ready: str) -> Iterator[None]:
    """Run `command` inside the context, which is entered once it has printed `ready`."""
    job = target.start(command)
    try:
        deadline = time.monotonic() + _START_TIMEOUT
        while ready not in job.output():
            if not job.running():
                raise PiBoosterError(f"`{describe(command)}` did not start\n{job.wait().tail()}")
            if time.monotonic() > deadline:
                raise PiBoosterError(f"`{describe(command)}` was not ready within {_START_TIMEOUT:g} s")
            time.sleep(_POLL_SECONDS)
        yield
    finally:
        with contextlib.suppress(PiBoosterError):
            job.stop()

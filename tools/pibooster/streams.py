# SPDX-License-Identifier: GPL-2.0-only
"""Standard streams that are closed, full or no longer read."""

import contextlib
import os
import sys
from typing import TextIO


def fill_closed() -> None:
    """Else the next file opened would take a closed stream's number, and with it that stream's data."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            # Standard output refuses writes, so that a command that prints fails.
            descriptor = os.open(os.devnull, os.O_WRONLY if name == "stderr" else os.O_RDONLY)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))


def flush(stream: TextIO) -> None:
    """If this fails, it fails only once. Python flushes again as it exits, and would then exit with 120."""
    try:
        stream.flush()
    except OSError:
        with contextlib.suppress(OSError):
            stream.close()
        raise

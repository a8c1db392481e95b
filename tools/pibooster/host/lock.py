# SPDX-License-Identifier: GPL-2.0-only
"""One measurement at a time on a machine, and no switching of the cache meanwhile."""

import contextlib
import fcntl
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.host.machine import Machine

#: Only root can open it, so that no other user can hold it against root.
PATH = "run/pibooster.lock"


@contextlib.contextmanager
def exclusive(machine: Machine) -> Iterator[tuple[int, ...]]:
    """Hold the machine's lock, or raise an error that names its holder. Yields its descriptor, if it has one.

    The kernel releases it when the last process that has the descriptor ends, however that happens.
    """
    descriptor = _open(machine)
    if descriptor is None:
        yield ()
        return
    with open(descriptor, "r+", errors="backslashreplace") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise PiBoosterError(
                f"{file.read() or 'another pibooster'} has this machine to itself, and this would spoil its "
                "figures. Wait for it to end, or stop it"
            ) from None
        file.truncate()
        file.write(f"`pibooster {shlex.join(sys.argv[1:])}` (process {os.getpid()})")
        file.flush()
        yield (descriptor,)


def _open(machine: Machine) -> int | None:
    # Other users can't switch the cache, and can measure only without Xen. Each has a lock of their own.
    path, runtime = machine.root / PATH, os.environ.get("XDG_RUNTIME_DIR")
    for each in (path, *([Path(runtime, path.name)] if runtime else [])):
        with contextlib.suppress(OSError):
            each.parent.mkdir(exist_ok=True)
            return os.open(each, os.O_RDWR | os.O_CREAT, 0o600)
    return None

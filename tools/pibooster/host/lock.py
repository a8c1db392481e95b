# SPDX-License-Identifier: GPL-2.0-only
"""One measurement at a time on a machine, and no switching of the cache meanwhile."""

import contextlib
import fcntl
import os
import shlex
import sys
from collections.abc import Iterator

from pibooster.errors import PiBoosterError
from pibooster.host.machine import Machine
from pibooster.paths import cache_dir

#: Only root can open it, so that no other user can hold it against root.
PATH = "run/pibooster.lock"


@contextlib.contextmanager
def exclusive(machine: Machine) -> Iterator[int]:
    """Hold the machine's lock, or raise an error that names its holder. Yields the lock's descriptor.

    The kernel releases it when the last process that has the descriptor ends, however that happens.
    """
    path, flags = machine.root / PATH, os.O_RDWR | os.O_CREAT
    try:
        path.parent.mkdir(exist_ok=True)
        descriptor = os.open(path, flags, 0o600)
    except PermissionError:
        # Such a user can't switch the cache, and can measure only without Xen.
        descriptor = os.open(cache_dir() / path.name, flags, 0o600)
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
        yield descriptor

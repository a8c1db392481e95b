# SPDX-License-Identifier: GPL-2.0-only
"""Follow the processes that descend from this one, through /proc.

/proc lists processes, not threads, which /proc/stat's counter mixes up. Looking
needs no privilege and no kernel option, and creates no process; but a process
that lives only between two looks is missed.
"""

import contextlib
import ctypes
import os
import signal
import time

_PR_SET_CHILD_SUBREAPER = 36


def adopt_orphans() -> None:
    """Keep processes whose parent exits among our descendants."""
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.prctl(_PR_SET_CHILD_SUBREAPER, *map(ctypes.c_ulong, (1, 0, 0, 0))):
        raise OSError(ctypes.get_errno(), "cannot become a subreaper")


def _parent(pid: int) -> int | None:
    try:
        with open(f"/proc/{pid}/stat", "rb") as file:
            return int(file.read().rpartition(b")")[2].split()[1])
    except (OSError, IndexError):
        return None


def memory_bytes(pid: int) -> int:
    """Return a process's proportional set size, in which shared pages count once overall."""
    with contextlib.suppress(OSError), open(f"/proc/{pid}/smaps_rollup", "rb") as file:
        for line in file:
            if line.startswith(b"Pss:"):
                return int(line.split()[1]) * 1024
    return 0  # it has exited


class Census:
    """Our living descendants, and how many have come and gone since the start."""

    def __init__(self) -> None:
        self.members: set[int] = set()
        self.created = 0
        # What exists already is not the load's, even a child that a shell left us by `exec`.
        self._seen = self._pids()

    @property
    def exited(self) -> int:
        return self.created - len(self.members)

    @staticmethod
    def _pids() -> set[int]:
        return {int(name) for name in os.listdir("/proc") if name.isdigit()}

    def update(self) -> None:
        pids = self._pids()
        parents = {pid: _parent(pid) for pid in pids - self._seen}
        family = self.members | {os.getpid()}
        while born := {pid for pid, parent in parents.items() if parent in family} - family:
            family |= born
            self.members |= born
            self.created += len(born)
        self.members &= pids
        self._seen = pids

    def reap(self, spare: int | None = None) -> None:
        """Collect the adopted orphans that have exited; `spare` has an owner that waits for it."""
        for pid in self.members - {spare}:
            with contextlib.suppress(ChildProcessError):
                os.waitpid(pid, os.WNOHANG)

    def kill(self, timeout: float) -> None:
        """Kill and collect all members, also those born meanwhile."""
        deadline = time.monotonic() + timeout
        self.update()
        while self.members and time.monotonic() < deadline:
            for pid in self.members:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            time.sleep(0.02)
            self.reap()
            self.update()

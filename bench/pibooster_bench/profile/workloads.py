# SPDX-License-Identifier: GPL-2.0-only
"""The operations that can be profiled, and how to run them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pibooster.errors import UsageError
from pibooster.target import Target

FORKLOAD, MEMLOAD = (Path(__file__).with_name(name) for name in ("forkload.c", "memload.c"))
RANGE_OPERATIONS = (
    "mremap", "mprotect", "munmap", "dontneed", "touch", "readwrite", "sparse", "random", "rewrite",
)  # fmt: skip


@dataclass(frozen=True)
class _Kind:
    source: Path
    #: Operations in each process.
    count: int = 1
    #: A small process's cost depends on where its parts were placed at random, so several are measured.
    processes: int = 1
    #: Its name is followed by a size.
    sized: bool = False


_KINDS = {
    "exit": _Kind(FORKLOAD, 4, 24),
    "exec": _Kind(FORKLOAD, 2, 10),
    "sh": _Kind(FORKLOAD, 2, 6),
    "spawn": _Kind(FORKLOAD, 2, 10),
    **dict.fromkeys(("dirty", "dense"), _Kind(FORKLOAD, sized=True)),
    **dict.fromkeys(RANGE_OPERATIONS, _Kind(MEMLOAD, 2, sized=True)),
    **dict.fromkeys(("syscall", "switch", "pipe"), _Kind(MEMLOAD, 500)),
}
NAMES = ", ".join(name + "<MiB>" * kind.sized for name, kind in _KINDS.items())
_SYNTAX = re.compile(r"([a-z]+)([1-9][0-9]{0,3})?(?::([1-9][0-9]{0,4}))?")
_TIMEOUT = 3600
_MB_BESIDE_HEAP = 256


class Outcome(NamedTuple):
    """One operation, as the process itself saw it."""

    #: Under icount and on one CPU, these are its instructions.
    nanoseconds: float
    #: What a first touch made resident.
    resident_kib: int | None = None


@dataclass(frozen=True)
class Workload:
    """One process of forkload.c or memload.c, which repeats an operation `count` times."""

    kind: str
    count: int
    heap_mib: int = 0

    @classmethod
    def parse(cls, text: str) -> Workload:
        """Read one of `NAMES`, with an optional `:<count>`."""
        match = _SYNTAX.fullmatch(text)
        if not match or match[1] not in _KINDS or _KINDS[match[1]].sized != bool(match[2]):
            raise UsageError(
                f"unknown workload {text!r}; use {NAMES} (1 to 9999 MiB), "
                "with an optional :<count>, as in dirty64:5"
            )
        kind, mib, count = match.groups()
        return cls(kind, int(count or _KINDS[kind].count), int(mib or 0))

    @property
    def source(self) -> Path:
        return _KINDS[self.kind].source

    @property
    def name(self) -> str:
        return f"{self.kind}{self.heap_mib or ''}"

    @property
    def processes(self) -> int:
        """How many runs make a steady mean."""
        return _KINDS[self.kind].processes

    @property
    def memory_mb(self) -> int:
        """The size of a domain that holds it without reclaim."""
        return self.heap_mib * 9 // 8 + _MB_BESIDE_HEAP

    def run(self, target: Target, program: str) -> Outcome:
        heap = [str(self.heap_mib)] if self.heap_mib else []
        result = target.run([program, self.kind, str(self.count), *heap], timeout=_TIMEOUT)
        nanoseconds, *resident = map(int, result.stdout.split())
        return Outcome(nanoseconds / self.count, *resident)

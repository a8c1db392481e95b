# SPDX-License-Identifier: GPL-2.0-only
"""The operations that can be profiled, and how to run them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from pibooster.errors import UsageError
from pibooster.target import Target

SOURCE = Path(__file__).with_name("forkload.c")

_DEFAULT_COUNTS = {"exit": 4, "exec": 2, "sh": 2, "dirty": 1, "dense": 1}
_SYNTAX = re.compile(r"(?:(exit|exec|sh)|(dirty|dense)([1-9][0-9]{0,3}))(?::([1-9][0-9]{0,4}))?")
#: A small process's cost depends on where its parts were placed at random, so several are measured.
_PROCESSES = {"exit": 24, "exec": 10, "sh": 6, "dirty": 1, "dense": 1}
_TIMEOUT = 3600
_MB_BESIDE_HEAP = 256


@dataclass(frozen=True)
class Workload:
    """One process of forkload.c, which repeats an operation `count` times."""

    kind: str
    count: int
    heap_mib: int = 0

    @classmethod
    def parse(cls, text: str) -> Workload:
        """Read `exit`, `exec`, `sh`, `dirty<MiB>` or `dense<MiB>`, with an optional `:<count>`."""
        match = _SYNTAX.fullmatch(text)
        if not match:
            raise UsageError(
                f"unknown workload {text!r}; use exit, exec, sh, dirty<MiB> or dense<MiB> (1 to 9999), "
                "with an optional :<count>, as in dirty64:5"
            )
        small, large, mib, count = match.groups()
        kind = small or large
        return cls(kind, int(count or _DEFAULT_COUNTS[kind]), int(mib or 0))

    @property
    def name(self) -> str:
        return f"{self.kind}{self.heap_mib or ''}"

    @property
    def processes(self) -> int:
        """How many runs make a steady mean."""
        return _PROCESSES[self.kind]

    @property
    def memory_mb(self) -> int:
        """The size of a domain that holds it without reclaim."""
        return self.heap_mib * 9 // 8 + _MB_BESIDE_HEAP

    def run(self, target: Target, program: str) -> float:
        """Return the nanoseconds of one operation, which under icount are its instructions."""
        heap = [str(self.heap_mib)] if self.heap_mib else []
        result = target.run([program, self.kind, str(self.count), *heap], timeout=_TIMEOUT)
        return int(result.stdout) / self.count

# SPDX-License-Identifier: GPL-2.0-only
"""lmbench 3's raw results: the file that `lmbench-run` leaves, or what single programs print."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibooster_bench.readers.base import Imported, Numbers, ReadError, truncated
from pibooster_bench.results import Better, Kind, Sample

_HEADER = re.compile(r"\[lmbench[\d.,]+ results for ")
_FIELD = re.compile(r"\[(RELEASE|MACHINE|PROCESSORS|MHZ): (.+)\]")
_CLOSING_DATE = re.compile(r"\[.*\d\d[:.]\d\d[:.]\d\d.*\]")
_RESULT = re.compile(r"(.{1,200}): +(\S+) (microseconds|nanoseconds|MB/sec|KB/sec)")
_CONTEXT_TITLE = re.compile(r'"size=(\d+k) ovr=.*')
_PAIR = re.compile(r"(\d[\d.,]*)\s+(\d[\d.,]*)")
_MISSING_CHILD = re.compile(r"hello: (not found|No such file|Permission denied)")

_UNITS = {
    "microseconds": ("us", Better.LOWER),
    "nanoseconds": ("ns", Better.LOWER),
    "MB/sec": ("MB/s", Better.HIGHER),
    "KB/sec": ("KB/s", Better.HIGHER),
}
# Labels by their beginning, which also strips the paths and host names in some. Others keep their words.
_METRICS = {
    "Process fork+exit": "fork+exit",
    "Process fork+execve": "fork+exec",
    "Process fork+/bin/sh": "fork+sh",
    "Simple syscall": "syscall",
    "Pipe latency": "pipe",
    "Protection fault": "protection-fault",
    "Pagefaults on ": "page-fault",
    "File ": "file-write-bandwidth",
}


class _Reading(NamedTuple):
    line: int
    metric: str
    value: str
    unit: str = "microseconds"


def recognises(lines: Sequence[str]) -> bool:
    return any(
        _HEADER.match(line) or (line.startswith(tuple(_METRICS)) and _RESULT.fullmatch(line))
        for line in map(str.strip, lines)
    )


def read(lines: Sequence[str]) -> Imported:
    lines = [line.strip() for line in lines]
    readings = list(_readings(lines))
    _check_whole(lines, readings)
    numbers = Numbers(reading.value for reading in readings)
    samples, warnings = [], []
    for line, metric, text, unit in readings:
        # lmbench subtracts its own overhead, and prints whatever is left.
        value = 0.0 if text.lstrip("-") in ("nan", "inf") else numbers.parse(text, line)
        if value > 0:
            samples.append(Sample(metric, value, _UNITS[unit][0], Kind.WALL_TIME, _UNITS[unit][1]))
        else:
            warnings.append(f"line {line}: {metric} is {text}, which is no measurement; left out")
    if any(_MISSING_CHILD.search(line) for line in lines):
        warnings.append(
            "lat_proc could not run its child program `hello`: fork+exec and fork+sh "
            "time a failed exec, and are falsely short"
        )
    details = {m[1].lower(): m[2] for line in lines if (m := _FIELD.fullmatch(line))}
    return Imported("lmbench", "lmbench", tuple(samples), tuple(warnings), details)


def _readings(lines: Sequence[str]) -> Iterator[_Reading]:
    """One-line results, and the two tables that involve page tables: mmap and context switches."""
    title = ""
    for number, line in enumerate(lines, 1):
        if pair := _PAIR.fullmatch(line):
            if title == '"mappings':
                size = Numbers([]).parse(pair[1].replace(",", "."), number) * 1e6 / 2**20
                yield _Reading(number, f"mmap-{size:.4g}m", pair[2])
            elif context := _CONTEXT_TITLE.fullmatch(title):
                yield _Reading(number, f"context-switch-{pair[1]}p-{context[1]}", pair[2])
        elif line:
            title = line
            if result := _RESULT.fullmatch(line):
                yield _Reading(number, _metric(result[1]), result[2], result[3])
            elif line.startswith("Process fork"):
                raise ReadError(f"line {number} is truncated or damaged: {line[:60]!r}; copy the file again")


def _metric(label: str) -> str:
    for start, metric in _METRICS.items():
        if label.startswith(start):
            return metric
    return re.sub(r"[^a-z0-9]+", "-", label.lower().replace("'", "")).strip("-")


def _check_whole(lines: Sequence[str], readings: Sequence[_Reading]) -> None:
    """A whole run ends with the date. Single programs' output has neither that nor the header."""
    if not any(_HEADER.match(line) for line in lines):
        return
    if not readings:
        raise truncated("it ends before lmbench's first result")
    if not any(_CLOSING_DATE.fullmatch(line) for line in lines[readings[-1].line :]):
        raise truncated("the date with which lmbench ends a run is missing")

# SPDX-License-Identifier: GPL-2.0-only
"""lmbench's results that stand on a line of their own."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from pibooster_bench.readers.base import ReadError
from pibooster_bench.readers.lmbench_tables import slug

LONGEST = 1000

_UNIT = r"(?:(?:micro|nano|milli)seconds|usecs|[MK]B/sec)"
_NUMBER = r"\d[\d.,]{0,30}"
_RESULT = re.compile(rf"(.{{1,200}}):\s*([^\s:]+?)\s*({_UNIT})(\D*)")
_TWO_COLUMNS = re.compile(
    rf":\s*({_NUMBER})(?:\s*{_UNIT})?[\s/|;].{{0,200}}?(?<![\w.,])({_NUMBER})\s*{_UNIT}"
)
_FIGURE_AND_UNIT = re.compile(
    r"\d\s*(?:(?:micro|nano|milli)sec|[uµμnm]s(?:ecs?)?\b|[KMG]i?B/s)", re.IGNORECASE
)
#: A table's row with a further column, or with something beside it.
_ODD_ROW = re.compile(rf"{_NUMBER}(?:[\s/|;]+{_NUMBER}){{2,}}$|[-+*#|\s]*{_NUMBER}[\s/|;]+\d+[.,]\d+(?!\S)")
#: How lmbench's labels begin. What stands before one, such as a bullet or a host's name, is not part of it.
_LABEL = re.compile(
    r"(?<![A-Za-z/])(?:(?:Static )?Process fork|Procedure call|Protection fault|Pagefaults on |Select on \d"
    r"|Simple (?:syscall|read|write|f?stat|open)|Signal handler |File \S+ write bandwidth|STREAM2? \w+ "
    r"|(?:Pipe|Fifo|Semaphore|Fcntl lock|AF_UNIX sock stream|UDP|TCP|RPC/udp|RPC/tcp) (?:latency|bandwidth)"
    r"|(?:TCP/IP|UNIX) connection cost|(?:integer|u?int64|float|double) (?:bit|add|mul|div|mod|bogomflops))"
)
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
#: Lines of a shape of their own, each with the metric, value and unit of its figures as templates.
_OTHER_LINES = {
    r"(\d+k)\s+\d+\s+(\d+)\s+(\d+)": (
        (r"file-create-\1", r"\2", "files/sec"),
        (r"file-delete-\1", r"\3", "files/sec"),
    ),
    r"(\w+ \w+ parallelism): (\S+)": ((r"\1", r"\2", "parallelism"),),
    r"Avg xfer.* (\S+) ([MK]B/sec)": (("http-bandwidth", r"\1", r"\2"),),
    r"\S+ MB in \S+ secs, (\S+) MB/sec": (("lmdd-bandwidth", r"\1", "MB/sec"),),
    r"tlb: (\d+) pages.*": (("tlb", r"\1", "pages"),),
    r"(\d+) M[Hh]z, \S+ nanosec clock": (("clock", r"\1", "MHz"),),
    r"cache line size: (\d+) bytes": (("cache-line", r"\1", "bytes"),),
    r"(L\d cache): (\d+) bytes (\S+) nanoseconds .*": (
        (r"\1-size", r"\2", "bytes"),
        (r"\1-latency", r"\3", "nanoseconds"),
    ),
    r"Memory latency: (\S+) nanoseconds .*": (("memory-latency", r"\1", "nanoseconds"),),
}


class Figure(NamedTuple):
    line: int
    metric: str
    value: str
    unit: str
    #: False for what is read only from single programs: a whole run has hundreds of those.
    central: bool = True
    #: What else its line says.
    remark: str = ""


def figures(number: int, line: str) -> Iterator[Figure]:
    label = _LABEL.search(line)
    start = label.start() if label else 0
    before, text = line[:start], " ".join(line[start:].split())
    for pattern, found in _OTHER_LINES.items():
        if match := re.fullmatch(pattern, text):
            for metric, value, unit in (map(match.expand, templates) for templates in found):
                yield Figure(number, slug(metric), value, unit, False, before.strip())
            return
    if columns := _TWO_COLUMNS.search(text):
        if label:
            raise ReadError(
                f"line {number} has two columns, {columns[1]} and {columns[2]}; put each in a file of its own"
            )
    elif ":" in text and (result := _RESULT.fullmatch(text)) and (label or not result[4]):
        name, value, unit, after = result.groups()
        metric = next((ours for theirs, ours in _METRICS.items() if name.startswith(theirs)), slug(name))
        yield Figure(number, metric, value, unit, remark=f"{before} {after}".strip())


def is_named(line: str) -> bool:
    """Whether it begins a result that lmbench is known to print."""
    label = _LABEL.search(line, 0, LONGEST)
    return label is not None and ":" in line[label.end() :]


def looks_like_a_result(line: str) -> bool:
    label = _LABEL.search(line, 0, LONGEST)
    if (label and re.search(r":|\s\d", line[label.end() : LONGEST])) or _ODD_ROW.match(line, 0, LONGEST):
        return True
    return not line.startswith("[") and bool(_FIGURE_AND_UNIT.search(line))  # a run's header is in brackets

# SPDX-License-Identifier: GPL-2.0-only
"""lmbench 2's and 3's raw results: the file that a whole run leaves, or what single programs print."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibooster_bench.readers import lmbench_tables as tables
from pibooster_bench.readers.base import Imported, Numbers, ReadError, truncated
from pibooster_bench.results import Better, Kind, Sample

_HEADER = re.compile(r"\[lmbench(\d)[\d.,]* results for ")
_SUMMARY = re.compile(r"L M B E N C H .* S U M M A R Y|.* - (smaller|bigger) is better$")
_FIELD = re.compile(r"\[(RELEASE|MACHINE|PROCESSORS|MHZ|SYNC_MAX): (.+)\]")
_COMMAND = re.compile(r"(?!Usage:)(?:.*[\s/$#>%;])?(?:lat_|bw_|stream\b)\w*(?:\s.*)?")
_CLOSING_DATE = re.compile(r"\[.*\d\d[:.]\d\d[:.]\d\d.*\]")
_RESULT = re.compile(r"(.{1,200}):\s+(\S+)\s+((?:micro|nano|milli)seconds|usecs|[MK]B/sec)")
_PAIR = re.compile(r"(\d[\d.,]*)\s+(\d[\d.,]*)")
_SOCKET_ROW = re.compile(r"(\d[\d.,]*)\s+(\d[\d.,]*)\s+MB/sec")
_MISSING_CHILD = re.compile(r"hello: (not found|No such file|Permission denied)")
_LONGEST_LINE = 1000
_NO_TITLE = "several lmbench programs print such bare numbers; paste the command or the title above them too"

_UNITS = {
    "microseconds": ("us", Kind.WALL_TIME, Better.LOWER),
    "usecs": ("us", Kind.WALL_TIME, Better.LOWER),
    "nanoseconds": ("ns", Kind.WALL_TIME, Better.LOWER),
    "milliseconds": ("ms", Kind.WALL_TIME, Better.LOWER),
    "MB/sec": ("MB/s", Kind.WALL_TIME, Better.HIGHER),
    "KB/sec": ("KB/s", Kind.WALL_TIME, Better.HIGHER),
    "files/sec": ("files/s", Kind.WALL_TIME, Better.HIGHER),
    "MHz": ("MHz", Kind.WALL_TIME, Better.HIGHER),
    "parallelism": ("at once", Kind.RATIO, Better.HIGHER),
    "pages": ("pages", Kind.EVENTS, Better.NEITHER),
    "bytes": ("bytes", Kind.BYTES, Better.NEITHER),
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
#: The metric and unit of the programs that print one bare number.
_LONE_NUMBERS = {"lat_dram_page": ("dram-page", "nanoseconds"), "line": ("cache-line", "bytes")}


class _Figure(NamedTuple):
    line: int
    metric: str
    value: str
    unit: str
    #: False for what is read only from single programs: a whole run has hundreds of those.
    central: bool = True


def recognises(lines: Sequence[str]) -> bool:
    lines = [line.strip() for line in lines if line]
    return (
        any(_HEADER.match(line) or _SUMMARY.match(line) for line in lines)
        or all(_PAIR.fullmatch(line) for line in lines)
        or any(_figures(lines))
    )


def read(lines: Sequence[str]) -> Imported:
    lines = [line.strip() for line in lines]
    version = next((match[1] for line in lines if (match := _HEADER.match(line))), None)
    figures = [figure for figure in _figures(lines) if figure.central or not version]
    warnings = []
    for number, line in enumerate(lines, 1):
        if line.startswith("Process fork") and not _RESULT.fullmatch(line):
            raise ReadError(f"line {number} is truncated or damaged: {line[:60]!r}; copy the file again")
    if not figures:
        raise _why_nothing(lines, whole_run=bool(version))
    if version and not any(_CLOSING_DATE.fullmatch(line) for line in lines[figures[-1].line :]):
        warnings.append("the date with which lmbench ends a run is missing, so the file may be cut short")
        if figures[-1].line == len(lines) and _may_be_cut(lines[-1]):
            warnings.append(f"line {len(lines)} may have lost digits; left out")
            figures.pop()
    if not version:
        warnings += _unexplained_rows(lines, figures)

    numbers = Numbers(figure.value for figure in figures)
    samples = []
    for number, metric, text, unit, _ in figures:
        # lmbench subtracts its own overhead, and prints whatever is left.
        value = 0.0 if text.lstrip("-") in ("nan", "inf") else numbers.parse(text, number)
        if value > 0:
            samples.append(Sample(metric, value, *_UNITS[unit]))
        else:
            warnings.append(f"line {number}: {metric} is {text}, which is no measurement; left out")
    if any(_MISSING_CHILD.search(line) for line in lines):
        warnings.append(
            "lat_proc could not run its child program `hello`: fork+exec and fork+sh "
            "time a failed exec, and are falsely short"
        )
    return Imported("lmbench", "lmbench", tuple(samples), tuple(warnings), _details(lines, version))


def _figures(lines: Sequence[str]) -> Iterator[_Figure]:
    title, random = "", False
    series: tables.Layout | None = None
    for number, line in enumerate(lines, 1):
        if not line or len(line) > _LONGEST_LINE:
            continue
        if row := _PAIR.fullmatch(line):
            # Below a title that isn't known, such digits could be anything.
            if found := series or (None if title.startswith('"') else tables.by_digits(line)):
                yield _row(number, found, row)
        elif row := _SOCKET_ROW.fullmatch(line):
            yield _row(number, tables.by_size("socket-bandwidth", "MB/sec"), row)
        elif line[0].isdigit() and (lone := _LONE_NUMBERS.get(_program(title))) and " " not in line:
            yield _Figure(number, lone[0], line, lone[1], central=False)
        else:
            if "load latency" in line or "lat_mem_rd" in line:
                random = line.startswith("Random") or "-t" in line.split()
            title, series = line, tables.under(line, random=random)
            yield from _on_one_line(number, line)


def _row(number: int, series: tables.Layout, row: re.Match[str]) -> _Figure:
    first = Numbers([]).parse(row[1].replace(",", "."), number)
    return _Figure(number, series.metric(first), row[2], series.unit, series.central)


def _program(command: str) -> str:
    """Which of the programs that print one number a command line runs, if any."""
    return next((word for word in re.split(r"[\s/$#>%]", command) if word in _LONE_NUMBERS), "")


def _on_one_line(number: int, line: str) -> Iterator[_Figure]:
    if result := _RESULT.fullmatch(line):
        label, value, unit = result.groups()
        metric = next((name for start, name in _METRICS.items() if label.startswith(start)), None)
        yield _Figure(number, metric or tables.slug(label), value, unit)
        return
    for pattern, figures in _OTHER_LINES.items():
        if match := re.fullmatch(pattern, line):
            for metric, value, unit in (map(match.expand, templates) for templates in figures):
                yield _Figure(number, tables.slug(metric), value, unit, central=False)


def _may_be_cut(line: str) -> bool:
    """A row has no unit to end it. Only lat_ctx's always have two decimals."""
    return bool(_PAIR.fullmatch(line)) and not re.fullmatch(r"\d+\s+\d+[.,]\d\d", line)


def _unexplained_rows(lines: Sequence[str], figures: Sequence[_Figure]) -> Iterator[str]:
    read = {figure.line for figure in figures}
    if rows := [n for n, line in enumerate(lines, 1) if n not in read and _PAIR.fullmatch(line)]:
        yield f"rows from line {rows[0]} on are left out, {len(rows)} in all: {_NO_TITLE}"
    if any(figure.metric.startswith("bandwidth-") for figure in figures):
        yield "bw_mem, bw_file_rd and bw_mmap_rd print alike; paste the command too, to tell them apart"


def _why_nothing(lines: Sequence[str], *, whole_run: bool) -> ReadError:
    if any(_SUMMARY.match(line) for line in lines):
        return ReadError(
            "this is the table of lmbench's `make summary`, which rounds its figures; "
            "give the raw files that it was made from, results/OS/HOST.N"
        )
    return truncated("it ends before lmbench's first result") if whole_run else ReadError(_NO_TITLE)


def _details(lines: Sequence[str], version: str | None) -> dict[str, str]:
    details = {m[1].lower(): m[2] for line in lines if (m := _FIELD.fullmatch(line))}
    commands = [] if version else [x for x in lines if _COMMAND.fullmatch(x) and not _RESULT.fullmatch(x)]
    asked = {match[1] if (match := re.search(r"\s-P\s*(\d+)", line)) else "1" for line in commands}
    details["copies"] = details.pop("sync_max", ", ".join(sorted(asked, key=int)))
    details["lmbench version"] = version or ""
    return {name: value for name, value in details.items() if value}

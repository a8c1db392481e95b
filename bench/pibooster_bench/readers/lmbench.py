# SPDX-License-Identifier: GPL-2.0-only
"""lmbench 2's and 3's raw results: the file that a whole run leaves, or what single programs print."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator, Mapping, Sequence

from pibooster_bench.readers import lmbench_doubts, lmbench_lines
from pibooster_bench.readers import lmbench_tables as tables
from pibooster_bench.readers.base import Imported, Numbers, ReadError, truncated
from pibooster_bench.readers.lmbench_lines import Figure
from pibooster_bench.readers.text import Text
from pibooster_bench.results import Better, Kind, Sample

_HEADER = re.compile(r"\[lmbench(\d)[\d.,]* results for ")
_SUMMARY = re.compile(r"L M B E N C H .* S U M M A R Y|.* - (smaller|bigger) is better$")
_FIELD = re.compile(r"\[(RELEASE|MACHINE|PROCESSORS|MHZ|SYNC_MAX): (.+)\]")
_CLOSING_DATE = re.compile(r"\[.*\d\d[:.]\d\d[:.]\d\d.*\]")
_PAIR = re.compile(r"(\d[\d.,]*)\s+(\d[\d.,]*)")
_SOCKET_ROW = re.compile(r"(\d[\d.,]*)\s+(\d[\d.,]*)\s+MB/sec")
_MOST_NAMED_LINES = 10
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
#: The metric and unit of the programs that print one bare number.
_LONE_NUMBERS = {"lat_dram_page": ("dram-page", "nanoseconds"), "line": ("cache-line", "bytes")}


def recognises(lines: Sequence[str]) -> bool:
    lines = [line.strip() for line in lines if line]
    return (
        any(_HEADER.match(line) or _is_summary(line) or lmbench_lines.is_named(line) for line in lines)
        or all(_PAIR.fullmatch(line) for line in lines)
        or _has_figures(lines)
    )


def _is_summary(line: str) -> bool:
    return bool(_SUMMARY.match(line, 0, lmbench_lines.LONGEST))


def _has_figures(lines: Sequence[str]) -> bool:
    try:
        return any(_figures(lines))
    except ReadError:  # `read` says so again, with the right line
        return True


def read(text: Text) -> Imported:
    lines = [line.strip() for line in text.lines]
    version = next((match[1] for line in lines if (match := _HEADER.match(line))), None)
    every = list(_figures(lines))
    figures = [figure for figure in every if figure.central or not version]
    skipped = len(every) - len(figures)
    read = {figure.line for figure in every}
    unread = {number: line for number, line in enumerate(lines, 1) if line and number not in read}
    rows = [number for number, line in unread.items() if _PAIR.fullmatch(line)]
    for number in rows:
        del unread[number]
    warnings = list(_damaged_lines(unread))
    if not figures:
        raise _why_nothing(lines, warnings, whole_run=bool(version))
    if version and not any(_CLOSING_DATE.fullmatch(line) for line in lines[figures[-1].line :]):
        warnings.append("the date with which lmbench ends a run is missing, so the file may be cut short")
        if figures[-1].line == len(lines) and _may_be_cut(lines[-1]):
            warnings.append(f"line {len(lines)} may have lost digits; left out")
            figures.pop()
    if version:
        skipped += len(rows)
    else:
        warnings += _unexplained_rows(rows, figures)
    warnings += lmbench_doubts.mixed_sections(text._replace(lines=lines), figures)

    numbers = Numbers(figure.value for figure in figures)
    samples = []
    for number, metric, printed, unit, *_ in figures:
        # lmbench subtracts its own overhead, and prints whatever is left.
        value = 0.0 if printed.lstrip("-") in ("nan", "inf") else numbers.parse(printed, number)
        if value > 0:
            samples.append(Sample(metric, value, *_UNITS[unit]))
        else:
            warnings.append(f"line {number}: {metric} is {printed}, which is no measurement; left out")
    warnings += lmbench_doubts.failed_children(lines, samples)
    details = _details(unread.values(), version)
    return Imported("lmbench", "lmbench", tuple(samples), tuple(warnings), details, skipped=skipped)


def _figures(lines: Sequence[str]) -> Iterator[Figure]:
    title, random = "", False
    series: tables.Layout | None = None
    for number, line in enumerate(lines, 1):
        if not line or len(line) > lmbench_lines.LONGEST:
            continue
        if row := _PAIR.fullmatch(line):
            # Below a title that isn't known, such digits could be anything.
            if found := series or (None if title.startswith('"') else tables.by_digits(line)):
                yield _row(number, found, row)
        elif row := _SOCKET_ROW.fullmatch(line):
            yield _row(number, tables.by_size("socket-bandwidth", "MB/sec"), row)
        elif line[0].isdigit() and (lone := _LONE_NUMBERS.get(_program(title))) and " " not in line:
            yield Figure(number, lone[0], line, lone[1], central=False)
        else:
            if "load latency" in line or "lat_mem_rd" in line:
                random = line.startswith("Random") or "-t" in line.split()
            title, series = line, tables.under(line, random=random)
            yield from lmbench_lines.figures(number, line)


def _row(number: int, series: tables.Layout, row: re.Match[str]) -> Figure:
    first = Numbers([]).parse(row[1].replace(",", "."), number)
    return Figure(number, series.metric(first), row[2], series.unit, series.central)


def _program(command: str) -> str:
    """Which of the programs that print one number a command line runs, if any."""
    return next((word for word in re.split(r"[\s/$#>%]", command) if word in _LONE_NUMBERS), "")


def _may_be_cut(line: str) -> bool:
    """A row has no unit to end it. Only lat_ctx's always have two decimals."""
    return bool(_PAIR.fullmatch(line)) and not re.fullmatch(r"\d+\s+\d+[.,]\d\d", line)


def _damaged_lines(unread: Mapping[int, str]) -> Iterator[str]:
    for number, line in unread.items():
        if line.startswith("Process fork"):  # the figures that page tables bear on
            raise ReadError(f"line {number} is truncated or damaged: {line[:60]!r}; copy the file again")
    damaged = [number for number, line in unread.items() if lmbench_lines.looks_like_a_result(line)]
    for number in damaged[:_MOST_NAMED_LINES]:
        yield f"line {number} is left out, as it is no result of a known shape: {unread[number][:60]!r}"
    if rest := damaged[_MOST_NAMED_LINES:]:
        yield f"{len(rest)} more such lines are left out, from line {rest[0]} on"


def _unexplained_rows(rows: Sequence[int], figures: Sequence[Figure]) -> Iterator[str]:
    if rows:
        yield f"rows from line {rows[0]} on are left out, {len(rows)} in all: {_NO_TITLE}"
    if any(figure.metric.startswith("bandwidth-") for figure in figures):
        yield "bw_mem, bw_file_rd and bw_mmap_rd print alike; paste the command too, to tell them apart"


def _why_nothing(lines: Sequence[str], damaged: Sequence[str], *, whole_run: bool) -> ReadError:
    if any(_is_summary(line) for line in lines):
        return ReadError(
            "this is the table of lmbench's `make summary`, which rounds its figures; "
            "give the raw files that it was made from, results/OS/HOST.N"
        )
    if whole_run:
        return truncated("it ends before lmbench's first result")
    return ReadError(damaged[0] if damaged else _NO_TITLE)


def _details(unread: Collection[str], version: str | None) -> dict[str, str]:
    details = {m[1].lower(): m[2] for line in unread if (m := _FIELD.fullmatch(line))}
    commands = [] if version else [line for line in unread if lmbench_doubts.COMMAND.fullmatch(line)]
    asked = {match[1] if (match := re.search(r"\s-P\s*(\d{1,9})", line)) else "1" for line in commands}
    details["copies"] = details.pop("sync_max", ", ".join(sorted(asked, key=int)))
    details["lmbench version"] = version or ""
    return {name: value for name, value in details.items() if value}

# SPDX-License-Identifier: GPL-2.0-only
"""SPEC CPU's `.txt` report, whose figures are rounded to three digits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pibooster_bench.readers import spec
from pibooster_bench.readers.base import Imported, ReadError, truncated

_TITLE = re.compile(r"SPEC(\(R\)|®)? (C(INT|FP)2006|CPU(\(R\)|®)? ?2017) .*(Summary|Result)$")
_HEADER = re.compile(r"Benchmarks\s.*Run Time")
_SUMMARY = re.compile(r"((?:Est\. )?SPEC\S+)(?:\s+(\S.*))?")
# Reference time, copies or threads; run time; ratio; status. A failure leaves some of the figures out.
_COLUMNS = re.compile(r"((?:(?:\d[\d.,]*|--)\s+){0,3})(\*|[A-Z?]{1,2})(?:\s+|$)")
_WORKLOAD = re.compile(r"Input set must be [^(]{0,60}\(set to\s+\W(\w+)")
_SELECTED = "*"
#: Where the base columns end in a report as SPEC writes it.
_BASE_END = 44


def recognises(lines: Sequence[str]) -> bool:
    return any(
        _HEADER.match(line) or _TITLE.match(line) or spec.ROW.match(line) for line in map(str.strip, lines)
    )


def read(lines: Sequence[str]) -> Imported:
    lines = [line.expandtabs() for line in lines]
    titled = any(_TITLE.match(line.strip()) for line in lines)
    start = next((i for i, line in enumerate(lines) if _HEADER.match(line.strip())), len(lines))
    header, rule = [*lines[start : start + 2], "", ""][:2]
    tables: tuple[list[spec.Iteration], ...] = ([], [])
    table = tables[0]
    scores: list[spec.Score] = []
    details = {"workload": _workload(lines, titled=titled)}
    rows: list[tuple[list[spec.Iteration], int, str]] = []
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if text.startswith("=====") and rows:  # below it the selected runs are listed again
            table = tables[1]
        elif scores and _is_row(text):
            raise spec.second_result(number)
        elif not scores and (
            spec.ROW.match(text) or _is_row(text) or (number > start and spec.BENCHMARK.match(text))
        ):
            rows.append((table, number, line))
        elif text.startswith("CPU Name:"):
            details["cpu"] = text.partition(":")[2].strip()
        elif len(scores) < 2 and (match := _SUMMARY.fullmatch(text)) and (name := spec.score_name(match[1])):
            scores.append(spec.Score(number, name, match[2] or ""))
    if not rows:
        raise truncated("SPEC's results table is missing")
    remarks = spec.missing_scores(scores, titled=titled)
    for table, number, line in rows:
        table += _iterations(number, line, header, rule)
    remarks += spec.unread_rows(lines, {number for _, number, _ in rows})
    remarks.append("the text report rounds its figures; prefer the .csv or .rsf")
    return spec.assemble("spec-txt", spec.merge(*tables), scores, details, remarks)


def _is_row(text: str) -> bool:
    """Benchmarks' names recur in the notes and flags, but without a run's figures."""
    name, *figures = text.split(maxsplit=1) or [""]
    columns = _COLUMNS.match(figures[0]) if figures and spec.BENCHMARK.fullmatch(name) else None
    return columns is not None and bool(columns[1])


def _workload(lines: Sequence[str], *, titled: bool) -> str:
    """A report names its workload only to complain that it isn't the reference one."""
    if named := _WORKLOAD.search(" ".join(line.strip("# ") for line in lines)):
        return named[1]
    return "ref" if titled else ""


def _iterations(number: int, line: str, header: str, rule: str) -> Iterator[spec.Iteration]:
    benchmark = line.split()[0]
    # Without a header, the ending of a benchmark's name tells a rate run of CPU2017 from a speed run.
    first_column = (
        header.split()[1].lower() if header else {"_r": "copies", "_s": "threads"}.get(benchmark[-2:])
    )
    edges = [match.end() for match in re.finditer("-+", rule)]
    base_end = edges[3] if len(edges) > 3 else _BASE_END + len(line) - len(line.lstrip())
    position = len(line) - len(line.lstrip().removeprefix(benchmark).lstrip())
    # Where only peak was run, the base columns are blank. A bare status stands just after its columns.
    tunings = list(spec.TUNINGS[1:] if position > base_end + 3 else spec.TUNINGS)
    while position < len(line):
        match = _COLUMNS.match(line, position)
        figures = match[1].split() if match else []
        status = "" if not match else spec.SUCCESS if match[2] == _SELECTED else match[2]
        if not match or not tunings or (status == spec.SUCCESS and len(figures) != 3):
            raise ReadError(f"line {number}: the columns are not SPEC's usual ones; import the .csv or .rsf")
        seconds = figures[1] if status == spec.SUCCESS else ""
        first = figures[0] if figures else ""
        copies = {"copies": first, "threads": ""}.get(first_column or "", "1" if header else "")
        threads = first if first_column == "threads" else ""
        selected = match[2] == _SELECTED
        yield spec.Iteration(number, benchmark, tunings.pop(0), status, seconds, selected, copies, threads)
        position = match.end()

# SPDX-License-Identifier: GPL-2.0-only
"""SPEC CPU's `.txt` report, whose figures are rounded to three digits."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pibooster_bench.readers import spec
from pibooster_bench.readers.base import Imported, ReadError, truncated

_TITLE = re.compile(r"SPEC(\(R\)|®)? (C(INT|FP)2006|CPU(\(R\)|®)? ?2017) .*(Summary|Result)$")
_HEADER = re.compile(r"Benchmarks\s.*Run Time")
_SUMMARY = re.compile(r"((?:Est\. )?SPEC\S+)(?:\s+(\S.*))?")
# Reference time, copies or threads; run time; ratio; status. A failure leaves some of the figures out.
_COLUMNS = re.compile(r"((?:(?:\d[\d.,]*|--)\s+){0,3})(\*|[A-Z?]{1,2})(?:\s+|$)")
_WORKLOAD = re.compile(r"Input set must be [^(]{0,60}\(set to\s+\W(\w+)")
_SELECTED = "*"


def recognises(lines: Sequence[str]) -> bool:
    return any(_HEADER.match(line) or _TITLE.match(line) for line in map(str.strip, lines))


def read(lines: Sequence[str]) -> Imported:
    lines = [line.expandtabs() for line in lines]
    start = next((i for i, line in enumerate(lines) if _HEADER.match(line.strip())), None)
    if start is None:
        raise truncated("SPEC's results table is missing")
    rule = next((line for line in lines[start:] if line.strip().startswith("-")), "")
    edges = [match.end() for match in re.finditer("-+", rule)]
    base_end = edges[3] if len(edges) > 3 else len(rule)

    rows: list[tuple[int, str]] = []
    scores: list[spec.Score] = []
    details: dict[str, str] = {}
    in_table = True  # below the double rule the selected runs are listed again
    for number, line in enumerate(lines[start:], start + 1):
        text = line.strip()
        if text.startswith("====="):
            in_table = False
        elif in_table and spec.BENCHMARK.match(text):
            rows.append((number, line))
        elif text.startswith("CPU Name:"):
            details["cpu"] = text.partition(":")[2].strip()
        elif len(scores) < 2 and (match := _SUMMARY.fullmatch(text)) and (name := spec.score_name(match[1])):
            scores.append(spec.Score(number, name, match[2] or ""))
    spec.require_scores(scores)
    first_column = lines[start].split()[1].lower()
    iterations = [run for number, line in rows for run in _iterations(number, line, base_end, first_column)]
    details["workload"] = _workload(lines)
    result = spec.assemble("spec-txt", iterations, scores, details)
    return replace(
        result, warnings=(*result.warnings, "the text report rounds its figures; prefer the .csv or .rsf")
    )


def _workload(lines: Sequence[str]) -> str:
    """A report names its workload only to complain that it isn't the reference one."""
    if named := _WORKLOAD.search(" ".join(line.strip("# ") for line in lines)):
        return named[1]
    return "ref" if any(_TITLE.match(line.strip()) for line in lines) else ""


def _iterations(number: int, line: str, base_end: int, first_column: str) -> Iterator[spec.Iteration]:
    benchmark = line.split()[0]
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
        copies = {"copies": first, "threads": ""}.get(first_column, "1")
        threads = first if first_column == "threads" else ""
        selected = match[2] == _SELECTED
        yield spec.Iteration(number, benchmark, tunings.pop(0), status, seconds, selected, copies, threads)
        position = match.end()

# SPDX-License-Identifier: GPL-2.0-only
"""SPEC CPU's `.csv` report, as SPEC writes it or as a spreadsheet saves it again."""

from __future__ import annotations

import csv
import re
from collections.abc import Iterator, Sequence

from pibooster_bench.readers import spec
from pibooster_bench.readers.base import Imported, ReadError, truncated

_HEADER = re.compile(r"""[\s,;|]{0,9}["']?Benchmark["']? *([,;\t|]).*Run Time""", re.IGNORECASE)
_MOVED_HEADER = re.compile(r"""[,;\t|] *["']?Benchmark["']? *([,;\t|]|$)""", re.IGNORECASE)
_TITLE, _SECOND_TITLE = "full results table", "selected results table"
_ROW = re.compile(r"""["']?\d{3}\.\w+["']? *[,;|]""")

Row = tuple[int, list[str]]


def recognises(lines: Sequence[str]) -> bool:
    return any(_HEADER.match(line) or _is_title(line) or _is_row(line) for line in lines)


def _is_title(line: str) -> bool:
    return _TITLE in line[:40].lower()


def _is_row(line: str) -> bool:
    return bool(spec.ROW.match(line) and _ROW.match(line.lstrip()))


def read(lines: Sequence[str]) -> Imported:
    delimiter = next((match[1] for line in lines if (match := _HEADER.match(line))), None)
    if delimiter is None:
        if moved := next((n for n, line in enumerate(lines, 1) if _MOVED_HEADER.search(line[:1000])), None):
            raise ReadError(
                f"line {moved}: the columns have been moved, and Benchmark is no longer the first; "
                "use the file as SPEC wrote it"
            )
        if any(map(_is_row, lines)):
            raise ReadError("the rows have no header; paste the line that begins with Benchmark above them")
        raise truncated("SPEC's results table has no header")
    tables: tuple[list[tuple[int, dict[str, str]]], ...] = ([], [])
    table = tables[0]
    columns: list[str] = []
    scores: list[spec.Score] = []
    details: dict[str, str] = {}
    for number, cells in _rows(lines, delimiter):
        label, *values = [cell for cell in cells if cell]
        if name := spec.score_name(label):
            scores.append(spec.Score(number, name, values[0] if values else ""))
        elif label.lower() == "benchmark" and _HEADER.match(lines[number - 1]):
            if scores:
                raise spec.second_result(number)
            columns = [" ".join(cell.lower().removeprefix("est.").split()) for cell in cells]
            table = tables[bool(tables[0])]
        elif scores:  # benchmark names recur in the flag sections that follow
            if label == "CPU Name" and values:
                details["cpu"] = values[0]
        elif label.lower() == _SECOND_TITLE:
            table = tables[1]
        elif spec.BENCHMARK.fullmatch(label) and columns:
            table.append((number, dict(zip(columns, cells, strict=False))))
    remarks = spec.missing_scores(scores, titled=any(map(_is_title, lines)))
    remarks += spec.unread_rows(lines, {number for table in tables for number, _ in table})
    for _, record in tables[0]:
        if " iteration " in record.get("description", ""):
            details["workload"] = record["description"].split()[0]
    every, selected = ([run for row in table for run in _iterations(*row)] for table in tables)
    return spec.assemble("spec-csv", spec.merge(every, selected), scores, details, remarks)


def _rows(lines: Sequence[str], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything. Each line is parsed alone, so a stray quote spoils only its own."""
    for number, line in enumerate(lines, 1):
        try:
            cells = [
                cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            ]
        except csv.Error as error:
            raise ReadError(f"line {number} is not CSV ({error}); use the file as SPEC wrote it") from error
        if any(cells):
            yield number, cells


def _iterations(number: int, record: dict[str, str]) -> Iterator[spec.Iteration]:
    if "base status" not in record or "base run time" not in record:
        raise ReadError(f"line {number} has no Base Status or Base Run Time; use the file as SPEC wrote it")
    for tuning in spec.TUNINGS:
        status, seconds = record.get(f"{tuning} status", "").upper(), record.get(f"{tuning} run time", "")
        if not status and not seconds:
            continue
        if not status.isalpha():
            raise ReadError(
                f"line {number}: {status[:20]!r} is not a SPEC status, so the columns have shifted; "
                "with decimal commas, separate the cells by semicolons"
            )
        selected = record.get(f"{tuning} selected") == "1"
        copies = record.get(f"{tuning} # copies", "1" if f"{tuning} ref time" in record else "")
        threads = record.get(f"{tuning} # threads", "")
        yield spec.Iteration(number, record["benchmark"], tuning, status, seconds, selected, copies, threads)

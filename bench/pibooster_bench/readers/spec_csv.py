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
_TITLE = "full results table"

Row = tuple[int, list[str]]


def recognises(lines: Sequence[str]) -> bool:
    return any(_HEADER.match(line) or _TITLE in line[:40].lower() for line in lines)


def read(lines: Sequence[str]) -> Imported:
    delimiter = next((match[1] for line in lines if (match := _HEADER.match(line))), None)
    if delimiter is None:
        if moved := next((n for n, line in enumerate(lines, 1) if _MOVED_HEADER.search(line[:1000])), None):
            raise ReadError(
                f"line {moved}: the columns have been moved, and Benchmark is no longer the first; "
                "use the file as SPEC wrote it"
            )
        raise truncated("SPEC's results table has no header")
    tables: list[list[Row]] = []
    scores: list[spec.Score] = []
    details: dict[str, str] = {}
    for number, cells in _rows(lines, delimiter):
        label, *values = [cell for cell in cells if cell]
        if name := spec.score_name(label):
            scores.append(spec.Score(number, name, values[0] if values else ""))
        elif scores:  # benchmark names recur in the flag sections that follow
            if label == "CPU Name" and values:
                details["cpu"] = values[0]
        elif label.lower() == "benchmark":
            tables.append([(number, cells)])
        elif tables and spec.BENCHMARK.fullmatch(label):
            tables[-1].append((number, cells))
    spec.require_scores(scores)
    if len(tables) < 2:
        raise ReadError("one of SPEC's two results tables is missing; use the file as SPEC wrote it")

    # The second table only repeats the selected runs.
    (_, header), *rows = tables[0]
    columns = [" ".join(cell.lower().removeprefix("est.").split()) for cell in header]
    iterations: list[spec.Iteration] = []
    for number, cells in rows:
        record = dict(zip(columns, cells, strict=False))
        iterations += _iterations(number, record)
        if " iteration " in record.get("description", ""):
            details["workload"] = record["description"].split()[0]
    return spec.assemble("spec-csv", iterations, scores, details)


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
        status, seconds = record.get(f"{tuning} status", ""), record.get(f"{tuning} run time", "")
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

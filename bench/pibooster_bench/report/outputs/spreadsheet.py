# SPDX-License-Identifier: GPL-2.0-only
"""A table as CSV: figures are unrounded numbers, and text stays text in a spreadsheet."""

from __future__ import annotations

import csv
import io

from pibooster_bench.analysis.tables import Numeric, Table, printable

_FORMULA_STARTS = ("=", "+", "-", "@", "\uff1d", "\uff0b", "\uff0d", "\uff20")  # also their full-width forms


def as_csv(table: Table, *, captioned: bool = True) -> bytes:
    """A margin or an interval gets columns of its own. If `captioned`, the last column says what this is."""
    extras = [_extras(table, column) for column in range(len(table.header))]
    header = [
        _text(name)
        for title, names in zip(table.header, extras, strict=True)
        for name in (title or "Measure", *(f"{title} {name}" for name in names))
    ]
    output = io.StringIO()
    writer = csv.writer(output, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    writer.writerow([*header, *["Table"] * captioned])
    for row in table.rows:
        fields = [field for cell, names in zip(row, extras, strict=True) for field in _fields(cell, names)]
        writer.writerow([*fields, *[_text(table.caption)] * captioned])
    return output.getvalue().encode()


def _extras(table: Table, column: int) -> list[str]:
    cells = (row[column] for row in table.rows)
    return list(dict.fromkeys(name for cell in cells if isinstance(cell, Numeric) for name in cell.others))


def _fields(cell: str, extras: list[str]) -> list[str | float | None]:
    if isinstance(cell, Numeric):
        return [cell.value, *(cell.others.get(name) for name in extras)]
    return [_text(cell), *[None] * len(extras)]


def _text(text: str) -> str:
    """A spreadsheet runs what looks like a formula, even in quotes. An apostrophe before it stops that."""
    text = printable(text).strip()
    return f"'{text}" if text.startswith(_FORMULA_STARTS) else text

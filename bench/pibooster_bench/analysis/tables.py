# SPDX-License-Identifier: GPL-2.0-only
"""Figures and comparisons as tables of plain text, for the terminal and the report alike."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import CONFIDENCE, Ratio, Summary
from pibooster_bench.results import Kind

ABSENT = "-"
INTERVAL = f"{CONFIDENCE:.0%} interval"
_KIND_TITLES = {
    Kind.EVENTS: "Event counts",
    Kind.INSTRUCTIONS: "Instruction counts",
    Kind.WALL_TIME: "Wall time and throughput",
    Kind.BYTES: "Memory",
    Kind.RATIO: "Shares",
}


@dataclass(frozen=True)
class Table:
    """Every cell is plain text. `numeric` holds the columns to align on the right."""

    caption: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    numeric: Sequence[int] = ()


class Numeric(str):
    """A cell that keeps its unrounded figures, for export: its value, and others such as `low` by name."""

    value: float | None
    others: Mapping[str, float | None]

    def __new__(cls, text: str, value: float | None = None, **others: float | None) -> Self:
        cell = super().__new__(cls, text)
        cell.value, cell.others = value, others
        return cell


def number(value: float | None, digits: int = 4) -> Numeric:
    """That many significant digits, or all those before the point."""
    if value is None:
        return Numeric(ABSENT)
    if value and abs(value) < 1e-4:
        return Numeric(f"{value:.{digits}g}", value)
    decimals = max(0, digits - 1 - math.floor(math.log10(abs(value)))) if value != round(value) else 0
    return Numeric(f"{value:,.{decimals}f}", value)


def mean_text(summary: Summary | None) -> Numeric:
    if summary is None:
        return Numeric(ABSENT)
    scale, suffix = (1e6, "M") if abs(summary.mean) >= 1e7 else (1, "")
    margin = f" ± {number(summary.margin / scale, digits=2)}{suffix}" if summary.margin else ""
    return Numeric(f"{number(summary.mean / scale)}{suffix}{margin}", summary.mean, margin=summary.margin)


def ratio_text(ratio: Ratio | None) -> Numeric:
    if ratio is None or ratio.value is None:
        return Numeric(ABSENT)
    low, high = ratio.interval or (None, None)
    interval = "" if ratio.interval is None else f" [{low:.3f}, {high:.3f}]"
    return Numeric(f"{ratio.value:.3f}×{interval}", ratio.value, low=low, high=high)


def change_text(ratio: float) -> str:
    """How far a ratio is from 1. Rounding never makes a few flushes none, or a small change no change."""
    percent = abs(1 - ratio) * 100
    texts = (f"{percent:.{decimals}f}" for decimals in range(4))
    return f"{next((text for text in texts if float(text) not in (0, 100)), f'{percent:.0f}')} %"


def kind_title(kind: Kind, emulated: bool) -> str:
    if not emulated:
        return _KIND_TITLES[kind]
    return f"{_KIND_TITLES[kind]}, emulated{': not hardware time' if kind is Kind.WALL_TIME else ''}"


def comparison_tables(comparison: Comparison) -> list[Table]:
    """One table for each kind of value, with a line for each measure and group."""
    header = (
        "Measure",
        "Unit",
        "Group",
        "n",
        "Mean",
        f"Ratio to {comparison.baseline} [{INTERVAL}]",
        "Verdict",
    )
    tables = []
    for kind in Kind:
        rows = comparison.rows_of(kind)
        lines: list[tuple[str, ...]] = []
        for row in rows:
            names = (row.measure.label, row.measure.unit)
            for group, summary in sorted(
                row.summaries.items(), key=lambda item: item[0] != comparison.baseline
            ):
                ratio = row.ratios.get(group)
                outcome = (ratio_text(ratio), ratio.verdict) if ratio else ("", "")
                lines.append((*names, group, str(summary.count), mean_text(summary), *outcome))
                names = ("", "")
        names = ("Geometric mean", "cost")
        for group in comparison.experiment.groups if len(rows) > 1 else ():
            if mean := comparison.geometric_mean(kind, group):
                lines.append((*names, group, "", "", ratio_text(mean), mean.verdict))
                names = ("", "")
        if lines:
            tables.append(Table(kind_title(kind, comparison.experiment.emulated), header, lines, (3, 4)))
    return tables


def printable(text: str) -> str:
    """Text from a result file, with no line breaks, terminal escapes or other control characters."""
    return "".join(char if char.isprintable() else " " if char.isspace() else "\ufffd" for char in text)


def as_text(table: Table) -> str:
    rows = [[printable(cell) for cell in row] for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            cell.rjust(width) if index in table.numeric else cell.ljust(width)
            for index, (cell, width) in enumerate(zip(row, widths, strict=True))
        ).rstrip()
        for row in rows
    ]
    return "\n".join([printable(table.caption), *(f"  {line}" for line in lines)])

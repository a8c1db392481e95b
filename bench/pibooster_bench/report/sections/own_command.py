# SPDX-License-Identifier: GPL-2.0-only
"""The plot of `pibooster measure`, and its section of the report."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report.document.blocks import Block, Note, Paragraph
from pibooster_bench.report.document.panels import Bars
from pibooster_bench.report.sections import command_answer
from pibooster_bench.report.sections.common import exhibits
from pibooster_bench.results import Group, Kind
from pibooster_bench.suites.measure import DOM0_FLUSHES, FLUSHES

_CATEGORIES = {
    FLUSHES: "all",
    f"{FLUSHES}.type": "tables",
    f"{FLUSHES}.grant": "grants",
    f"{FLUSHES}.mark": "cache",
    DOM0_FLUSHES: "Dom0's",
}
#: The title, axis label and scale of each kind's panel.
_PANELS = {
    Kind.EVENTS: ("IOTLB flushes by cause", "flushes a run", 1),
    Kind.INSTRUCTIONS: ("Instructions", "millions a run", 1e-6),
    Kind.WALL_TIME: ("Time", "seconds a run", 1),
}


def panels(comparison: Comparison, *, where: bool = True) -> Iterator[Bars]:
    for kind, (title, y_label, scale) in _PANELS.items():
        rows = {
            _CATEGORIES.get(row.measure.metric, row.measure.metric.removeprefix(f"{FLUSHES}.")): row
            for row in command_answer.rows(comparison)
            if row.measure.kind is kind
        }
        bars = {
            name.lower(): {text: exhibits.mean_bar(row.summaries[group], scale) for text, row in rows.items()}
            for group, name in command_answer.sides(comparison).items()
        }
        if rows:
            yield Bars(f"{title}. {exhibits.where(comparison)}" if where else title, y_label, bars)


def own_command(comparison: Comparison) -> Iterator[Block]:
    """Nothing if only one side has finished."""
    if comparison.baseline == Group.BASELINE and command_answer.rows(comparison):
        settings = dict.fromkeys(s.setup.details.get("settings", "") for s in comparison.experiment.steps)
        yield Paragraph(command_answer.sentence(comparison, "the command"))
        yield command_answer.table(comparison)
        yield Note("; ".join(settings))
        yield from exhibits.figure(comparison, "", "", *panels(comparison, where=False))

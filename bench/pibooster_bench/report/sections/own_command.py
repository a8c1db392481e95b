# SPDX-License-Identifier: GPL-2.0-only
"""The plot of `pibooster measure`, and its section of the report."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report.document.blocks import Block, Note, Paragraph
from pibooster_bench.report.document.panels import Bars
from pibooster_bench.report.sections import command_answer
from pibooster_bench.report.sections.common import exhibits
from pibooster_bench.results import Group
from pibooster_bench.suites.measure import DOM0_FLUSHES, FLUSH_TIME, FLUSHES, INSTRUCTIONS, TIME
from pibooster_bench.suites.profiled import TLB_FLUSHES, XEN_ENTRIES

#: The title, axis label and scale of each panel, and what it calls each of its metrics.
_PANELS = (
    ("Time", "seconds a run", 1, {TIME: "all", FLUSH_TIME: "flushes"}),
    (
        "Instructions",
        "millions a run",
        1e-6,
        {
            INSTRUCTIONS: "all",
            f"{INSTRUCTIONS}.xen": "Xen",
            f"{INSTRUCTIONS}.linux": "Linux",
            f"{INSTRUCTIONS}.user": "program",
        },
    ),
    ("Entries into Xen", "entries a run", 1, {XEN_ENTRIES: "all"}),
    (
        "Flushes",
        "flushes a run",
        1,
        {
            TLB_FLUSHES: "CPU TLB",
            FLUSHES: "IOTLB",
            f"{FLUSHES}.type": "for tables",
            f"{FLUSHES}.grant": "for grants",
            f"{FLUSHES}.mark": "for the cache",
            DOM0_FLUSHES: "Dom0's IOTLB",
        },
    ),
)


def panels(comparison: Comparison, *, where: bool = True) -> Iterator[Bars]:
    found = {row.measure.metric: row for row in command_answer.rows(comparison)}
    for title, y_label, scale, names in _PANELS:
        rows = {text: found[metric] for metric, text in names.items() if metric in found}
        bars = {
            name.lower(): {
                text: exhibits.mean_bar(row.summaries[group], scale)
                for text, row in rows.items()
                if group in row.summaries
            }
            for group, name in command_answer.sides(comparison).items()
        }
        if rows:
            yield Bars(f"{title}. {exhibits.where(comparison)}" if where else title, y_label, bars)
            where = False


def own_command(comparison: Comparison) -> Iterator[Block]:
    """Nothing if only one side has finished."""
    if comparison.baseline == Group.BASELINE and command_answer.rows(comparison):
        settings = dict.fromkeys(s.setup.details.get("settings", "") for s in comparison.experiment.steps)
        yield Paragraph(command_answer.sentence(comparison, "the command"))
        if details := " ".join(command_answer.details(comparison)):
            yield Paragraph(details)
        yield command_answer.table(comparison)
        yield Note("; ".join(settings))
        yield from exhibits.figure(comparison, "", "", *panels(comparison, where=False))

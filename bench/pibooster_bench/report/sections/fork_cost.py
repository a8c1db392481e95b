# SPDX-License-Identifier: GPL-2.0-only
"""Beyond the paper: what operations and programs cost, and which part of PiBooster saves how much."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.tables import ABSENT, Numeric, Table, mean_text
from pibooster_bench.report.document.blocks import Block, Note, Section
from pibooster_bench.report.sections.common import default_view, exhibits
from pibooster_bench.report.sections.common.data import only
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.groups import RELAXED
from pibooster_bench.suites.profiled import SHOOTDOWNS, TLB_FLUSHES, XEN_ENTRIES

SUITE = "forkcost"
#: What costs hardware far more than its instructions.
_COSTLY = {SHOOTDOWNS: "TLB shootdowns", XEN_ENTRIES: "Entries into Xen", TLB_FLUSHES: "CPU TLB flushes"}


def fork_cost(comparison: Comparison) -> Iterator[Block]:
    rows = [row for row in comparison.rows_of(Kind.INSTRUCTIONS) if exhibits.is_shown(comparison, row)]
    yield from default_view.summary(only(comparison, rows))
    yield from default_view.figures(only(comparison, rows))
    experiment = comparison.experiment
    relaxed = experiment.domain == "dom0" and experiment.scenario.startswith(RELAXED)
    cache_off = Group.PATCHED if relaxed else Group.FASTPATHS
    shares = [
        (
            row.measure.label.removesuffix(".instructions"),
            _share(row, Group.BASELINE, Group.PATCHED),
            _share(row, Group.FASTPATHS, Group.PATCHED),
            _share(row, Group.BASELINE, cache_off),
        )
        for row in rows
    ]
    if any(cell != ABSENT for line in shares for cell in line[2:]):
        header = ("Operation", "Saved, %", "By the cache, %", "By the fast paths, %")
        caption = f"{experiment.title}. Instructions saved{', emulated' if experiment.emulated else ''}"
        yield Table(caption, header, shares, (1, 2, 3))
        yield Note(
            "A relaxed Dom0 has no flushes to save, so its cache stays off."
            if relaxed
            else "The fast paths' share is what they save with the cache off, and the cache's what it saves "
            "on top of them. The group called cache overstates it: two of Linux's fast paths have no switch."
        )
    yield from _event_tables(comparison)
    yield Section(
        "Instructions and events in each group", list(exhibits.side_by_side(comparison)), folded=True
    )


def programs(comparison: Comparison) -> Iterator[Block]:
    counted = only(comparison, comparison.rows_of(Kind.INSTRUCTIONS))
    yield from default_view.summary(counted)
    yield from default_view.figures(counted)
    yield from exhibits.side_by_side(comparison)


def hardware_events(comparison: Comparison) -> Iterator[Block]:
    rows = _rows_of(comparison, SHOOTDOWNS)
    yield from default_view.summary(only(comparison, rows))
    yield from exhibits.figure(comparison, "", "", exhibits.mean_bars(comparison, rows, _COSTLY[SHOOTDOWNS]))
    yield from _event_tables(comparison)
    yield Section("All events in each group", list(exhibits.side_by_side(comparison)), folded=True)


def _rows_of(comparison: Comparison, event: str) -> list[Row]:
    return [
        row
        for row in comparison.rows
        if row.measure.metric.endswith(f".{event}") and exhibits.is_shown(comparison, row)
    ]


def _event_tables(comparison: Comparison) -> Iterator[Table]:
    experiment = comparison.experiment
    for event, title in _COSTLY.items():
        if rows := _rows_of(comparison, event):
            groups = [group for group in experiment.groups if any(group in row.summaries for row in rows)]
            lines = [
                (
                    row.measure.metric.removesuffix(f".{event}"),
                    *(mean_text(row.summaries.get(g)) for g in groups),
                )
                for row in rows
            ]
            caption = f"{experiment.title}. {title}{', emulated' if experiment.emulated else ''}"
            yield Table(caption, ("Operation", *groups), lines, range(1, len(groups) + 1))


def _share(row: Row, without: str, with_it: str) -> Numeric:
    means = {group: summary.mean for group, summary in row.summaries.items()}
    if without not in means or with_it not in means or not means.get(Group.BASELINE):
        return Numeric(ABSENT)
    share = 100 * (means[without] - means[with_it]) / means[Group.BASELINE]
    return Numeric(f"{share:z.1f}", share)

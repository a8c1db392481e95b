# SPDX-License-Identifier: GPL-2.0-only
"""Beyond the paper: what fork and exec cost, and which part of PiBooster saves how much."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.dataset import is_native
from pibooster_bench.analysis.tables import ABSENT, Table, kind_title, number, ratio_text
from pibooster_bench.report import blocks
from pibooster_bench.report.data import Data
from pibooster_bench.report.document import Block, Paragraph
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.groups import RELAXED

SUITE = "forkcost"
_MEANS = (Group.NATIVE, Group.BASELINE, Group.CACHE, Group.FASTPATHS, Group.PATCHED)


def fork_cost(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "Native Linux is the limit. The fast paths' share is what they save with the cache off; the cache's "
        "share is what it saves on top of them. Both are parts of the baseline's cost, and add up to the "
        "whole saving. A relaxed Dom0 has no flushes to save, so its cache stays off. The cache group "
        "overstates the cache, because one of Linux's fast paths has no switch."
    )
    yield from blocks.missing(data, SUITE)
    for comparison in data.of(SUITE):
        panel = blocks.ratio_bars(
            comparison, comparison.rows_of(Kind.INSTRUCTIONS), "instructions over baseline"
        )
        yield from blocks.figure(comparison, "", f"Lower is better. {blocks.BARS_NOTE}", panel)
        for kind in Kind:
            # Native Linux joins every scenario, also with the cases that only one of them runs.
            if rows := [row for row in comparison.rows_of(kind) if not all(map(is_native, row.summaries))]:
                yield _table(comparison, kind, rows)
        yield from blocks.warnings(comparison)


def _table(comparison: Comparison, kind: Kind, rows: Sequence[Row]) -> Table:
    groups = [group for group in _MEANS if any(group in row.summaries for row in rows)]
    experiment = comparison.experiment
    relaxed = experiment.domain == "dom0" and experiment.scenario.startswith(RELAXED)
    cache_off = Group.PATCHED if relaxed else Group.FASTPATHS
    lines = [
        (
            row.measure.label,
            *(number(row.summaries[group].mean) if group in row.summaries else ABSENT for group in groups),
            ratio_text(row.ratios.get(Group.PATCHED)),
            _share(row, Group.FASTPATHS, Group.PATCHED),
            _share(row, Group.BASELINE, cache_off),
        )
        for row in rows
    ]
    header = ("Per operation", *groups, "patched / baseline", "Cache's share", "Fast paths' share")
    caption = f"{experiment.title}. {kind_title(kind, experiment.emulated)}"
    return Table(caption, header, lines, range(1, len(header)))


def _share(row: Row, without: str, with_it: str) -> str:
    means = {group: summary.mean for group, summary in row.summaries.items()}
    if without not in means or with_it not in means or not means.get(Group.BASELINE):
        return ABSENT
    return f"{100 * (means[without] - means[with_it]) / means[Group.BASELINE]:z.1f} %"

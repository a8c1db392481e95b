# SPDX-License-Identifier: GPL-2.0-only
"""The macro benchmarks that need more than any suite gets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report.document.blocks import Block
from pibooster_bench.report.sections.common import default_view, exhibits, paper
from pibooster_bench.report.sections.common.data import only


def lmbench(comparison: Comparison) -> Iterator[Block]:
    yield from default_view.summary(comparison)
    processes = list(exhibits.beside_paper(comparison, paper.LMBENCH, "Process creation."))
    yield from processes
    for figure in default_view.figures(comparison):
        yield replace(figure, name=f"{figure.name} all") if processes else figure
    yield from exhibits.side_by_side(comparison)


def virtual_io(comparison: Comparison) -> Iterator[Block]:
    """A guest without a device has no flushes of its own, and rows of zeros would bury Dom0's."""
    rows = [
        row
        for row in comparison.rows
        if not row.measure.metric.endswith(".flushes") or any(s.mean for s in row.summaries.values())
    ]
    return default_view.everything(only(comparison, rows))

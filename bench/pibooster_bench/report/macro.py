# SPDX-License-Identifier: GPL-2.0-only
"""The macro benchmarks that need more than any suite gets."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report import anysuite, blocks, paper
from pibooster_bench.report.data import only
from pibooster_bench.report.document import Block


def lmbench(comparison: Comparison) -> Iterator[Block]:
    yield from anysuite.summary(comparison)
    processes = list(blocks.beside_paper(comparison, paper.LMBENCH, "Process creation."))
    yield from processes
    for figure in anysuite.figures(comparison):
        yield replace(figure, name=f"{figure.name} all") if processes else figure
    yield from blocks.side_by_side(comparison)


def virtual_io(comparison: Comparison) -> Iterator[Block]:
    """A guest without a device has no flushes of its own, and rows of zeros would bury Dom0's."""
    rows = [
        row
        for row in comparison.rows
        if not row.measure.metric.endswith(".flushes") or any(s.mean for s in row.summaries.values())
    ]
    return anysuite.everything(only(comparison, rows))

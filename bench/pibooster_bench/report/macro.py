# SPDX-License-Identifier: GPL-2.0-only
"""The paper's macro benchmarks, and the workloads that we add to them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from pibooster_bench.analysis.compare import Row
from pibooster_bench.analysis.tables import Table, kind_title, mean_text, ratio_text
from pibooster_bench.report import blocks, paper
from pibooster_bench.report.data import Data
from pibooster_bench.report.document import Block, Paragraph
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.groups import RELAXED


def _with_twins(*suites: str) -> list[str]:
    """Each suite, and the one that counts its instructions."""
    return [name for suite in suites for name in (suite, f"{suite}-instructions")]


def _tables(data: Data, *suites: str, figures: Mapping[str, paper.Pair] | None = None) -> Iterator[Block]:
    yield from blocks.missing(data, *_with_twins(*suites))
    for comparison in data.of(*_with_twins(*suites)):
        yield from blocks.side_by_side(comparison, figures)


def lmbench(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "The paper has one sample a side. In its authors' raw results, lat_proc could not find its child "
        "program, so their fork+exec and fork+sh time an exec that fails. Ours check that the child runs."
    )
    for comparison in data.of(*_with_twins("lmbench")):
        yield from blocks.beside_paper(comparison, paper.LMBENCH, "Process creation; lower is better.")
    yield from _tables(data, "lmbench", figures=paper.LMBENCH)


def cpu(data: Data) -> Iterator[Block]:
    [(name, score)] = paper.SPEC.items()
    yield Paragraph(
        f"The paper's {name} is {score.baseline} on the baseline and {score.pibooster} with PiBooster. "
        "SPEC CPU needs a licence. debian-cpu is a suite of free programs of like kind; it is not SPEC, "
        "and has no score."
    )
    suites = ("spec-cpu2006", "spec-cpu2017", *_with_twins("debian-cpu"))
    yield from blocks.missing(data, *suites)
    for comparison in data.of(*suites):
        programs = [row for row in comparison.rows if row.measure.unit in ("s", "instructions/run")]
        panel = blocks.ratio_bars(comparison, programs, "cost over baseline")
        yield from blocks.figure(
            comparison,
            "",
            f"{comparison.experiment.suite}: each program against the baseline. {blocks.BARS_NOTE}",
            panel,
        )
        yield from blocks.side_by_side(comparison, paper.SPEC)


def network_and_disk(data: Data) -> Iterator[Block]:
    stream = paper.NETPERF["tcp-stream"]
    yield Paragraph(
        f"The paper's TCP_STREAM is {stream.baseline} {stream.unit} on the baseline and {stream.pibooster} "
        "with PiBooster. It reports no change for the disk."
    )
    yield from _tables(data, "netperf", "fio", figures=paper.NETPERF)


def applications(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "A saturated web server, a parallel compile and Appel and Li's tests. The paper has none of these."
    )
    yield from _tables(data, "web", "compile", "appel-li")


def virtual_io(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "A strict Dom0 flushes whenever a backend unmaps a guest's grant, with the cache or without. This is "
        "what that costs a DomU's virtual disk and network, against Xen's default, a relaxed Dom0."
    )
    yield from blocks.missing(data, *_with_twins("virtual-io"))
    for comparison in data.of(*_with_twins("virtual-io")):
        experiment = comparison.experiment
        for kind in Kind:
            # The guest has no device, so only Dom0's flushes tell anything.
            rows = [row for row in comparison.rows_of(kind) if not row.measure.metric.endswith(".flushes")]
            if rows:
                yield _price_table(f"{experiment.title}. {kind_title(kind, experiment.emulated)}", rows)
        yield from blocks.warnings(comparison)


def _price_table(caption: str, rows: Sequence[Row]) -> Table:
    strict = (Group.BASELINE, Group.PATCHED)
    lines = [
        (
            row.measure.label,
            row.measure.unit,
            *(mean_text(row.summaries.get(group)) for group in (RELAXED, *strict)),
            *(ratio_text(row.ratio(group, RELAXED)) for group in strict),
        )
        for row in rows
    ]
    means, ratios = ("Relaxed", "Strict", "Strict, patched"), ("Strict / relaxed", "Patched / relaxed")
    return Table(caption, ("Measure", "Unit", *means, *ratios), lines, range(2, 7))

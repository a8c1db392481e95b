# SPDX-License-Identifier: GPL-2.0-only
"""Tables, charts and notices that several sections use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.stats import Summary
from pibooster_bench.analysis.tables import ABSENT, INTERVAL, Table, kind_title, mean_text, number, ratio_text
from pibooster_bench.report.data import Data, subject
from pibooster_bench.report.document import Block, Figure, Notice
from pibooster_bench.report.paper import Pair
from pibooster_bench.report.plots import Bar, Bars, Lines, draw
from pibooster_bench.results import Kind

BARS_NOTE = f"Lines on bars show the {INTERVAL} where there are repeats."


def missing(data: Data, *suites: str) -> Iterator[Block]:
    if absent := [suite for suite in suites if not data.of(suite)]:
        yield Notice(f"Not measured in these runs: {', '.join(absent)}.")


def warnings(comparison: Comparison) -> Iterator[Block]:
    return (Notice(f"{comparison.experiment.title}: {warning}") for warning in comparison.warnings)


def where(comparison: Comparison) -> str:
    """The title of a panel of our own figures."""
    experiment = comparison.experiment
    return f"{'Emulated' if experiment.emulated else 'Measured'}: {experiment.conditions}"


def figure(comparison: Comparison, name: str, caption: str, *panels: Lines | Bars) -> Iterator[Block]:
    """A figure of those panels that have data, if any has."""
    filled = [p for p in panels if any((p.curves if isinstance(p, Lines) else p.bars).values())]
    if filled:
        yield Figure(f"{comparison.experiment.title} {name}", caption, draw(*filled))


def side_by_side(comparison: Comparison, paper: Mapping[str, Pair] | None = None) -> Iterator[Block]:
    """A table for each kind of value, with a column for each group, and the paper's figures last."""
    experiment = comparison.experiment
    group = subject(comparison)
    for kind in Kind:
        rows = comparison.rows_of(kind)
        groups = [name for name in experiment.groups if any(name in row.summaries for row in rows)]
        header = ["Measure", "Unit", *groups]
        lines = [
            [r.measure.label, r.measure.unit, *(mean_text(r.summaries.get(g)) for g in groups)] for r in rows
        ]
        if group and any(group in row.ratios for row in rows):
            header += [f"{group} / {comparison.baseline}", "Verdict"]
            ratios = [row.ratios.get(group) for row in rows]
            if len(rows) > 1 and (mean := comparison.geometric_mean(kind, group)):
                lines.append(["Geometric mean", "cost", *[""] * len(groups)])
                ratios.append(mean)
            for line, ratio in zip(lines, ratios, strict=True):
                line += [ratio_text(ratio), ratio.verdict if ratio else ""]
        numeric = [index for index, title in enumerate(header) if index > 1 and title != "Verdict"]
        if paper and any(row.measure.metric in paper for row in rows):
            header.append("Paper: baseline, PiBooster")
            for line in lines:
                line.append(_pair_text(paper[line[0]]) if line[0] in paper else "")
        if rows:
            yield Table(
                f"{experiment.title}. {kind_title(kind, experiment.emulated)}", header, lines, numeric
            )
    yield from warnings(comparison)


def _pair_text(pair: Pair) -> str:
    ratio = pair.pibooster / pair.baseline
    return f"{number(pair.baseline)}, {number(pair.pibooster)} {pair.unit} ({ratio:.3f}×)"


def mean_bar(summary: Summary, scale: float = 1) -> Bar:
    mean, margin = summary.mean * scale, (summary.margin or 0) * scale
    return Bar(mean, (mean - margin, mean + margin) if margin else None)


def mean_bars(comparison: Comparison, rows: Iterable[Row], title: str | None = None) -> Bars:
    """Each group's means, for rows of one unit."""
    rows = list(rows)
    bars = {
        group: {row.measure.metric: mean_bar(row.summaries[group]) for row in rows if group in row.summaries}
        for group in comparison.experiment.groups
    }
    return Bars(title or where(comparison), rows[0].measure.unit if rows else "", bars)


def paper_bars(figures: Mapping[str, Pair]) -> Bars:
    bars = {
        "baseline": {metric: Bar(pair.baseline) for metric, pair in figures.items()},
        "PiBooster (paper)": {metric: Bar(pair.pibooster) for metric, pair in figures.items()},
    }
    return Bars("The paper, on hardware", next(iter(figures.values())).unit, bars)


def beside_paper(comparison: Comparison, figures: Mapping[str, Pair], caption: str) -> Iterator[Block]:
    """One of the paper's bar charts, drawn from our data and from its own."""
    rows = [row for metric in figures if (row := comparison.row(metric))]
    if rows:
        yield from figure(
            comparison, "", f"{caption} {BARS_NOTE}", mean_bars(comparison, rows), paper_bars(figures)
        )


def ratio_bars(comparison: Comparison, rows: Sequence[Row], y_label: str) -> Bars:
    bars = {
        group: {
            row.measure.metric.removesuffix(".instructions"): Bar(ratio.value, ratio.interval)
            for row in rows
            if (ratio := row.ratios.get(group)) and ratio.value is not None
        }
        for group in comparison.experiment.groups
        if group != comparison.baseline
    }
    return Bars(where(comparison), y_label, bars, reference=1)


def percent(part: float | None, whole: float | None) -> str:
    return f"{number(100 * part / whole, digits=3)} %" if part is not None and whole else ABSENT

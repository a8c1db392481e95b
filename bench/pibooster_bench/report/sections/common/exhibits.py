# SPDX-License-Identifier: GPL-2.0-only
"""Tables, charts and notices that several sections use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.dataset import is_native
from pibooster_bench.analysis.stats import Ratio, Significance, Summary
from pibooster_bench.analysis.tables import Table, kind_title, mean_text, ratio_text
from pibooster_bench.report.document.blocks import Block, Figure, Notice
from pibooster_bench.report.document.panels import Bar, Bars, Panel
from pibooster_bench.report.sections.common import provenance
from pibooster_bench.report.sections.common.data import PIBOOSTER, RIVALS, subject
from pibooster_bench.report.sections.common.paper import Pair
from pibooster_bench.results import Better, Group, Kind


def warnings(comparison: Comparison) -> Iterator[Block]:
    return (Notice(f"{comparison.experiment.title}: {warning}") for warning in comparison.warnings)


def where(comparison: Comparison) -> str:
    """The title of a panel that stands without a report."""
    experiment = comparison.experiment
    return f"{'Emulated' if experiment.emulated else 'Measured'}: {experiment.conditions}"


def figure(comparison: Comparison, name: str, caption: str, *panels: Panel) -> Iterator[Figure]:
    """A figure of those panels that have data, if any has."""
    if filled := [panel for panel in panels if panel.labels]:
        title = f"{comparison.experiment.title} {name}"
        yield Figure(title, caption, filled, provenance.in_brief(comparison), comparison.baseline)


def is_shown(comparison: Comparison, row: Row) -> bool:
    """Native Linux joins every scenario, also with the cases that only one of them runs."""
    return not all(map(is_native, row.summaries)) or all(map(is_native, comparison.experiment.groups))


def side_by_side(comparison: Comparison) -> Iterator[Table]:
    """A table for each kind of value, with a column for each group and for each ratio of interest."""
    experiment = comparison.experiment
    for kind in Kind:
        rows = [row for row in comparison.rows_of(kind) if is_shown(comparison, row)]
        if not rows:
            continue
        groups = [name for name in experiment.groups if any(name in row.summaries for row in rows)]
        pairs = [pair for pair in _pairs(comparison) if any(_has_ratio(row, *pair) for row in rows)]
        lines = [
            [r.measure.label, r.measure.unit, *(mean_text(r.summaries.get(g)) for g in groups)] for r in rows
        ]
        ratios = [[row.ratio(*pair) for pair in pairs] for row in rows]
        if len(rows) > 1 and any(means := [comparison.geometric_mean(kind, *pair) for pair in pairs]):
            lines.append(["Geometric mean", "cost", *[""] * len(groups)])
            ratios.append(means)
        header = ["Measure", "Unit", *groups]
        for column, (group, over) in enumerate(pairs):
            cells = [each[column] for each in ratios]
            tested = over == comparison.baseline and any(map(_is_tested, cells))
            verdict = "Verdict" if column == 0 else f"Verdict on {group}"
            header += [f"{group} / {over}", *[verdict] * tested]
            for line, ratio in zip(lines, cells, strict=True):
                line += [ratio_text(ratio), *[ratio.verdict if ratio else ""] * tested]
        numeric = [i for i, title in enumerate(header) if i > 1 and not title.startswith("Verdict")]
        yield Table(f"{experiment.title}. {kind_title(kind, experiment.emulated)}", header, lines, numeric)


def _has_ratio(row: Row, group: str, over: str) -> bool:
    ratio = row.ratio(group, over)
    return ratio is not None and (ratio.value is not None or (over not in RIVALS and _is_tested(ratio)))


def _is_tested(ratio: Ratio | None) -> bool:
    return ratio is not None and ratio.verdict is not Significance.UNTESTED


def _pairs(comparison: Comparison) -> list[tuple[str, str]]:
    """PiBooster over the baseline and over what else it is up against. Or each group over the baseline."""
    group, baseline = subject(comparison), comparison.baseline
    if group is not None and group in PIBOOSTER:
        pairs = [*((group, over) for over in (baseline, *RIVALS)), (baseline, Group.RELAXED)]
        return [(new, old) for new, old in dict.fromkeys(pairs) if new != old]
    return [(other, baseline) for other in comparison.experiment.groups if other != baseline]


def mean_bar(summary: Summary, scale: float = 1) -> Bar:
    mean, margin = summary.mean * scale, (summary.margin or 0) * scale
    return Bar(mean, (mean - margin, mean + margin) if margin else None)


def direction(rows: Iterable[Row]) -> str:
    """The end of an axis's label."""
    ways = {row.measure.better for row in rows}
    return f"; {ways.pop()} is better" if len(ways) == 1 and Better.NEITHER not in ways else ""


def mean_bars(comparison: Comparison, rows: Sequence[Row], title: str = "") -> Bars:
    """Each group's means, for rows of one unit."""
    bars = {
        group: {row.measure.label: mean_bar(row.summaries[group]) for row in rows if group in row.summaries}
        for group in comparison.experiment.groups
    }
    if not rows:
        return Bars(title, "", bars)
    title = title or kind_title(rows[0].measure.kind, comparison.experiment.emulated)
    return Bars(title, rows[0].measure.unit + direction(rows), bars)


def ratio_bars(comparison: Comparison, rows: Sequence[Row]) -> Bars:
    """Each group's ratios to the baseline, for rows of one kind."""
    mixed = len({row.measure.better for row in rows}) > 1

    def label(row: Row) -> str:
        text = row.measure.label.removesuffix(".instructions")
        return f"{text} ↑" if mixed and row.measure.better is Better.HIGHER else text

    bars = {
        group: {
            label(row): Bar(ratio.value, ratio.interval)
            for row in rows
            if (ratio := row.ratios.get(group)) and ratio.value is not None
        }
        for group in comparison.experiment.groups
    }
    arrows = mixed and any(row.measure.better is Better.HIGHER for row in rows)
    unit = (
        f"ratio to {comparison.baseline}{'; higher is better where marked ↑' if arrows else direction(rows)}"
    )
    return Bars(kind_title(rows[0].measure.kind, comparison.experiment.emulated), unit, bars, ratios=True)


def beside_paper(comparison: Comparison, figures: Mapping[str, Pair], caption: str) -> Iterator[Block]:
    """One of the paper's bar charts, drawn from our data and from its own."""
    if rows := [row for metric in figures if (row := comparison.row(metric))]:
        label = Group.BASELINE if comparison.baseline == Group.BASELINE else "the paper's baseline"
        theirs = {
            label: {metric: Bar(pair.baseline) for metric, pair in figures.items()},
            "the paper's PiBooster": {metric: Bar(pair.pibooster) for metric, pair in figures.items()},
        }
        emulated = comparison.experiment.emulated
        panels = (
            mean_bars(comparison, rows, "Here, emulated" if emulated else "Here"),
            Bars("The paper, on its hardware", next(iter(figures.values())).unit, theirs),
        )
        yield from figure(comparison, "", caption, *panels)

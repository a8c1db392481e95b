# SPDX-License-Identifier: GPL-2.0-only
"""The sentences, plots and tables that any suite gets, from nothing but the shape of its samples."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from pibooster_bench.analysis.compare import Comparison, Measure, Row
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report.document.blocks import Block, Figure, Paragraph
from pibooster_bench.report.document.panels import Bars, Lines, Point
from pibooster_bench.report.sections.common import exhibits
from pibooster_bench.report.sections.common.data import subject, timelines
from pibooster_bench.report.sections.common.findings import COSTS, against_rivals, doubt, findings
from pibooster_bench.results import Kind

_MOST_ROWS, _MOST_BARS = 24, 64
#: Beyond this factor between two rows, the smaller one's bars are too short to compare.
_WIDEST_RANGE = 10
_MOST_PANELS = 4
_MOST_MARKS = 8


def everything(comparison: Comparison) -> Iterator[Block]:
    yield from summary(comparison)
    yield from figures(comparison)
    yield from exhibits.side_by_side(comparison)


def summary(comparison: Comparison) -> Iterator[Block]:
    for finding in findings(comparison) if subject(comparison) else ():
        yield Paragraph(" ".join(f"{text}." for text in (finding.text, *against_rivals(finding))))


def figures(comparison: Comparison) -> Iterator[Figure]:
    """The first plot of plain figures has the experiment's own name; time series are numbered."""
    rows = [row for row in comparison.rows if exhibits.is_shown(comparison, row)]
    plain = [row for row in rows if row.measure.load is None and not row.measure.series]
    kinds = {row.measure.kind for row in plain}
    for index, kind in enumerate(sorted(kinds, key=lambda k: doubt(k, comparison.experiment.emulated))):
        every = [row for row in plain if row.measure.kind is kind]
        shown = most_changed(every, min(_MOST_ROWS, max(4, _MOST_BARS // len(comparison.experiment.groups))))
        caption = selection_note(shown, every)
        yield from exhibits.figure(comparison, kind if index else "", caption, *bar_panels(comparison, shown))

    sweeps: dict[Measure, list[Row]] = defaultdict(list)
    for row in rows:
        if row.measure.load is not None and not row.measure.series:
            sweeps[row.measure._replace(load=None)].append(row)
    panels = [sweep_panel(comparison, sweep) for sweep in sweeps.values()]
    for index, start in enumerate(range(0, len(panels), _MOST_PANELS), 1):
        caption = "As the load rises."
        yield from exhibits.figure(
            comparison, f"sweep {index}", caption, *panels[start : start + _MOST_PANELS]
        )

    for index, row in enumerate((row for row in comparison.rows if row.measure.series), 1):
        caption = "Over time, in one run of each group."
        yield from exhibits.figure(comparison, str(index), caption, series_panel(comparison, row))


def _wholes(rows: Sequence[Row]) -> list[Row]:
    """The rows less those that break another down, as `boot.flushes.type` does `boot.flushes`."""
    names = {row.measure.metric for row in rows}
    return [row for row in rows if row.measure.metric.rpartition(".")[0] not in names]


def most_changed(rows: Sequence[Row], limit: int) -> list[Row]:
    """As many rows as a chart can hold, in their own order: those that moved most, either way."""
    if len(rows) > limit:
        rows = _wholes(rows)

    def change(row: Row) -> float:
        means = [summary.mean for summary in row.summaries.values()]
        return (max(means) - min(means)) / (max(map(abs, means)) or 1)

    kept = {row.measure for row in sorted(rows, key=change, reverse=True)[:limit]}
    return [row for row in rows if row.measure in kept]


def selection_note(shown: Sequence[Row], every: Sequence[Row]) -> str:
    if len(shown) == len(every):
        return ""
    if len(shown) == len(_wholes(every)):
        return "The main measures; the table has those under them too."
    which = "that differ most" if any(len(row.summaries) > 1 for row in shown) else "that come first"
    return f"The {len(shown)} of {len(every)} measures {which}."


def bar_panels(comparison: Comparison, rows: Sequence[Row]) -> list[Bars]:
    """Several costs as ratios. Anything else, and what has no ratio, as it is, with a panel for each unit."""
    divisible = [row for row in rows if any(ratio.value is not None for ratio in row.ratios.values())]
    units = {row.measure.unit for row in rows}
    if len(divisible) < 2 or (rows[0].measure.kind not in COSTS and len(units) <= _MOST_PANELS):
        divisible = []
    by_unit: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        if row not in divisible:
            by_unit[row.measure.unit].append(row)
    panels = [exhibits.ratio_bars(comparison, divisible)] if divisible else []
    panels += [
        exhibits.mean_bars(comparison, alike) for same in by_unit.values() for alike in _families(same)
    ]
    return [panel if index == 0 else replace(panel, title="") for index, panel in enumerate(panels)]


def _families(rows: Sequence[Row]) -> list[Sequence[Row]]:
    """Rows of very unlike sizes get an axis for each ending of their names, as `a.cache` and `a.machine`."""
    families: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        _, dot, ending = row.measure.metric.rpartition(".")
        families[dot and ending].append(row)
    sizes = [
        max(abs(s.mean) for row in family for s in row.summaries.values()) for family in families.values()
    ]
    apart = len(families) <= _MOST_PANELS and max(sizes) > _WIDEST_RANGE * min(sizes)
    return [*families.values()] if apart else [rows]


def sweep_panel(comparison: Comparison, rows: Iterable[Row]) -> Lines:
    rows = sorted(rows, key=lambda row: row.measure.load or 0)
    bars = {
        group: [
            (r.measure.load or 0, exhibits.mean_bar(r.summaries[group])) for r in rows if group in r.summaries
        ]
        for group in comparison.experiment.groups
    }
    return replace(
        Lines.through(rows[0].measure.metric, "load", _axis(comparison, rows[0]), bars), sweep=True
    )


def series_panel(comparison: Comparison, row: Row) -> Lines:
    metric = row.measure.metric
    lines = timelines(comparison, metric)

    def curve(line: Timeline) -> list[Point]:
        if row.measure.kind is Kind.EVENTS and row.measure.unit.endswith("/min"):  # counts, as in the table
            return [(span.end, 60 * span.value / (span.end - span.start)) for span in line.intervals(metric)]
        return line.points(metric)

    marks = next((line.markers for line in lines.values() if 0 < len(line.markers) <= _MOST_MARKS), {})
    curves = {group: curve(line) for group, line in lines.items()}
    return Lines(metric, "seconds", _axis(comparison, row), curves, marks)


def _axis(comparison: Comparison, row: Row) -> str:
    emulated = comparison.experiment.emulated and row.measure.kind is Kind.WALL_TIME
    return f"{row.measure.unit}{', in emulated time' if emulated else ''}"

# SPDX-License-Identifier: GPL-2.0-only
"""The first screen: one sentence of result, where it was measured, and one chart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.dataset import command_of, work_of
from pibooster_bench.analysis.tables import change_text, number
from pibooster_bench.report.document.blocks import Block, Figure, Lead, Notice
from pibooster_bench.report.document.panels import Bars, Lines, Panel
from pibooster_bench.report.sections import command_answer, flush_rate, overview, own_command
from pibooster_bench.report.sections.common import default_view, exhibits, paper, provenance
from pibooster_bench.report.sections.common.data import Data, only, subject, unlike_paper
from pibooster_bench.report.sections.common.findings import Finding, doubt, findings, name
from pibooster_bench.results import Group
from pibooster_bench.suites import side_by_side
from pibooster_bench.suites.measure import NAME as MEASURE

#: The chart's file has this name whatever it shows.
FIGURE = "headline"
_MOST_ROWS = 13
_LONGEST_COMMAND = 60
_MOST_COMMANDS = 3
_MOST_WARNINGS = 2


def lead(data: Data) -> Lead:
    """The user's own command, else the paper's experiment, else the figures that say most of hardware."""
    for found in (_command(data), _flush_rate(data)):
        if found and any(isinstance(block, Figure) for block in found.blocks):
            return found
    return _any_suites(data) or _nothing(data)


def shows_overview(found: Lead, data: Data) -> bool:
    costs = overview.alike(data)
    return bool(costs) and found.sentence == overview.sentence(costs)


def _lead(sentence: str, comparison: Comparison, panels: Sequence[Panel], caption: str = "") -> Lead:
    figures = exhibits.figure(comparison, "", caption, *panels)
    chart = [replace(each, name=FIGURE, baseline=name(comparison, comparison.baseline)) for each in figures]
    return Lead(sentence, provenance.in_full(comparison), [*chart, *_doubts(comparison)])


def _doubts(*comparisons: Comparison) -> Iterator[Block]:
    warnings = list(dict.fromkeys(warning for each in comparisons for warning in each.warnings))
    for warning in warnings[:_MOST_WARNINGS]:
        yield Notice(f"Note: {warning}")
    if warnings[_MOST_WARNINGS:]:
        yield Notice(f"Further notes, which stand with the tables below: {len(warnings) - _MOST_WARNINGS}.")


def _command(data: Data) -> Lead | None:
    commands: dict[str, Comparison] = {}
    for comparison in data.of(MEASURE):
        if comparison.baseline == Group.BASELINE and command_answer.rows(comparison):
            commands.setdefault(work_of(comparison.experiment.steps[0]), comparison)
    if not commands:
        return None
    shown = list(commands.values())[:_MOST_COMMANDS]
    first = shown[0]
    sentence = " ".join(command_answer.sentence(each, _command_name(each)) for each in shown)
    caption = f"The first of {len(commands)} commands. Each has a section below." if len(commands) > 1 else ""
    lead = _lead(sentence, first, list(own_command.panels(first, where=False)), caption)
    return replace(lead, where=provenance.in_full(*shown))


def _command_name(comparison: Comparison) -> str:
    command = command_of(comparison.experiment.steps[0])
    return f"“{command}”" if 0 < len(command) <= _LONGEST_COMMAND else "the command"


def _flush_rate(data: Data) -> Lead | None:
    if not (best := flush_rate.best(data)):
        return None
    comparison, found = best
    old, new = found.stock.per_minute, found.ours.per_minute
    if old == new == 0:
        sentence = f"Under {found.load} there are no IOTLB flushes, with PiBooster or without."
    else:
        change = (
            f": {change_text(new / old)} {'fewer' if new < old else 'more'}" if old and new != old else ""
        )
        sentence = (
            f"Under {found.load}, IOTLB flushes go from {number(old, 2)} a minute on stock Xen and Linux to "
            f"{number(new, 2)} with PiBooster{', once warm' if found.warm else ''}{change}."
        )
    panel = flush_rate.per_minute_panel(comparison)
    labels = {Group.BASELINE: "stock", Group.DYN: "PiBooster, switched on later", found.group: "PiBooster"}
    curves = {labels[group]: points for group, points in panel.curves.items() if group in labels}
    caption = "Warm is after the first whole browser round with the cache on." if found.warm else ""
    return _lead(sentence, comparison, [replace(panel, curves=curves)], caption)


def _any_suites(data: Data) -> Lead | None:
    def rank(finding: Finding) -> tuple[object, ...]:
        about = finding.about
        uncertainty = doubt(finding.kind, about.experiment.emulated)
        return subject(about) is None, uncertainty, unlike_paper(about), -len(about.rows)

    found = [finding for comparison in data.comparisons for finding in findings(_focus(comparison))]
    if not found:
        return None
    finding = min(found, key=rank)
    costs = overview.alike(data)
    if costs and costs[0].doubt <= doubt(finding.kind, finding.about.experiment.emulated):
        sources = [cost.comparison for cost in costs]
        chart = overview.figure(costs, FIGURE)
        return Lead(overview.sentence(costs), provenance.in_full(*sources), [chart, *_doubts(*sources)])
    panels, caption = _chart(finding.about)
    return _lead(f"In {_topic(finding.about)}, {finding.text}.", finding.about, panels, caption)


def _focus(comparison: Comparison) -> Comparison:
    """Of lmbench's hundred measures, page tables bear on the creation of processes."""
    rows = [row for row in comparison.rows if row.measure.metric in paper.LMBENCH]
    group = subject(comparison)
    known = comparison.experiment.suite.startswith("lmbench") and rows
    return only(comparison, rows) if known and subject(only(comparison, rows)) == group else comparison


def _topic(about: Comparison) -> str:
    suite = about.experiment.suite
    if suite.startswith("lmbench") and all(row.measure.metric in paper.LMBENCH for row in about.rows):
        return "lmbench's process creation"
    topics = {
        side_by_side.NAME: "the side-by-side run",
        "spec-cpu2006": "SPEC CPU2006",
        "spec-cpu2017": "SPEC CPU2017",
    }
    return topics.get(suite, f"the suite {suite}")


def _chart(about: Comparison) -> tuple[list[Panel], str]:
    """The rows that the sentence is about, for its two groups, under the names that it gives them."""
    group = subject(about)
    sides = [about.baseline, group] if group else list(about.experiment.groups)
    first, caption = about.rows[0], ""
    panels: list[Panel]
    if first.measure.series:
        panels = [default_view.series_panel(about, first)]
    elif first.measure.load is not None:
        panels = [default_view.sweep_panel(about, about.rows)]
    else:
        rows = [row for row in about.rows if row.measure.unit != "score"] or about.rows
        panels = list(default_view.bar_panels(about, rows))
        as_ratios = len(panels) == 1 and isinstance(panels[0], Bars) and panels[0].ratios
        shown = default_view.most_changed(rows, _MOST_ROWS if as_ratios else _MOST_ROWS // 2)
        panels, caption = (
            list(default_view.bar_panels(about, shown)),
            default_view.selection_note(shown, rows),
        )
    return [_renamed(panel, {side: name(about, side) for side in sides}) for panel in panels], caption


def _renamed(panel: Panel, names: dict[str, str]) -> Panel:
    if isinstance(panel, Lines):
        curves = {names[group]: panel.curves[group] for group in names}
        intervals = {names[group]: panel.intervals.get(group, ()) for group in names}
        return replace(panel, curves=curves, intervals=intervals)
    [(baseline, old), *_] = names.items()
    unit = panel.unit.replace(f"ratio to {baseline}", f"ratio to {old}") if panel.ratios else panel.unit
    return replace(panel, unit=unit, bars={names[group]: panel.bars[group] for group in names})


def _nothing(data: Data) -> Lead:
    if data.comparisons:
        return Lead("The finished steps hold no measurement.", provenance.in_full(*data.comparisons))
    return Lead("No step has finished, so there is no result yet.")

# SPDX-License-Identifier: GPL-2.0-only
"""All the suites at a glance: each one's geometric mean, in one chart and one table."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import Ratio, Significance
from pibooster_bench.analysis.tables import Table, change_text, ratio_text
from pibooster_bench.report.document.blocks import Block, Figure, Paragraph, Section
from pibooster_bench.report.document.panels import Bar, Bars
from pibooster_bench.report.sections.common import provenance
from pibooster_bench.report.sections.common.data import Data, only, subject
from pibooster_bench.report.sections.common.findings import (
    COSTS,
    UNTESTED,
    called,
    cost_noun,
    doubt,
    name,
    share,
)
from pibooster_bench.results import Kind


class Cost(NamedTuple):
    comparison: Comparison
    kind: Kind
    group: str
    mean: Ratio

    @property
    def doubt(self) -> int:
        return doubt(self.kind, self.comparison.experiment.emulated)

    @property
    def noun(self) -> str:
        return cost_noun(self.kind, self.comparison.experiment.emulated)

    @property
    def sides(self) -> tuple[str, str]:
        return called(self.comparison, self.group), called(self.comparison, self.comparison.baseline)


def _costs(data: Data) -> list[Cost]:
    """A sweep is left out: it is no fixed work."""
    found = [
        Cost(comparison, kind, group, mean)
        for comparison in (only(c, (r for r in c.rows if r.measure.load is None)) for c in data.comparisons)
        for kind in COSTS
        if (group := subject(comparison)) and (mean := comparison.geometric_mean(kind, group))
    ]
    return sorted(found, key=lambda cost: (cost.doubt, cost.mean.value))


def alike(data: Data) -> list[Cost]:
    """The costs of the most telling kind, between the same two sides, if several suites have one."""
    costs = _costs(data)
    found = [cost for cost in costs if (cost.doubt, cost.sides) == (costs[0].doubt, costs[0].sides)]
    return found if len({cost.comparison.experiment.suite for cost in found}) > 1 else []


def sentence(costs: Sequence[Cost]) -> str:
    (new, old), noun = costs[0].sides, costs[0].noun
    verb, less = ("runs", "fewer") if costs[0].kind is Kind.INSTRUCTIONS else ("takes", "less")
    moved = [c.mean.value or 0 for c in costs if c.mean.verdict is not Significance.NO_DIFFERENCE]
    ways = [(less, [v for v in moved if v < 1]), ("more", [v for v in moved if v > 1])]
    (way, most), (other, rest) = sorted(ways, key=lambda pair: -len(pair[1]))
    if not most:
        return f"In {len(costs)} experiments, {new} does not differ significantly from {old} in {noun}."

    def span(values: list[float]) -> str:
        values = sorted(values, key=lambda value: abs(1 - value))
        return " to ".join(dict.fromkeys(map(change_text, (values[0], values[-1]))))

    text = f"In {share(len(most), len(costs))} experiments, {new} {verb} {span(most)} {way} {noun} than {old}"
    text += f", and in {len(rest)} it {verb} {span(rest)} {other}" if rest else ""
    untested = sum(cost.mean.verdict is Significance.UNTESTED for cost in costs)
    where = "" if untested == len(costs) else f"in {untested} of them "
    return f"{text}; {where}there are {UNTESTED}." if untested else f"{text}."


def figure(costs: Sequence[Cost], figure_name: str) -> Figure:
    first = costs[0]
    new, old = (name(first.comparison, group) for group in (first.group, first.comparison.baseline))
    bars = {_label(cost, costs): Bar(cost.mean.value or 0, cost.mean.interval) for cost in costs}
    panel = Bars(first.noun.capitalize(), f"ratio to {old}; lower is better", {new: bars}, ratios=True)
    caption = "Each experiment's geometric mean."
    return Figure(figure_name, caption, [panel], provenance.in_brief(*(cost.comparison for cost in costs)))


def _label(cost: Cost, costs: Sequence[Cost]) -> str:
    """The conditions only where they tell two rows apart."""
    experiment = cost.comparison.experiment
    several = sum(other.comparison.experiment.suite == experiment.suite for other in costs) > 1
    return (experiment.title if several else experiment.suite).replace("-instructions", "")


def at_a_glance(data: Data, *, chart: bool) -> Iterator[Block]:
    if not (best := alike(data)):
        return
    if chart:
        yield Paragraph(sentence(best))
        yield figure(best, "overview")
    rows = [
        (
            cost.comparison.experiment.title,
            f"{cost.noun}{', emulated' if cost.comparison.experiment.emulated and cost.doubt == 1 else ''}",
            f"{cost.group} / {cost.comparison.baseline}",
            ratio_text(cost.mean),
            cost.mean.verdict,
        )
        for cost in _costs(data)
    ]
    header = ("Experiment", "Cost in", "Groups", "Geometric mean", "Verdict")
    table = Table("Every experiment's cost", header, rows, (3,))
    yield Section("As a table, with the other kinds of cost", [table], folded=True) if chart else table

# SPDX-License-Identifier: GPL-2.0-only
"""Compares the groups of an experiment with its baseline, measure by measure."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from pibooster_bench.analysis import setups, stats
from pibooster_bench.analysis.dataset import Experiment
from pibooster_bench.analysis.stats import Ratio, Significance, Summary
from pibooster_bench.analysis.timeline import Timeline, is_count, is_marker
from pibooster_bench.results import Better, Group, Kind, Sample, Step
from pibooster_bench.results.groups import BASELINE_DETAIL, PVH_REMARK

#: Metrics that begin so are parts of a command's whole cost.
_PARTS = ("time.", "instructions.")


class Measure(NamedTuple):
    """Samples are alike only if they agree in all of this."""

    metric: str
    unit: str
    kind: Kind
    better: Better
    load: float | None
    series: bool

    @classmethod
    def of(cls, sample: Sample) -> Measure:
        unit = f"{sample.unit}/min" if is_count(sample) else sample.unit
        return cls(sample.metric, unit, sample.kind, sample.better, sample.load, sample.time is not None)

    @property
    def label(self) -> str:
        load = "" if self.load is None else f" at load {self.load:g}"
        return f"{self.metric}{load}{', mean over time' if self.series else ''}"


@dataclass(frozen=True)
class Row:
    """One measure in each group that has it, and each other group's ratio to the baseline."""

    measure: Measure
    summaries: Mapping[str, Summary]
    ratios: Mapping[str, Ratio]

    def ratio(self, group: str, over: str) -> Ratio | None:
        """`group` over any other group, if both were measured."""
        if group not in self.summaries or over not in self.summaries:
            return None
        return _ratio(self.summaries[over], self.summaries[group], self.measure)


@dataclass(frozen=True)
class Comparison:
    experiment: Experiment
    baseline: str
    rows: Sequence[Row]
    warnings: Sequence[str]

    def row(self, metric: str, kind: Kind | None = None) -> Row | None:
        return next(
            (r for r in self.rows if r.measure.metric == metric and kind in (None, r.measure.kind)), None
        )

    def rows_of(self, kind: Kind) -> list[Row]:
        return [row for row in self.rows if row.measure.kind is kind]

    def geometric_mean(self, kind: Kind, group: str, over: str | None = None) -> Ratio | None:
        """The cost of `group` over the baseline's in all measures of one kind; below 1 is better.

        Only instructions and time are costs that add up to a whole. A score is left out, because it
        is itself a mean of the times beside it, and so is a time series, which is no cost of fixed work.
        A part is left out too, as its whole is there.
        """
        over = over or self.baseline
        ratios = [
            (row, ratio)
            for row in self.rows_of(kind)
            if (ratio := row.ratio(group, over))
            and row.measure.better is not Better.NEITHER
            and row.measure.unit != "score"
            and not row.measure.series
            and not row.measure.metric.startswith(_PARTS)
            and min(row.summaries[over].mean, row.summaries[group].mean) > 0
        ]
        if kind not in (Kind.INSTRUCTIONS, Kind.WALL_TIME) or group == over or not ratios:
            return None
        pairs = [(row.summaries[over], row.summaries[group], row.measure.better) for row, _ in ratios]
        mean = stats.geometric_mean_cost(pairs, rounded=kind is Kind.WALL_TIME)
        if all(ratio.verdict is Significance.UNTESTED for _, ratio in ratios):
            return Ratio(mean.value, None, Significance.UNTESTED)
        return mean


def compare(experiment: Experiment, baseline: str = Group.BASELINE, *, intervals: bool = True) -> Comparison:
    """Without `intervals` nothing is tested, and SciPy isn't needed."""
    summaries: dict[Measure, dict[str, Summary]] = defaultdict(dict)
    for group, steps in experiment.groups.items():
        for measure, values in _independent_values(steps).items():
            summary = stats.summarise(values)
            summaries[measure][group] = summary if intervals else replace(summary, squared_error=None)
    rows = []
    for measure, groups in summaries.items():
        others = [group for group in groups if group != baseline and baseline in groups]
        rows.append(Row(measure, groups, {g: _ratio(groups[baseline], groups[g], measure) for g in others}))
    return Comparison(experiment, baseline, rows, [*setups.differences(experiment), *_notes(experiment)])


def _ratio(baseline: Summary, new: Summary, measure: Measure) -> Ratio:
    ratio = stats.ratio(baseline, new, measure.better)
    # A count can repeat exactly. Times that do were rounded, and their noise is unknown.
    rounded = measure.kind is Kind.WALL_TIME and baseline.squared_error == new.squared_error == 0
    return Ratio(ratio.value, None, Significance.UNTESTED) if rounded else ratio


def _independent_values(steps: Sequence[Step]) -> dict[Measure, list[float]]:
    """What counts as one sample of each measure.

    Readings within a step share a boot and its luck, so where there are several steps, each gives one
    value: its mean. A lone step's readings count singly. A whole time series is one reading.
    """
    readings: dict[Measure, dict[int, list[float]]] = defaultdict(lambda: defaultdict(list))
    for index, step in enumerate(steps):
        series: set[Measure] = set()
        for sample in step.samples:
            if not is_marker(sample):
                measure = Measure.of(sample)
                if not measure.series:
                    readings[measure][index].append(sample.value)
                elif measure not in series:
                    series.add(measure)
                    if (figure := Timeline(step).figure(sample)) is not None:
                        readings[measure][index].append(figure)
    return {
        measure: [fmean(values) for values in by_step.values()]
        if len(by_step) > 1
        else next(iter(by_step.values()))
        for measure, by_step in readings.items()
    }


def _notes(experiment: Experiment) -> list[str]:
    groups: dict[str, dict[str, None]] = defaultdict(dict)
    for step in experiment.steps:
        for note in step.notes:
            groups[note][step.key.group] = None
        if step.key.group == Group.PVH and any(sample.kind is Kind.INSTRUCTIONS for sample in step.samples):
            groups[PVH_REMARK][Group.PVH] = None
        if meaning := step.setup.details.get(BASELINE_DETAIL):
            groups[f"this is {meaning}, not stock"][Group.BASELINE] = None
    return [f"{', '.join(names)}: {note}" for note, names in groups.items()]

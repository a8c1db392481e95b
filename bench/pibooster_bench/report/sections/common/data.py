# SPDX-License-Identifier: GPL-2.0-only
"""What the report's sections look things up in: comparisons by suite, and the steps to draw."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from statistics import fmean

from pibooster_bench.analysis.compare import Comparison, Row, compare
from pibooster_bench.analysis.dataset import ANY, experiments, group_names, is_native
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.results import Group, Run, Step

#: The groups that stand for PiBooster as a whole, the most telling first.
PIBOOSTER = (Group.PATCHED, Group.PRE, Group.DYN)
#: What PiBooster is up against besides the baseline, and what to call it.
RIVALS = {Group.RELAXED: "stock with a relaxed Dom0", Group.NATIVE: "native Linux", Group.PVH: "stock PVH"}


class Data:
    def __init__(self, runs: Sequence[Run], baseline: str | None = None) -> None:
        """Without `baseline`, an experiment that has no group of that name takes its first."""
        self.runs = runs
        order = [Group.BASELINE, *sorted(group_names(runs), key=is_native)]
        self.comparisons = [
            compare(experiment, baseline or next(group for group in order if group in experiment.groups))
            for experiment in experiments(runs, baseline or Group.BASELINE)
        ]

    def of(self, *suites: str) -> list[Comparison]:
        """The comparisons of these suites: one for each domain and scenario that was measured."""
        return [c for suite in suites for c in self.comparisons if c.experiment.suite == suite]


def subject(comparison: Comparison) -> str | None:
    """The group that stands for PiBooster, where there is room for one ratio."""
    others = [g for g in comparison.experiment.groups if any(g in row.ratios for row in comparison.rows)]
    return next(iter([*(group for group in PIBOOSTER if group in others), *reversed(others)]), None)


def unlike_paper(comparison: Comparison) -> tuple[bool, bool]:
    """A key that sorts the paper's conditions, a strict Dom0, first."""
    return comparison.experiment.domain != "dom0", comparison.experiment.scenario != "strict"


def only(comparison: Comparison, rows: Iterable[Row]) -> Comparison:
    return replace(comparison, rows=list(rows))


def is_imported(step: Step) -> bool:
    return step.key.scenario == ANY


def timelines(comparison: Comparison, metric: str = "") -> dict[str, Timeline]:
    """Each group's most telling step: one with `metric`, under Firefox, the longest, the latest."""

    def rank(line: Timeline) -> tuple[object, ...]:
        return bool(line.points(metric)), line.under_firefox, round(line.length / 10), line.step.finished

    return {
        group: max(map(Timeline, steps), key=rank) for group, steps in comparison.experiment.groups.items()
    }


def repeats_of(comparison: Comparison, line: Timeline) -> list[Timeline]:
    """The steps of a line's group that are set up like it."""
    steps = comparison.experiment.groups[line.step.key.group]
    return [Timeline(step) for step in steps if step.setup.details == line.step.setup.details]


def known_mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None

# SPDX-License-Identifier: GPL-2.0-only
"""What the report's sections look things up in: comparisons by suite, and the steps to draw."""

from __future__ import annotations

from collections.abc import Sequence

from pibooster_bench.analysis.compare import Comparison, compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.results import Group, Run

MIB = 1 << 20


class Data:
    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.comparisons = [compare(experiment) for experiment in experiments(runs)]

    def of(self, *suites: str) -> list[Comparison]:
        """The comparisons of these suites: one for each domain and scenario that was measured."""
        return [c for suite in suites for c in self.comparisons if c.experiment.suite == suite]


def subject(comparison: Comparison) -> str | None:
    """The group that stands for PiBooster, where a table has room for one ratio."""
    others = [group for group in comparison.experiment.groups if group != comparison.baseline]
    preferred = [group for group in (Group.PATCHED, Group.DYN, Group.PRE) if group in others]
    return next(iter([*preferred, *reversed(others)]), None)


def timelines(comparison: Comparison) -> dict[str, Timeline]:
    """Each group's most telling step: under Firefox if any was, then the longest, then the latest."""
    return {
        group: max(
            map(Timeline, steps), key=lambda t: (t.under_firefox, round(t.length / 10), t.step.finished)
        )
        for group, steps in comparison.experiment.groups.items()
    }

# SPDX-License-Identifier: GPL-2.0-only
"""A goal that data can meet or miss, and the usual kinds of goal."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from enum import StrEnum
from functools import partial
from typing import NamedTuple

from pibooster_bench.analysis import stats
from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import Ratio, Significance, Summary
from pibooster_bench.analysis.tables import number, ratio_text
from pibooster_bench.report.data import Data
from pibooster_bench.results import Better, Group


class Outcome(StrEnum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"


class Finding(NamedTuple):
    """A target's outcome under one set of conditions. `met` is None if the data can't say."""

    where: str
    evidence: str
    met: bool | None

    @property
    def status(self) -> Outcome:
        return Outcome.NOT_MEASURED if self.met is None else Outcome.MET if self.met else Outcome.MISSED


class Goal(NamedTuple):
    text: str
    check: Callable[[Data], Iterable[Finding]]

    def findings(self, data: Data) -> list[Finding]:
        return list(self.check(data)) or [Finding("", "", None)]


def no_worse(where: str, ratio: Ratio, remark: str = "") -> Finding:
    met = None if ratio.verdict is Significance.UNTESTED else ratio.verdict is not Significance.WORSE
    return Finding(where, f"{ratio_text(ratio)}, {ratio.verdict}{remark}", met)


def _within(where: str, ratio: Ratio | None, limit: float) -> Finding:
    """Judged by the ratio itself, whatever its interval."""
    if not ratio or ratio.value is None:
        return Finding(where, "", None)
    low, high = ratio.interval or (ratio.value, ratio.value)
    untested = ratio.verdict is Significance.UNTESTED
    remark = ", one sample" if untested else ", within noise" * (low <= limit < high)
    return Finding(where, ratio_text(ratio) + remark, ratio.value <= limit)


def _mean(comparison: Comparison, metric: str, group: str) -> Summary | None:
    row = comparison.row(metric)
    return row.summaries.get(group) if row else None


class Figures(NamedTuple):
    """One group's figures in a suite. A goal needs a finding in Dom0 under each of `scenarios`."""

    suite: str
    scenarios: tuple[str, ...] = ("strict",)
    group: str = Group.PATCHED

    def _goal(self, text: str, judge: Callable[[Comparison], Finding]) -> Goal:
        return Goal(text, partial(self._everywhere, judge))

    def _everywhere(self, judge: Callable[[Comparison], Finding], data: Data) -> Iterator[Finding]:
        found = {
            (comparison.experiment.domain, comparison.experiment.scenario): finding
            for comparison in data.of(self.suite)
            if (finding := judge(comparison)).met is not None
        }
        for scenario in self.scenarios if found else ():
            found.setdefault(("dom0", scenario), Finding(f"Dom0, {scenario}", "", None))
        return (found[place] for place in sorted(found))

    def at_most(self, metric: str, limit: float) -> Goal:
        def judge(comparison: Comparison) -> Finding:
            where, ours = comparison.experiment.conditions, _mean(comparison, metric, self.group)
            return Finding(where, number(ours.mean), ours.mean <= limit) if ours else Finding(where, "", None)

        return self._goal(f"{self.group} {metric} at most {limit:g}", judge)

    def against(self, over: str, metric: str, limit: float) -> Goal:
        def judge(comparison: Comparison) -> Finding:
            row = comparison.row(metric)
            ratio = row.ratio(self.group, over) if row else None
            return _within(comparison.experiment.conditions, ratio, limit)

        name = "stock" if over == Group.BASELINE else over
        return self._goal(f"{self.group} {metric} at most {limit:g}× {name}", judge)

    def growth(self, small: str, large: str, limit: float) -> Goal:
        def judge(comparison: Comparison) -> Finding:
            first, second = (_mean(comparison, metric, self.group) for metric in (small, large))
            ratio = stats.ratio(first, second, Better.LOWER) if first and second else None
            return _within(comparison.experiment.conditions, ratio, limit)

        return self._goal(f"{self.group} {large} at most {limit:g}× {small}", judge)

# SPDX-License-Identifier: GPL-2.0-only
"""Judges a limit by what runs measured."""

from __future__ import annotations

from collections.abc import Sequence
from enum import StrEnum
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.tables import mean_text, ratio_text
from pibooster_bench.targets.limits import Limit


class Status(StrEnum):
    MET = "met"
    MISSED = "missed"
    NOT_MEASURED = "not measured"


class Judgement(NamedTuple):
    status: Status
    evidence: str = ""


def judge(limit: Limit, comparisons: Sequence[Comparison]) -> Judgement:
    """The mean decides, whatever its interval. Every point of a sweep must be within the limit."""
    found: list[tuple[float, str]] = []
    for comparison in comparisons:
        experiment = comparison.experiment
        place = experiment.domain, experiment.scenario
        if experiment.suite != limit.suite or place != (limit.domain, limit.scenario):
            continue
        for row in comparison.rows:
            if row.measure.metric != limit.metric or limit.group not in row.summaries:
                continue
            if not limit.over:
                summary = row.summaries[limit.group]
                found.append((summary.mean, f"{mean_text(summary)} {row.measure.unit}"))
            elif (ratio := row.ratio(limit.group, limit.over)) and ratio.value is not None:
                found.append((ratio.value, ratio_text(ratio)))
    if not found:
        return Judgement(Status.NOT_MEASURED)
    missed = [evidence for value, evidence in found if not limit.allows(value)]
    return Judgement(Status.MISSED, missed[0]) if missed else Judgement(Status.MET, found[0][1])

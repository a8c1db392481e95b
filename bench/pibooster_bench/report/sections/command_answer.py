# SPDX-License-Identifier: GPL-2.0-only
"""What `pibooster measure` found, in a sentence and a small table."""

from __future__ import annotations

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.stats import Significance
from pibooster_bench.analysis.tables import INTERVAL, Table, change_text, mean_text, number, ratio_text
from pibooster_bench.results import Group
from pibooster_bench.results.groups import BASELINE_DETAIL, CACHE_OFF
from pibooster_bench.suites.measure import DOM0_FLUSHES, FLUSHES, INSTRUCTIONS, TIME

_LABELS = {
    FLUSHES: "IOTLB flushes",
    f"{FLUSHES}.type": "  page-table changes",
    f"{FLUSHES}.grant": "  grants",
    f"{FLUSHES}.mark": "  resizing the cache",
    f"{FLUSHES}.balloon": "  ballooning",
    f"{FLUSHES}.exchange": "  exchanging memory",
    f"{FLUSHES}.domain": "  building domains",
    DOM0_FLUSHES: "Dom0's IOTLB flushes",
    INSTRUCTIONS: "Instructions",
    TIME: "Seconds",
}


def label(metric: str) -> str:
    return _LABELS.get(metric, metric.replace(f"{FLUSHES}.", "  "))


def sides(comparison: Comparison) -> dict[str, str]:
    """What to call the two groups."""
    switched = any(s.setup.details.get(BASELINE_DETAIL) == CACHE_OFF for s in comparison.experiment.steps)
    names = ("Cache off", "Cache on") if switched else ("Stock", "Patched")
    return dict(zip((Group.BASELINE, Group.PATCHED), names, strict=True))


def rows(comparison: Comparison) -> list[Row]:
    """The measures that both groups have, without the causes that made no flush in either."""
    return [
        row
        for row in comparison.rows
        if Group.PATCHED in row.ratios
        and (not row.measure.metric.startswith(f"{FLUSHES}.") or any(s.mean for s in row.summaries.values()))
    ]


def sentence(comparison: Comparison, subject: str) -> str:
    found = {row.measure.metric: row for row in rows(comparison)}
    clauses = []
    if flushes := found.get(FLUSHES):
        old, new = (number(round(flushes.summaries[group].mean, 1)) for group in sides(comparison))
        if old == new == "0":
            clauses.append("causes no IOTLB flushes either way")
        else:
            clauses.append(f"causes {_change(flushes, 'IOTLB flushes', 'fewer')} ({new} against {old})")
    if instructions := found.get(INSTRUCTIONS):
        clauses.append(f"runs {_change(instructions, 'instructions', 'fewer')}")
    if time := found.get(TIME):
        clauses.append(f"takes {_change(time, 'time', 'less')}")
    opening = "With PiBooster" if sides(comparison)[Group.PATCHED] == "Patched" else "With the cache on"
    single = any(summary.count == 1 for row in found.values() for summary in row.summaries.values())
    caveat = " One run a side can't tell that from noise." if single else ""
    if not single and any(
        row.ratios[Group.PATCHED].verdict is Significance.UNTESTED for row in found.values()
    ):
        caveat = " That was not tested against noise."
    return f"{opening}, {subject} {' and '.join(clauses)}.{caveat}"


def _change(row: Row, noun: str, less: str) -> str:
    ratio = row.ratios[Group.PATCHED]
    if ratio.verdict is Significance.NO_DIFFERENCE or ratio.value == 1:
        return f"no significantly different {'number' if less == 'fewer' else 'amount'} of {noun}"
    if ratio.value is None:
        return f"more {noun}"
    return f"{change_text(ratio.value)} {less if ratio.value < 1 else 'more'} {noun}"


def table(comparison: Comparison) -> Table:
    experiment, names = comparison.experiment, sides(comparison)
    lines = [
        (
            label(row.measure.metric),
            *(mean_text(row.summaries[group]) for group in names),
            ratio_text(row.ratios[Group.PATCHED]),
        )
        for row in rows(comparison)
    ]
    counts = sorted({len(steps) for steps in experiment.groups.values()})
    runs = f"{' and '.join(map(str, counts))} run{'s' if counts != [1] else ''} a side"
    tested = any(row.ratios[Group.PATCHED].verdict is not Significance.UNTESTED for row in rows(comparison))
    caption = f"{experiment.conditions}, {'emulated' if experiment.emulated else 'on this host'}; {runs}"
    caption += f"; ± and [ ] give the {INTERVAL}" if tested else ""
    if experiment.emulated and comparison.row(TIME):
        caption += "; the seconds are not hardware time"
    return Table(caption, ("", *names.values(), "Ratio"), lines, (1, 2))

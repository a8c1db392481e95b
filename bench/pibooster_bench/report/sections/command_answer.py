# SPDX-License-Identifier: GPL-2.0-only
"""What `pibooster measure` found, in a few sentences and a small table."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.stats import Ratio, Significance
from pibooster_bench.analysis.tables import INTERVAL, Table, change_text, mean_text, number, ratio_text
from pibooster_bench.results import Group
from pibooster_bench.results.groups import BASELINE_DETAIL, CACHE_OFF
from pibooster_bench.suites.measure import DOM0_FLUSHES, FLUSH_TIME, FLUSHES, HELD, INSTRUCTIONS, TIME
from pibooster_bench.suites.profiled import RESIDENT, TLB_FLUSHES, XEN_ENTRIES

_LABELS = {
    TIME: "Seconds",
    FLUSH_TIME: "  Xen's wait for flushes",
    INSTRUCTIONS: "Instructions",
    f"{INSTRUCTIONS}.xen": "  Xen",
    f"{INSTRUCTIONS}.linux": "  Linux",
    f"{INSTRUCTIONS}.user": "  the program",
    XEN_ENTRIES: "Entries into Xen",
    TLB_FLUSHES: "CPU TLB flushes",
    FLUSHES: "IOTLB flushes",
    f"{FLUSHES}.type": "  page-table changes",
    f"{FLUSHES}.grant": "  grants",
    f"{FLUSHES}.mark": "  resizing the cache",
    f"{FLUSHES}.balloon": "  ballooning",
    f"{FLUSHES}.exchange": "  exchanging memory",
    f"{FLUSHES}.domain": "  building domains",
    f"{FLUSHES}.other": "  other",
    DOM0_FLUSHES: "Dom0's IOTLB flushes",
    RESIDENT: "Resident, KiB",
    HELD: "Held by PiBooster, KiB",
}


class _Cost(NamedTuple):
    noun: str
    #: The instructions that one is taken to be worth. That is assumed, not measured, so it only orders
    #: the clauses and keeps a command that has many from being told that it gains nothing.
    weight: int


_COSTS = {
    INSTRUCTIONS: _Cost("instructions", 1),
    FLUSHES: _Cost("IOTLB flushes", 5000),
    TLB_FLUSHES: _Cost("CPU TLB flushes", 2000),
    XEN_ENTRIES: _Cost("entries into Xen", 500),
}
#: A change of less than this share is next to nothing, unless the noise could hide one of `_HIDDEN`.
_LITTLE, _HIDDEN = 0.02, 0.05


class _Rival(NamedTuple):
    column: str
    opening: str


_RIVALS: Mapping[str, _Rival] = {
    Group.CACHE: _Rival("Cache alone", "With the cache alone"),
    Group.PVH: _Rival("PVH", "In a stock PVH domain"),
    Group.NATIVE: _Rival("Native", "Without Xen"),
}


def label(metric: str) -> str:
    return _LABELS.get(metric, metric.replace(f"{FLUSHES}.", "  "))


def _is_switched(comparison: Comparison) -> bool:
    return any(s.setup.details.get(BASELINE_DETAIL) == CACHE_OFF for s in comparison.experiment.steps)


def sides(comparison: Comparison) -> dict[str, str]:
    """What to call each group: the two that the answer is about, and then any others."""
    old, new = ("Cache off", "Cache on") if _is_switched(comparison) else ("Stock", "Patched")
    others = {
        group: rival.column for group, rival in _RIVALS.items() if group in comparison.experiment.groups
    }
    return {Group.BASELINE: old, Group.PATCHED: new, **others}


def rows(comparison: Comparison) -> list[Row]:
    """The measures that both main groups have, without the causes that made no flush in any."""
    order = {metric: index for index, metric in enumerate(_LABELS)}
    found = (
        row
        for row in comparison.rows
        if Group.PATCHED in row.ratios
        and (not row.measure.metric.startswith(f"{FLUSHES}.") or any(s.mean for s in row.summaries.values()))
    )
    return sorted(found, key=lambda row: order.get(row.measure.metric, order[f"{FLUSHES}.other"]))


def _by_metric(comparison: Comparison) -> dict[str, Row]:
    return {row.measure.metric: row for row in rows(comparison)}


def _means(row: Row) -> tuple[float, float]:
    return row.summaries[Group.BASELINE].mean, row.summaries[Group.PATCHED].mean


def _saving(row: Row) -> float:
    """In instructions, by the assumed weights."""
    old, new = _means(row)
    return (old - new) * _COSTS[row.measure.metric].weight


def _gains_little(found: Mapping[str, Row]) -> bool:
    """On a host the time decides. In the lab no cost may change much, nor all of them together."""
    whole = found.get(TIME) or found.get(INSTRUCTIONS)
    if whole is None or not (total := _means(whole)[0]):
        return False
    low, high = whole.ratios[Group.PATCHED].interval or (1, 1)
    if max(1 - low, high - 1) > _HIDDEN:
        return False
    if TIME in found:
        return abs(total - _means(whole)[1]) < _LITTLE * total
    return sum(abs(_saving(found[metric])) for metric in _COSTS if metric in found) < _LITTLE * total


def sentence(comparison: Comparison, subject: str) -> str:
    """The largest change comes first, be it a gain or a loss."""
    found = _by_metric(comparison)
    costs = sorted((found[m] for m in _COSTS if m in found), key=lambda row: -abs(_saving(row)))
    clauses = [f"takes {_change(found[TIME].ratios[Group.PATCHED], 'time')}"] if TIME in found else []
    clauses += map(_clause, costs)
    opening = "With the cache on" if _is_switched(comparison) else "With PiBooster"
    if _gains_little(found):
        text = f"{opening}, {subject} gains next to nothing. It {_listed(clauses)}."
    elif len(clauses) > 2:
        text = f"{opening}, {subject} {clauses[0]}. It also {_listed(clauses[1:])}."
    else:
        text = f"{opening}, {subject} {_listed(clauses)}."
    main = (row.summaries[group] for row in found.values() for group in (Group.BASELINE, Group.PATCHED))
    if any(summary.count == 1 for summary in main):
        return f"{text} One run a side can't tell that from noise."
    said = [*costs, *([found[TIME]] if TIME in found else [])]
    if any(row.ratios[Group.PATCHED].verdict is Significance.UNTESTED for row in said):
        return f"{text} That was not tested against noise."
    return text


def _listed(clauses: list[str]) -> str:
    return " and ".join(clauses) if len(clauses) < 3 else f"{', '.join(clauses[:-1])}, and {clauses[-1]}"


def _amount(value: float) -> str:
    return f"{value:,.{1 if value < 100 else 0}f}".removesuffix(".0")


def _clause(row: Row) -> str:
    noun = _COSTS[row.measure.metric].noun
    change = _change(row.ratios[Group.PATCHED], noun)
    if row.measure.metric == INSTRUCTIONS:
        return f"runs {change}"
    old, new = map(_amount, _means(row))
    return f"causes no {noun} either way" if old == new == "0" else f"causes {change} ({new} against {old})"


def _is_same(ratio: Ratio) -> bool:
    return ratio.verdict is Significance.NO_DIFFERENCE or ratio.value == 1


def _change(ratio: Ratio, noun: str) -> str:
    measure, less = ("amount", "less") if noun == "time" else ("number", "fewer")
    if _is_same(ratio):
        return f"no significantly different {measure} of {noun}"
    if ratio.value is None:
        return f"more {noun}"
    return f"{change_text(ratio.value)} {less if ratio.value < 1 else 'more'} {noun}"


def details(comparison: Comparison) -> Iterator[str]:
    """Why the gain is what it is, what it costs, and what the other sides offer."""
    found = _by_metric(comparison)
    stock = {metric: _means(row)[0] for metric, row in found.items()}
    if f"{INSTRUCTIONS}.user" in stock and stock.get(INSTRUCTIONS):
        own = 100 * stock[f"{INSTRUCTIONS}.user"] / stock[INSTRUCTIONS]
        yield f"On stock, {own:.0f} % of the instructions are the program's own, and those stay."
    if FLUSH_TIME in stock and stock.get(TIME):
        old, new = (f"{round(1000 * seconds, 3):,g}" for seconds in _means(found[FLUSH_TIME]))
        share = number(100 * stock[FLUSH_TIME] / stock[TIME], 2)
        yield f"Xen waited {new} ms for IOTLB flushes, against {old} ms, which was {share} % of the time."
    if HELD in found:
        yield f"PiBooster holds {_amount(_means(found[HELD])[1])} KiB of the domain's memory afterwards."
    whole = found.get(TIME) or found.get(INSTRUCTIONS)
    for group, rival in _RIVALS.items():
        over = Group.BASELINE if group == Group.CACHE else Group.PATCHED
        if whole and (ratio := whole.ratio(group, over)):
            verb, noun = ("takes", "time") if TIME in found else ("runs", "instructions")
            other = "on stock" if group == Group.CACHE else "with PiBooster"
            if _is_same(ratio):
                yield f"{rival.opening} it does not differ significantly in {noun} from its run {other}."
            else:
                yield f"{rival.opening} it {verb} {_change(ratio, noun)} than {other}."
    if _is_switched(comparison):
        yield "Both sides have the fast paths, often most of the gain. --against stock shows all of it."


def table(comparison: Comparison) -> Table:
    experiment, (old, new, *others) = comparison.experiment, sides(comparison).values()
    lines = []
    for row in rows(comparison):
        means = [mean_text(row.summaries.get(group)) for group in sides(comparison)]
        lines.append(
            (label(row.measure.metric), *means[:2], ratio_text(row.ratios[Group.PATCHED]), *means[2:])
        )
    counts = sorted({len(steps) for steps in experiment.groups.values()})
    runs = f"{' and '.join(map(str, counts))} run{'s' if counts != [1] else ''} a side"
    tested = any(row.ratios[Group.PATCHED].verdict is not Significance.UNTESTED for row in rows(comparison))
    caption = f"{experiment.conditions}, {'emulated' if experiment.emulated else 'on this host'}; {runs}"
    caption += f"; ± and [ ] give the {INTERVAL}" if tested else ""
    if experiment.emulated and comparison.row(TIME):
        caption += "; the seconds are not hardware time"
    return Table(caption, ("", old, new, "Ratio", *others), lines, (1, 2, *range(4, 4 + len(others))))

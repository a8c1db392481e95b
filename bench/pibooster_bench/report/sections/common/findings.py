# SPDX-License-Identifier: GPL-2.0-only
"""What a comparison of any suite found, in sentences that claim no more than its tests allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.stats import Ratio, Significance
from pibooster_bench.analysis.tables import change_text, number
from pibooster_bench.report.sections.common.data import PIBOOSTER, RIVALS, is_imported, only, subject
from pibooster_bench.results import Better, Group, Kind
from pibooster_bench.results.groups import BASELINE_DETAIL, CACHE_OFF

COSTS = (Kind.INSTRUCTIONS, Kind.WALL_TIME)
UNTESTED = "too few samples for a significance test"
_NOUNS = {
    Kind.EVENTS: "counts",
    Kind.INSTRUCTIONS: "instruction counts",
    Kind.WALL_TIME: "timings",
    Kind.BYTES: "sizes",
    Kind.RATIO: "shares",
}


class Finding(NamedTuple):
    """A sentence without its full stop, and the rows that it is about."""

    text: str
    about: Comparison
    kind: Kind


def name(comparison: Comparison, group: str) -> str:
    """What to call a group for a reader who doesn't know the groups yet."""
    steps = comparison.experiment.groups.get(group, ())
    if any(map(is_imported, steps)):
        return group
    switched = any(step.setup.details.get(BASELINE_DETAIL) == CACHE_OFF for step in steps)
    if switched and group in (Group.BASELINE, Group.PATCHED):
        return "cache off" if group == Group.BASELINE else "cache on"
    if group == Group.BASELINE:
        return "stock"
    return "PiBooster" if group in PIBOOSTER and subject(comparison) in (group, None) else group


def called(comparison: Comparison, group: str) -> str:
    """The same within a sentence, where a user's name for a group could pass for any other word."""
    text = name(comparison, group)
    return f"“{text}”" if text == group else text


def doubt(kind: Kind, emulated: bool) -> int:
    """How little a kind of value says of hardware. The report leads with the least."""
    if kind is Kind.WALL_TIME:
        return 9 if emulated else 0
    return 1 + (Kind.INSTRUCTIONS, Kind.EVENTS, Kind.RATIO, Kind.BYTES).index(kind)


def findings(comparison: Comparison) -> Iterator[Finding]:
    """One for each kind of value. What is said is chosen by its kind, never by how good it looks."""
    group, emulated = subject(comparison), comparison.experiment.emulated
    rows = [row for row in comparison.rows if group is None or group in row.ratios]
    rows = [row for row in rows if row.measure.better is not Better.NEITHER] or rows
    for kind in sorted(Kind, key=lambda kind: doubt(kind, emulated)):
        if chosen := _one_shape([row for row in rows if row.measure.kind is kind]):
            about = only(comparison, chosen)
            text = _alone(about) if group is None else _compared(about, kind, group)
            yield Finding(text, about, kind)


def against_rivals(finding: Finding) -> Iterator[str]:
    about, group = finding.about, subject(finding.about)
    plain = all(row.measure.load is None for row in about.rows)
    for rival, title in RIVALS.items():
        if group is not None and group in PIBOOSTER and plain and rival != about.baseline:
            mean = about.geometric_mean(finding.kind, group, rival)
            if mean and mean.verdict is not Significance.UNTESTED:
                yield cost_clause(mean, finding.kind, about.experiment.emulated, "It", title)


def _one_shape(rows: Sequence[Row]) -> list[Row]:
    """Rows that fit one chart: the plain figures, or else the first sweep, or else the first series."""
    plain = [row for row in rows if row.measure.load is None and not row.measure.series]
    swept = [row for row in rows if not row.measure.series]
    if plain or not swept:
        return plain or list(rows[:1])
    first = swept[0].measure._replace(load=None)
    sweep = [row for row in swept if row.measure._replace(load=None) == first]
    return sorted(sweep, key=lambda row: row.measure.load or 0)


def _alone(about: Comparison) -> str:
    row = about.rows[-1] if about.rows[0].measure.load is not None else _score(about) or about.rows[0]
    group, summary = next(iter(row.summaries.items()))
    value = f"{_amount(summary.mean)}{_unit(about, row)}"
    return f"{_label(row)} is {value} with {called(about, group)}, and no other group has it to compare with"


def _compared(about: Comparison, kind: Kind, group: str) -> str:
    if len(about.rows) == 1 or about.rows[0].measure.load is not None:
        return _one_measure(about, about.rows[-1], group)
    mean = about.geometric_mean(kind, group)
    costs = [row for row in about.rows if _is_cost(row, group, about.baseline)]
    others = [row for row in about.rows if row not in costs and row.measure.unit != "score"]
    if mean is None or others:
        return _tally(about, kind, group)
    new, old = called(about, group), called(about, about.baseline)
    text = cost_clause(mean, kind, about.experiment.emulated, new, old)
    text += f" (geometric mean of {len(costs)} measure{'s' * (len(costs) > 1)})"
    if score := _score(about):
        ours, theirs = (number(score.summaries[side].mean) for side in (group, about.baseline))
        text += f", and its {score.measure.metric} is {ours} against {theirs}"
    if mean.verdict is Significance.UNTESTED:
        return f"{text}; there are {UNTESTED}"
    worse = [row for row in costs if row.ratios[group].verdict is Significance.WORSE]
    if worse and mean.verdict is not Significance.WORSE:
        which = _label(worse[0]) if len(worse) == 1 else f"{len(worse)} of them"
        most = max((row.ratios[group].value or 1 for row in worse), key=lambda ratio: abs(1 - ratio))
        text += f", but is significantly worse in {which}, "
        text += f"by {'up to ' * (len(worse) > 1)}{change_text(most)}"
    return text


def _is_cost(row: Row, group: str, baseline: str) -> bool:
    """Whether the geometric mean takes it in."""
    return row.measure.unit != "score" and min(row.summaries[side].mean for side in (group, baseline)) > 0


def _score(about: Comparison) -> Row | None:
    return next((row for row in about.rows if row.measure.unit == "score"), None)


def cost_noun(kind: Kind, emulated: bool) -> str:
    return "instructions" if kind is Kind.INSTRUCTIONS else "emulated time" if emulated else "time"


def cost_clause(mean: Ratio, kind: Kind, emulated: bool, new: str, old: str) -> str:
    noun = cost_noun(kind, emulated)
    if mean.verdict is Significance.NO_DIFFERENCE:
        return f"{new} does not differ significantly from {old} in {noun}"
    if mean.value is None or mean.value == 1:
        return f"{new} does not differ from {old} in {noun}"
    verb, less = ("runs", "fewer") if kind is Kind.INSTRUCTIONS else ("takes", "less")
    return f"{new} {verb} {change_text(mean.value)} {less if mean.value < 1 else 'more'} {noun} than {old}"


def _one_measure(about: Comparison, row: Row, group: str) -> str:
    ratio = row.ratios[group]
    new, old = (row.summaries[side].mean for side in (group, about.baseline))
    text = (
        f"{_label(row)} is {_amount(new)}{_unit(about, row)} with {called(about, group)}, "
        f"against {_amount(old)} with {called(about, about.baseline)}"
    )
    if new == old:
        return text
    if ratio.verdict is Significance.NO_DIFFERENCE:
        return f"{text}: no significant difference"
    if ratio.value is not None and min(new, old) > 0:
        text += f": {change_text(ratio.value)} {'lower' if new < old else 'higher'}"
    if ratio.verdict is Significance.UNTESTED:
        return f"{text}; there are {UNTESTED}"
    return text if ratio.verdict is Significance.DIFFERENT else f"{text}, which is {ratio.verdict}"


def _tally(about: Comparison, kind: Kind, group: str) -> str:
    """Counts fall to zero and differ in their units, so they have no mean: say how many went which way."""

    def means(row: Row) -> tuple[float, float]:
        return row.summaries[about.baseline].mean, row.summaries[group].mean

    def size(row: Row) -> tuple[float, float]:
        old, new = means(row)
        return abs(new - old) / max(abs(new), abs(old)), abs(new - old)

    rows, new, old = about.rows, called(about, group), called(about, about.baseline)
    noun = "flush counts" if all(r.measure.unit.startswith("flushes") for r in rows) else _NOUNS[kind]
    moved = [
        row
        for row in rows
        if len(set(means(row))) > 1 and row.ratios[group].verdict is not Significance.NO_DIFFERENCE
    ]
    untested = any(row.ratios[group].verdict is Significance.UNTESTED for row in moved or rows)
    if not moved:
        how = "" if untested else " significantly"
        return f"{new} does not differ{how} from {old} in any of {len(rows)} {noun}"
    lower = sum(means(row)[1] < means(row)[0] for row in moved)
    (way, count), (other, rest) = sorted(
        (("lower", lower), ("higher", len(moved) - lower)), key=lambda x: -x[1]
    )
    text = f"{new} is {way} than {old} in {share(count, len(rows))} {noun}"
    text += f" and {other} in {rest}" if rest else ""
    top = max(moved, key=size)
    before, after = map(_amount, means(top))
    text += f"; the largest relative change is in {_label(top)}, from {before} to {after}{_unit(about, top)}"
    return f"{text} ({UNTESTED})" if untested else text


def share(count: int, total: int) -> str:
    return f"{count} of {total}" if count < total else "both" if total == 2 else f"all {total}"


def _label(row: Row) -> str:
    measure = row.measure
    load = "" if measure.load is None else f" at load {measure.load:g}"
    return f"“{measure.metric}”{load}{', averaged over time,' if measure.series else ''}"


def _unit(about: Comparison, row: Row) -> str:
    emulated = about.experiment.emulated and row.measure.kind is Kind.WALL_TIME
    unit = row.measure.unit.replace("1/s", "a second") if row.measure.unit != "score" else ""
    return f" {unit}".rstrip() + (" in emulated time" if emulated else "")


def _amount(value: float) -> str:
    return f"{number(value / 1e6, 3)} million" if abs(value) >= 1e6 else number(value, 4 if value > 10 else 3)

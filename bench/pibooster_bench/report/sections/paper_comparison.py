# SPDX-License-Identifier: GPL-2.0-only
"""The paper's figures beside those of these runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison, Row
from pibooster_bench.analysis.stats import Ratio, Significance, one_part
from pibooster_bench.analysis.tables import Table, number, ratio_text
from pibooster_bench.report.document.blocks import Block, Figure, Note, Paragraph
from pibooster_bench.report.document.panels import Bar, Bars
from pibooster_bench.report.sections import flush_rate, fork_cost
from pibooster_bench.report.sections.common import paper, provenance
from pibooster_bench.report.sections.common.data import (
    PIBOOSTER,
    Data,
    is_imported,
    known_mean,
    repeats_of,
    subject,
    timelines,
    unlike_paper,
)
from pibooster_bench.report.sections.common.findings import doubt, name
from pibooster_bench.results import Better, Group, Kind

_FIGURES: Mapping[str, tuple[str, Mapping[str, paper.Pair]]] = {
    "alloc": ("Table: ", paper.ALLOCATION),
    "lmbench": ("lmbench ", paper.LMBENCH),
    "spec-cpu2006": ("", paper.SPEC),
    "netperf": ("netperf ", paper.NETPERF),
}


class Side(NamedTuple):
    """One measure in the paper, or here."""

    baseline: float | None
    pibooster: float | None
    unit: str
    ratio: Ratio | None = None
    higher_is_better: bool = False

    @classmethod
    def of(cls, baseline: float | None, pibooster: float | None, unit: str) -> Side:
        known = (
            baseline and pibooster is not None and Ratio(pibooster / baseline, None, Significance.UNTESTED)
        )
        return cls(baseline, pibooster, unit, known or None, unit in ("score", "Mbit/s"))

    def cost(self, ratio: Ratio | None) -> Bar | None:
        if ratio is None or ratio.value is None:
            return None
        value, interval = ratio.value, ratio.interval
        if not self.higher_is_better:
            return Bar(value, interval)
        inverse = (1 / interval[1], 1 / interval[0]) if interval and interval[0] > 0 else None
        return Bar(1 / value, inverse) if value else None


class Line(NamedTuple):
    label: str
    theirs: Side
    ours: Side
    source: Comparison
    #: What compares with the paper's ratio. That of `ours` is the whole series'.
    cache_alone: Ratio | None = None


def beside_the_paper(data: Data) -> Iterator[Block]:
    lines = [*_flush_lines(data), *(line for suite in _FIGURES for line in _suite_lines(data, suite))]
    if not lines:
        return
    sources = list({id(line.source): line.source for line in lines}.values())
    # An imported file doesn't say which patches ran.
    own = not all(is_imported(step) for source in sources for step in source.experiment.steps)
    whole = own and all(subject(source) in PIBOOSTER for source in sources)
    yield Paragraph(
        f"Zhang and Cheng's paper (arXiv 1910.09277) used {paper.PLATFORM}. The machines differ, so compare "
        "the ratios. Its PiBooster is the cache alone; this project's whole series also has the fast paths."
    )
    bars = {
        "the paper": {line.label: cost for line in lines if (cost := line.theirs.cost(line.theirs.ratio))},
        "here, cache alone": {
            line.label: cost for line in lines if (cost := line.ours.cost(line.cache_alone))
        },
        "here, whole series" if whole else "here": {
            line.label: cost for line in lines if (cost := line.ours.cost(line.ours.ratio))
        },
    }
    old, new = (
        " or ".join(dict.fromkeys(name(c, pick(c) or "") for c in sources))
        for pick in (lambda c: c.baseline, subject)
    )
    counted = any(line.ours.unit.startswith("instructions") for line in lines)
    where = f"The paper: on its hardware. Here: {provenance.in_brief(*sources)}"
    if counted:
        where += ". Instructions stand in for the paper's time."
    if sum(line.ours.cost(line.ours.ratio) is not None for line in lines) > 1:
        panel = Bars(
            "Cost, in the paper and here", "ratio to the baseline; lower is better", bars, ratios=True
        )
        caption = "The table's ratios, with throughputs and scores inverted."
        yield Figure("beside the paper", caption, [panel], where)
    header = (
        *(
            "Measure",
            "Paper: cache alone",
            "Here: cache alone",
            "Here: whole series" if whole else "Here: ratio",
        ),
        *("Paper: baseline", "Paper: PiBooster", "Paper: unit"),
        *(f"Here: {old}", f"Here: {new}", "Here: unit"),
    )
    rows = [
        (label, *map(ratio_text, (theirs.ratio, alone, ours.ratio)), *_cells(theirs), *_cells(ours))
        for label, theirs, ours, _, alone in lines
    ]
    emulated = ", emulated" if any(source.experiment.emulated for source in sources) else ""
    yield Table(f"The paper, and these results{emulated}", header, rows, (1, 2, 3, 4, 5, 7, 8))
    if own:
        yield Note(
            "The cache alone is stock less what switching the cache on saves, over stock; for flushes, it is "
            "the cache on over the cache off. It needs a group with the cache off. Where lmbench's "
            "instructions have none, it is from the same operation in the suite forkcost."
        )
    if any(line.label.startswith("lmbench") for line in lines):
        yield Note(
            "In the authors' raw results, lat_proc could not find its child program, so their fork+exec and "
            "fork+sh time an exec that fails."
        )


def _cells(side: Side) -> tuple[str, ...]:
    return number(side.baseline), number(side.pibooster), side.unit


def _flush_lines(data: Data) -> Iterator[Line]:
    if not (best := flush_rate.best(data)):
        return
    comparison, found = best

    def line(label: str, unit: str, theirs: tuple[float | None, float], *ours: float | None) -> Line:
        """`ours` are stock's, the whole series', and its figure with the cache off."""
        alone = Side.of(ours[2], ours[1], unit).ratio if ours[2:] else None
        return Line(label, Side.of(*theirs, unit), Side.of(ours[0], ours[1], unit), comparison, alone)

    rate = paper.FLUSHES_PER_MINUTE
    sides = [rates for rates in (found.stock, found.ours, found.cache_off) if rates]
    warm = ", warm" if found.warm else ""
    yield line(f"Flushes a minute{warm}", "flushes", (rate, 0), *(side.per_minute for side in sides))
    if found.ours.per_process is not None:
        each = rate / paper.PROCESSES_PER_MINUTE
        yield line(f"Flushes a process{warm}", "flushes", (each, 0), *(side.per_process for side in sides))
    runs = repeats_of(comparison, timelines(comparison)[found.group])
    if shares := [share for run in runs if (share := run.miss_share(run.load_start))]:
        missed = 100 * sum(misses for misses, _ in shares) / sum(total for _, total in shares)
        yield line("Cache misses", "%", (None, 100 * paper.MISSES / paper.ALLOCATIONS), None, missed)
    if (pages := known_mean(run.mean_size("cached-pages") for run in runs)) is not None:
        yield line("Cache size", "pages", (None, sum(paper.CACHED_PAGES["pre"].values())), None, pages)


def _suite_lines(data: Data, suite: str) -> Iterator[Line]:
    """From time on hardware if there is any, else from instructions, and only then from emulated time."""
    prefix, figures = _FIGURES[suite]
    candidates = [
        (comparison, group, rows)
        for comparison in data.of(suite, f"{suite}-instructions")
        if (group := subject(comparison))
        and (rows := [row for metric in figures if (row := comparison.row(metric)) and group in row.ratios])
    ]
    if not candidates:
        return
    comparison, group, rows = min(
        candidates, key=lambda c: (doubt(c[2][0].measure.kind, c[0].experiment.emulated), unlike_paper(c[0]))
    )
    for row in rows:
        measure = row.measure
        emulated = comparison.experiment.emulated and measure.kind is Kind.WALL_TIME
        ours = Side(
            row.summaries[comparison.baseline].mean,
            row.summaries[group].mean,
            f"emulated {measure.unit}" if emulated else measure.unit,
            row.ratios[group],
            measure.better is Better.HIGHER,
        )
        alone = _cache_alone(row, comparison) or _from_fork_cost(data, row, comparison)
        yield Line(prefix + measure.metric, Side.of(*figures[measure.metric]), ours, comparison, alone)


def _cache_alone(row: Row, comparison: Comparison) -> Ratio | None:
    """The group `cache` won't do: it has two fast paths that can't be switched off."""
    means, group = row.summaries, subject(comparison)
    off = next((each for each in (Group.OFF, Group.FASTPATHS) if each in means), None)
    if off is None or group is None or group not in PIBOOSTER or not {group, Group.BASELINE} <= means.keys():
        return None
    return one_part(means[Group.BASELINE], means[off], means[group], row.measure.better)


def _from_fork_cost(data: Data, row: Row, like: Comparison) -> Ratio | None:
    for comparison in data.of(fork_cost.SUITE):
        same = comparison.row(f"{row.measure.metric}.instructions", row.measure.kind)
        if same and comparison.experiment.conditions == like.experiment.conditions:
            return _cache_alone(same, comparison)
    return None

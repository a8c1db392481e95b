# SPDX-License-Identifier: GPL-2.0-only
"""The paper's main experiment: IOTLB flushes over time, for each minute and for each process."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.stats import summarise
from pibooster_bench.analysis.tables import Numeric, Table, mean_text, number
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report.document.blocks import Block, Note, Paragraph
from pibooster_bench.report.document.panels import Lines, Point
from pibooster_bench.report.sections.common import exhibits, paper
from pibooster_bench.report.sections.common.data import (
    PIBOOSTER,
    Data,
    known_mean,
    repeats_of,
    subject,
    timelines,
    unlike_paper,
)
from pibooster_bench.results import Group

SUITE = "flush-rate"
_LOADS = {"firefox": "Firefox", "process": "a steady process load"}


class Rates(NamedTuple):
    per_minute: float
    per_process: float | None


class Outcome(NamedTuple):
    """Stock against PiBooster, once warm if the load has rounds, and else since the cache came on."""

    group: str
    stock: Rates
    ours: Rates
    warm: bool
    load: str
    cache_off: Rates | None


def best(data: Data) -> tuple[Comparison, Outcome] | None:
    """The experiment that is most like the paper's, of those that have both sides."""
    candidates = sorted(data.of(SUITE), key=unlike_paper)
    return next(((each, found) for each in candidates if (found := _outcome(each))), None)


def _outcome(comparison: Comparison) -> Outcome | None:
    group, lines = subject(comparison), timelines(comparison)
    if group is None or group not in PIBOOSTER or comparison.baseline != Group.BASELINE:
        return None
    pair = [lines[Group.BASELINE], lines[group]]
    warm = all(line.per_minute("flushes", line.warm) is not None for line in pair)
    stock, ours = (_rates(repeats_of(comparison, line), warm) for line in pair)
    off = _rates(repeats_of(comparison, lines[Group.OFF]), warm) if Group.OFF in lines else None
    return Outcome(group, stock, ours, warm, _load(pair), off) if stock and ours else None


def _rates(lines: Iterable[Timeline], warm: bool) -> Rates | None:
    starts = [(line, line.warm if warm else line.cache_start) for line in lines]
    rate = known_mean(line.per_minute("flushes", since) for line, since in starts)
    return None if rate is None else Rates(rate, known_mean(_per_process(*start) for start in starts))


def _per_process(line: Timeline, since: float | None) -> float | None:
    flushes, processes = (line.per_minute(name, since) for name in ("flushes", "processes"))
    return flushes / processes if flushes is not None and processes else None


def _load(lines: Iterable[Timeline]) -> str:
    states = dict.fromkeys(line.step.setup.details.get("busy-state", "") for line in lines)
    return " or ".join(_LOADS.get(state, "load") for state in states)


def per_minute_panel(comparison: Comparison) -> Lines:
    lines = timelines(comparison)
    curves = {
        group: [
            (s.end - line.load_start, 60 * s.value / (s.end - s.start)) for s in line.intervals("flushes")
        ]
        for group, line in lines.items()
    }
    return _over_time(comparison, "IOTLB flushes a minute", curves)


def _per_process_panel(comparison: Comparison) -> Lines:
    curves = {}
    for group, line in timelines(comparison).items():
        processes = dict(line.points("processes"))
        curves[group] = [
            (span.end - line.load_start, span.value / processes[span.end])
            for span in line.intervals("flushes", line.load_start)
            if processes.get(span.end)
        ]
    return _over_time(comparison, "IOTLB flushes for each process", curves)


def _over_time(comparison: Comparison, title: str, curves: dict[str, list[Point]]) -> Lines:
    """`curves` are by seconds of load. A short run keeps them, and a long one is drawn in minutes."""
    lines = timelines(comparison).values()
    scale, unit = (60, "minutes") if max(line.length for line in lines) > 150 else (1, "seconds")
    switches = [line.cache_start - line.load_start for line in lines if line.value("switch-on")]
    marks = {"switched on": switches[0] / scale} if switches else {}
    scaled = {group: [(time / scale, value) for time, value in points] for group, points in curves.items()}
    return Lines(title, f"{unit} under {_load(lines)}", "", scaled, marks)


def flush_rate(comparison: Comparison) -> Iterator[Block]:
    caption = (
        "From the idle state into the busy state, in one run of each group. A faster machine makes more "
        "processes a minute, so the flushes for each process are the fairer comparison. Threads count too."
    )
    panels = per_minute_panel(comparison), _per_process_panel(comparison)
    yield from exhibits.figure(comparison, "", caption, *panels)
    rows = []
    for group, line in timelines(comparison).items():
        minutes, *columns = zip(*map(_figures, repeats_of(comparison, line)), strict=True)
        rows.append(
            (group, number(known_mean(minutes)), *map(_over_boots, columns), paper.FLUSHES.get(group, ""))
        )
    rates = ("Flushes a minute, idle", "Whole load", "Warm")
    header = ("Group", "Minutes", "Processes a minute", *rates, "Flushes a process", "The paper's flushes")
    emulated = ", emulated" if comparison.experiment.emulated else ""
    yield Table(f"{comparison.experiment.title}. IOTLB flushes{emulated}", header, rows, range(1, 7))
    yield Note(
        "Warm is after the first whole browser round since the cache came on. Flushes a process are over the "
        f"whole load. The paper's load made {paper.PROCESSES_PER_MINUTE} processes a minute."
    )


def _over_boots(values: Iterable[float | None]) -> Numeric:
    """The mean, with its margin if there were several boots."""
    known = [value for value in values if value is not None]
    return mean_text(summarise(known)) if len(known) > 1 else number(known_mean(known))


def _figures(line: Timeline) -> tuple[float | None, ...]:
    idle = [span for span in line.intervals("flushes") if span.end <= line.load_start]
    return (
        line.length / 60,
        line.per_minute("processes", line.load_start),
        60 * sum(span.value for span in idle) / idle[-1].end if idle else None,
        line.per_minute("flushes", line.load_start),
        line.per_minute("flushes", line.warm),
        _per_process(line, line.load_start),
    )


def switch_panel(comparison: Comparison) -> Lines:
    curves = {
        group: [(s.end - line.cache_start, s.value / (s.end - s.start)) for s in line.intervals("flushes")]
        for group, line in timelines(comparison).items()
    }
    return Lines("IOTLB flushes a second", "seconds since the switch", "", curves, {"switched on": 0})


def switch(comparison: Comparison) -> Iterator[Block]:
    steps = comparison.experiment.steps
    seconds = known_mean(Timeline(step).value("seconds-to-zero") for step in steps)
    if seconds is not None and not any(step.notes for step in steps):  # a note says that they never stopped
        yield Paragraph(f"The flushes stop {number(seconds, 2)} s after the cache is switched on.")
    caption = f"Switching the cache on under a steady process load. The paper: {paper.FLUSHES['dyn']}."
    yield from exhibits.figure(comparison, "", caption, switch_panel(comparison))

# SPDX-License-Identifier: GPL-2.0-only
"""The paper's micro benchmarks: flushes, allocation, the cache's size, and saturation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from pibooster.host.ptcache import PAGE_BYTES
from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.tables import ABSENT, Table, number
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report import blocks, paper
from pibooster_bench.report.data import MIB, Data, timelines
from pibooster_bench.report.document import Block, Paragraph
from pibooster_bench.report.plots import Lines, Point

_LEVELS = ("pgd", "pud", "pmd", "pte")


def flush_rate(data: Data) -> Iterator[Block]:
    yield from blocks.missing(data, "flush-rate", "switch")
    for comparison in data.of("flush-rate"):
        lines = timelines(comparison)
        curves = {
            group: [
                ((i.end - line.load_start) / 60, 60 * i.value / (i.end - i.start))
                for i in line.intervals("flushes")
            ]
            for group, line in lines.items()
        }
        marks = {
            f"{group}: cache on": (line.cache_start - line.load_start) / 60
            for group, line in lines.items()
            if line.value("switch-on")
        }
        panel = Lines(blocks.where(comparison), "minutes of load", "IOTLB flushes a minute", curves, marks)
        caption = f"The flush rate, from the idle state into the busy state ({_loads(lines)})."
        yield from blocks.figure(comparison, "", caption, panel)
        yield _flush_table(comparison, lines)
        yield from blocks.warnings(comparison)
    for comparison in data.of("switch"):
        curves = {
            group: [
                (i.end - line.cache_start, i.value / (i.end - i.start)) for i in line.intervals("flushes")
            ]
            for group, line in timelines(comparison).items()
        }
        panel = Lines(
            blocks.where(comparison), "seconds since the switch", "flushes a second", curves, {"on": 0}
        )
        caption = f"Switching the cache on under a steady process load. The paper: {paper.FLUSHES['dyn']}."
        yield from blocks.figure(comparison, "", caption, panel)
        yield from blocks.warnings(comparison)


def _loads(lines: Mapping[str, Timeline]) -> str:
    states = {line.step.setup.details.get("busy-state", "unknown") for line in lines.values()}
    return f"load: {', '.join(sorted(states))}"


def _flush_figures(line: Timeline) -> tuple[float | None, ...]:
    idle = [i for i in line.intervals("flushes") if i.end <= line.load_start]
    processes, flushes = (line.per_minute(name, line.load_start) for name in ("processes", "flushes"))
    return (
        line.length / 60,
        processes,
        60 * sum(i.value for i in idle) / idle[-1].end if idle else None,
        flushes,
        line.per_minute("flushes", line.warm),
        flushes / processes if flushes is not None and processes else None,
    )


def _flush_table(comparison: Comparison, lines: Mapping[str, Timeline]) -> Table:
    """Each figure is the mean over the steps that are set up like the one in the plot."""
    rows = []
    for group, line in lines.items():
        alike = [s for s in comparison.experiment.groups[group] if s.setup.details == line.step.setup.details]
        columns = zip(*(_flush_figures(Timeline(step)) for step in alike), strict=True)
        known = ([figure for figure in column if figure is not None] for column in columns)
        means = (number(fmean(figures)) if figures else ABSENT for figures in known)
        rows.append((group, *means, paper.FLUSHES.get(group, "")))
    return Table(
        f"Flushes a minute ({comparison.experiment.conditions}). Warm: after the first whole browser round "
        "since the cache came on. A task is a process or a thread; a faster machine makes more of them. "
        f"The paper's load made {paper.PROCESSES_PER_MINUTE} processes a minute",
        ("Group", "Minutes", "Tasks a minute", "Idle", "Whole load", "Warm", "Flushes a task", "Paper"),
        rows,
        range(1, 7),
    )


def allocation(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "The cost of one table of each level. A measure named with-xen adds Xen's part: the type change, "
        "and its IOMMU work. "
        "The paper's 32-bit kernel had no PUD."
    )
    yield from blocks.missing(data, "alloc", "alloc-instructions")
    for comparison in data.of("alloc", "alloc-instructions"):
        yield from blocks.beside_paper(
            comparison, paper.ALLOCATION, "Allocating and freeing, without Xen's part."
        )
        with_xen = [row for row in comparison.rows if row.measure.metric.endswith(".with-xen")]
        yield from blocks.figure(
            comparison, "with-xen", "With Xen's part.", blocks.mean_bars(comparison, with_xen)
        )
        yield from blocks.side_by_side(comparison, paper.ALLOCATION)


def cache_size(data: Data) -> Iterator[Block]:
    yield Paragraph(
        "One pool serves every level, so a cached page has no level; the paper counts them by level. "
        "It gives one count of misses, shown under pre."
    )
    yield from blocks.missing(data, "flush-rate", "idle-shrink")
    for comparison in data.of("flush-rate"):
        lines = {
            group: line for group, line in timelines(comparison).items() if line.miss_share(line.load_start)
        }
        panels = (
            Lines(f"{blocks.where(comparison)}; {group}", "minutes of load", "pages", _size_curves(line))
            for group, line in lines.items()
        )
        yield from blocks.figure(comparison, "cache", "Cached pages, and the cache's tables in use.", *panels)
        if lines:
            yield _size_table(comparison, lines)
    for comparison in data.of("idle-shrink"):
        curves = {
            group: [(time / 60, size / MIB) for time, size in line.points("cached-bytes")]
            for group, line in timelines(comparison).items()
        }
        panel = Lines(blocks.where(comparison), "idle minutes", "cache, MiB", curves)
        yield from blocks.figure(comparison, "", "The cache's size after a burst of processes.", panel)
        yield from blocks.warnings(comparison)


def _size_curves(line: Timeline) -> dict[str, list[Point]]:
    metrics = {
        "cached": "cached-pages",
        **{f"{level.upper()} in use": f"in-use.{level}" for level in _LEVELS},
    }
    return {
        label: [((time - line.load_start) / 60, pages) for time, pages in line.points(metric)]
        for label, metric in metrics.items()
    }


def _misses(share: tuple[float, float] | None) -> str:
    return f"{number(share[0])} of {number(share[1])} ({blocks.percent(*share)})" if share else ABSENT


def _size_table(comparison: Comparison, lines: Mapping[str, Timeline]) -> Table:
    def ours(label: str, cell: Callable[[Timeline], str], *theirs: str) -> list[str]:
        return [label, *map(cell, lines.values()), *(theirs or [""] * len(paper.CACHED_PAGES))]

    def mean(label: str, metric: str, *theirs: str) -> list[str]:
        return ours(label, lambda line: number(line.mean_size(metric)), *theirs)

    def in_use(line: Timeline) -> str:
        return number(sum(line.mean_size(f"in-use.{level}") or 0 for level in _LEVELS))

    def share(line: Timeline) -> str:
        pages = line.mean_size("cached-pages")
        return blocks.percent(
            None if pages is None else pages * PAGE_BYTES, line.value("browser-memory-mean")
        )

    cached = [sum(levels.values()) for levels in paper.CACHED_PAGES.values()]
    by_level = [
        " + ".join(f"{n} {level.upper()}" for level, n in v.items()) for v in paper.CACHED_PAGES.values()
    ]
    rows = [
        mean("Cached pages, mean", "cached-pages", *by_level),
        ours("Tables in use, mean", in_use, *map(number, paper.TABLES_IN_USE.values())),
        *(mean(f"of which {level.upper()}", f"in-use.{level}") for level in _LEVELS),
        ours("Cached pages, peak", lambda line: number(line.value("peak-cached-pages"))),
        ours("Tables in use, peak", lambda line: number(line.value("peak-in-use"))),
        ours(
            "Misses",
            lambda line: _misses(line.miss_share(line.load_start)),
            _misses((paper.MISSES, paper.ALLOCATIONS)),
            "",
        ),
        ours("Misses once warm", lambda line: _misses(line.miss_share(line.warm))),
        ours(
            "Cache over the browser's mean memory",
            share,
            *(blocks.percent(pages * PAGE_BYTES, paper.BROWSER_MB * MIB) for pages in cached),
        ),
    ]
    header = ("", *lines, *(f"Paper: {group}" for group in paper.CACHED_PAGES))
    return Table(
        f"The cache under load ({comparison.experiment.conditions})", header, rows, range(1, len(header))
    )


def saturation(data: Data) -> Iterator[Block]:
    yield from blocks.missing(data, "saturation")
    for comparison in data.of("saturation"):
        panels = (
            Lines(title, "processes a second, reached", unit, _sweep(comparison, metric))
            for metric, title, unit in (
                ("flushes", "IOTLB flushes", "a second"),
                ("flush-wait", "Waiting for them", "us a second"),
                ("io-latency", "Disk read latency", "us"),
            )
        )
        caption = f"{blocks.where(comparison)}. The process rate rises until the machine can make no more."
        if comparison.experiment.emulated:
            caption += (
                " An emulated flush is nearly free, so only hardware can give the wait and the latency."
            )
        yield from blocks.figure(comparison, "", caption, *panels)
        yield from blocks.warnings(comparison)


def _sweep(comparison: Comparison, metric: str) -> dict[str, list[Point]]:
    """A metric against the process rate that each group reached, in order of the rate asked for."""
    rows = {(row.measure.metric, row.measure.load): row for row in comparison.rows}
    loads = sorted(
        load for name, load in rows if name == metric and load is not None and ("processes", load) in rows
    )
    pairs = [(rows["processes", load].summaries, rows[metric, load].summaries) for load in loads]
    return {
        group: [(x[group].mean, y[group].mean) for x, y in pairs if group in x and group in y]
        for group in comparison.experiment.groups
    }

# SPDX-License-Identifier: GPL-2.0-only
"""The paper's micro benchmarks besides the flush rate: allocation, the cache's size, and saturation."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from statistics import fmean

from pibooster.host.ptcache import PAGE_BYTES
from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.tables import Table, number
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.report.document.blocks import Block, Note, Paragraph
from pibooster_bench.report.document.panels import Lines, Point
from pibooster_bench.report.sections.common import default_view, exhibits, paper
from pibooster_bench.report.sections.common.data import known_mean, only, repeats_of, timelines
from pibooster_bench.results import Kind

MIB = 1 << 20
_LEVELS = ("pgd", "pud", "pmd", "pte")


def allocation(comparison: Comparison) -> Iterator[Block]:
    yield from default_view.summary(comparison)
    yield from exhibits.beside_paper(comparison, paper.ALLOCATION, "Without Xen's part.")
    with_xen = [row for row in comparison.rows if row.measure.metric.endswith(".with-xen")]
    panel = exhibits.mean_bars(comparison, with_xen)
    yield from exhibits.figure(comparison, "with-xen", "With Xen's part.", panel)
    yield from exhibits.side_by_side(comparison)


def cache_size(comparison: Comparison) -> Iterator[Block]:
    lines = {group: line for group, line in timelines(comparison).items() if line.miss_share(line.load_start)}
    panels = (Lines(group, "minutes of load", "pages", _size_curves(line)) for group, line in lines.items())
    caption = "Cached pages, and the cache's tables in use, in one run of each group."
    yield from exhibits.figure(comparison, "cache", caption, *panels)
    if lines:
        yield _size_table(comparison, lines)
        yield Note(
            "One pool serves every level, so a cached page has no level; the paper's counts by level are "
            "added up. It gives one count of misses, shown under pre."
        )


def idle_shrink(comparison: Comparison) -> Iterator[Block]:
    def curve(line: Timeline) -> list[tuple[float, float]]:
        return [(time / 60, size / MIB) for time, size in line.points("cached-bytes")]

    lines = timelines(comparison)
    curves = {group: curve(line) for group, line in lines.items()}
    for group, line in lines.items():
        if ends := [
            (*points[0], *points[-1]) for points in map(curve, repeats_of(comparison, line)) if points
        ]:
            _, first, minutes, last = map(fmean, zip(*ends, strict=True))
            yield Paragraph(
                f"In {number(minutes, 2)} idle minutes, the cache ({group}) goes from {number(first, 3)} "
                f"to {number(last, 2)} MiB."
            )
    panel = Lines("The cache's size", "idle minutes", "MiB", curves)
    yield from exhibits.figure(comparison, "", "The cache's size after a burst of processes.", panel)


def _size_curves(line: Timeline) -> dict[str, list[Point]]:
    metrics = {
        "cached": "cached-pages",
        **{f"{level.upper()} in use": f"in-use.{level}" for level in _LEVELS},
    }
    return {
        label: [((time - line.load_start) / 60, pages) for time, pages in line.points(metric)]
        for label, metric in metrics.items()
    }


def _percent(part: float | None, whole: float | None) -> float | None:
    return 100 * part / whole if part is not None and whole else None


def _misses(share: tuple[float, float] | None) -> float | None:
    return _percent(*(share or (None, None)))


def _size_table(comparison: Comparison, lines: Mapping[str, Timeline]) -> Table:
    """Each figure is the mean of a group's boots."""

    def ours(label: str, figure: Callable[[Timeline], float | None], *theirs: float) -> list[str]:
        means = (known_mean(map(figure, repeats_of(comparison, line))) for line in lines.values())
        cells = [number(value, 3) if label.endswith("%") else number(value) for value in (*means, *theirs)]
        return [label, *cells, *[""] * (len(paper.CACHED_PAGES) - len(theirs))]

    def mean(label: str, metric: str, *theirs: float) -> list[str]:
        return ours(label, lambda line: line.mean_size(metric), *theirs)

    def in_use(line: Timeline) -> float:
        return sum(line.mean_size(f"in-use.{level}") or 0 for level in _LEVELS)

    def allocations(line: Timeline) -> float | None:
        return (line.miss_share(line.load_start) or (0, None))[1]

    def share(line: Timeline) -> float | None:
        pages = line.mean_size("cached-pages")
        return _percent(None if pages is None else pages * PAGE_BYTES, line.value("browser-memory-mean"))

    cached = [sum(levels.values()) for levels in paper.CACHED_PAGES.values()]
    missed = 100 * paper.MISSES / paper.ALLOCATIONS
    rows = [
        mean("Cached pages, mean", "cached-pages", *cached),
        ours("Tables in use, mean", in_use, *paper.TABLES_IN_USE.values()),
        *(mean(f"of which {level.upper()}", f"in-use.{level}") for level in _LEVELS),
        ours("Cached pages, peak", lambda line: line.value("peak-cached-pages")),
        ours("Tables in use, peak", lambda line: line.value("peak-in-use")),
        ours("Allocations", allocations, paper.ALLOCATIONS),
        ours("Misses, %", lambda line: _misses(line.miss_share(line.load_start)), missed),
        ours("Misses once warm, %", lambda line: _misses(line.miss_share(line.warm))),
        ours(
            "Cache over the browser's mean memory, %",
            share,
            *(100 * pages * PAGE_BYTES / (paper.BROWSER_MB * MIB) for pages in cached),
        ),
    ]
    header = ("Measure", *lines, *(f"Paper: {group}" for group in paper.CACHED_PAGES))
    emulated = ", emulated" if comparison.experiment.emulated else ""
    caption = f"{comparison.experiment.title}. The cache under load{emulated}"
    return Table(caption, header, rows, range(1, len(header)))


def saturation(comparison: Comparison) -> Iterator[Block]:
    yield from default_view.summary(only(comparison, comparison.rows_of(Kind.EVENTS)))
    microseconds = "emulated us" if comparison.experiment.emulated else "us"
    panels = (
        _sweep(comparison, "flushes", "IOTLB flushes", "a second"),
        _sweep(comparison, "flush-wait", "Waiting for them", f"{microseconds} a second"),
        _sweep(comparison, "io-latency", "Disk read latency", microseconds),
    )
    caption = "The process rate rises until the machine can make no more. A load is the rate asked for."
    if comparison.experiment.emulated:
        caption += " An emulated flush is nearly free, so only hardware can give the wait and the latency."
    yield from exhibits.figure(comparison, "", caption, *panels)
    yield from exhibits.side_by_side(comparison)


def _sweep(comparison: Comparison, metric: str, title: str, unit: str) -> Lines:
    """A metric against the process rate that each group reached, in order of the rate asked for."""
    rows = {(row.measure.metric, row.measure.load): row for row in comparison.rows}
    loads = sorted(
        load for name, load in rows if name == metric and load is not None and ("processes", load) in rows
    )
    pairs = [(rows["processes", load].summaries, rows[metric, load].summaries) for load in loads]
    points = {
        group: [(x[group].mean, exhibits.mean_bar(y[group])) for x, y in pairs if group in x and group in y]
        for group in comparison.experiment.groups
    }
    return Lines.through(title, "processes a second", unit, points)

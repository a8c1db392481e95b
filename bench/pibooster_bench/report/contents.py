# SPDX-License-Identifier: GPL-2.0-only
"""The report's outline: the answer, the paper's figures beside it, and then each suite that has data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report import (
    anysuite,
    beside,
    blocks,
    flushes,
    forks,
    lead,
    macro,
    measure,
    micro,
    overview,
    records,
)
from pibooster_bench.report.data import FORKCOST, Data, unlike_paper
from pibooster_bench.report.document import Block, Figure, Paragraph, Report, Section
from pibooster_bench.suites import side_by_side
from pibooster_bench.suites.catalog import CATALOG
from pibooster_bench.suites.measure import NAME as MEASURE

View = Callable[[Comparison], Iterable[Block]]
_TWIN = "-instructions"
#: Of a suite with more experiments than this, only the first is open.
_MOST_OPEN = 2


class Topic(NamedTuple):
    """A section. A suite's twin, which counts instructions, goes with it."""

    title: str
    views: Mapping[str, View]
    introduction: str = ""


def _plain(*suites: str) -> dict[str, View]:
    return dict.fromkeys(suites, anysuite.everything)


#: A suite that is not named here gets a section of its own, with what `anysuite` makes of it.
_TOPICS = (
    Topic("Your command", {MEASURE: measure.own_command}),
    Topic("IOTLB flushes", {flushes.SUITE: flushes.flush_rate, "switch": flushes.switch}),
    Topic(
        "Fork and exec", {FORKCOST: forks.fork_cost}, "The cost of one operation. Native Linux is the limit."
    ),
    Topic(
        "Memory operations",
        {"memcost": forks.fork_cost},
        "The cost of one operation, with native Linux beside it.",
    ),
    Topic(
        "The price of a strict Dom0",
        {**_plain("guest-io", "domains"), "virtual-io": macro.virtual_io},
        "What a strict Dom0 costs its guests' disk and network, their start and end, and ballooning. Xen's "
        "default, a relaxed Dom0, has no DMA protection.",
    ),
    Topic(
        "A large host",
        _plain("cache-scaling"),
        "The cache's work for each table as a guest gets more vCPUs, and in a restore as its memory grows.",
    ),
    Topic(
        "Allocating a table",
        {"alloc": micro.allocation},
        "The cost of one table of each level. A measure named with-xen adds Xen's part: the type change, and "
        "its IOMMU work. The paper's 32-bit kernel had no PUD.",
    ),
    Topic("The cache's size", {flushes.SUITE: micro.cache_size, "idle-shrink": micro.idle_shrink}),
    Topic("Saturation", {"saturation": micro.saturation}),
    Topic(
        "Side by side",
        _plain(side_by_side.NAME),
        "Stock and patched ran at the same time, under the same loads.",
    ),
    Topic("lmbench", {"lmbench": macro.lmbench}),
    Topic("SPEC CPU", _plain("spec-cpu2006", "spec-cpu2017")),
    Topic("CPU-bound programs", _plain("debian-cpu"), "Free programs. This is not SPEC, and has no score."),
    Topic("Network and disk", _plain("netperf", "fio")),
    Topic("Applications", _plain("web", "compile", "appel-li")),
)


def build_report(data: Data) -> Report:
    first = lead.lead(data)
    parts = [
        ("Beside the paper", beside.beside_the_paper(data)),
        ("All suites at a glance", overview.at_a_glance(data, chart=not lead.shows_overview(first, data))),
        *((topic.title, _topic(data, topic)) for topic in (*_TOPICS, *_other_topics(data))),
        ("Method", records.method(data)),
        ("Runs", records.runs(data)),
    ]
    return Report(
        "PiBooster benchmark report",
        replace(first, blocks=[*first.blocks, *records.gaps(data)]),
        [Section(title, content) for title, part in parts if (content := list(part))],
        [("measures", records.all_measures(data)), ("samples", records.all_samples(data))],
    )


def _other_topics(data: Data) -> Iterator[Topic]:
    known = {suite for topic in _TOPICS for suite in topic.views}
    for suite in dict.fromkeys(c.experiment.suite.removesuffix(_TWIN) for c in data.comparisons):
        if suite not in known:
            summary = CATALOG[suite].summary if suite in CATALOG else ""
            yield Topic(suite, _plain(suite), summary and f"{summary[0].upper()}{summary[1:]}.")


def _topic(data: Data, topic: Topic) -> Iterator[Block]:
    sections = []
    for suite, view in topic.views.items():
        counted, timed = (sorted(data.of(name), key=unlike_paper) for name in (suite + _TWIN, suite))
        # Emulated time says little, so it follows the instructions, and is folded away.
        minor = [each for each in timed if counted and each.experiment.emulated]
        major = [*(each for each in timed if each not in minor), *counted]
        for index, comparison in enumerate([*major, *minor]):
            if content := _view(comparison, view):
                title = comparison.experiment.title + (", in emulated time" if comparison in minor else "")
                folded = comparison in minor or (index > 0 and len(major) > _MOST_OPEN)
                sections.append(Section(title, content, folded))
    if sections and topic.introduction:
        yield Paragraph(topic.introduction)
    if sections:
        yield from records.glossary(data.of(*(suite + end for suite in topic.views for end in ("", _TWIN))))
    for section in sections:
        yield from section.blocks if section.title == topic.title else [section]


def _view(comparison: Comparison, view: View) -> list[Block]:
    content = list(view(comparison))
    if view is micro.cache_size:  # a second look at a suite that is shown elsewhere
        return content
    if not any(isinstance(block, Figure) for block in content):  # not the measures that it expects
        content = list(anysuite.everything(comparison))
    return [*content, *blocks.warnings(comparison)]

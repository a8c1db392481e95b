# SPDX-License-Identifier: GPL-2.0-only
"""The report's outline: the answer, the paper's figures beside it, and then each suite that has data."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.report.document.blocks import Block, Figure, Lead, Paragraph, Report, Section
from pibooster_bench.report.sections import (
    appendix,
    flush_rate,
    fork_cost,
    macro_suites,
    micro_suites,
    opening,
    overview,
    own_command,
    paper_comparison,
)
from pibooster_bench.report.sections.common import default_view, exhibits
from pibooster_bench.report.sections.common.data import Data, unlike_paper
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
    return dict.fromkeys(suites, default_view.everything)


#: A suite that is not named here gets a section of its own, with what `default_view` makes of it.
_TOPICS = (
    Topic("Your command", {MEASURE: own_command.own_command}),
    Topic("IOTLB flushes", {flush_rate.SUITE: flush_rate.flush_rate, "switch": flush_rate.switch}),
    Topic(
        "Fork and exec",
        {fork_cost.SUITE: fork_cost.fork_cost},
        "The cost of one operation. Native Linux is the limit.",
    ),
    Topic(
        "Memory operations",
        {"memcost": fork_cost.fork_cost},
        "The cost of one operation, with native Linux beside it.",
    ),
    Topic(
        "TLB shootdowns",
        {"shootdowns": fork_cost.hardware_events},
        "On two CPUs. Each shootdown interrupts the other CPU, and the sender waits for it. A larger domain "
        "interrupts more CPUs each time.",
    ),
    Topic(
        "Real programs",
        {"programs": fork_cost.programs, "programs-shootdowns": fork_cost.hardware_events},
        "A parallel build, Redis saving under writes, and a shell script. The resident size is the peak of "
        "the largest process.",
    ),
    Topic(
        "The price of a strict Dom0",
        {**_plain("guest-io", "domains"), "virtual-io": macro_suites.virtual_io},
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
        {"alloc": micro_suites.allocation},
        "The cost of one table of each level. A measure named with-xen adds Xen's part: the type change, and "
        "its IOMMU work. The paper's 32-bit kernel had no PUD.",
    ),
    Topic(
        "The cache's size",
        {flush_rate.SUITE: micro_suites.cache_size, "idle-shrink": micro_suites.idle_shrink},
    ),
    Topic("Saturation", {"saturation": micro_suites.saturation}),
    Topic(
        "Side by side",
        _plain(side_by_side.NAME),
        "Stock and patched ran at the same time, under the same loads.",
    ),
    Topic("lmbench", {"lmbench": macro_suites.lmbench}),
    Topic("SPEC CPU", _plain("spec-cpu2006", "spec-cpu2017")),
    Topic("CPU-bound programs", _plain("debian-cpu"), "Free programs. This is not SPEC, and has no score."),
    Topic("Network and disk", _plain("netperf", "fio")),
    Topic("Applications", _plain("web", "compile", "appel-li")),
)


def build_report(data: Data) -> Report:
    first = opening.lead(data)
    parts = [
        ("Beside the paper", paper_comparison.beside_the_paper(data)),
        ("All suites at a glance", overview.at_a_glance(data, chart=not opening.shows_overview(first, data))),
        *((topic.title, _topic(data, topic, first)) for topic in (*_TOPICS, *_other_topics(data))),
        ("Method", appendix.method(data)),
        ("Runs", appendix.runs(data)),
    ]
    return Report(
        "PiBooster benchmark report",
        replace(first, blocks=[*first.blocks, *appendix.gaps(data)]),
        [Section(title, content) for title, part in parts if (content := list(part))],
        [("measures", appendix.all_measures(data)), ("samples", appendix.all_samples(data))],
    )


def _other_topics(data: Data) -> Iterator[Topic]:
    known = {suite for topic in _TOPICS for suite in topic.views}
    for suite in dict.fromkeys(c.experiment.suite.removesuffix(_TWIN) for c in data.comparisons):
        if suite not in known:
            summary = CATALOG[suite].summary if suite in CATALOG else ""
            yield Topic(suite, _plain(suite), summary and f"{summary[0].upper()}{summary[1:]}.")


def _topic(data: Data, topic: Topic, first: Lead) -> Iterator[Block]:
    sections = []
    for suite, view in topic.views.items():
        counted, timed = (sorted(data.of(name), key=unlike_paper) for name in (suite + _TWIN, suite))
        # Emulated time says little, so it follows the instructions, and is folded away.
        minor = [each for each in timed if counted and each.experiment.emulated]
        major = [*(each for each in timed if each not in minor), *counted]
        for index, comparison in enumerate([*major, *minor]):
            if content := [block for block in _view(comparison, view) if not first.shows(block)]:
                title = comparison.experiment.title + (", in emulated time" if comparison in minor else "")
                folded = comparison in minor or (index > 0 and len(major) > _MOST_OPEN and suite != MEASURE)
                sections.append(Section(title, content, folded))
    if sections and topic.introduction:
        yield Paragraph(topic.introduction)
    if sections:
        yield from appendix.glossary(data.of(*(suite + end for suite in topic.views for end in ("", _TWIN))))
    for section in sections:
        yield from section.blocks if section.title == topic.title else [section]


def _view(comparison: Comparison, view: View) -> list[Block]:
    content = list(view(comparison))
    if view is micro_suites.cache_size:  # a second look at a suite that is shown elsewhere
        return content
    if not any(isinstance(block, Figure) for block in content):  # not the measures that it expects
        content = list(default_view.everything(comparison))
    return [*content, *exhibits.warnings(comparison)]

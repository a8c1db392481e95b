# SPDX-License-Identifier: GPL-2.0-only
"""The report's outline, and the sections that hold for any suite."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pibooster_bench.analysis.tables import ABSENT, INTERVAL, Table, comparison_tables
from pibooster_bench.report import blocks, forks, macro, measure, micro, paper, targets
from pibooster_bench.report.data import Data, timelines
from pibooster_bench.report.document import Block, Notice, Paragraph, Section
from pibooster_bench.report.plots import Lines
from pibooster_bench.results import Run, Step
from pibooster_bench.results.groups import BASELINE_DETAIL, GROUPS
from pibooster_bench.suites.catalog import CATALOG
from pibooster_bench.suites.measure import NAME as MEASURE

_MOST_ERROR_CHARACTERS = 300


def build_report(runs: Sequence[Run]) -> Section:
    data = Data(runs)
    parts = {
        "Your command": measure.own_commands,
        "Targets": _targets,
        "IOTLB flushes": micro.flush_rate,
        "Allocating a table": micro.allocation,
        "The cache's size": micro.cache_size,
        "Saturation": micro.saturation,
        "lmbench": macro.lmbench,
        "CPU-bound programs": macro.cpu,
        "Network and disk": macro.network_and_disk,
        "Applications": macro.applications,
        "The price of a strict Dom0": macro.virtual_io,
        "Fork and exec": forks.fork_cost,
        "Other suites": _other_suites,
        "Runs": _runs,
    }
    if _only_commands(data):
        parts = {title: parts[title] for title in ("Your command", "Runs")}
    sections = [Section(title, content) for title, part in parts.items() if (content := list(part(data)))]
    return Section("PiBooster benchmark report", [*_introduction(data), *sections])


def _only_commands(data: Data) -> bool:
    """The runs are all `pibooster measure`'s, to which the paper and the project's targets don't apply."""
    return bool(data.comparisons) and data.of(MEASURE) == data.comparisons


def _introduction(data: Data) -> Iterator[Block]:
    beside = (
        f"Our measurements beside those of Zhang and Cheng's paper (arXiv 1910.09277), which used "
        f"{paper.PLATFORM}. "
    )
    yield Paragraph(
        f"{'' if _only_commands(data) else beside}A mean's ± and a ratio's brackets are the {INTERVAL}. "
        "One sample has none, and supports no verdict. Where a group was booted only once, its interval "
        "leaves out the variation between boots."
    )
    steps = [step for run in data.runs for step in run.steps]
    if emulated := sum(step.setup.emulated for step in steps):
        yield Notice(
            f"{'All' if emulated == len(steps) else 'Some'} of these figures come from an emulator. "
            "Event counts carry over to hardware and instruction counts roughly; emulated wall time does not."
        )
    if not _only_commands(data):
        yield from blocks.missing(data, *CATALOG)
    if failed := sum(len(run.failures) for run in data.runs):
        yield Notice(f"Steps that failed, and are listed under Runs: {failed}.")
    # On a host, `measure` gives its groups another meaning, which its own table names.
    usual = [step for step in steps if BASELINE_DETAIL not in step.setup.details]
    if names := [name for name in GROUPS if any(step.key.group == name for step in usual)]:
        yield Table("", ("Group", "What runs"), [(name, GROUPS[name].summary) for name in names])


def _targets(data: Data) -> Iterator[Block]:
    for title, group in (
        ("The cache", targets.CACHE_TARGETS),
        ("Fork and exec, required", targets.FORK_TARGETS),
        ("Fork and exec, further aims", targets.FORK_AIMS),
    ):
        rows = [
            ("" if index else target.text, finding.where, finding.evidence, finding.status)
            for target in group
            for index, finding in enumerate(target.findings(data))
        ]
        counts = Counter(row[-1] for row in rows)
        tally = ", ".join(f"{counts[status]} {status}" for status in targets.Outcome if counts[status])
        yield Table(f"{title}: {tally}", ("Target", "Where", "Measured", "Status"), rows)


def _other_suites(data: Data) -> Iterator[Block]:
    """Suites that this release doesn't know, such as those of a later one."""
    for comparison in data.comparisons:
        if comparison.experiment.suite in (*CATALOG, MEASURE):
            continue
        lines = timelines(comparison)
        for index, row in enumerate(row for row in comparison.rows if row.measure.series):
            curves = {group: line.points(row.measure.metric) for group, line in lines.items()}
            panel = Lines(blocks.where(comparison), "seconds", row.measure.unit.removesuffix("/min"), curves)
            caption = f"{comparison.experiment.suite}: {row.measure.metric}"
            yield from blocks.figure(comparison, str(index + 1), caption, panel)
        yield from blocks.side_by_side(comparison)


def _runs(data: Data) -> Iterator[Block]:
    rows = []
    for run in data.runs:
        planned = run.plan.get("steps")
        suites = ", ".join(sorted({step.key.suite for step in run.steps}))
        total = str(len(planned)) if isinstance(planned, list) else ABSENT
        rows.append((run.name, run.created, run.profile, str(len(run.steps)), total, suites))
    yield Table("", ("Run", "Started", "Profile", "Steps finished", "Planned", "Suites"), rows, (3, 4))
    for run in data.runs:
        for key, reason in run.failures.items():
            yield Notice(f"{run.name}: {key.label} failed: {reason[:_MOST_ERROR_CHARACTERS]}")
    software = dict.fromkeys(
        (s.machine, s.xen_version, s.xen_patch_hash, s.linux_version, s.linux_patch_hash)
        for run in data.runs
        for s in (step.setup for step in run.steps)
    )
    yield Table("What was measured", ("Machine", "Xen", "Patches", "Linux", "Patches"), list(software))
    for comparison in data.comparisons:
        content = [*comparison_tables(comparison), _setups(comparison.experiment.steps)]
        yield Section(f"{comparison.experiment.title}: every measure, and the set-up", content, folded=True)


def _setups(steps: Sequence[Step]) -> Table:
    """Each fact once, with the groups for which it holds unless it holds for all."""
    holders: dict[str, dict[str, dict[str, None]]] = {}
    for step in steps:
        facts = asdict(step.setup)
        details = facts.pop("details")
        for name, value in (details | facts).items():
            if value != "":
                holders.setdefault(name, {}).setdefault(str(value), {})[step.key.group] = None
    everyone = {step.key.group for step in steps}
    rows = [
        ("" if index else name, "all" if groups.keys() == everyone else ", ".join(groups), value)
        for name in sorted(holders)
        for index, (value, groups) in enumerate(holders[name].items())
    ]
    return Table("Set-up", ("Fact", "Groups", "Value"), rows)

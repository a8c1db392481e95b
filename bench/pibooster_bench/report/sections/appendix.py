# SPDX-License-Identifier: GPL-2.0-only
"""What stands behind the figures: the method, the runs, their set-ups, and every measure and sample."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import asdict

from pibooster_bench.analysis.compare import Comparison
from pibooster_bench.analysis.tables import INTERVAL, Table, comparison_tables, mean_text, number, ratio_text
from pibooster_bench.report.document.blocks import Block, Glossary, Notice, Paragraph, Section
from pibooster_bench.report.sections.common.data import Data, is_imported
from pibooster_bench.results import Group, Step
from pibooster_bench.results.groups import BASELINE_DETAIL, GROUPS

_MOST_ERROR_CHARACTERS = 300


def method(data: Data) -> Iterator[Block]:
    if not data.comparisons:
        return
    yield Paragraph(
        f"A mean's ± and a ratio's brackets are the {INTERVAL}. One sample has none, and supports no "
        "verdict. Where a group ran only once, its interval leaves out the variation between boots. "
        "A geometric mean is a cost: throughputs are inverted, and below 1 is better."
    )
    steps = [step for run in data.runs for step in run.steps]
    if emulated := sum(step.setup.emulated for step in steps):
        yield Paragraph(
            f"{'All' if emulated == len(steps) else 'Some'} of these figures come from an emulator. "
            "Event counts carry over to hardware and instruction counts roughly; emulated wall time does not."
        )
    if groups := _meanings(steps):
        yield Glossary(groups)


def glossary(comparisons: Sequence[Comparison]) -> Iterator[Block]:
    """What a section's groups are, unless their names say it."""
    groups = _meanings([step for comparison in comparisons for step in comparison.experiment.steps])
    if groups.keys() - {Group.BASELINE, Group.PATCHED}:
        yield Glossary(groups)


def _meanings(steps: Sequence[Step]) -> dict[str, str]:
    # On a host, `measure` gives its groups another meaning, which its own table names.
    usual = {s.key.group for s in steps if BASELINE_DETAIL not in s.setup.details and not is_imported(s)}
    return {name: spec.summary for name, spec in GROUPS.items() if name in usual}


def runs(data: Data) -> Iterator[Block]:
    rows = []
    for run in data.runs:
        planned = run.plan.get("steps")
        suites = ", ".join(sorted({step.key.suite for step in run.steps}))
        counts = number(len(run.steps)), number(len(planned) if isinstance(planned, list) else None)
        rows.append((run.name, run.created, run.profile, *counts, suites))
    yield Table(
        "The runs", ("Run", "Started", "Profile", "Steps finished", "Planned", "Suites"), rows, (3, 4)
    )
    for run in data.runs:
        for key, reason in run.failures.items():
            yield Notice(f"{run.name}: {key.label} failed: {reason[:_MOST_ERROR_CHARACTERS]}")
    software = dict.fromkeys(
        (s.machine, s.xen_version, s.xen_patch_hash, s.linux_version, s.linux_patch_hash)
        for run in data.runs
        for s in (step.setup for step in run.steps)
    )
    if known := [row for row in software if any(row)]:
        yield Table(
            "What was measured", ("Machine", "Xen", "Xen's patches", "Linux", "Linux's patches"), known
        )
    for comparison in data.comparisons:
        content = [*comparison_tables(comparison), _setups(comparison.experiment.steps)]
        title = f"{comparison.experiment.title}: every measure, and the set-up"
        yield Section(title, content, folded=True, appendix=True)


def gaps(data: Data) -> Iterator[Block]:
    """What a reader of the first screen must know is missing."""
    if failed := sum(len(run.failures) for run in data.runs):
        yield Notice(f"Steps that failed, and are listed under Runs: {failed}.")
    plans = [(run, planned) for run in data.runs if isinstance(planned := run.plan.get("steps"), list)]
    if left := sum(max(0, len(planned) - len(run.steps) - len(run.failures)) for run, planned in plans):
        yield Notice(f"Steps that were planned and have not run: {left}.")


def _setups(steps: Sequence[Step]) -> Table:
    """Each fact once, with the groups for which it holds unless it holds for all."""
    holders: dict[str, dict[str, dict[str, None]]] = {}
    for step in steps:
        facts = asdict(step.setup)
        details = facts.pop("details")
        if is_imported(step):
            facts = {}  # the file says none of them
        for name, value in (*details.items(), *facts.items()):
            if value != "":
                holders.setdefault(name, {}).setdefault(str(value), {})[step.key.group] = None
    everyone = {step.key.group for step in steps}
    rows = [
        ("" if index else name, "all" if groups.keys() == everyone else ", ".join(groups), value)
        for name in sorted(holders)
        for index, (value, groups) in enumerate(holders[name].items())
    ]
    return Table("Set-up", ("Fact", "Groups", "Value"), rows)


def _platform(steps: Sequence[Step]) -> str:
    if any(step.setup.emulated for step in steps):
        return "emulated"
    return "unknown" if any(map(is_imported, steps)) else "host"


def all_measures(data: Data) -> Table:
    header = "suite domain scenario platform metric load unit kind better group n mean baseline ratio verdict"
    commands = any(comparison.experiment.command for comparison in data.comparisons)
    servers = any(comparison.experiment.server for comparison in data.comparisons)
    rows = [
        (
            *(experiment.suite, experiment.domain, experiment.scenario, _platform(experiment.groups[group])),
            *(measure.metric, number(measure.load), measure.unit, measure.kind, measure.better),
            *(group, number(summary.count), mean_text(summary)),
            *(comparison.baseline, ratio_text(ratio), ratio.verdict if ratio else ""),
            *[experiment.command] * commands,
            *[experiment.server] * servers,
        )
        for comparison in data.comparisons
        for experiment in [comparison.experiment]
        for row in comparison.rows
        for group, summary in row.summaries.items()
        for measure, ratio in [(row.measure, row.ratios.get(group))]
    ]
    columns = header.split() + ["command"] * commands + ["server"] * servers
    return Table("Every measure's mean and ratio in every group", columns, rows)


def all_samples(data: Data) -> Table:
    header = "run suite domain scenario platform group repeat metric load time value unit kind better"
    rows = [
        (
            *(run.name, step.key.suite, step.key.domain, step.key.scenario, _platform([step])),
            *(step.key.group, number(step.key.repeat), sample.metric),
            *map(number, (sample.load, sample.time, sample.value)),
            *(sample.unit, sample.kind, sample.better),
        )
        for run in data.runs
        for step in run.steps
        for sample in step.samples
    ]
    return Table("Every raw sample, with the points of the curves", header.split(), rows)

# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster run`: stock and patched side by side, under the same loads."""

from __future__ import annotations

import argparse
from collections.abc import Sequence

from pibooster.arguments import positive_int
from pibooster.build.releases import DEFAULT_LINUX, DEFAULT_XEN, LINUX_SUITES, XEN_SUITES
from pibooster.console import note, warn
from pibooster_bench.analysis.compare import Comparison, compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.analysis.tables import ABSENT, Table, as_text, number
from pibooster_bench.analysis.timeline import Timeline
from pibooster_bench.commands import options
from pibooster_bench.commands.outputs import save_plot
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.folder import RUNS_DIR, RunWriter, load_run, new_run_path
from pibooster_bench.running.forecast import in_words, side_by_side_seconds
from pibooster_bench.running.plan import plan_for
from pibooster_bench.running.runner import Runner
from pibooster_bench.suites import side_by_side

PLOT = "flush-rate.svg"

_CAPTIONS = {
    Kind.EVENTS: "IOTLB flushes, counted by QEMU's trace",
    Kind.WALL_TIME: "lmbench, in emulated microseconds: noisy, and not hardware time",
}


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs two emulated machines at once, and wants two idle CPUs and 8 GiB of memory."
    add = parser.add_argument
    add("--xen-release", choices=XEN_SUITES, default=DEFAULT_XEN, help="default: %(default)s")
    add("--linux-release", choices=LINUX_SUITES, help=f"default: {DEFAULT_LINUX}")
    add(
        "--rounds",
        type=positive_int,
        default=2,
        metavar="N",
        help="times to start Firefox (default: %(default)s)",
    )
    add("--tabs", type=positive_int, default=3, metavar="N", help="tabs in each round (default: %(default)s)")
    options.add_output_option(add)
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    folder = args.output or new_run_path(RUNS_DIR, side_by_side.NAME)
    machine = LabMachine(xen_release=args.xen_release, linux_release=args.linux_release)
    with RunWriter.create(folder, profile=side_by_side.NAME) as writer:
        duration = in_words(side_by_side_seconds(args.rounds, args.tabs))
        note(f"This takes roughly {duration} on two idle cores, once Xen and Linux are built")
        for suite in side_by_side.suites(args.rounds, args.tabs):
            note(f"Stock and patched side by side: {suite.summary}")
            plan, catalog = plan_for(suite, machine), {suite.name: suite}
            Runner(plan, catalog, machine, writer, note, side_by_side=True, stop_at_failure=True).run()

    run = load_run(folder)
    comparisons = [compare(experiment) for experiment in experiments([run])]
    for kind in _CAPTIONS:
        print(f"\n{as_text(_table(comparisons, kind))}")
    print(flush=True)
    if save_plot(folder / PLOT, lambda: _plot(comparisons)):
        print(f"Flush rate over time: {folder / PLOT}")
    print(f"Raw samples: {folder}")
    problems = [problem for step in run.steps for problem in step.notes]
    for problem in problems:
        warn(problem)
    return 1 if problems else 0


def _table(comparisons: Sequence[Comparison], kind: Kind) -> Table:
    rows = []
    for comparison in comparisons:
        for row in comparison.rows_of(kind):
            if not row.measure.series:
                old, new = (row.summaries[group].mean for group in (Group.BASELINE, Group.PATCHED))
                digits = 2 if kind is Kind.EVENTS else 0
                change = f"{new / old - 1:+.{digits}%}" if old else ABSENT
                rows.append(
                    (comparison.experiment.place, row.measure.metric, number(old), number(new), change)
                )
    return Table(_CAPTIONS[kind], ("Domain", "Load", "Stock", "Patched", "Change"), rows, numeric=(2, 3, 4))


def _plot(comparisons: Sequence[Comparison]) -> bytes:
    from pibooster_bench.report.outputs import plots

    panels = []
    for comparison in comparisons:
        lines = {group: Timeline(step) for group, (step,) in comparison.experiment.groups.items()}
        curves = {group: line.points(side_by_side.RATE) for group, line in lines.items()}
        title, marks = f"{comparison.experiment.place}, emulated", lines[Group.BASELINE].markers
        panels.append(plots.Lines(title, "seconds", "IOTLB flushes a second", curves, marks))
    return plots.draw(*panels)

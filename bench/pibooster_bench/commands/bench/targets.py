# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench targets`: whether a ported or reconfigured build gains what the release does."""

import argparse
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from pibooster.console import warn
from pibooster_bench.analysis.compare import compare
from pibooster_bench.analysis.dataset import experiments, load_folders
from pibooster_bench.analysis.tables import Table, as_text, printable
from pibooster_bench.commands.bench import inputs
from pibooster_bench.suites import side_by_side
from pibooster_bench.suites.catalog import CATALOG
from pibooster_bench.targets.judge import Status, judge
from pibooster_bench.targets.limits import RELEASE, Limit, read_limits


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit status: 0 every limit is measured and met, 1 otherwise, 2 bad usage"
    add = parser.add_argument
    add("runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs")
    add("--limits", type=Path, default=RELEASE, metavar="FILE", help="your own, in place of the release's")
    add("--suite", action="append", metavar="NAME", help="only this suite's limits; may be repeated")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    limits = read_limits(args.limits)
    suites = list(dict.fromkeys(limit.suite for limit in limits))
    inputs.require_known("suite with limits", args.suite or [], suites)
    suites = args.suite or suites
    comparisons = [compare(each) for each in experiments(load_folders(args.runs)) if each.suite in suites]
    judged = [(limit, judge(limit, comparisons)) for limit in limits if limit.suite in suites]

    rows = defaultdict(list)
    for limit, (status, evidence) in judged:
        rows[f"{limit.suite} ({limit.domain}, {limit.scenario})"].append((status, limit.text, evidence))
    for title, lines in rows.items():
        print(as_text(Table(title, ("Status", "Limit", "Measured"), lines)), end="\n\n")
    counts = Counter(judgement.status for _, judgement in judged)
    emulated = " Measured in an emulator." * any(each.experiment.emulated for each in comparisons)
    print(f"Limits: {', '.join(f'{counts[each]} {each}' for each in Status if counts[each])}.{emulated}")
    for command in _commands([limit for limit, (status, _) in judged if status is Status.NOT_MEASURED]):
        print(printable(f"To measure what is missing: {command}"))
    for each in comparisons:
        for warning in each.warnings:
            warn(printable(f"{each.experiment.title}: {warning}"))
    return 0 if counts[Status.MET] == len(judged) else 1


def _commands(missing: Sequence[Limit]) -> Iterator[str]:
    if any(limit.suite == side_by_side.NAME for limit in missing):
        yield "pibooster run"
    suites: dict[str, dict[str, None]] = defaultdict(dict)
    for limit in missing:
        if limit.suite in CATALOG:
            suites[f"--domain {limit.domain} --scenario {limit.scenario}"][limit.suite] = None
    for place, names in suites.items():
        yield f"pibooster bench run --suite {','.join(names)} {place}"

# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench targets`: the project's own targets, judged from raw runs. For its maintainers."""

import argparse
from collections import Counter
from pathlib import Path

from pibooster_bench.analysis.dataset import load_folders
from pibooster_bench.analysis.tables import Table, as_text
from pibooster_bench.report import targets
from pibooster_bench.report.data import Data
from pibooster_bench.report.goals import Outcome
from pibooster_bench.results import Group


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The exit status is 1 unless every required target is measured and met."
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    data = Data(load_folders(args.runs), Group.BASELINE)
    texts, passed = [], True
    for title, goals, required in targets.LISTS:
        rows = [
            (finding.status, "" if index else goal.text, finding.where, finding.evidence)
            for goal in goals
            for index, finding in enumerate(goal.findings(data))
        ]
        counts = Counter(status for status, *_ in rows)
        tally = ", ".join(f"{counts[status]} {status}" for status in Outcome if counts[status])
        texts.append(as_text(Table(f"{title}: {tally}", ("Status", "Target", "Where", "Measured"), rows)))
        passed &= not required or counts[Outcome.MET] == len(rows)
    print("\n\n".join(texts))
    return 0 if passed else 1

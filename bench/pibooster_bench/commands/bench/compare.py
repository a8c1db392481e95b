# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench compare`: ratios between groups, from runs and foreign result files."""

import argparse
import json
from dataclasses import asdict

from pibooster.console import warn
from pibooster.errors import PiBoosterError
from pibooster_bench.analysis.compare import Comparison, compare
from pibooster_bench.analysis.dataset import experiments, group_names
from pibooster_bench.analysis.stats import CONFIDENCE
from pibooster_bench.analysis.tables import as_text, comparison_tables, printable
from pibooster_bench.commands.bench import inputs
from pibooster_bench.results import Group, Kind
from pibooster_bench.results.folder import FORMAT_VERSION

_EXAMPLES = """\
examples:
  pibooster bench compare RUN                      the groups of one run
  pibooster bench compare STOCK_RUN PATCHED_RUN    join two boots of a host
  pibooster bench compare old.csv new.rsf          two SPEC results; the first is the baseline
  pibooster bench compare a=1.txt a=2.txt b=3.txt b=4.txt    lmbench, two repeats a side
"""


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    inputs.add_options(parser)
    parser.add_argument("--suite", action="append", metavar="NAME", help="only this suite; may be repeated")
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    runs = inputs.load(args.inputs, split_one_group=True)
    groups = group_names(runs)
    if not groups:
        raise PiBoosterError("no step has finished in these runs; resume them with `pibooster bench run`")
    baseline = args.baseline or (Group.BASELINE if Group.BASELINE in groups else groups[0])
    # Whoever gives two commands' runs names of their own wants one set against the other.
    named = any(inputs.split(text)[0] for text in args.inputs)
    found = experiments(runs, baseline, across_commands=named)
    suites = sorted({experiment.suite for experiment in found})
    inputs.require_known("group", [baseline], groups)
    inputs.require_known("suite", args.suite or [], suites)
    comparisons = [compare(e, baseline) for e in found if e.suite in (args.suite or suites)]
    warnings = [f"{c.experiment.title}: {warning}" for c in comparisons for warning in c.warnings]
    warnings += [
        f"{r.name}: {k.suite} failed in {k.group}: {why}" for r in runs for k, why in r.failures.items()
    ]
    if not any(row.ratios for comparison in comparisons for row in comparison.rows):
        _warn(warnings)  # they may say why
        raise PiBoosterError(
            printable(
                f"nothing to compare: no other group shares a measure with {baseline!r} "
                f"(groups: {', '.join(groups)}; suites: {', '.join(suites)}); give results of the same suite"
            )
        )

    if args.json:
        document = {
            "version": FORMAT_VERSION,
            "confidence": CONFIDENCE,
            "comparisons": [*map(_as_json, comparisons)],
        }
        print(json.dumps(document, indent=2))
    else:
        print("\n\n".join(map(_as_text, comparisons)), flush=True)
    _warn(warnings)
    return 0


def _warn(warnings: list[str]) -> None:
    for warning in warnings:
        warn(printable(warning))


def _as_text(comparison: Comparison) -> str:
    title = printable(comparison.experiment.title)
    return "\n\n".join([f"{title}\n{'=' * len(title)}", *map(as_text, comparison_tables(comparison))])


def _as_json(comparison: Comparison) -> dict[str, object]:
    experiment = comparison.experiment
    return {
        "suite": experiment.suite,
        "domain": experiment.domain,
        "scenario": experiment.scenario,
        **({"command": experiment.command} if experiment.command else {}),
        **({"server": experiment.server} if experiment.server else {}),
        "emulated": experiment.emulated,
        "baseline": comparison.baseline,
        "warnings": comparison.warnings,
        "measures": [
            {
                **row.measure._asdict(),
                "groups": {
                    g: {"n": s.count, "mean": s.mean, "margin": s.margin} for g, s in row.summaries.items()
                },
                "ratios": {group: asdict(ratio) for group, ratio in row.ratios.items()},
            }
            for row in comparison.rows
        ],
        "geometric_means": [
            {"kind": kind, "group": group, **asdict(mean)}
            for kind in Kind
            for group in experiment.groups
            if (mean := comparison.geometric_mean(kind, group))
        ],
    }

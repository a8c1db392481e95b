# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench` and its subcommands."""

import argparse

from pibooster_bench.commands.bench import compare, import_, profile, report, run, targets

SUBCOMMANDS = {
    "run": (run, "run benchmark suites in the lab or on this host"),
    "compare": (compare, "compare the groups of runs, or foreign result files"),
    "import": (import_, "print the samples of an lmbench or SPEC CPU result file"),
    "report": (report, "write an HTML page and a Markdown summary of runs or result files"),
    "targets": (targets, "check that your build gains what the release does"),
    "profile": (profile, "show where Xen and Linux spend their instructions"),
}


def register(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in SUBCOMMANDS.items():
        description = f"{summary[0].upper()}{summary[1:]}."
        module.register(subparsers.add_parser(name, help=summary, description=description))

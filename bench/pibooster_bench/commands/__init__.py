# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench` and its subcommands."""

import argparse
import importlib
from typing import Any

SUBCOMMANDS = {
    "run": ("run", "run benchmark suites in the lab or on this host"),
    "compare": ("compare", "compare the groups of runs, or foreign result files"),
    "import": ("import_", "print the samples of an lmbench or SPEC CPU result file"),
    "report": ("report", "write an HTML page and a Markdown summary of runs or result files"),
    "targets": ("targets", "check runs against the project's own targets"),
    "profile": ("profile", "show where Xen and Linux spend their instructions"),
}


class _LazyParser(argparse.ArgumentParser):
    """Imports its subcommand only when chosen, so that none pays for the libraries of another."""

    def __init__(self, module: str, **options: Any) -> None:
        super().__init__(**options)
        self._module = module

    def parse_known_args(self, args: Any = None, namespace: Any = None) -> Any:
        if self.get_default("run") is None:
            importlib.import_module(f"{__name__}.{self._module}").register(self)
        return super().parse_known_args(args, namespace)


def register(parser: argparse.ArgumentParser) -> None:
    subparsers = parser.add_subparsers(
        title="commands", metavar="COMMAND", required=True, parser_class=_LazyParser
    )
    for name, (module, summary) in SUBCOMMANDS.items():
        subparsers.add_parser(
            name, module=module, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )

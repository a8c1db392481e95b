# SPDX-License-Identifier: GPL-2.0-only
"""pibooster(1) and bash completion, from a parser that knows every command."""

import argparse
import contextlib
import io

import shtab

from pibooster import __version__

try:
    from argparse_manpage.manpage import Manpage
except ModuleNotFoundError:
    from build_manpages.manpage import Manpage  # its name in Debian 12


def _loaded(parser: argparse.ArgumentParser) -> argparse.ArgumentParser:
    """Ask each subcommand for its help, as some add their arguments only when they are chosen."""
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        parser.parse_args(["--help"])
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                _loaded(command)
    return parser


def page(parser: argparse.ArgumentParser) -> str:
    vars(parser)["man_short_description"] = "control, measure and package fast page tables for Xen PV guests"
    manual = Manpage(_loaded(parser))
    manual.source, manual.manual = f"PiBooster {__version__}", "User Commands"
    return str(manual)


def completion(parser: argparse.ArgumentParser) -> str:
    return str(shtab.complete(_loaded(parser), shell="bash"))

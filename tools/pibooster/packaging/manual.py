# SPDX-License-Identifier: GPL-2.0-only
"""pibooster(1) and bash completion, from a parser that knows every command."""

import argparse

import shtab

from pibooster import __version__
from pibooster.packaging import manual_sections

try:
    from argparse_manpage.manpage import Manpage
except ModuleNotFoundError:
    from build_manpages.manpage import Manpage  # its name in Debian 12


def page(parser: argparse.ArgumentParser) -> str:
    vars(parser)["man_short_description"] = "control, measure and package fast page tables for Xen PV guests"
    manual = Manpage(parser)
    manual.source, manual.manual = f"PiBooster {__version__}", "User Commands"
    # Appended, as Debian 12's argparse-manpage has no call that adds a section.
    return f"{str(manual).rstrip()}\n{manual_sections.roff()}"


def completion(parser: argparse.ArgumentParser) -> str:
    return str(shtab.complete(parser, shell="bash"))

# SPDX-License-Identifier: GPL-2.0-only
"""The options that the commands which make runs have in common."""

from __future__ import annotations

import argparse
from collections.abc import Callable, Collection
from pathlib import Path

from pibooster.arguments import positive_int
from pibooster.host.machine import Machine
from pibooster_bench.results.folder import RUNS_DIR

_MOST_REPEATS = 1000


def repeats(text: str) -> int:
    if (count := positive_int(text)) > _MOST_REPEATS:
        raise argparse.ArgumentTypeError(f"can be {_MOST_REPEATS} at most")
    return count


def names(choices: Collection[str]) -> Callable[[str], list[str]]:
    """A list with commas."""

    def parse(text: str) -> list[str]:
        for name in (given := text.split(",")):
            if name not in choices:
                raise argparse.ArgumentTypeError(f"unknown name {name!r}; choose from {', '.join(choices)}")
        return given

    return parse


def flag(name: str) -> str:
    """The option that sets an attribute of the parsed arguments."""
    return f"--{name.replace('_', '-')}"


def add_output_option(add: Callable[..., object]) -> None:
    add("-o", "--output", type=Path, metavar="FOLDER", help=f"new or empty (default: one in ./{RUNS_DIR})")


def add_copy_option(add: Callable[..., object]) -> None:
    add(
        "--copy",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="put a file or folder, under its own name, in the command's working directory",
    )


def add_site_option(add: Callable[..., object]) -> None:
    add("--on", choices=("lab", "host"), help="default: host in a Xen PV domain or a Dom0, otherwise lab")


def add_guest_options(add: Callable[..., object]) -> None:
    add("--guest", metavar="DOMAIN", help="host: measure this running DomU, from Dom0")
    add(
        "--guest-shell", metavar="COMMAND", help="host: runs a script as root there, as 'ssh root@guest' does"
    )


def default_site() -> str:
    platform = Machine().platform()
    return "host" if platform.guest_type == "PV" or platform.role == "dom0" else "lab"

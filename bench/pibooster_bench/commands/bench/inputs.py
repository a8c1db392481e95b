# SPDX-License-Identifier: GPL-2.0-only
"""What `compare` and `report` read: runs, folders of runs and foreign files, each perhaps given a group."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from pibooster.errors import UsageError
from pibooster_bench.analysis.dataset import group_names, load_input, regroup, work_of
from pibooster_bench.analysis.tables import printable
from pibooster_bench.results import Run


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="[GROUP=]PATH",
        help="a run, a folder of runs, or a file that `import` reads; groups of one name are pooled",
    )
    parser.add_argument(
        "--baseline", metavar="GROUP", help="the group to divide by (default: `baseline`, or else the first)"
    )


def split(text: str) -> tuple[str, Path]:
    """The group, which is empty unless one is given, and the path."""
    group, equals, rest = text.partition("=")
    return (group, Path(rest)) if group and equals and rest and not Path(text).exists() else ("", Path(text))


def load(inputs: Sequence[str], *, split_one_group: bool = False, by_command: bool = False) -> list[Run]:
    """Read the inputs, and name each file after its path where their own names would merge them.

    With `split_one_group`, inputs that all hold the same single group are named so too.
    With `by_command`, a command of `measure` that no other input ran needs no name to tell it apart.
    """
    loaded = [(group, path, load_input(path)) for group, path in map(split, inputs)]
    everything = [run for _, _, runs in loaded for run in runs]
    one_group = split_one_group and len(loaded) > 1 and len(group_names(everything)) == 1
    stems = [path.stem for group, path, _ in loaded if not group and not path.is_dir()]
    works = [{work_of(step) for run in runs for step in run.steps} for _, _, runs in loaded]
    holders = Counter(work for each in works for work in each)
    result = []
    for (group, path, runs), own in zip(loaded, works, strict=True):
        if by_command and all(work and holders[work] == 1 for work in own):
            group = ""
        if not group and (one_group or (not path.is_dir() and stems.count(path.stem) > 1)):
            group = str(path)
        result += [regroup(run, group) if group else run for run in runs]
    return result


def require_known(what: str, asked: Iterable[str], known: Sequence[str]) -> None:
    for name in asked:
        if name not in known:
            raise UsageError(printable(f"no {what} is called {name!r}; there are: {', '.join(known)}"))

# SPDX-License-Identifier: GPL-2.0-only
"""Signs that lmbench's figures are not what they seem: a child that failed, or two set-ups in one file."""

from __future__ import annotations

import math
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from statistics import median

from pibooster_bench.readers import lmbench_tables as tables
from pibooster_bench.readers.lmbench_lines import LONGEST, Figure
from pibooster_bench.readers.text import Text
from pibooster_bench.results import Sample

COMMAND = re.compile(r"(?!Usage:)(?:.*[\s/$#>%;])?(?:lat_|bw_|stream\b)\w*(?:\s.*)?")

_MISSING_CHILD = re.compile(r"/hello: \w|hello: (not found|No such file|Permission denied)")
#: An exec that succeeds builds and tears down a second address space, which adds far more than this.
_LEAST_EXEC = 1.1
_MOST_HEADINGS = 4
_LONGEST_HEADING = 100  # lines: the header of a whole run has its date within them


def failed_children(lines: Sequence[str], samples: Sequence[Sample]) -> Iterator[str]:
    """lat_proc ignores how its children end, and an exec that fails is quick."""
    if any(_MISSING_CHILD.search(line) for line in lines):
        yield (
            "lat_proc could not run its child program `hello`: fork+exec and fork+sh "
            "time a failed exec, and are falsely short"
        )
        return
    if (ratio := _least_ratio(samples, "fork+exec", "fork+exit")) < _LEAST_EXEC:
        how = "can't be faster than" if ratio < 1 else f"is within {math.ceil(100 * (ratio - 1)) or 1} % of"
        yield f"fork+exec {how} fork+exit, so the exec probably failed, and its time is falsely short"
    for simpler in ("fork+exec", "fork+exit"):
        if _least_ratio(samples, "fork+sh", simpler) <= 1:
            yield f"fork+sh can't be faster than {simpler}, so the shell probably failed to start"
            break


def _least_ratio(samples: Sequence[Sample], metric: str, over: str) -> float:
    """Readings pair up in order if there are as many of each."""
    ours, theirs = ([s.value for s in samples if s.metric == name] for name in (metric, over))
    if not ours or not theirs:
        return math.inf
    if len(ours) != len(theirs):
        return min(ours) / median(theirs)
    return min(new / old for new, old in zip(ours, theirs, strict=True))


def mixed_sections(text: Text, figures: Sequence[Figure]) -> Iterator[str]:
    """A file is one group, so a metric that recurs under another heading may be wrongly averaged."""
    places: dict[str, dict[tuple[object, ...], str]] = defaultdict(dict)
    heading: tuple[str, ...] = ()
    command, previous = "", 0
    for figure in figures:
        above = [line for line in text.lines[previous : figure.line - 1] if _says_something(line)]
        commands = [line for line in above if COMMAND.fullmatch(line)]
        if len(commands) < len(above):
            heading = tuple(line for line in above if not COMMAND.fullmatch(line))[:_LONGEST_HEADING]
        command = commands[-1] if commands else command
        depth, previous = text.depths[figure.line - 1], figure.line
        place = (heading, command, figure.remark, depth)
        name = " ".join(filter(None, [">" * depth, figure.remark or next(iter(heading), command)]))
        places[figure.metric].setdefault(
            place, f"{repr(name[:50]) if name else 'no heading'} (line {figure.line})"
        )
    for metric, names in places.items():
        if len(names) > 1:
            yield (
                f"{metric} stands under {' and '.join(list(names.values())[:_MOST_HEADINGS])}, and all count "
                "as readings of one group; to compare them, put each in a file of its own"
            )
            return


def _says_something(line: str) -> bool:
    """Whether it might tell one set-up from another, as lmbench's own titles and complaints don't."""
    if not any(map(str.isalnum, line)) or len(line) > LONGEST or _MISSING_CHILD.search(line):
        return False
    return bool(COMMAND.fullmatch(line)) or not (line.startswith('"') or tables.under(line))

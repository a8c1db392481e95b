# SPDX-License-Identifier: GPL-2.0-only
"""Trying patches on copies of a tree's files, and going on after a conflict."""

import enum
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from pibooster.build.series import Patch
from pibooster.build.steps import StepError, capture
from pibooster.errors import PiBoosterError

_FILE = re.compile(r"(?:patching|checking) file (.+)|\|(?:---|\+\+\+) [^/\s]+/([^\t]+)")
_HUNK = re.compile(r"Hunk #(\d+) (FAILED|succeeded) at (\d+)(?: with fuzz (\d))?")
_MALFORMED = re.compile(r"^patch: \*\*\*\* (.*)", re.MULTILINE)


class Fit(enum.IntEnum):
    """From best to worst."""

    PRESENT = 0
    EXACT = 1
    FUZZY = 2
    CONFLICT = 3


@dataclass(frozen=True)
class Place:
    file: str
    fit: Fit
    description: str
    hunk: str = ""

    def _lines(self, signs: str) -> set[str]:
        """Short ones, such as a brace, are everywhere."""
        return {
            line[1:] for line in self.hunk.splitlines()[1:] if len(line.strip()) > 10 and line[0] in signs
        }

    def follows_from(self, earlier: "Place") -> bool:
        """Whether this hunk looks for lines that the `earlier` one failed to add."""
        failed_here = earlier.fit is Fit.CONFLICT and earlier.file == self.file
        return failed_here and bool(self._lines(" -") & earlier._lines("+"))


@dataclass(frozen=True)
class Outcome:
    fit: Fit
    places: tuple[Place, ...] = ()  #: where it doesn't fit exactly


def _hunk(patch: Patch, file: str, number: int) -> str:
    sections = re.split(
        r"^--- .*\n\+\+\+ [^/\s]*/([^\t\r\n]+).*\n", patch.diff.decode(errors="replace"), flags=re.M
    )
    section = dict(zip(sections[1::2], sections[2::2], strict=True)).get(file, "")
    return "".join(re.split(r"^(?=@@ )", section, flags=re.MULTILINE)[number : number + 1])


def _places(patch: Patch, output: str) -> Iterator[Place]:
    file, exists = "", False
    for line in output.splitlines():
        if named := _FILE.match(line):
            file = named[1] or named[2]
        elif line.startswith("No file to patch"):
            yield Place(file, Fit.CONFLICT, f"{file} doesn't exist")
        elif line.startswith("which already exists"):
            exists = True  # `patch` says so before it names the file.
        elif result := _HUNK.match(line):
            hunk = _hunk(patch, file, int(result[1]))
            function = re.match(r"@@ .*? @@.*?(\w+)\(", hunk)
            where = f"{file}:{result[3]}" + (f", near {function[1]}()" if function else "")
            if exists:
                yield Place(file, Fit.CONFLICT, f"{file} exists already", hunk)
            elif result[2] == "FAILED":
                yield Place(file, Fit.CONFLICT, f"conflict at {where}", hunk)
            elif result[4]:
                yield Place(file, Fit.FUZZY, f"fuzz {result[4]} at {where}", hunk)
            exists = False


def attempt(patch: Patch, folder: Path, *options: str) -> Outcome:
    """Apply the hunks that fit to the files in `folder`. The options are those of `patch`."""
    current = folder.absolute() / ".patch"
    current.write_bytes(patch.diff)
    argv = [
        "patch",
        "-p1",
        "--force",
        "--no-backup-if-mismatch",
        "--reject-file=-",
        "--quoting-style=literal",
    ]
    failed = False
    try:
        output = capture([*argv, *options, "--input", current], cwd=folder, env={"PATH": os.environ["PATH"]})
    except StepError as error:
        output, failed = error.output, True
    if malformed := _MALFORMED.search(output):
        raise PiBoosterError(f"`patch` can't try {patch.path}: {malformed[1]}")
    places = list(_places(patch, output))
    if failed and not any(place.fit is Fit.CONFLICT for place in places):
        places.append(Place("", Fit.CONFLICT, output.strip().rpartition("\n")[2]))
    return Outcome(max((place.fit for place in places), default=Fit.EXACT), tuple(places))


def take_off(patches: Sequence[Patch], folder: Path) -> set[Patch]:
    """Undo the patches that `folder` has already, and return them.

    The last goes first, because a patch can't be recognised under a later one that changes its lines.
    """
    present = set()
    for patch in reversed(patches):
        backwards = attempt(patch, folder, "--dry-run", "--reverse").fit
        if backwards is not Fit.CONFLICT and backwards < attempt(patch, folder, "--dry-run").fit:
            attempt(patch, folder, "--reverse")
            present.add(patch)
    return present

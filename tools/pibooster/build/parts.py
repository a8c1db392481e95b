# SPDX-License-Identifier: GPL-2.0-only
"""The parts of a series: runs of patches that can be taken without the rest.

In `series`, a line `# part: NAME` opens a part, and `parts/NAME.txt` is its cover letter:

    Part: NAME

    A title

    What it gains, and for whom.

    Needs: earlier parts, or none
"""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import series
from pibooster.build.series import Patch
from pibooster.errors import PiBoosterError

_OPENING = re.compile(r"\s*#\s*part:(.*)", re.IGNORECASE)
_NAME = re.compile(r"(?!none$)[a-z0-9][a-z0-9_-]*")
_HEAD = re.compile(r"Part:(.*)\n\n(?!Needs:)(.+)\n")
_NEEDS = re.compile(r"^Needs:(.*)", re.MULTILINE)
#: `git am` would take these for a header or for the start of a diff, and cut the letter.
_NOT_FOR_MAIL = re.compile(r"\A.*\n\n(?:From|Date|Subject):|^(?:---$|--- \S|diff -|Index: )", re.MULTILINE)


@dataclass(frozen=True)
class Letter:
    name: str
    title: str
    needs: tuple[str, ...]
    text: str  #: all of it, tidied as git tidies a commit's message

    @classmethod
    def parse(cls, text: str, origin: str | Path) -> "Letter":
        text = re.sub(r"\n{3,}", "\n\n", re.sub(r"[ \t\r]+\n", "\n", text.strip() + "\n"))
        head, needs = _HEAD.match(text), _NEEDS.findall(text)
        if not head:
            raise PiBoosterError(f"{origin} must begin with `Part: NAME`, an empty line and a title")
        if len(needs) != 1 or not (names := needs[0].replace(",", " ").split()):
            raise PiBoosterError(
                f"{origin} must have one line such as `Needs: fixes, cache` or `Needs: none`"
            )
        if found := _NOT_FOR_MAIL.search(text):
            line = found[0].splitlines()[-1]
            raise PiBoosterError(f"git would cut {origin} at the line that begins {line!r}; reword that line")
        return cls(_checked(head[1], origin), head[2], () if names == ["none"] else tuple(names), text)


@dataclass(frozen=True)
class Part:
    #: None in a series that isn't divided. That is read as one part.
    letter: Letter | None
    patches: tuple[Patch, ...]

    @property
    def name(self) -> str:
        return self.letter.name if self.letter else ""

    @property
    def needs(self) -> tuple[str, ...]:
        return self.letter.needs if self.letter else ()


def _checked(name: str, origin: str | Path) -> str:
    if not _NAME.fullmatch(name := name.strip()):
        raise PiBoosterError(f"{origin} names a part {name!r}; use one lower-case word other than `none`")
    return name


def letter_path(folder: Path, name: str) -> Path:
    return folder / "parts" / f"{name}.txt"


def names(folder: Path) -> list[str]:
    """The parts that the folder's `series` file opens, however sound the rest is."""
    return [found[1].strip() for line in series.lines(folder) if (found := _OPENING.match(line))]


def _read_letter(folder: Path, name: str) -> Letter:
    path = letter_path(folder, _checked(name, folder / "series"))
    if not path.is_file():
        raise PiBoosterError(
            f"{path}, the cover letter of the part {name}, doesn't exist; restore or write it"
        )
    try:
        letter = Letter.parse(path.read_text(encoding="utf-8-sig"), path)
    except UnicodeDecodeError:
        raise PiBoosterError(f"{path} is not UTF-8 text; save it as that") from None
    if letter.name != name:
        raise PiBoosterError(f"{path} begins `Part: {letter.name}`; make that `Part: {name}`")
    return letter


def divide(entries: Iterable[Letter | Patch], origin: str | Path) -> list[Part]:
    """Give each letter the patches that follow it. Fail unless every part could be taken."""
    runs: list[tuple[Letter | None, list[Patch]]] = []
    for entry in entries:
        if isinstance(entry, Letter):
            runs.append((entry, []))
        elif runs:
            runs[-1][1].append(entry)
        else:
            runs.append((None, [entry]))
    parts = [Part(letter, tuple(patches)) for letter, patches in runs]

    order = [part.name for part in parts]
    for position, part in enumerate(parts):
        if not part.letter and len(parts) > 1:
            raise PiBoosterError(
                f"in {origin}, {part.patches[0].path.name} comes before the first part, {order[1]}; "
                "move it into a part"
            )
        about = f"in {origin}, the part {part.name}"
        if part.name in order[:position]:
            raise PiBoosterError(f"{about} is opened twice; put its patches together")
        if not part.patches:
            raise PiBoosterError(f"{about} has no patches; give it one, or remove it")
        for need in part.needs:
            if need not in order:
                raise PiBoosterError(f"{about} needs {need!r}, but the parts are {', '.join(order)}")
            if need not in order[:position]:
                raise PiBoosterError(
                    f"{about} needs {need}, which doesn't come before it; correct the order, or its `Needs:`"
                )
    return parts


def read(folder: Path, wanted: Collection[str] | None = None) -> list[Part]:
    """The series in `folder`: all of it, or the `wanted` parts and those that they need, in order."""
    patches = iter(series.read(folder))
    entries: list[Letter | Patch] = []
    for line in series.lines(folder):
        if opening := _OPENING.match(line):
            entries.append(_read_letter(folder, opening[1].strip()))
        elif series.entry(line):
            entries.append(next(patches))
    parts = divide(entries, folder / "series")
    if wanted is None:
        return parts

    known = [part.name for part in parts if part.letter]
    for name in wanted:
        if name not in known:
            has = f"it has {', '.join(known)}" if known else "it isn't divided, so it can only be taken whole"
            raise PiBoosterError(f"the series in {folder} has no part {name!r}; {has}")
    return with_needs(parts, wanted)


def with_needs(parts: Sequence[Part], wanted: Collection[str]) -> list[Part]:
    taken = set(wanted)
    for part in reversed(parts):
        if part.name in taken:
            taken.update(part.needs)
    return [part for part in parts if part.name in taken]


def patches_of(parts: Iterable[Part]) -> list[Patch]:
    return [patch for part in parts for patch in part.patches]


def series_file(parts: Iterable[Part]) -> str:
    lines = []
    for part in parts:
        lines += [f"# part: {part.name}"] if part.letter else []
        lines += [patch.path.name for patch in part.patches]
    return "".join(f"{line}\n" for line in lines)

# SPDX-License-Identifier: GPL-2.0-only
"""Reading a patch series, and applying patches with no fuzz."""

import email
import email.policy
import re
import shutil
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pibooster.build import files
from pibooster.build.steps import StepError, capture
from pibooster.errors import PiBoosterError

_PATH = re.compile(r"^(?:(?:---|\+\+\+) [^/\s]+/|(?:rename|copy) (?:from|to) )([^\t\r\n]+)", re.MULTILINE)
_GIT_PATH = re.compile(r"^diff --git a/(\S+) ", re.MULTILINE)
_DIFF = re.compile(rb"^(?:diff --git |--- \S)", re.MULTILINE)


@dataclass(frozen=True)
class Patch:
    """A patch as it was when read: what is hashed is what is built, even if it is edited meanwhile."""

    path: Path
    content: bytes

    @classmethod
    def read(cls, path: Path) -> "Patch":
        if not path.is_file():
            raise PiBoosterError(f"the patch {path} doesn't exist; restore it, or correct its name")
        return cls(path, path.read_bytes())

    @property
    def diff(self) -> bytes:
        """All that a build takes of it: no header, no message."""
        start = _DIFF.search(self.content)
        return self.content[start.start() :] if start else b""

    @property
    def subject(self) -> str:
        """Empty if it is a bare diff."""
        header = email.message_from_bytes(self.content, policy=email.policy.default).get("Subject", "")
        return re.sub(r"^\[PATCH[^]]*\] *", "", str(header))

    @property
    def label(self) -> str:
        """Its number and subject if it has both, or else its file's name."""
        number = re.match(r"\d+(?=-)", self.path.name)
        return f"{number[0]}  {self.subject}" if number and self.subject else self.path.name

    def touched(self) -> set[str]:
        """The files that it changes, creates or deletes."""
        text = self.diff.decode(errors="surrogateescape")
        names = {*_PATH.findall(text), *_GIT_PATH.findall(text)}
        if not names:
            raise PiBoosterError(f"{self.path} changes no file; it must be a unified diff for `patch -p1`")
        for name in map(PurePosixPath, names):
            if name.is_absolute() or ".." in name.parts:
                raise PiBoosterError(
                    f"{self.path} names {name}, which is outside the tree; correct the patch"
                )
        return names


def lines(folder: Path) -> list[str]:
    """Those of the folder's `series` file, if it has one."""
    path = folder / "series"
    try:
        return path.read_text(encoding="utf-8-sig").splitlines() if path.is_file() else []
    except UnicodeDecodeError:
        raise PiBoosterError(f"{path} is not UTF-8 text; save it as that") from None


def entry(line: str) -> str:
    """The patch that a line of `series` names, if any."""
    return line.partition("#")[0].strip()


def names(folder: Path) -> list[str]:
    return [name for line in lines(folder) if (name := entry(line))]


def read(folder: Path) -> list[Patch]:
    if patches := [Patch.read(folder / name) for name in names(folder)]:
        return patches
    raise PiBoosterError(
        f"{folder / 'series'} is missing or lists no patches; restore it, or run `pibooster patches export`"
    )


def touched(patches: Iterable[Patch]) -> set[str]:
    return {name for patch in patches for name in patch.touched()}


def patch_hash(patches: Sequence[Patch]) -> str:
    """Rewording a message doesn't change it, and so builds nothing again."""
    return files.digest(*(patch.diff for patch in patches)) if patches else "none"


def copy_files(names: Iterable[str], source: Path, destination: Path) -> None:
    """Copy those of the named files that exist."""
    destination.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, destination / name)


class MisfitError(PiBoosterError):
    """A patch doesn't apply."""


def stage(patches: Sequence[Patch], source: Path, destination: Path) -> None:
    """Leave in `destination` the patched form of each file of `source` that the patches touch."""
    copy_files(touched(patches), source, destination)
    current = destination.absolute() / ".patch"
    for patch in patches:
        current.write_bytes(patch.diff)
        options = ["-p1", "--fuzz=0", "--batch", "--forward", "--no-backup-if-mismatch", "--reject-file=-"]
        try:
            capture(["patch", *options, "--input", current], cwd=destination)
        except StepError as error:
            detail = "".join(f"    {line}\n" for line in error.output.splitlines())
            raise MisfitError(f"{patch.path} doesn't apply to {source}:\n{detail}".rstrip()) from None
    current.unlink(missing_ok=True)

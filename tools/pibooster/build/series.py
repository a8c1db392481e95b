# SPDX-License-Identifier: GPL-2.0-only
"""Reading a patch series, and applying patches with no fuzz."""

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

    def touched(self) -> set[str]:
        """The files that it changes, creates or deletes."""
        text = self.content.decode(errors="surrogateescape")
        names = {*_PATH.findall(text), *_GIT_PATH.findall(text)}
        if not names:
            raise PiBoosterError(f"{self.path} changes no file; it must be a unified diff for `patch -p1`")
        for name in map(PurePosixPath, names):
            if name.is_absolute() or ".." in name.parts:
                raise PiBoosterError(
                    f"{self.path} names {name}, which is outside the tree; correct the patch"
                )
        return names


def names(folder: Path) -> list[str]:
    """The entries of the folder's `series` file, if it has one."""
    lines = (line.partition("#")[0].strip() for line in files.read_if_present(folder / "series").splitlines())
    return [line for line in lines if line]


def read(folder: Path) -> list[Patch]:
    if patches := [Patch.read(folder / name) for name in names(folder)]:
        return patches
    raise PiBoosterError(
        f"{folder / 'series'} is missing or lists no patches; restore it, or run `pibooster patches export`"
    )


def touched(patches: Iterable[Patch]) -> set[str]:
    return {name for patch in patches for name in patch.touched()}


def patch_hash(patches: Sequence[Patch]) -> str:
    return files.digest(*(patch.content for patch in patches)) if patches else "none"


def copy_files(names: Iterable[str], source: Path, destination: Path) -> None:
    """Copy those of the named files that exist."""
    destination.mkdir(parents=True, exist_ok=True)
    for name in names:
        if (source / name).is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source / name, destination / name)


def stage(patches: Sequence[Patch], source: Path, destination: Path) -> None:
    """Leave in `destination` the patched form of each file of `source` that the patches touch."""
    copy_files(touched(patches), source, destination)
    current = destination.absolute() / ".patch"
    for patch in patches:
        current.write_bytes(patch.content)
        options = ["-p1", "--fuzz=0", "--batch", "--forward", "--no-backup-if-mismatch", "--reject-file=-"]
        try:
            capture(["patch", *options, "--input", current], cwd=destination)
        except StepError as error:
            detail = "".join(f"    {line}\n" for line in error.output.splitlines())
            raise PiBoosterError(
                f"{patch.path} doesn't apply to {source}:\n{detail}"
                "If the tree is your own, give one of a supported release without these patches. "
                "Otherwise rebase the series: see `pibooster patches tree --help`."
            ) from None
    current.unlink(missing_ok=True)

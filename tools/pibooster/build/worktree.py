# SPDX-License-Identifier: GPL-2.0-only
"""A build tree that follows a patch series while changing as few files as it can."""

import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from pibooster.build import files, series
from pibooster.build.series import Patch
from pibooster.build.steps import capture


def _state(path: Path) -> tuple[bytes, int] | None:
    return (path.read_bytes(), path.stat().st_mode & 0o100) if path.is_file() else None


class WorkTree:
    """Hard links to a pristine tree, with the patched files laid over them.

    A file is replaced, never written in place, so the pristine tree stays as it is. It is replaced only
    if its content must change, so make rebuilds no more than a change to the series requires.
    """

    def __init__(self, home: Path, pristine: Path) -> None:
        self.path = home / "tree"
        self._home = home
        self._pristine = pristine

    def is_based_on(self, key: str) -> bool:
        return self.path.is_dir() and files.read_if_present(self._home / "base") == key

    def reset(self, key: str) -> None:
        """Start again from the pristine tree, which `key` stands for."""
        for name in ("base", "tree", "overlaid"):
            files.remove(self._home / name)
        self._home.mkdir(parents=True, exist_ok=True)
        capture(["cp", "--archive", "--link", self._pristine, self.path])
        files.write(self._home / "base", key)

    def apply(self, patches: Sequence[Patch]) -> None:
        """Make the sources the pristine ones plus `patches`. If one doesn't apply, nothing changes."""
        record = self._home / "overlaid"
        wanted = series.touched(patches)
        affected = wanted | set(files.read_if_present(record).splitlines())
        with tempfile.TemporaryDirectory(dir=self._home) as scratch:
            series.stage(patches, self._pristine, Path(scratch))
            # Recorded first, so that the run after an interruption knows every file that may differ.
            files.write(record, "\n".join(sorted(affected)))
            for name in affected:
                self._mirror((Path(scratch) if name in wanted else self._pristine) / name, self.path / name)
        files.write(record, "\n".join(sorted(wanted)))

    @staticmethod
    def _mirror(source: Path, destination: Path) -> None:
        if _state(source) == _state(destination):
            return
        if source.is_file():
            with files.replacing(destination) as partial:
                shutil.copy(source, partial)
        else:
            destination.unlink()

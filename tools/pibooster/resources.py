# SPDX-License-Identifier: GPL-2.0-only
"""What work on this machine needs: programs, disk space and locks."""

import contextlib
import fcntl
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path

from pibooster.console import note
from pibooster.errors import PiBoosterError
from pibooster.paths import cache_dir


def more_space(path: Path | None) -> str:
    """Advice for work in `path` that finds its disk full. Moving the cache only helps what is in it."""
    with contextlib.suppress(OSError):  # there may be no room to make the cache either
        if path is None or path.resolve().is_relative_to(cache_dir()):
            return "Free some space, or set PIBOOSTER_CACHE to a folder on a larger disk."
    return f"Free some space on the disk that holds {path}."


def require_tools(packages: Mapping[str, str]) -> None:
    """Fail unless each program is on PATH. `packages` maps programs to their Debian packages."""
    if missing := [program for program in packages if not shutil.which(program)]:
        wanted = " ".join(sorted({packages[program] for program in missing}))
        raise PiBoosterError(f"not installed: {', '.join(missing)}. Run: sudo apt-get install {wanted}")


def require_space(path: Path, gib: float) -> None:
    """Fail unless the disk that holds, or will hold, `path` has `gib` GiB free."""
    path = path.absolute()
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    free = shutil.disk_usage(existing).free / 2**30
    if free < gib:
        raise PiBoosterError(
            f"{path} needs {gib:g} GiB, and its disk has {free:.1f} GiB free. {more_space(path)}"
        )


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file `path`, waiting for whoever has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(f"Waiting for another pibooster, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield

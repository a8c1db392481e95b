# SPDX-License-Identifier: GPL-2.0-only
"""Digests, and changes to files that an interruption can't leave half made."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path


def digest(*parts: str | bytes) -> str:
    total = hashlib.sha256()
    for part in parts:
        total.update(hashlib.sha256(os.fsencode(part)).digest())
    return total.hexdigest()[:16]


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def read_if_present(path: Path) -> str:
    try:
        return path.read_text()
    except FileNotFoundError:
        return ""


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a free name. The file or folder made under it becomes `path` if the block succeeds.

    The name is fixed, so that the next run removes what a killed one left. It takes one writer at a time.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.partial")
    remove(partial)
    try:
        yield partial
        if partial.is_dir() and not partial.is_symlink():
            remove(path)
        partial.replace(path)
    finally:
        remove(partial)


def write(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text)


def link(path: Path, target: Path) -> None:
    """Needs no lock: builds that run side by side link into the same output folder."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as scratch:
        partial = Path(scratch, path.name)
        partial.symlink_to(target)
        partial.replace(path)

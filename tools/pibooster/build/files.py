# SPDX-License-Identifier: GPL-2.0-only
"""Digests, and changes to files that an interruption can't leave half made."""

import contextlib
import hashlib
import os
import shutil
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
    """Yield a free name. The file, link or folder made under it becomes `path` if the block succeeds."""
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
    with replacing(path) as partial:
        partial.symlink_to(target)

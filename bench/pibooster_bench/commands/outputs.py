# SPDX-License-Identifier: GPL-2.0-only
"""Writes a command's plots and pages."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from pathlib import Path

from pibooster.build.files import replacing
from pibooster.console import warn
from pibooster_bench.results.folder import write_error


def write_files(folder: Path, contents: Mapping[str, bytes]) -> None:
    """Write them all before any takes its place, so that a full disk changes nothing."""
    try:
        with contextlib.ExitStack() as stack:
            for name, content in contents.items():
                stack.enter_context(replacing(folder / name)).write_bytes(content)
    except OSError as error:
        raise write_error(f"cannot write to {folder}", error) from error


def save_plot(path: Path, draw: Callable[[], bytes]) -> bool:
    """The figures are worth having without their plot, so a missing library is only a warning."""
    try:
        plot = draw()
    except ModuleNotFoundError as error:
        warn(f"there is no plot, because the Python module {error.name} is not installed")
        return False
    write_files(path.parent, {path.name: plot})
    return True

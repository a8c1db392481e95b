# SPDX-License-Identifier: GPL-2.0-only
"""Release 0.1.0, taken from this clone's history."""

import subprocess
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import releases, series
from pibooster.build.steps import capture

CHECKOUT = Path(__file__).parents[2]
COMMIT = "dea7bce"


def unpack(folder: Path) -> Path:
    if subprocess.run(["git", "cat-file", "-e", COMMIT], cwd=CHECKOUT).returncode:
        pytest.skip(f"this clone lacks commit {COMMIT}; run `git fetch --unshallow`")
    capture(["git", "archive", "-o", folder / "code.tar", COMMIT, ":!results"], cwd=CHECKOUT)
    capture(["tar", "-xf", "code.tar"], cwd=folder)
    return folder


def _patches(folder: Path) -> list[Path]:
    return [patch.path for patch in series.read(folder)]


def xen(code: Path, release: str) -> build.XenBuild:
    return build.xen("stock", release, _patches(code / "xen-patches" / release))


def linux(code: Path) -> build.LinuxBuild:
    """With today's configuration, whose drivers the lab needs."""
    patches = _patches(code / "linux-patches" / releases.LINUX)
    return build.linux("stock", patches, config=build.linux("patched").config, localversion="-first")

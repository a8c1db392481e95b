# SPDX-License-Identifier: GPL-2.0-only
"""Release 0.2.0, taken from this clone's history."""

import subprocess
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import series
from pibooster.build.steps import capture

CHECKOUT = Path(__file__).parents[2]
COMMIT = "7d75ab0"


def unpack(folder: Path, commit: str = COMMIT) -> Path:
    if subprocess.run(["git", "cat-file", "-e", commit], cwd=CHECKOUT).returncode:
        pytest.skip(f"this clone lacks commit {commit}; run `git fetch --unshallow`")
    capture(["git", "archive", "-o", folder / "code.tar", commit, ":!results"], cwd=CHECKOUT)
    capture(["tar", "-xf", "code.tar"], cwd=folder)
    return folder


def _patches(folder: Path) -> list[Path]:
    return [patch.path for patch in series.read(folder)]


def xen(code: Path, release: str) -> build.XenBuild:
    return build.xen("stock", release, _patches(code / "xen-patches" / release))


def linux(code: Path) -> build.LinuxBuild:
    """With today's configuration, whose drivers the lab needs. It had a series for Linux 6.12 alone."""
    patches, config = _patches(code / "linux-patches/6.12"), build.linux("patched", release="6.12").config
    return build.linux("stock", patches, release="6.12", config=config, localversion="-last")

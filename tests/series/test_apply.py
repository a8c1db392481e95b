# SPDX-License-Identifier: GPL-2.0-only
"""Each series applies to Debian's source with git am and with quilt, and exports unchanged."""

import os
import shutil
from pathlib import Path

import pytest

from pibooster.build import gittree, parts, series, sources
from pibooster.build.steps import capture
from pibooster.paths import series_dir

from tests.series.trees import ALL_SERIES

pytestmark = pytest.mark.parametrize(("project", "release"), ALL_SERIES)


@pytest.fixture
def folder(project: str, release: str) -> Path:
    return series_dir(project, release)


@pytest.fixture
def base(project: str, release: str, folder: Path, tmp_path: Path) -> Path:
    """The part of the pristine tree that the series touches; the rest can't affect how it applies."""
    pristine = sources.get(project, release).path
    series.copy_files(series.touched(series.read(folder)), pristine, tmp_path / "base")
    return tmp_path / "base"


def assert_same_as_builder(tree: Path, base: Path, folder: Path) -> None:
    built = base.with_name("built")
    series.stage(series.read(folder), base, built)
    capture(["diff", "--recursive", "--exclude=.git", "--exclude=.pc", built, tree])


def without_positions(patch: bytes) -> list[bytes]:
    """Line numbers and blob ids move with every point release."""
    return [line for line in patch.splitlines() if not line.startswith((b"@@ ", b"index "))]


def test_series_lists_every_patch_in_order(folder: Path) -> None:
    assert [patch.path for patch in series.read(folder)] == sorted(folder.glob("*.patch"))


def test_git_am_applies_it_and_export_gives_it_back(base: Path, folder: Path, tmp_path: Path) -> None:
    patches = series.read(folder)
    gittree.create(tmp_path / "git", base, "base", parts.read(folder))
    assert_same_as_builder(tmp_path / "git", base, folder)

    assert gittree.export(tmp_path / "git", tmp_path / "exported") == series.names(folder)
    for patch, again in zip(patches, series.read(tmp_path / "exported"), strict=True):
        assert without_positions(again.content) == without_positions(patch.content), patch.path
    for path in [folder / "series", *folder.glob("parts/*")]:
        assert (tmp_path / "exported" / path.relative_to(folder)).read_bytes() == path.read_bytes()


def test_quilt_applies_it_without_fuzz(base: Path, folder: Path, tmp_path: Path) -> None:
    tree = shutil.copytree(base, tmp_path / "quilt")
    env = {**os.environ, "QUILT_PATCHES": str(folder)}
    capture(["quilt", "--quiltrc=-", "push", "-a", "--fuzz=0"], cwd=tree, env=env)
    assert_same_as_builder(tree, base, folder)

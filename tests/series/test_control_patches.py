# SPDX-License-Identifier: GPL-2.0-only
"""The patches with which slow tests break a series on purpose still apply to it."""

import re
from pathlib import Path

import pytest

from pibooster.build import series
from pibooster.paths import series_dir

from tests.series.trees import ALL_SERIES, source_of

TESTS = Path(__file__).parents[1]


def controls(project: str, release: str) -> list[Path]:
    """A name begins with the project, and goes on with the release if the patch is for just one."""
    name = re.compile(rf"{project}-({re.escape(release)}-|[a-z])")
    return sorted(path for path in TESTS.glob("*/patches/*.patch") if name.match(path.name))


@pytest.mark.parametrize(
    ("project", "release", "control"),
    [
        pytest.param(*each, path, id=f"{each[1]}-{path.stem}")
        for each in ALL_SERIES
        for path in controls(*each)
    ],
)
def test_it_applies_on_top(project, release, control, tmp_path):
    patches = series.read(series_dir(project, release))
    pristine = source_of(project, release).path
    series.stage([*patches, series.Patch.read(control)], pristine, tmp_path / "broken")
    assert any((tmp_path / "broken").iterdir())

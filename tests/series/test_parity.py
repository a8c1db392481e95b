# SPDX-License-Identifier: GPL-2.0-only
"""A project's series are kept by hand, one for each release. They differ only where the trees force it."""

import itertools
import shutil
import tomllib
from pathlib import Path

import pytest

from pibooster.build import parts, releases
from pibooster.paths import series_dir

from tests.series.parity import drift

PAIRS = [(project, pair) for project, all_ in releases.SERIES.items() for pair in itertools.pairwise(all_)]


def allowed(project: str, pair: tuple[str, str]) -> dict:
    path = Path(__file__).with_name("differences") / f"{project}-{'-'.join(pair)}.toml"
    return tomllib.loads(path.read_text()) if path.exists() else {}


@pytest.mark.parametrize(("project", "pair"), PAIRS, ids=[f"{name}-{'-'.join(pair)}" for name, pair in PAIRS])
def test_the_series_have_not_drifted_apart(project, pair):
    found = drift(
        {release: parts.read(series_dir(project, release)) for release in pair}, allowed(project, pair)
    )
    assert not found, "\n".join(["change both series, or say why not in tests/series/differences/:", *found])


@pytest.fixture
def copies(tmp_path: Path) -> dict[str, Path]:
    folder = series_dir("xen", releases.DEFAULT_XEN)
    return {name: shutil.copytree(folder, tmp_path / name) for name in ("old", "new")}


@pytest.mark.parametrize(
    ("pattern", "old", "new", "complaint"),
    [
        ("*.patch", "\n+#include", "\n+#incl", "only new has: +#incl"),
        ("*.patch", "\n+++ b/xen/", "\n+++ b/xen/other/", "only new has: +++ b/xen/other/"),
        ("*.patch", "\n---\n", "\nMore.\n---\n", "the message of"),
        ("*.patch", "[PATCH] ", "[PATCH] Other ", "the order"),
        ("series", "\n0002-", "\n#0002-", "the order"),
        ("parts/cache.txt", "Needs:", "More.\n\nNeeds:", "the cover letters: only new has: More."),
    ],
)
def test_control_a_change_to_one_series_is_seen(copies, pattern, old, new, complaint):
    assert drift({name: parts.read(folder) for name, folder in copies.items()}, {}) == []
    path = min(path for path in copies["new"].glob(pattern) if old in path.read_text())
    path.write_text(path.read_text().replace(old, new, 1))
    assert complaint in "\n".join(drift({name: parts.read(folder) for name, folder in copies.items()}, {}))


@pytest.mark.parametrize("kind", ["spelling", "only", "message", "lines"])
def test_control_an_allowance_that_is_not_needed_is_seen(copies, kind):
    series = {name: parts.read(folder) for name, folder in copies.items()}
    subject = series["old"][0].patches[0].subject
    entry = {"reason": "none", "subject": subject, "release": "old", "old": "+no such line", "new": ""}
    assert drift(series, {kind: [entry]})

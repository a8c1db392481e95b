# SPDX-License-Identifier: GPL-2.0-only
"""Each part can be taken with only what its letter says it needs. test_prefixes.py builds it so."""

import pytest

from pibooster.build import parts, releases, series
from pibooster.paths import series_dir

from tests.series.trees import ALL_SERIES, source_of


def taken_with(project: str, release: str, name: str) -> list[str]:
    return [part.name for part in parts.read(series_dir(project, release), [name])]


@pytest.mark.parametrize(
    ("project", "release", "name"),
    [(*one, name) for one in ALL_SERIES for name in parts.names(series_dir(*one))],
)
def test_a_part_applies_without_fuzz_with_only_what_it_needs(project, release, name, tmp_path):
    patches = parts.patches_of(parts.read(series_dir(project, release), [name]))
    series.stage(patches, source_of(project, release).path, tmp_path)
    assert any(tmp_path.iterdir())


@pytest.mark.parametrize("release", releases.XEN_SUITES)
def test_the_variants_hold_no_more_than_their_names_say(release):
    """`counters` is the baseline of measurements, and `cache` shows what the cache gains alone."""
    assert taken_with("xen", release, "counters") == ["counters"]
    assert "fastpaths" not in taken_with("xen", release, "cache")


@pytest.mark.parametrize(("project", "release"), ALL_SERIES)
def test_the_back_ends_need_nothing_of_the_cache(project, release):
    assert "cache" not in taken_with(project, release, "backends")


@pytest.mark.parametrize("release", releases.XEN_SUITES)
def test_xens_public_headers_are_mit(release, tmp_path):
    """Guests of any licence copy them."""
    patches, source = series.read(series_dir("xen", release)), source_of("xen", release).path
    series.stage(patches, source, tmp_path)
    added = [
        name
        for name in series.touched(patches)
        if name.startswith("xen/include/public/") and not (source / name).exists()
    ]
    first_lines = {name: (tmp_path / name).read_text().partition("\n")[0] for name in added}
    assert added
    assert first_lines == dict.fromkeys(added, "/* SPDX-License-Identifier: MIT */")

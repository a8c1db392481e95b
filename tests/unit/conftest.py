# SPDX-License-Identifier: GPL-2.0-only
"""Fixtures that the unit tests of several packages use."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pibooster.build import apt, sources

from tests.support.apt_mirror import SUITES, Mirror


@pytest.fixture
def mirror(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Mirror]:
    """A machine whose apt has never been updated, and which trusts its unsigned mirror."""
    mirror = Mirror(tmp_path)
    for suite in SUITES:
        mirror.offer(suite, None)
    for folder in ("etc/apt.conf.d", "etc/preferences.d", "etc/sources.list.d", "state/lists"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "etc/sources.list").write_text(
        f"deb copy:{tmp_path}/vendor bookworm stable\n"
        f"deb copy:{tmp_path}/archive bookworm main\n"
        f"deb copy:{tmp_path}/security bookworm-security main\n"
    )
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc "{tmp_path}/etc"; Dir::State "{tmp_path}/state"; Dir::Cache "{tmp_path}/state";\n'
        'Acquire::AllowInsecureRepositories "true"; APT::Get::AllowUnauthenticated "true";\n'
        f'APT::Update::Post-Invoke {{ "touch {tmp_path}/state/hook-ran"; }};\n'
    )
    monkeypatch.setenv("APT_CONFIG", str(tmp_path / "apt.conf"))
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    apt.mirrors.cache_clear()
    yield mirror
    apt.mirrors.cache_clear()
    sources.get.cache_clear()

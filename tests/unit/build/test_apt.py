# SPDX-License-Identifier: GPL-2.0-only
"""The real apt, against a mirror in a temporary folder: the newest source that can be fetched is used."""

import pytest

from pibooster.build import apt, sources
from pibooster.build.builder import missing_fixes
from pibooster.errors import PiBoosterError

from tests.support.apt_mirror import Mirror


def fetch() -> tuple[str, str]:
    source = sources.refresh("xen", "4.17")
    assert (source.path / "debian/version").read_text() == source.version
    return source.version, source.newest_version


def test_mirrors_come_from_the_machines_configuration(mirror: Mirror) -> None:
    assert apt.debian_sources("trixie", ("main", "non-free")) == [
        f"deb copy:{mirror.root}/archive trixie main non-free",
        f"deb copy:{mirror.root}/archive trixie-updates main non-free",
        f"deb copy:{mirror.root}/security trixie-security main non-free",
    ]


def test_no_debian_mirror_is_an_error(mirror: Mirror) -> None:
    (mirror.root / "etc/sources.list").write_text("")
    with pytest.raises(PiBoosterError, match="no Debian mirror"):
        fetch()


def test_the_newest_wins_and_the_machines_apt_is_left_alone(mirror: Mirror) -> None:
    mirror.offer("bookworm", "4.17.10")
    mirror.offer("bookworm-security", "4.17.9")
    assert fetch() == ("4.17.10", "4.17.10")
    assert not (mirror.root / "state/hook-ran").exists()
    assert not list((mirror.root / "state/lists").glob("*Sources*"))


def test_a_lost_version_falls_back_with_a_warning_until_it_returns(mirror: Mirror) -> None:
    mirror.offer("bookworm", "4.17.5")
    mirror.offer("bookworm-security", "4.17.7", lost=True)
    assert fetch() == ("4.17.5", "4.17.7")
    assert "SECURITY FIXES" in (missing_fixes("Xen", *fetch()) or "")
    mirror.offer("bookworm-security", "4.17.7")
    assert fetch() == ("4.17.7", "4.17.7")
    assert missing_fixes("Xen", *fetch()) is None


@pytest.mark.parametrize("loser", ["bookworm", "bookworm-security"])
def test_a_version_is_tried_in_every_archive_that_lists_it(mirror: Mirror, loser: str) -> None:
    for suite in ("bookworm", "bookworm-security"):
        mirror.offer(suite, "4.17.7", lost=suite == loser)
    assert fetch() == ("4.17.7", "4.17.7")


def test_a_version_once_fetched_is_never_traded_for_an_older_one(mirror: Mirror) -> None:
    mirror.offer("bookworm", "4.17.5")
    mirror.offer("bookworm-security", "4.17.7")
    fetch()
    mirror.offer("bookworm-security", "4.17.8", lost=True)
    assert fetch() == ("4.17.7", "4.17.8")


def test_offline_the_cached_source_is_used_with_a_warning(
    mirror: Mirror, capsys: pytest.CaptureFixture[str]
) -> None:
    mirror.offer("bookworm", "4.17.5")
    fetch()
    (mirror.root / "archive").rename(mirror.root / "gone")
    assert fetch() == ("4.17.5", "4.17.5")
    assert "a newer version may exist" in capsys.readouterr().err


def test_a_corrupt_download_is_refused(mirror: Mirror) -> None:
    mirror.offer("bookworm", "4.17.5")
    (mirror.root / "archive/xen_4.17.5.tar.xz").write_text("corrupt")
    with pytest.raises(PiBoosterError, match=r"(?s)can't fetch xen.*Check the network"):
        fetch()

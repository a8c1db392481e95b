# SPDX-License-Identifier: GPL-2.0-only
"""The real apt, against a mirror in a temporary folder: the newest source that can be fetched is used."""

import hashlib
import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pibooster.build import apt, sources
from pibooster.build.builder import missing_fixes
from pibooster.errors import PiBoosterError

SUITES = {"bookworm": "archive", "bookworm-updates": "archive", "bookworm-security": "security"}


def checksums(path: Path, name: str) -> str:
    return f" {hashlib.sha256(path.read_bytes()).hexdigest()} {path.stat().st_size} {name}\n"


@dataclass
class Mirror:
    root: Path

    def offer(self, suite: str, version: str | None, *, lost: bool = False) -> None:
        """Make `version` the suite's only Xen. If it is `lost`, it is listed and its files are missing."""
        top = self.root / SUITES[suite]
        index = top / "dists" / suite / "main/source/Sources"
        index.parent.mkdir(parents=True, exist_ok=True)
        stanza = ""
        if version:
            tarball, dsc = top / f"xen_{version}.tar.xz", top / f"xen_{version}.dsc"
            (self.root / "version").write_text(version)
            with tarfile.open(tarball, "w:xz") as archive:
                archive.add(self.root / "version", "xen/debian/version")
            fields = f"Format: 3.0 (native)\nBinary: xen\nVersion: {version}\nChecksums-Sha256:\n"
            fields += checksums(tarball, tarball.name)
            md5 = hashlib.md5(tarball.read_bytes(), usedforsecurity=False).hexdigest()
            dsc.write_text(f"Source: xen\n{fields}Files:\n {md5} {tarball.stat().st_size} {tarball.name}\n")
            stanza = f"Package: xen\nDirectory: .\n{fields}{checksums(dsc, dsc.name)}\n"
            if lost:
                tarball.unlink()
        index.write_text(stanza)
        release = f"Codename: {suite}\nDate: Thu, 01 Jan 2015 00:00:00 UTC\nComponents: main\nSHA256:\n"
        (top / "dists" / suite / "Release").write_text(release + checksums(index, "main/source/Sources"))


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

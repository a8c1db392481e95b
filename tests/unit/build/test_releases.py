# SPDX-License-Identifier: GPL-2.0-only
"""Which Linux release is built, and where its source is looked for."""

from pathlib import Path

import pytest

from pibooster.build import apt, sources
from pibooster.build.kernel import LinuxBuilder
from pibooster.errors import PiBoosterError
from pibooster.lab import LabConfig

from tests.support.apt_mirror import Mirror


@pytest.fixture(autouse=True)
def _no_choice(monkeypatch: pytest.MonkeyPatch) -> None:
    for name in ("PIBOOSTER_LINUX_RELEASE", "PIBOOSTER_LINUX_SRC"):
        monkeypatch.delenv(name, raising=False)


def tree_of(release: str, folder: Path) -> Path:
    (folder / "Makefile").write_text("VERSION = {}\nPATCHLEVEL = {}\n".format(*release.split(".")))
    return folder


def test_the_option_beats_the_variable_and_that_beats_the_tree(tmp_path, monkeypatch):
    assert sources.linux_release() == "6.12"
    assert sources.linux_release(None, tree_of("6.18", tmp_path)) == "6.12"
    assert sources.linux_release(None, tree_of("7.3", tmp_path)) == "7.3"
    monkeypatch.setenv("PIBOOSTER_LINUX_RELEASE", "6.12")
    assert sources.linux_release(None, tmp_path) == "6.12"
    assert sources.linux_release("7.3", tmp_path) == "7.3"


def test_a_release_without_a_series_is_refused(monkeypatch):
    with pytest.raises(PiBoosterError, match="unknown Linux release"):
        LabConfig(linux_release="6.1")
    monkeypatch.setenv("PIBOOSTER_LINUX_RELEASE", "6.1")
    with pytest.raises(PiBoosterError, match=r"Linux 6\.1 is not supported; choose 6\.12 or 7\.3"):
        sources.linux_release()


def test_each_release_has_its_own_tree_and_options():
    old, new = (LinuxBuilder("patched", None, None, "", release=release) for release in ("6.12", "7.3"))
    assert (old.home.name, new.home.name) == ("linux-6.12-patched", "linux-7.3-patched")
    assert [one.options()["CONFIG_PREEMPT_VOLUNTARY"] for one in (old, new)] == ["y", "n"]


def test_the_backports_are_one_archive(mirror: Mirror):
    assert apt.debian_sources("trixie-backports") == [f"deb copy:{mirror.root}/archive trixie-backports main"]


def test_a_source_that_debian_has_dropped_is_explained(mirror: Mirror):
    with pytest.raises(
        PiBoosterError, match=r"(?s)linux-source-7\.3 from Debian trixie-backports.*--linux-src"
    ):
        sources.refresh("linux", "7.3")

# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches`: a series goes to a git tree and back unchanged, and no export loses a patch."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pibooster import cli
from pibooster.build import sources
from pibooster.build.gittree import git


def commit(tree: Path, name: str, text: str, subject: str) -> None:
    (tree / name).write_text(text)
    git(tree, "add", name)
    git(
        tree,
        "commit",
        "-m",
        subject,
        "--author",
        "Other <other@example.invalid>",
        "--date",
        "2020-02-02 02:02",
    )


def contents(folder: str) -> dict[str, str]:
    return {path.name: path.read_text() for path in Path(folder).iterdir()}


def patches(*arguments: str) -> int:
    return cli.main(["patches", *arguments])


@pytest.fixture
def work(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Path]:
    """In the current folder: `src`, a toy Linux; `work`, that with two commits; `series`, its export."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    for name in ("src", "work"):
        Path(name).mkdir()
        Path(name, "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 1\n")
        Path(name, "a.c").write_text("one\n\n")
        Path(name, ".gitignore").write_text("/*.o\n")
    work = tmp_path / "work"
    git(work, "init")
    git(work, "add", ".")
    git(work, "commit", "-m", "base")
    git(work, "tag", "base")
    commit(work, "a.c", "two\n\n", "Change a")
    commit(work, "b.c", "new\n", "Add b")
    assert patches("export", "work", "--series", "series") == 0
    yield work
    sources.get.cache_clear()


def test_the_round_trip_changes_no_byte(work: Path) -> None:
    assert patches("tree", "linux", "again", "--source", "src", "--series", "series") == 0
    assert patches("export", "again", "--series", "second") == 0
    exported = contents("second")
    assert exported == contents("series")
    assert exported["series"] == "0001-Change-a.patch\n0002-Add-b.patch\n"
    assert exported["0002-Add-b.patch"].startswith(f"From {'0' * 40} ")
    assert "From: Other <other@example.invalid>\nDate: Thu, 1 Jan 2026 " in exported["0002-Add-b.patch"]
    assert "\n-- \n" not in exported["0002-Add-b.patch"]


def test_git_configuration_does_not_show_in_the_export(work: Path) -> None:
    before = contents("series")
    for name in ("diff.noprefix", "diff.suppressBlankEmpty", "format.numbered", "format.coverLetter"):
        git(work, "config", name, "true")
    git(work, "config", "format.signOff", "true")
    git(work, "config", "format.signature", "mine")
    git(work, "config", "core.abbrev", "20")
    assert patches("export", "work", "--series", "series") == 0
    assert contents("series") == before


def test_export_removes_superseded_patches_and_nothing_else(work: Path) -> None:
    Path("series/notes.patch").write_text("mine")
    git(work, "commit", "--amend", "-m", "Create b")
    assert patches("export", "work", "--series", "series") == 0
    assert set(contents("series")) == {"series", "0001-Change-a.patch", "0002-Create-b.patch", "notes.patch"}


@pytest.mark.parametrize(
    ("command", "message"),
    [(("tag", "-d", "base"), "tag `base`"), (("tag", "-f", "base"), "no commits above")],
)
def test_a_tree_with_nothing_to_export_leaves_the_series(
    work: Path, capsys: pytest.CaptureFixture[str], command: tuple[str, ...], message: str
) -> None:
    before = contents("series")
    git(work, *command)
    assert patches("export", "work", "--series", "series") == 1
    assert message in capsys.readouterr().err
    assert contents("series") == before


def test_a_conflict_stops_in_git_am_and_blocks_export(work: Path, capsys: pytest.CaptureFixture[str]) -> None:
    before = contents("series")
    Path("src/b.c").write_text("taken\n")
    assert patches("tree", "linux", "port", "--source", "src", "--series", "series") == 1
    assert "git am --continue" in capsys.readouterr().err
    assert patches("export", "port", "--series", "series") == 1
    assert "in the middle of" in capsys.readouterr().err
    assert contents("series") == before


def test_tree_never_overwrites_a_folder(work: Path, capsys: pytest.CaptureFixture[str]) -> None:
    head = git(work, "rev-parse", "HEAD")
    assert patches("tree", "linux", "work", "--source", "src", "--series", "series") == 1
    assert "already exists" in capsys.readouterr().err
    assert git(work, "rev-parse", "HEAD") == head

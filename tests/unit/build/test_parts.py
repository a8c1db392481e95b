# SPDX-License-Identifier: GPL-2.0-only
"""A series in parts: reading it, listing it, and taking some or all of it to a git tree and back."""

from collections.abc import Iterator
from pathlib import Path

import pytest

from pibooster import cli
from pibooster.build import parts, series, sources
from pibooster.build.gittree import git
from pibooster.errors import PiBoosterError

NEEDS = {"fixes": "none", "cache": "fixes", "backends": "none", "fastpaths": "cache"}
SERIES = """\
# part: fixes
0001-Change-fixes.patch
# part: cache
0002-Change-cache.patch
# part: backends
0003-Change-backends.patch
# part: fastpaths
0004-Change-fastpaths.patch
"""


def letter(name: str) -> str:
    body = "It saves 3 µs.\n\n# Not a comment\n    indented"
    return f"Part: {name}\n\nAll about {name}\n\n{body}\n\nNeeds: {NEEDS[name]}\n"


def contents(folder: str) -> dict[str, bytes]:
    return {
        str(path.relative_to(folder)): path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()
    }


def patches(*arguments: str) -> int:
    return cli.main(["patches", *arguments])


def make_tree(name: str, *options: str) -> int:
    return patches("tree", "linux", name, "--source", "src", "--series", "series", *options)


def subjects(tree: str) -> list[str]:
    return git(Path(tree), "log", "--reverse", "--format=%s", "base..").splitlines()


def edit(name: str, old: str, new: str) -> None:
    text = Path(name).read_text()
    assert old in text
    Path(name).write_text(text.replace(old, new))


@pytest.fixture(autouse=True)
def work(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, capsys: pytest.CaptureFixture[str]
) -> Iterator[Path]:
    """In the current folder: `src`, a toy Linux; `work`, that with four parts; `series`, its export."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    for folder in ("src", "work"):
        Path(folder).mkdir()
        Path(folder, "Makefile").write_text("VERSION = 6\nPATCHLEVEL = 12\nSUBLEVEL = 1\n")
        for name in NEEDS:
            Path(folder, f"{name}.c").write_text("old\n")
    work = tmp_path / "work"
    git(work, "init")
    git(work, "add", ".")
    git(work, "commit", "-m", "base")
    git(work, "tag", "base")
    for name in NEEDS:
        git(work, "commit", "--allow-empty", "-m", letter(name))
        (work / f"{name}.c").write_text("new\n")
        git(work, "commit", "--all", "-m", f"Change {name}")
    assert patches("export", "work", "--series", "series") == 0
    capsys.readouterr()
    yield work
    sources.get.cache_clear()


def test_letters_and_sections_survive_the_round_trip() -> None:
    exported = contents("series")
    assert exported["series"].decode() == SERIES
    assert [exported[f"parts/{name}.txt"].decode() for name in NEEDS] == [letter(name) for name in NEEDS]
    assert len(exported) == 9
    assert make_tree("again") == 0
    assert subjects("again") == subjects("work")
    assert patches("export", "again", "--series", "second") == 0
    assert contents("second") == exported


def test_another_author_is_kept_but_not_the_date(work: Path) -> None:
    author = "Zoë Other <other@example.invalid>"
    git(work, "commit", "--amend", "-m", "[RFC] Mine", "--author", author, "--date", "2020-02-02 02:02")
    assert patches("export", "work", "--series", "series") == 0
    assert make_tree("again") == 0
    log = git(Path("again"), "log", "-2", "--format=%an <%ae> %as %s").splitlines()
    assert log[0] == f"{author} 2026-01-01 [RFC] Mine"
    assert log[1].startswith("PiBooster developers ")
    assert patches("export", "again", "--series", "second") == 0
    assert contents("second") == contents("series")


@pytest.mark.parametrize(
    ("wanted", "taken"),
    [
        (["backends"], ["backends"]),
        (["fastpaths"], ["fixes", "cache", "fastpaths"]),
        (["backends", "cache", "backends"], ["fixes", "cache", "backends"]),
    ],
)
def test_a_part_comes_with_what_it_needs(wanted: list[str], taken: list[str]) -> None:
    assert make_tree("some", *(f"--part={name}" for name in wanted)) == 0
    assert subjects("some") == [line for name in taken for line in (f"Part: {name}", f"Change {name}")]
    assert [name for name in NEEDS if Path(f"some/{name}.c").read_text() == "new\n"] == taken


def test_exporting_some_parts_never_deletes_the_others(capsys: pytest.CaptureFixture[str]) -> None:
    before = contents("series")
    assert make_tree("some", "--part", "backends") == 0
    assert patches("export", "some", "--series", "series") == 1
    assert "would delete them: fixes, cache, fastpaths" in capsys.readouterr().err
    assert contents("series") == before

    assert patches("export", "some", "--series", "own") == 0
    assert Path("own/series").read_text() == "# part: backends\n0001-Change-backends.patch\n"


def test_a_part_is_dropped_as_the_refusal_says(work: Path) -> None:
    git(work, "reset", "--hard", "HEAD~2")
    Path("series/parts/fastpaths.txt").unlink()
    edit("series/series", "# part: fastpaths\n", "")
    assert patches("export", "work", "--series", "series") == 0
    assert not [name for name in contents("series") if "fastpaths" in name]


def test_the_later_parts_follow_a_resolved_conflict(capsys: pytest.CaptureFixture[str]) -> None:
    Path("src/cache.c").write_text("moved on\n")
    assert make_tree("port") == 1
    assert "`git am --continue --empty=keep`" in capsys.readouterr().err
    Path("port/cache.c").write_text("new\n")
    git(Path("port"), "add", "cache.c")
    git(Path("port"), "am", "--continue", "--empty=keep")
    assert patches("export", "port", "--series", "ported") == 0
    assert Path("ported/series").read_text() == SERIES


@pytest.mark.parametrize(
    ("message", "changes_a_file", "complaint"),
    [
        ("Nothing", False, "changes nothing"),
        ("Part: more\n\nTitle\n\nNeeds: none", True, "opens a part and changes files too"),
        ("Part: more\n\nTitle\n\nNeeds: none", False, "the part more has no patches"),
        ("Part: more\n\nTitle", False, "(Part: more) must have one line such as `Needs:"),
        ("Part: ../more\n\nTitle\n\nNeeds: none", False, "one lower-case word"),
        ("Part: cache\n\nTitle\n\nNeeds: none", False, "opened twice"),
    ],
)
def test_a_bad_commit_leaves_the_series(work: Path, capsys, message, changes_a_file, complaint) -> None:
    before = contents("series")
    if changes_a_file:
        (work / "cache.c").write_text("newer\n")
    git(work, "commit", "--all", "--allow-empty", "-m", message)
    assert patches("export", "work", "--series", "series") == 1
    assert complaint in capsys.readouterr().err
    assert contents("series") == before


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        ("series", "# part: fixes\n", "", "0001-Change-fixes.patch comes before the first part, cache"),
        ("series", "part: cache", "part: cash", r"cash\.txt, the cover letter .* doesn't exist"),
        ("series", "part: cache", "part: ../series", "one lower-case word"),
        ("series", "part: backends", "part: fixes", "fixes is opened twice"),
        ("series", "0002-Change-cache.patch\n", "", "cache has no patches"),
        ("parts/cache.txt", "Needs: fixes", "Needs: fixs", "cache needs 'fixs', but the parts are fixes, "),
        ("parts/cache.txt", "Needs: fixes", "Needs: backends", "backends, which doesn't come before it"),
        ("parts/cache.txt", "Needs: fixes", "Needs: cache", "cache, which doesn't come before it"),
        ("parts/cache.txt", "Needs: fixes", "Needs:", "must have one line"),
        ("parts/cache.txt", "Needs: fixes", "Needs: fixes\nNeeds: none", "must have one line"),
        ("parts/cache.txt", "Part: cache", "Part: other", "make that `Part: cache`"),
        ("parts/cache.txt", "Part: cache\n\n", "", "must begin with"),
        ("parts/cache.txt", "# Not a comment", "---", "git would cut"),
        ("parts/cache.txt", "All about", "From: all about", "git would cut"),
    ],
)
def test_a_bad_series_is_refused_with_the_cause(name: str, old: str, new: str, complaint: str) -> None:
    edit(f"series/{name}", old, new)
    with pytest.raises(PiBoosterError, match=complaint):
        parts.read(Path("series"))


@pytest.mark.parametrize("name", ["series/series", "series/parts/cache.txt"])
def test_a_file_saved_on_windows_reads_the_same(name: str) -> None:
    clean, text = parts.read(Path("series")), Path(name).read_text()
    Path(name).write_text(text.replace("\n", " \r\n") + "\r\n", encoding="utf-8-sig")
    assert parts.read(Path("series")) == clean
    Path(name).write_text(text, encoding="utf-16")
    with pytest.raises(PiBoosterError, match="not UTF-8"):
        parts.read(Path("series"))


def test_an_unknown_part_is_refused_before_any_work(capsys: pytest.CaptureFixture[str]) -> None:
    assert make_tree("some", "--part", "cash") == 1
    assert "no part 'cash'; it has fixes, cache, backends, fastpaths" in capsys.readouterr().err
    assert not Path("some").exists()


def test_a_series_without_parts_is_taken_whole(capsys: pytest.CaptureFixture[str]) -> None:
    Path("series/series").write_text("# my own\n" + "\n".join(series.names(Path("series"))))
    assert patches("list", "linux", "--series", "series") == 0
    assert capsys.readouterr().out.splitlines() == [f"{n:04}  Change {x}" for n, x in enumerate(NEEDS, 1)]
    assert make_tree("whole") == 0
    assert subjects("whole") == [f"Change {name}" for name in NEEDS]
    assert make_tree("some", "--part", "cache") == 1
    assert "isn't divided" in capsys.readouterr().err


def test_list_shows_titles_needs_and_patches(capsys: pytest.CaptureFixture[str]) -> None:
    assert patches("list", "linux", "--series", "series") == 0
    blocks = capsys.readouterr().out.split("\n\n")
    assert len(blocks) == len(NEEDS)
    assert blocks[1] == "cache: All about cache\n    Needs: fixes\n    0002  Change cache"

    assert patches("list", "linux", "--series", "series", "--part", "cache") == 0
    needed, named = capsys.readouterr().out.split("\n\n", 1)
    assert needed == blocks[0]
    assert named.startswith("cache: All about cache\n    It saves 3 µs.\n")
    assert named.endswith("    Needs: fixes\n    0002  Change cache\n")


def test_list_gives_paths_for_git_am(work: Path, capsys: pytest.CaptureFixture[str]) -> None:
    assert patches("list", "linux", "--series", "series", "--part", "cache", "--paths") == 0
    git(work, "reset", "--hard", "base")
    git(work, "am", *capsys.readouterr().out.splitlines())
    assert subjects("work") == ["Change fixes", "Change cache"]


def test_list_names_the_releases(capsys: pytest.CaptureFixture[str]) -> None:
    assert patches("list", "xen", "--release", "4.1") == 2
    assert "choose 4.17 or 4.20" in capsys.readouterr().err

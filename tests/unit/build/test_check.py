# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster patches check`, on a toy tree. tests/series/test_check.py tries it on the real ones."""

import difflib
from pathlib import Path

import pytest

from pibooster import cli
from pibooster.build import releases
from pibooster.build.ctree import CTree, NotFoundError

OLD, NEW, NEWER = "the line as it was", "the line as it becomes", "the line once more"


def text(middle: str) -> str:
    return f"1\n2\n3\n{middle}\n5\n6\n7\n"


def diff(name: str, old: str, new: str) -> str:
    lines = difflib.unified_diff(
        old.splitlines(True), new.splitlines(True), f"a/{name}" if old else "/dev/null", f"b/{name}"
    )
    return "".join(lines).replace(" @@\n", " @@ static int toy(void)\n")


#: Each part's needs and patches. No assumption rests on parts of these names.
PARTS = {
    "one": ("none", [diff("a.c", text(OLD), text(NEW)), diff("new.c", "", "new\n")]),
    "two": ("one", [diff("a.c", text(NEW), text(NEWER))]),
    "apart": ("none", [diff("b.c", text(OLD), text(NEW))]),
}


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Runs the command on the folder `tree`, and gives its status and its lines, with single spaces."""
    monkeypatch.chdir(tmp_path)
    Path("series/parts").mkdir(parents=True)
    lines, number = [], 0
    for name, (needs, diffs) in PARTS.items():
        Path(f"series/parts/{name}.txt").write_text(f"Part: {name}\n\nTitle\n\nNeeds: {needs}\n")
        lines.append(f"# part: {name}")
        for content in diffs:
            number += 1
            lines.append(f"{number}-x.patch")
            Path("series", lines[-1]).write_text(f"Subject: [PATCH] Of {name}\n\n---\n{content}")
    Path("series/series").write_text("\n".join(lines))
    Path("tree").mkdir()
    Path("tree/Makefile").write_text("VERSION = 7\nPATCHLEVEL = 1\n")
    for name in ("a.c", "b.c"):
        Path("tree", name).write_text(text(OLD))

    def snapshot():
        return {
            path: (path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
            for path in tmp_path.rglob("*")
        }

    def run(*options: str, project: str = "linux", tree: str = "tree") -> tuple[int, list[str]]:
        before = snapshot()
        status = cli.main(["patches", "check", project, tree, "--series", "series", *options])
        assert snapshot() == before
        return status, [" ".join(line.split()) for line in "".join(capsys.readouterr()).splitlines()]

    return run


def summary(lines: list[str]) -> list[str]:
    rest = lines[lines.index("In short:") + 1 :]
    return rest[: rest.index("")]


def test_a_series_that_fits_still_comes_with_a_caution(check):
    Path("tree/a.c").write_text("moved down\n" + text(OLD))
    status, lines = check()
    assert (status, summary(lines)) == (0, ["one applies", "two applies", "apart applies"])
    assert "applies 3 Of two" in lines
    assert any(line.startswith("Applying proves little") for line in lines)


def test_it_goes_on_after_a_conflict_and_says_what_only_follows_from_it(check):
    Path("tree/a.c").write_text(text("something else"))
    status, lines = check()
    assert status == 1
    assert lines[2:11] == [
        *("one:", "CONFLICT 1 Of one", "conflict at a.c:1, near toy()", "applies 2 Of one", ""),
        *("two:", "CONFLICT 3 Of two", "conflict at a.c:1, near toy() (it builds on a failed hunk of 1)", ""),
    ]
    assert summary(lines) == [
        "one conflicts (patches: 1 of 2)",
        "two conflicts (patches: 1 of 1); needs work on one first",
        "apart applies",
    ]
    status, lines = check("--part", "apart")
    assert (status, summary(lines)) == (0, ["apart applies"])


def test_fuzz_is_told_apart_and_fails(check):
    Path("tree/b.c").write_text(text(OLD).replace("1\n", "one\n"))
    status, lines = check()
    assert status == 1
    assert lines[lines.index("fuzz 4 Of apart") + 1] == "fuzz 1 at b.c:1, near toy()"
    assert summary(lines)[-1] == "apart applies only with fuzz (patches: 1 of 1)"


def test_a_file_that_is_missing_or_in_the_way_is_named(check):
    Path("tree/b.c").unlink()
    Path("tree/new.c").write_text("another's\n")
    status, lines = check()
    assert status == 1
    assert lines[lines.index("CONFLICT 2 Of one") + 1] == "new.c exists already"
    assert lines[lines.index("CONFLICT 4 Of apart") + 1] == "b.c doesn't exist"
    assert summary(lines)[1] == "two applies; needs work on one first"


@pytest.mark.parametrize(("line", "second"), [(NEW, "two applies"), (NEWER, "two is in the tree already")])
def test_patches_in_the_tree_are_seen_even_under_later_ones(check, line, second):
    Path("tree/a.c").write_text(text(line))
    Path("tree/new.c").write_text("new\n")
    status, lines = check()
    assert (status, summary(lines)) == (0, ["one is in the tree already", second, "apart applies"])
    assert summary(check("--part", "one")[1]) == ["one is in the tree already"]


def test_code_that_cannot_be_found_puts_an_assumption_in_doubt(check):
    """A series without parts is held to every assumption."""
    Path("series/series").write_text("4-x.patch\n")
    status, lines = check()
    assert status == 1
    assert "there is no mm/page_alloc.c" in lines
    assert not [line for line in lines if line.startswith("seems true")]
    assert summary(lines)[0].startswith("the series applies; is in doubt")


def test_bad_input_is_named(check):
    for (status, lines), complaint in [
        (check(project="xen"), "holds Linux; give a Xen source tree"),
        (check(tree="absent"), "not a Xen or Linux source tree"),
        (check("--part", "three"), "no part 'three'; it has one, two, apart"),
    ]:
        assert (status, len(lines)) == (1, 1)
        assert complaint in lines[0]
    Path("series/4-x.patch").write_text(PARTS["apart"][1][0].replace(" 5\n", "five\n"))
    status, lines = check()
    assert status == 1
    assert "can't try series/4-x.patch: malformed patch" in lines[0]


@pytest.mark.parametrize(
    ("project", "release", "chosen"),
    [("xen", "4.9", "4.17"), ("xen", "4.17", "4.17"), ("xen", "4.19", "4.20"), ("xen", "5.0", "4.20")],
)
def test_the_nearest_series_is_tried(project, release, chosen):
    assert releases.nearest(project, release) == chosen


def test_functions_are_found_past_comments_macros_and_attributes(tmp_path):
    (tmp_path / "a.c").write_text(
        "#define MACRO(x) \\\n\tother(x)\nint declared(void);\nEXPORT(declared)\n\n"
        "/* first() calls target() */\nstatic __printf(1, 2) int\nfirst(int a,\n\tint b) __acquires(lock)\n"
        '{\n\t// target()\n\tputs("/*");\n}\n\n'
        "void second(void)\n{\n\tif (x) {\n\t\ttarget(); /* */\n\t}\n}\n"
    )
    tree = CTree(tmp_path, {})
    assert [name for name, _ in tree.functions("a.c")] == ["first", "second"]
    assert tree.users(r"target\(", "*.c") == {"second": "a.c"}
    with pytest.raises(NotFoundError, match=r"a\.c has no declared\(\)"):
        tree.body("a.c", "declared")

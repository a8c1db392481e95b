# SPDX-License-Identifier: GPL-2.0-only
"""The manual's links resolve, its commands parse, and the output that it shows of stored runs is true."""

import re
import shlex
from collections import Counter
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

from pibooster.cli import COMMANDS, main, make_parser
from pibooster_bench.analysis.compare import compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.analysis.tables import as_text
from pibooster_bench.commands import run
from pibooster_bench.results import Kind
from pibooster_bench.results.folder import load_run

ROOT = Path(__file__).resolve().parents[2]
GUIDE = ROOT / "docs/guide"
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])


def name(page):
    return str(page.relative_to(ROOT))


def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub names them: no punctuation, a hyphen for each space, and a number on a repeated one."""
    found, seen = tokens(page), Counter()
    for opening, heading in pairwise(found):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            anchor = re.sub(r"[^\w -]", "", text.lower()).replace(" ", "-")
            yield f"{anchor}-{seen[anchor]}" if seen[anchor] else anchor
            seen[anchor] += 1


def links(page):
    """The file and the anchor of each relative link and image."""
    for child in (child for token in tokens(page) for child in token.children or ()):
        url = urlsplit(child.attrs.get("href") or child.attrs.get("src") or "")
        if child.type in ("link_open", "image") and not url.scheme:
            yield (page.parent / unquote(url.path)).resolve() if url.path else page, unquote(url.fragment)


def broken(page):
    return [
        (path.name, anchor)
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]


def blocks(page, language):
    return [token.content for token in tokens(page) if token.type == "fence" and token.info == language]


def commands(page):
    """The arguments of each `pibooster` that opens a line of shell, or follows a prompt."""
    lines = [line for block in blocks(page, "sh") for line in block.replace("\\\n", "").splitlines()]
    lines += [found for block in blocks(page, "console") for found in re.findall(r"(?m)^[$#] (.*)", block)]
    for line in lines:
        if match := re.match(r"(?:sudo )?pibooster (.*)", line):
            yield shlex.split(match[1].partition(" >")[0], comments=True)


def assert_shows(page, command, printed):
    [block] = [block for block in blocks(page, "console") if block.startswith(f"$ {command}\n")]
    shown = set(block.splitlines()[1:]) - {"..."}
    assert shown
    assert shown <= set(printed.splitlines()), f"it prints:\n{printed}"


@pytest.mark.parametrize("page", [*PAGES, ROOT / "results/report.md"], ids=name)
def test_links_resolve(page):
    assert broken(page) == []


def test_control_a_broken_link_is_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# It's `on`\n\n# Twice\n\n# Twice\n\n```\n# code\n[no link](gone.md)\n```\n\n"
        "[a](#its-on) [b](page.md#twice-1) [c](https://example.org/x#y) [d](#code) ![e](gone.svg)\n\n"
        "| [f](gone.md) |\n| --- |\n"
    )
    assert broken(page) == [("page.md", "code"), ("gone.svg", ""), ("gone.md", "")]


def test_every_page_is_listed():
    indexes = (ROOT / "README.md", ROOT / "CONTRIBUTING.md", GUIDE / "README.md")
    assert set(PAGES) - {path for index in indexes for path, _ in links(index)} == {ROOT / "README.md"}


def test_only_the_guides_index_links_out_of_it():
    """The guide is read in the package too, away from the source tree."""
    leaving = {page.name for page in GUIDE.glob("*.md") for path, _ in links(page) if path.parent != GUIDE}
    assert leaving <= {"README.md"}


def test_the_code_names_pages_that_exist():
    files = [ROOT / "Vagrantfile", ROOT / "pyproject.toml", ROOT / "build.sh"]
    files += [path for top in ("tools", "bench", "tests") for path in (ROOT / top).rglob("*.py")]
    files += (ROOT / "bench").rglob("*.toml")
    named = {page for path in files for page in re.findall(r"\bdocs/[\w/-]+\.md", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


@pytest.mark.parametrize("page", [page for page in PAGES if any(commands(page))], ids=name)
def test_commands_parse(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "src").mkdir()  # `lab run` looks for what it is to copy
    parser = make_parser(*COMMANDS)
    for arguments in commands(page):
        parser.parse_args(arguments)


@pytest.mark.parametrize("page", [ROOT / "README.md", GUIDE / "tutorial.md"], ids=name)
def test_the_first_command_is_shown_as_it_prints_the_stored_run(page):
    comparisons = [compare(each) for each in experiments([load_run(ROOT / "results/runs/main")])]
    printed = "\n\n".join(as_text(run._table(comparisons, kind)) for kind in (Kind.EVENTS, Kind.WALL_TIME))
    assert_shows(page, "./build.sh run", printed)


def test_the_tutorials_comparison_is_shown_as_it_prints(capsys, monkeypatch):
    command = "pibooster bench compare results/runs --suite lmbench-instructions"
    monkeypatch.chdir(ROOT)
    assert main(command.split()[1:]) == 0
    assert_shows(GUIDE / "tutorial.md", command, capsys.readouterr().out)

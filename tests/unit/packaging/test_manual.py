# SPDX-License-Identifier: GPL-2.0-only
"""pibooster(1) agrees with the code, and the package has it, the guide and the changelog."""

import gzip
import re
import shlex
import subprocess
from pathlib import Path

import pytest

from pibooster import cli, paths
from pibooster.build.steps import capture
from pibooster.host.doctor.diagnosis import Verdict
from pibooster.packaging import manual, tools
from pibooster.packaging.deb import SourcePackage, template
from pibooster.packaging.manual_sections import ENVIRONMENT, EXAMPLES, FILES
from pibooster_bench.results.folder import RUNS_DIR

CHECKOUT = Path(__file__).parents[3]
#: They mean to PiBooster what they mean to any program.
USUAL_VARIABLES = {"PATH", "TERM", "DISPLAY", "WAYLAND_DISPLAY"}


@pytest.fixture(scope="module")
def sections() -> dict[str, str]:
    """The text under each heading, as man shows it."""
    page = manual.page(cli.make_parser(*cli.COMMANDS))
    groff = ["groff", "-man", "-ww", "-Tascii", "-P-cbou", "-rLL=1000n"]
    shown = subprocess.run(groff, input=page, capture_output=True, text=True, check=True)
    assert shown.stderr == ""
    parts = re.split(r"^(\S.*)\n", shown.stdout, flags=re.MULTILINE)
    return {heading: " ".join(text.split()) for heading, text in zip(parts[1::2], parts[2::2], strict=True)}


@pytest.fixture(scope="module")
def root(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The package of the command, unpacked."""
    folder = tmp_path_factory.mktemp("tools")
    source = SourcePackage(folder)
    tools.add(source, cli.make_parser(*cli.COMMANDS))
    (deb,) = source.build(folder / "out")
    capture(["dpkg-deb", "--extract", deb, folder / "root"])
    return folder / "root"


@pytest.mark.parametrize(
    ("heading", "entries"), [("ENVIRONMENT", ENVIRONMENT), ("FILES", FILES), ("EXAMPLES", EXAMPLES)]
)
def test_a_section_is_shown_as_it_was_written(sections, heading, entries):
    assert sections[heading] == " ".join(f"{term} {meaning}" for term, meaning in entries.items())


def test_every_verdict_is_explained(sections):
    assert [each for each in Verdict if not re.search(rf"\. {each} [A-Z]", sections["VERDICTS"])] == []


def test_the_environment_is_what_the_code_reads():
    sources = (path for top in ("tools", "bench") for path in (CHECKOUT / top).rglob("*.py"))
    code = "".join(path.read_text() for path in sources if path.name != "manual_sections.py")
    read = set(re.findall(r'(?:environ\.get\(|environ\[|getenv\(|_VARIABLE = )"(\w+)"', code))
    assert read - USUAL_VARIABLES | {"PIBOOSTER_XEN_SRC", "PIBOOSTER_LINUX_SRC"} == ENVIRONMENT.keys()


def test_the_files_are_those_that_the_code_uses(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("PIBOOSTER_CACHE", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    assert FILES.keys() >= {f"~/{paths.cache_dir().relative_to(tmp_path)}", f"./{RUNS_DIR}"}
    settings = re.findall(r"^(\w+)=", template("grub/shipped/settings", {}), re.MULTILINE)
    assert re.findall(r"PIBOOSTER_\w+", FILES["/etc/default/pibooster"]) == settings


@pytest.mark.parametrize("example", EXAMPLES)
def test_an_example_is_accepted(example):
    program, *arguments = shlex.split(example.removeprefix("sudo "))
    assert program == "pibooster"
    assert callable(cli.make_parser(arguments[0]).parse_args(arguments).run)


def test_the_package_has_the_guide_and_the_changelog_where_its_manual_says(root):
    guide, changelog = (root / name[1:] for name in FILES if name.startswith("/usr/share/doc/"))
    pages = {path.name: path.read_bytes() for path in (CHECKOUT / "docs/guide").glob("*.md")}
    assert pages
    assert {path.name: path.read_bytes() for path in guide.glob("*.md")} == pages
    assert changelog.read_bytes() == (CHECKOUT / "CHANGELOG.md").read_bytes()
    assert b".SH EXAMPLES" in gzip.decompress((root / "usr/share/man/man1/pibooster.1.gz").read_bytes())


def test_debians_changelog_points_to_ours(root):
    text = gzip.decompress((root / "usr/share/doc/pibooster/changelog.gz").read_bytes()).decode()
    name, folder = re.search(r"(\S+\.md) .* in /(\S+)\.$", text, re.DOTALL | re.MULTILINE).groups()
    assert (root / folder / name).read_text().startswith("# Changelog")


def test_the_installed_command_finds_its_manual(root):
    script = "from pibooster.paths import *; print(shipped_dir() / GUIDE, shipped_dir() / CHANGELOG, sep='|')"
    found = capture(["/usr/bin/python3", "-Bc", script], cwd=root / "usr/lib/python3/dist-packages", env={})
    links = (root / "usr/share/doc/pibooster" / name for name in ("guide", "CHANGELOG.md"))
    assert found.strip().split("|") == [str(link.resolve(strict=True)) for link in links]

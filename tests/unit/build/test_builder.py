# SPDX-License-Identifier: GPL-2.0-only
"""The builder, on a toy Xen tree whose makefile takes no time: never stale, incremental, resumable."""

import difflib
import json
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pibooster import cli
from pibooster.build import XenBuild, builder, kconfig, sources, xen
from pibooster.errors import PiBoosterError

MAKEFILE = """\
export XEN_VERSION = 4
export XEN_SUBVERSION = 17
export XEN_EXTRAVERSION ?= .9$(XEN_VENDORVERSION)
build: a.o b.o
\t@cat $^ $(wildcard new.c) >xen; cp xen xen-syms
%.o: %.c
\t@echo $< >>{root}/compiled
\t@if [ $< = b.c -a -e {root}/failure ]; then sleep 0.2; cat {root}/failure; false; fi
\t@cp $< $@
olddefconfig:
\t@sed -i -f {root}/kconfig.sed .config
distclean:
\t@rm -f *.o .config xen xen-syms
"""
LINES = "1\n2\n3\n{}\n5\n6\n7\n"


def diff(name: str, old: str, new: str) -> str:
    before = f"a/{name}" if old else "/dev/null"
    return "".join(difflib.unified_diff(old.splitlines(True), new.splitlines(True), before, f"b/{name}"))


def change(name: str, old: str, new: str) -> str:
    return diff(f"xen/{name}.c", LINES.format(old), LINES.format(new))


def words(build: XenBuild) -> list[str]:
    return [line for line in build.image.read_text().splitlines() if not line.isdigit()]


@dataclass
class Toy:
    root: Path

    def set_series(self, *patches: str) -> None:
        for number, text in enumerate(patches):
            (self.root / "series" / f"{number}.patch").write_text(text)
        (self.root / "series/series").write_text("".join(f"{n}.patch\n" for n in range(len(patches))))

    def set_parts(self, **parts: tuple[str, str]) -> None:
        """Each is what it needs, and its one patch."""
        self.set_series(*(patch for _, patch in parts.values()))
        (self.root / "series/parts").mkdir(exist_ok=True)
        for name, (needs, _) in parts.items():
            (self.root / f"series/parts/{name}.txt").write_text(f"Part: {name}\n\nTitle\n\nNeeds: {needs}\n")
        lines = (f"# part: {name}\n{number}.patch\n" for number, name in enumerate(parts))
        (self.root / "series/series").write_text("".join(lines))

    def compiled(self) -> list[str]:
        """The files compiled since the last call."""
        names = sorted((self.root / "compiled").read_text().split())
        (self.root / "compiled").write_text("")
        return names

    def user_files(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in (self.root / "src").rglob("*") if path.is_file()}


@pytest.fixture
def toy(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Toy]:
    (tmp_path / "src/xen").mkdir(parents=True)
    (tmp_path / "series").mkdir()
    (tmp_path / "compiled").touch()
    (tmp_path / "kconfig.sed").touch()
    (tmp_path / "src/xen/Makefile").write_text(MAKEFILE.format(root=tmp_path))
    for name in "ab":
        (tmp_path / f"src/xen/{name}.c").write_text(LINES.format(name))
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("PIBOOSTER_XEN_SRC", str(tmp_path / "src"))
    monkeypatch.delenv("PIBOOSTER_NO_BUILD", raising=False)
    monkeypatch.setattr(builder, "series_dir", lambda *_: tmp_path / "series")
    toy = Toy(tmp_path)
    toy.set_series(change("a", "a", "A"), change("b", "b", "B"))
    yield toy
    sources.get.cache_clear()


def test_variants_take_their_part_of_the_series_and_leave_the_users_tree_alone(toy: Toy) -> None:
    before = toy.user_files()
    toy.set_parts(counters=("none", change("a", "a", "A")), cache=("none", change("b", "b", "B")))
    assert words(xen("patched")) == ["A", "B"]
    assert words(xen("counters")) == ["A", "b"]
    assert words(xen("stock")) == ["a", "b"]
    assert (xen("stock").version, xen("stock").patch_hash) == ("4.17.9", "none")
    assert kconfig.read(xen("debug").config)["CONFIG_DEBUG"] == "y"
    assert kconfig.read(xen("patched").config)["CONFIG_DEBUG"] == "n"
    assert toy.user_files() == before


def test_a_variant_is_its_part_and_what_that_needs_wherever_they_stand(toy: Toy) -> None:
    with pytest.raises(PiBoosterError, match="has no part 'cache'; it isn't divided"):
        xen("cache")

    a, b, new = change("a", "a", "A"), change("b", "b", "B"), diff("xen/new.c", "", "new\n")
    toy.set_parts(fixes=("none", a), counters=("none", new), cache=("fixes", b))
    assert words(xen("counters")) == ["a", "b", "new"]
    assert words(xen("cache")) == ["A", "B"]
    toy.set_parts(cache=("none", b), fixes=("none", a))
    assert words(xen("cache")) == ["a", "B"]


def test_rewording_builds_nothing_and_the_record_follows(toy: Toy) -> None:
    toy.set_parts(cache=("none", "Subject: One\n\nWhy.\n---\n" + change("a", "a", "A")))
    first = xen("patched")
    (toy.root / "kconfig.sed").unlink()  # Any make would now fail.
    toy.set_parts(other=("none", "Subject: Two\n\nBecause.\n---\n" + change("a", "a", "A")))
    (toy.root / "series/0.patch").rename(toy.root / "series/two.patch")
    (toy.root / "series/series").write_text("# part: other\ntwo.patch\n")
    assert xen("patched") == first
    assert json.loads(first.image.with_name("build.json").read_text())["patches"] == ["two.patch"]


def test_only_what_changed_is_compiled_again(toy: Toy) -> None:
    first = xen("patched")
    assert toy.compiled() == ["a.c", "b.c"]
    assert xen("patched") == first
    assert toy.compiled() == []

    toy.set_series(change("a", "a", "A"), change("b", "b", "BB"))
    second = xen("patched")
    assert (words(second), toy.compiled()) == (["A", "BB"], ["b.c"])
    assert second.patch_hash != first.patch_hash
    assert words(first) == ["A", "B"]


def test_a_dropped_patch_leaves_nothing_behind(toy: Toy) -> None:
    toy.set_series(change("a", "a", "A"), change("b", "b", "B") + diff("xen/new.c", "", "new\n"))
    assert words(xen("patched")) == ["A", "B", "new"]
    toy.set_series(change("a", "a", "A"))
    assert words(xen("patched")) == ["A", "b"]


def test_an_edit_to_the_users_tree_is_seen(toy: Toy) -> None:
    xen("stock")
    (toy.root / "src/xen/a.c").write_text(LINES.format("z"))
    sources.get.cache_clear()  # as in the next command
    assert words(xen("stock")) == ["z", "b"]


def test_objects_in_the_users_tree_are_not_used(toy: Toy) -> None:
    (toy.root / "src/xen/.config").touch()
    (toy.root / "src/xen/a.o").write_text("stale\n")
    assert words(xen("stock")) == ["a", "b"]
    assert (toy.root / "src/xen/a.o").read_text() == "stale\n"


def test_extra_patches_are_cheap_and_never_leak_into_the_variant(toy: Toy) -> None:
    plain = xen("patched")
    toy.compiled()
    (toy.root / "fault.patch").write_text(change("b", "B", "fault"))
    assert words(xen("patched", extra_patches=[toy.root / "fault.patch"])) == ["A", "fault"]
    assert toy.compiled() == ["b.c"]
    assert words(xen("patched")) == words(plain) == ["A", "B"]
    assert toy.compiled() == ["b.c"], "packages take their modules from the tree"
    toy.set_series(change("a", "a", "AA"), change("b", "b", "B"))
    assert words(xen("patched")) == ["AA", "B"]


def test_a_failed_build_publishes_nothing_and_resumes(toy: Toy, monkeypatch: pytest.MonkeyPatch) -> None:
    xen("patched")
    toy.set_series(change("a", "a", "AA"), change("b", "b", "BB"))
    (toy.root / "failure").write_text("b.c:1: error: oops\n")
    with pytest.raises(PiBoosterError, match=r"(?s)error: oops.*building\.log"):
        xen("patched")
    with monkeypatch.context() as patch:
        patch.setenv("PIBOOSTER_NO_BUILD", "1")
        assert words(xen("patched")) == ["A", "B"]
        with pytest.raises(PiBoosterError, match="has not been built"):
            xen("stock")
    toy.compiled()
    (toy.root / "failure").unlink()
    assert (words(xen("patched")), toy.compiled()) == (["AA", "BB"], ["b.c"])


@pytest.mark.parametrize(
    ("output", "remedy"),
    [
        ("cc1: fatal error: No space left on device", "disk is full.*PIBOOSTER_CACHE"),
        ("elf.h:12:10: fatal error: gelf.h: No such file or directory", "apt-get install libelf-dev"),
        ("/bin/sh: 1: bc: not found", "apt-get install bc"),
    ],
)
def test_known_failures_name_their_remedy(toy: Toy, output: str, remedy: str) -> None:
    (toy.root / "failure").write_text(output)
    with pytest.raises(PiBoosterError, match=remedy):
        xen("stock")


def test_too_little_space_or_a_missing_tool_stops_it_early(toy: Toy, monkeypatch: pytest.MonkeyPatch) -> None:
    usage = shutil.disk_usage(toy.root)._replace(free=2**20)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(PiBoosterError, match=r"needs .* GiB.*PIBOOSTER_CACHE"):
        xen("stock")
    monkeypatch.setenv("PATH", str(toy.root))
    with pytest.raises(PiBoosterError, match=r"apt-get install .*ccache"):
        xen("stock")
    assert toy.compiled() == []


@pytest.mark.parametrize(
    ("patch", "message"),
    [
        (change("a", "a", "A").replace(" 1\n", " fuzzy\n"), r"(?s)0\.patch doesn't apply.*rebase"),
        (change("a", "A", "a"), "doesn't apply"),
        ("not a patch\n", "changes no file"),
        (diff("../outside.c", "", "x\n"), "outside the tree"),
    ],
    ids=["fuzz", "already applied", "no diff", "outside"],
)
def test_bad_patches_are_refused(toy: Toy, patch: str, message: str) -> None:
    toy.set_series(patch)
    with pytest.raises(PiBoosterError, match=message):
        xen("patched")


def test_a_tree_that_the_series_does_not_fit_gets_a_command_that_says_more(
    toy: Toy, capsys: pytest.CaptureFixture[str]
) -> None:
    (toy.root / "src/xen/a.c").write_text(LINES.format("z"))
    assert cli.main(["build", "--only", "xen", "--variant", "patched", "--out", str(toy.root / "out")]) == 1
    command = capsys.readouterr().err.partition("    pibooster ")[2].splitlines()[0].split()
    assert command == ["patches", "check", "xen", str(toy.root / "src"), "--release", "4.17"]
    assert cli.main([*command, "--series", str(toy.root / "series")]) == 1
    assert "CONFLICT     0.patch" in capsys.readouterr().out


def test_an_empty_series_is_not_called_patched(toy: Toy) -> None:
    toy.set_series()
    with pytest.raises(PiBoosterError, match="lists no patches"):
        xen("patched")


def test_an_option_that_kconfig_drops_is_an_error(toy: Toy) -> None:
    (toy.root / "kconfig.sed").write_text("/HYPFS/d\n")
    with pytest.raises(PiBoosterError, match="CONFIG_HYPFS=y"):
        xen("stock")


def test_the_command_links_images_and_versions(toy: Toy, capsys: pytest.CaptureFixture[str]) -> None:
    out = toy.root / "out"
    assert cli.main(["build", "--only", "xen", "--out", str(out)]) == 0
    assert (out / "stock/xen").samefile(xen("stock").image)
    assert json.loads((out / "patched/xen.json").read_text())["patches"] == ["0.patch", "1.patch"]
    assert "not compared with Debian's security updates" in capsys.readouterr().err
    toy.set_series(change("a", "a", "AA"))
    assert xen("patched").image.samefile(out / "patched/xen")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--xen-src", "{root}/series"], 1, "not a Xen or Linux source tree"),
        (["--linux-src", "{root}/src"], 1, "holds Xen"),
        (["--only", "linux", "--variant", "counters"], 2, "only Xen has"),
    ],
)
def test_the_command_refuses_bad_input(
    toy: Toy, capsys: pytest.CaptureFixture[str], arguments: list[str], status: int, message: str
) -> None:
    assert cli.main(["build", *(argument.format(root=toy.root) for argument in arguments)]) == status
    assert message in capsys.readouterr().err

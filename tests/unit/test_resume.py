# SPDX-License-Identifier: GPL-2.0-only
"""The slow run resumes: the real conftest.py, in a toy checkout whose tests note that they ran."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import inputs
from tests.support.resume import forecast

CHECKOUT = Path(__file__).parents[2]
TOY = """
import os, pathlib, pytest

def act(name):
    with open("ran", "a") as ran:
        print(name, file=ran)
    if (script := pathlib.Path(name + ".do")).exists():
        exec(script.read_text())

@pytest.fixture(scope="module", autouse=True)
def machine():
    yield
    assert not pathlib.Path("dirty-log").exists()

@pytest.mark.slow
@pytest.mark.parametrize("name", "abc")
def test_slow(name):
    act(name)

def test_quick():
    act("q")
"""


class Toy:
    def __init__(self, pytester):
        self.pytester, self.root = pytester, pytester.path
        shutil.copy(CHECKOUT / "pyproject.toml", self.root)
        for name in ("__init__", "conftest", *(f"support/{x}" for x in ("inputs", "record", "resume"))):
            self.write(f"tests/{name}.py", (CHECKOUT / f"tests/{name}.py").read_text())
        self.write("tests/unit/test_toy.py", TOY)

    def write(self, name, text=""):
        (self.root / name).parent.mkdir(parents=True, exist_ok=True)
        (self.root / name).write_text(text)

    def run(self, *options):
        """Return the letters of the tests that ran."""
        self.write("ran")
        self.result = self.pytester.runpytest_subprocess(*options)
        self.output = self.result.stdout.str() + self.result.stderr.str()
        for script in self.root.glob("*.do"):
            script.unlink()
        return "".join(sorted((self.root / "ran").read_text().split()))

    def resume(self, *options):
        return self.run("-m", "slow", "--resume", *options)


@pytest.fixture
def toy(pytester, monkeypatch):
    monkeypatch.setenv("PIBOOSTER_CACHE", str(pytester.path / "cache"))
    for name in ("CI", "PIBOOSTER_NO_BUILD"):
        monkeypatch.delenv(name, raising=False)
    return Toy(pytester)


@pytest.mark.parametrize("workers", [(), ("-n2", "--dist=loadfile")], ids=["alone", "xdist"])
def test_only_what_has_not_passed_runs_again(toy, workers):
    toy.write("b.do", "assert False")
    assert toy.resume(*workers) == "abc"
    toy.result.stdout.fnmatch_lines(["0 of 3 *", "3 left: 3 in unit", "None *", "*next run*", "1 left: *"])

    assert toy.resume(*workers) == "b"
    toy.result.stdout.fnmatch_lines(["2 of 3 *", "1 left: 1 in unit", "They take about 1 min*"])
    assert "1 passed, 2 passed before" in toy.output.replace("1 deselected, ", "")

    assert (toy.resume(*workers), toy.result.ret) == ("", 0)
    assert "Nothing is left" in toy.output


@pytest.mark.parametrize("end", ["raise KeyboardInterrupt", "os._exit(9)"])
def test_an_interrupted_run_keeps_what_it_finished_even_afresh(toy, end):
    assert toy.resume() == "abc"
    toy.write("b.do", end)
    assert toy.resume("--afresh") == "ab"
    assert toy.resume() == "bc"


def test_quick_tests_plain_runs_and_ci_never_skip(toy, monkeypatch):
    assert toy.run("--resume") == "abcq"
    assert toy.run("--resume") == "q"
    assert toy.run() == "abcq"
    for name in ("CI", "PIBOOSTER_NO_BUILD"):
        with monkeypatch.context() as patch:
            patch.setenv(name, "1")
            assert toy.resume() == "abc"
            toy.result.stdout.fnmatch_lines([f"Running every test, because *{name}*"])


def test_a_skip_is_no_pass_and_a_failure_in_any_run_undoes_one(toy):
    toy.write("a.do", "pytest.skip()")
    assert toy.resume() == "abc"
    toy.write("c.do", "assert False")
    assert toy.run("-k", "slow and c") == "c"
    assert toy.resume() == "ac"


def test_a_shared_machine_that_ends_badly_undoes_its_tests(toy):
    toy.write("dirty-log")
    assert toy.resume() == "abc"
    (toy.root / "dirty-log").unlink()
    assert toy.resume() == "abc"


def test_a_pass_counts_only_for_its_inputs_and_not_if_they_changed_meanwhile(toy):
    toy.write("tools/code.py", "old")
    toy.write("b.do", "pathlib.Path('tools/code.py').write_text('new')")
    assert toy.resume() == "abc"
    assert toy.resume("--iommu=amd") == "abc"
    toy.write("tools/code.py", "old")
    assert toy.resume() == "bc"


def test_a_damaged_record_is_named(toy):
    toy.write("cache/slow-tests.sqlite", "no database")
    assert (toy.resume(), toy.result.ret) == ("", pytest.ExitCode.USAGE_ERROR)
    assert "slow-tests.sqlite: file is not a database" in toy.output


class TestInputs:
    @pytest.fixture
    def outside(self, monkeypatch):
        """Stands in for what would have to be downloaded."""
        known = dict.fromkeys(("qemu", "gcc", "4.17", "4.20", "6.12", "7.3"), "1")
        monkeypatch.setattr(inputs, "emulator", lambda: SimpleNamespace(version=known["qemu"]))
        monkeypatch.setattr(inputs, "toolchain", lambda: known["gcc"])
        monkeypatch.setattr(inputs.sources, "get", lambda _, release, __: SimpleNamespace(key=known[release]))
        return known

    @pytest.fixture
    def digests(self, toy, outside):
        def digests(release="4.17", iommu="vtd"):
            chosen = inputs.Inputs(toy.root, ("dma", "installing"), release, iommu)
            return {name: chosen.digest(f"tests/{name}/test_a.py") for name in subjects}

        subjects = ("dma", "installing", "series")
        for name in subjects:
            toy.write(f"tests/{name}/test_a.py")
        return digests

    @staticmethod
    def changed(before, after):
        return " ".join(name for name in before if before[name] != after[name])

    @pytest.mark.parametrize(
        ("file", "affected"),
        [
            *(
                (file, "dma installing series")
                for file in (
                    *("xen-patches/4.17/1.patch", "linux-patches/6.12/series", "tools/a/lab.config"),
                    *("pyproject.toml", "tests/conftest.py", "tests/support/guest/a.c"),
                )
            ),
            *((f"tests/dma/{name}", "dma") for name in ("test_a.py", "helper.py", "patches/a.patch")),
            *((file, "installing") for file in ("bench/a.py", "docs/guide/install.md", "CHANGELOG.md")),
            *((file, "") for file in ("README.md", "docs/results.md")),
            *((file, "") for file in ("tests/dma/test_b.py", "tests/cache/a.py", "tools/__pycache__/a.pyc")),
        ],
    )
    def test_files(self, toy, digests, file, affected):
        before = digests()
        toy.write(file, "changed")
        assert self.changed(before, digests()) == affected

    @pytest.mark.parametrize(
        ("name", "affected"),
        [
            *((name, "dma installing series") for name in ("gcc", "4.17", "6.12")),
            ("qemu", "dma installing"),
            ("4.20", "series"),
        ],
    )
    def test_versions(self, digests, outside, name, affected):
        before = digests()
        outside[name] = "2"
        assert self.changed(before, digests()) == affected

    def test_options_and_variables(self, digests, monkeypatch):
        seen = [digests(), digests(release="4.20"), digests(iommu="amd")]
        monkeypatch.setenv("PIBOOSTER_TEST_LINUX", "other")
        assert len({found["dma"] for found in (*seen, digests())}) == 4


@pytest.mark.parametrize(
    ("workers", "queue", "time"),
    [(1, str, "2 h 0 min"), (2, str, "1 h 0 min"), (2, lambda test: test.split("/")[1], "1 h 30 min")],
)
def test_the_forecast_guesses_from_the_same_file_and_knows_what_runs_side_by_side(workers, queue, time):
    times = {"tests/dma/a::1": 2700, "tests/tools/b::1": 900}
    assert forecast(["tests/dma/a::1", "tests/dma/a::2", "tests/cache/c::1"], times, workers, queue) == [
        "3 left: 2 in dma, 1 in cache",
        f"They take about {time}, by earlier runs; 2 of them have never been timed, and are guessed.",
    ]

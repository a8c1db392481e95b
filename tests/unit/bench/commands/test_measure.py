# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster measure` on a stand-in for a Xen host: real commands, with a file for the cache's switch."""

import json
import os
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster.errors import PiBoosterError
from pibooster.lab import packages
from pibooster_bench.analysis.compare import compare
from pibooster_bench.analysis.dataset import experiments
from pibooster_bench.report.sections import command_answer
from pibooster_bench.results import Kind, Run, Sample, Setup, Step, StepKey
from pibooster_bench.results.folder import load_run

from tests.support.waiting import wait_until

STAND_IN = Path(__file__).with_name("fake_xen_host.py")
#: Costs 100 flushes with the cache off, and one with it on.
WORK = 'if [ $(cat "$HOST/enabled") = 1 ]; then n=1; else n=100; fi; seq $n >>"$HOST/flushes"'


class StandIn:
    def __init__(self, folder: Path) -> None:
        self.folder, self.run, self.switch = folder, folder / "run", folder / "enabled"
        self.switch.write_text("1\n")
        (folder / "flushes").touch()

    def start(self, *arguments: str, **settings: str) -> subprocess.Popen[str]:
        return self.pibooster("measure", "-o", "run", *arguments, **settings)

    def pibooster(self, *arguments: str, **settings: str) -> subprocess.Popen[str]:
        env = os.environ | {"HOST": str(self.folder), "TMPDIR": str(self.folder)} | settings
        argv = [sys.executable, STAND_IN, *arguments]
        pipe = subprocess.PIPE
        return subprocess.Popen(argv, cwd=self.folder, env=env, stdout=pipe, stderr=pipe, text=True)

    def measure(self, *arguments: str, status: int = 0, **settings: str) -> tuple[str, str]:
        process = self.start(*arguments, **settings)
        out, err = process.communicate()
        assert process.returncode == status, err
        assert "Traceback" not in err
        return out, err

    def groups(self) -> list[str]:
        return [step.key.group for step in load_run(self.run).steps]


@pytest.fixture
def host(tmp_path):
    return StandIn(tmp_path)


def test_a_folder_and_a_script_get_an_answer(host, capsys):
    project = host.folder / "my project"
    (project / "data").mkdir(parents=True)
    (project / "data" / "input").write_text("42")
    # mkdir fails unless each run has a fresh copy.
    (project / "job.sh").write_text(f"#!/bin/sh -e\nmkdir out\ncp data/input out/result\necho done\n{WORK}\n")
    (project / "job.sh").chmod(0o755)
    files = ["--copy", "my project/", "--fetch", "my project/out", "--fetch", "absent"]
    out, err = host.measure(*files, "--", "cd 'my project' && ./job.sh", LIBRARIES="yes")

    assert out.startswith("With the cache on, `cd 'my project' && ./job.sh` ")
    assert "causes 99 % fewer IOTLB flushes (1 against 100)" in out
    assert "Xen waited 0.002 ms for IOTLB flushes, against 0.2 ms" in out
    assert "PiBooster holds 256 KiB" in out and "--against stock shows all of it" in out
    assert "page-table changes 100 1 0.010× [0.010, 0.010]" in " ".join(out.split())
    assert "grants" not in out
    assert "[6/6]" in err
    assert "cannot bring back absent: there is no such file" in err
    assert host.groups() == ["baseline", "patched", "patched", "baseline", "baseline", "patched"]
    assert (host.run / "files/patched-3/out/result").read_text() == "42"
    assert (host.run / "output/baseline-1.txt").read_text() == "done\n"
    assert "cache off" in (host.run / "measure.svg").read_text()
    assert not (project / "out").exists()
    assert not list(host.folder.glob("pibooster-bench*"))

    assert main(["bench", "compare", "--json", str(host.run)]) == 0
    [result] = json.loads(capsys.readouterr().out)["comparisons"]
    flushes = result["measures"][0]
    assert (flushes["metric"], flushes["kind"]) == ("flushes", "events")
    assert flushes["ratios"]["patched"]["value"] == 0.01
    comparison = compare(experiments([load_run(host.run)])[0])
    whole = comparison.row("time").ratios["patched"].value
    assert comparison.geometric_mean(Kind.WALL_TIME, "patched").value == pytest.approx(whole)
    assert result["warnings"] == ["baseline: this is the same boot with the cache off, not stock"]
    assert main(["bench", "report", str(host.run)]) == 0
    report = (host.run / "report.md").read_text()
    assert "99 % fewer IOTLB flushes (1 against 100)" in report
    assert "stock Linux" not in report


@pytest.mark.parametrize("setting", ["0\n", "1\n"])
def test_without_the_optional_libraries_the_figures_remain(host, setting):
    host.switch.write_text(setting)
    out, err = host.measure("--repeats", "2", "--", f"test -f flushes && {WORK}")  # in the user's directory
    assert "(1 against 100)" in out and "not tested against noise" in out
    assert "no plot" in err and "scipy" in err
    assert host.switch.read_text() == setting


def test_a_failed_run_is_no_sample_and_the_finished_ones_stay(host):
    third_fails = "echo >>runs; [ $(wc -l <runs) != 3 ] || { echo so far; echo no luck >&2; exit 7; }"
    _, err = host.measure("--warmups", "0", "--", third_fails, status=1)
    assert "ended with status 7 (measured run). Its output ends:\n  | so far\n  | no luck\n" in err
    assert "2 of 6 runs had finished" in err
    assert host.groups() == ["baseline", "patched"]
    assert list(load_run(host.run).failures) == [
        StepKey("measure", "patched", "dom0", 1, "strict+mitigations")
    ]


def test_a_hanging_command_is_killed_and_shows_its_output(host):
    _, err = host.measure("--timeout", "2", "--", "echo waiting; sleep 600", status=1)
    assert "did not end within 2 s, and was killed (warm-up 1). Its output ends:\n  | waiting" in err
    assert "--timeout" in err
    assert (host.groups(), host.switch.read_text()) == ([], "1\n")


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_however_it_is_stopped_the_cache_is_restored(host, number):
    # The fourth run is one with the cache off.
    fourth_hangs = "echo >>runs; [ $(wc -l <runs) != 4 ] || { echo busy; echo $$ >pid; exec sleep 600; }"
    process = host.start("--warmups", "0", "--", fourth_hangs)
    file = host.folder / "pid"
    wait_until("the command hangs", lambda: file.exists() and file.read_text())
    assert host.switch.read_text() == "0\n"
    process.send_signal(number)
    _, err = process.communicate()
    if number == signal.SIGKILL:
        os.kill(int(file.read_text()), signal.SIGKILL)
    else:
        assert process.returncode == 128 + number
        assert "was stopped in its measured run. Its output ends:\n  | busy" in err
        assert "3 of 6 runs had finished" in err
        assert not Path("/proc", file.read_text().strip()).exists()
    assert host.switch.read_text() == "1\n"
    assert host.groups() == ["baseline", "patched", "patched"]


@pytest.mark.parametrize("end", ["finished", "killed"])
def test_while_one_measures_others_are_refused_and_afterwards_not(host, end):
    waits = "echo $$ >pid; until [ -e go ]; do sleep 0.1; done"
    holder = host.start("--repeats", "1", "--warmups", "0", "--", waits)
    try:
        wait_until("the command waits", (host.folder / "pid").exists)
        bench_run = ["bench", "run", "--suite", "lmbench", "-o", "second"]
        for arguments in (["on"], ["off"], ["measure", "-o", "second", "true"], bench_run):
            other = host.pibooster(*arguments)
            refusal = other.communicate()[1]
            assert other.returncode == 1
            assert (
                f"`pibooster measure -o run --repeats 1 --warmups 0 -- '{waits}'` (process {holder.pid})"
                in refusal
            )
            assert (host.switch.read_text(), (host.folder / "second").exists()) == ("0\n", False)
        assert "repeat 1" in host.pibooster(*bench_run, "--dry-run").communicate()[0]
        if end == "killed":
            holder.kill()
            holder.communicate()
            # Its command still runs.
            assert host.pibooster("off").communicate() == ("Page-table cache: off\n", "")
    finally:
        (host.folder / "go").touch()
    if end == "finished":
        holder.communicate()
        assert (holder.returncode, host.switch.read_text()) == (0, "1\n")
        assert host.pibooster("off").communicate() == ("Page-table cache: off\n", "")


def test_a_host_with_nothing_to_switch_points_to_the_lab(host):
    _, err = host.measure("true", status=1, SUPPORTED="0")
    assert "the cache saves nothing in this domain" in err and "--on lab" in err and "--against stock" in err
    assert not host.run.exists()


def next_command(out: str) -> list[str]:
    """The arguments of the command that the output says to run."""
    words = shlex.split(out.partition("Then run: ")[2])
    assert words[2:6] == ["&&", "sudo", "pibooster", "measure"]
    return words[6:]


def test_one_measurement_spans_boots_and_says_what_comes_next(host):
    work = 'if [ "$BOOT" ]; then n=100; else n=1; fi; seq $n >>flushes'
    options = ["--against", "stock,native", "--repeats", "2", "--warmups", "0"]
    out, _ = host.measure(*options, "--", work, BOOT="baseline")
    assert "The side baseline is measured" in out and "grub-reboot pibooster &&" in out
    again = next_command(out)

    _, err = host.measure(*again, status=1, BOOT="baseline")
    assert "this boot is no side that is still to be measured" in err and next_command(err) == again
    assert "The side native is measured" in host.measure(*again, BOOT="native")[0]
    _, err = host.measure(*again[:-1], "true", status=1)
    assert "began with command" in err and "not 'true'" in err
    _, err = host.measure(*again, status=1, MODE="relaxed")
    assert "patched needs a strict Dom0" in err
    assert host.groups() == ["baseline", "baseline", "native", "native"]

    host.switch.write_text("0\n")
    out, _ = host.measure(*again)
    assert out.startswith("With PiBooster, ") and "99 % fewer IOTLB flushes (1 against 100)" in out
    assert "Stock Patched Ratio Native" in " ".join(out.split()) and "Both sides" not in out
    assert (host.groups()[4:], host.switch.read_text()) == (["patched", "patched"], "0\n")


def test_a_pvh_dom0_is_sent_to_a_pv_boot_and_later_held_to_its_mitigations(host):
    options = ["--against", "stock,pvh", "--repeats", "1", "--", "true"]
    _, err = host.measure(*options, status=1, BOOT="pvh")
    assert "Next, boot without dom0=pvh" in err
    host.measure(*options, BOOT="baseline", MODE="relaxed")
    _, err = host.measure(*options, status=1, BOOT="pvh", XEN_OPTIONS="dom0=pvh spec-ctrl=no")
    assert "is no side" in err and host.groups() == ["baseline"]
    assert "Next, boot without dom0=pvh" in host.measure(*options, BOOT="pvh")[0]
    assert host.groups() == ["baseline", "pvh"]


def test_two_boots_also_measure_a_domain_that_has_only_the_fast_paths(host):
    host.switch.write_text("0\n")
    (host.folder / "ready_pages").write_text("32\n")
    stays_off = 'test "$(cat enabled)" = 0'
    out, _ = host.measure("--against", "stock", "--repeats", "1", "--", stays_off, SUPPORTED="0")
    assert "grub-reboot pibooster-baseline" in out and host.groups() == ["patched"]
    assert Sample("held", 128, "KiB", Kind.BYTES) in load_run(host.run).steps[0].samples


def test_another_kind_of_run_is_not_continued(host):
    host.measure("--repeats", "1", "true")
    _, err = host.measure("--against", "stock", "--repeats", "1", "true", status=1, BOOT="baseline")
    assert "doesn't span boots" in err and host.groups() == ["baseline", "patched"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--copy", "absent", "true"], "cannot copy absent: No such file"),
        (["--copy", "/dev/null", "true"], "neither a file nor a folder"),
        (["--copy", "a/x", "--copy", "b/x", "true"], "two things at x"),
        (["--fetch", "a/x", "--fetch", "b/x", "true"], "two things at x"),
        (["--guest", "web", "true"], "--guest has no meaning with --on lab"),
        (["--on", "host", "--package", "jq", "true"], "--package has no meaning with --on host"),
        (["--package", "jq-", "true"], "not a Debian package's name"),
        (["--against", "kvm", "true"], "unknown name 'kvm'"),
        (["--against", "pvh", "--iommu", "vtd", "true"], "only the AMD machine"),
        (["--against", "cache", "--dom0-iommu", "relaxed", "true"], "has no cache"),
        (["--on", "host", "--against", "cache", "true"], "measured without --against"),
        (["--memory", "100", "true"], "can only add"),
        (["--repeats", "0", "true"], "not a whole number"),
        ([""], "the command is empty"),
        ([], "COMMAND"),
    ],
)
def test_bad_usage_starts_nothing(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    for name in ("a/x", "b/x"):
        (tmp_path / name).mkdir(parents=True)
    try:
        status = main(["measure", "--on", "lab", *arguments])
    except SystemExit as end:
        status = end.code
    assert status == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "bench-runs").exists()


@pytest.mark.parametrize(
    ("stock", "patched", "words"),
    [
        ([(5000, 100), (5002, 101)], [(1, 58), (1, 59)], "99.98 % fewer IOTLB flushes (1 against 5,001) and"),
        ([(5000, 100), (5002, 101)], [(0, 58), (0, 59)], "100 % fewer IOTLB flushes (0 against 5,001)"),
        (
            [(0, 100), (0, 101)],
            [(0, 58), (0, 59)],
            "42 % fewer instructions and causes no IOTLB flushes either",
        ),
        ([(0, 100), (0, 100)], [(2, 110), (2, 110)], "more IOTLB flushes (2 against 0) and runs 10 % more"),
        ([(9, 100), (9, 140)], [(0, 90), (0, 130)], "no significantly different number of instructions."),
        ([(9, 100)], [(0, 90)], "10 % fewer instructions. One run a side can't tell that from noise."),
    ],
)
def test_the_sentence_claims_what_the_samples_show(stock, patched, words):
    steps = [
        Step(
            StepKey("measure", group, repeat=repeat),
            Setup(emulated=True),
            (
                Sample("flushes", flushes, "flushes", Kind.EVENTS),
                Sample("instructions", instructions, "instructions", Kind.INSTRUCTIONS),
            ),
        )
        for group, runs in (("baseline", stock), ("patched", patched))
        for repeat, (flushes, instructions) in enumerate(runs)
    ]
    [experiment] = experiments([Run("run", steps=tuple(steps))])
    assert words in command_answer.sentence(compare(experiment), "it")


def counted(**sides: tuple[float, float, float]):
    """Each side's instructions, entries into Xen and IOTLB flushes, in two runs that nearly agree."""
    steps = [
        Step(
            StepKey("measure", group, repeat=repeat),
            Setup(emulated=True),
            (
                Sample("instructions", instructions * (1 + repeat / 1e4), "instructions", Kind.INSTRUCTIONS),
                Sample("xen-entries", entries, "entries", Kind.EVENTS),
                Sample("flushes", flushes, "flushes", Kind.EVENTS),
            ),
        )
        for group, (instructions, entries, flushes) in sides.items()
        for repeat in range(2)
    ]
    [experiment] = experiments([Run("run", steps=tuple(steps))])
    return compare(experiment)


@pytest.mark.parametrize(
    ("patched", "stock", "opening"),
    [
        ((990e6, 4000, 0), (1000e6, 5000, 277), "gains next to nothing. It runs 1 % fewer instructions,"),
        ((700e6, 4000, 0), (1000e6, 5000, 277), "runs 30 % fewer instructions. It also"),
        ((990e6, 4000, 0), (1000e6, 5000, 90_000), "causes 100 % fewer IOTLB flushes (0 against 90,000). It"),
        ((990e6, 1e5, 0), (1000e6, 5e5, 277), "causes 80 % fewer entries into Xen"),
        ((1100e6, 4000, 0), (1000e6, 5000, 277), "runs 10 % more instructions."),
    ],
)
def test_the_answer_opens_with_what_changes_most(patched, stock, opening):
    answer = command_answer.sentence(counted(baseline=stock, patched=patched), "it")
    assert answer.startswith(f"With PiBooster, it {opening}")


def test_pvh_is_set_against_pibooster_with_its_caveat_and_the_cache_against_stock():
    comparison = counted(baseline=(100, 9, 9), patched=(80, 5, 0), pvh=(60, 1, 0), cache=(97, 9, 0))
    assert list(command_answer.details(comparison)) == [
        "With the cache alone it runs 3 % fewer instructions than on stock.",
        "In a stock PVH domain it runs 25 % fewer instructions than with PiBooster.",
    ]
    assert command_answer.table(comparison).header[4:] == ("Cache alone", "PVH")
    assert "nested page walks" in " ".join(comparison.warnings)


def test_packages_are_installed_before_the_boots_and_reach_each(tmp_path, monkeypatch, capsys):
    asked, overlay = [], tmp_path / "jq.qcow2"

    def stop(config):
        raise PiBoosterError(f"would boot with {config.root_overlay}")

    monkeypatch.setattr(packages, "installed", lambda names, _like: asked.append(names) or overlay)
    monkeypatch.setattr("pibooster_bench.machines.lab.Lab", stop)
    assert main(["measure", "--on", "lab", "--package", "jq", "-o", str(tmp_path / "run"), "true"]) == 1
    assert asked == [["jq"]] and f"would boot with {overlay}" in capsys.readouterr().err

# SPDX-License-Identifier: GPL-2.0-only
"""The bookkeeping of `pibooster run`, on stand-ins for its two machines."""

import contextlib
import threading
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster.errors import PiBoosterError
from pibooster.target import Result
from pibooster_bench.commands.run import PLOT
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.results.folder import load_run
from pibooster_bench.suites import side_by_side
from pibooster_bench.suites.macro import lmbench

from tests.unit.bench.fake_bench import Clock, FakeJob, FakeTarget, system_of


class FakeLab:
    directory = Path("logs")

    def __init__(self, boot) -> None:
        self.boot, self.stopped = boot, threading.Event()
        self.dom0 = FakeTarget(Clock(), cache=True)
        self.dom0.answer = self.answer
        self.flushes = 18_000  # from its boot

    def answer(self, argv: list[str]) -> Result:
        if "stress" in argv:
            self.flushes += (2000 if self.boot.group == "baseline" else 1) * (
                1 + (self.boot.domain == "domu")
            )
        return Result(0, "", "")

    def log_problems(self) -> list[str]:
        return []


@pytest.fixture(autouse=True)
def labs(monkeypatch):
    booted = []

    @contextlib.contextmanager
    def boot(_machine, boot):
        booted.append(lab := FakeLab(boot))
        system = system_of(lab.dom0)
        system.lab, system.traced_flushes = lab, lambda: lab.flushes
        try:
            yield system
        finally:
            lab.stopped.set()

    monkeypatch.setattr(LabMachine, "boot", boot)
    monkeypatch.setattr(lmbench, "lat_proc", lambda _target, _case: 1000.0)
    return booted


def test_each_load_gets_its_own_flushes(tmp_path, capsys):
    assert main(["run", "--output", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Dom0 Firefox round 2 2,000 1 -99.95%" in lines
    assert "DomU 200 × fork+exec, warm 4,000 2 -99.95%" in lines
    assert "Dom0 lat_proc fork+sh 1,000 1,000 +0%" in lines
    assert "Firefox 2" in (tmp_path / PLOT).read_text()
    assert len(load_run(tmp_path).steps) == 4


def test_both_machines_enter_each_phase_together(tmp_path, monkeypatch):
    order, answer = [], FakeLab.answer
    ahead = threading.Event()

    def dawdle(lab, argv):
        if "firefox" in argv:
            ahead.set()
        elif "fork" in argv and lab.boot.group == "baseline" and lab.boot.domain == "dom0":
            ahead.wait(0.3)  # time for the other machine to run ahead, if it could
        order.extend(word for word in ("fork", "firefox") if word in argv)
        return answer(lab, argv)

    monkeypatch.setattr(FakeLab, "answer", dawdle)
    assert main(["run", "--rounds", "1", "--output", str(tmp_path)]) == 0
    assert order[:4] == ["fork", "fork", "firefox", "firefox"]


def test_a_failure_stops_both_machines_and_keeps_what_was_measured(tmp_path, monkeypatch, labs, capsys):
    answer = FakeLab.answer

    def fail_or_hang(lab, argv):
        if lab.boot.domain == "dom0" or "stress" not in argv:
            return answer(lab, argv)
        if lab.boot.group == "baseline":
            assert lab.stopped.wait(60)
        raise PiBoosterError(f"{lab.boot.group} broke")

    monkeypatch.setattr(FakeLab, "answer", fail_or_hang)
    assert main(["run", "--output", str(tmp_path)]) == 1
    assert "patched broke" in capsys.readouterr().err
    assert all(lab.stopped.is_set() for lab in labs)
    run = load_run(tmp_path)
    assert [step.key.domain for step in run.steps] == ["dom0", "dom0"]
    assert list(run.failures.values()) == ["patched broke"]


def test_a_warning_in_a_log_fails_the_job(tmp_path, monkeypatch):
    monkeypatch.setattr(FakeLab, "log_problems", lambda _lab: ["WARNING: CPU: 0"])
    assert main(["run", "--output", str(tmp_path)]) == 1


def test_it_says_how_long_it_takes_and_how_far_each_firefox_is(tmp_path, monkeypatch, capsys):
    shown, answer = [], FakeLab.answer
    both = threading.Barrier(2)

    def progress(state):
        shown.append(state)
        return contextlib.nullcontext()

    def browse(lab, argv):
        last = "starting Firefox" if lab.boot.group == "baseline" else "tab 2 has loaded"
        lines = f"  1.0 s  round 1: an earlier line\n  9.0 s  round 1: {last}\n"
        return Result(0, lines, "") if "firefox" in argv else answer(lab, argv)

    def wait(job, timeout=None):
        if job.result.stdout.endswith(("Firefox\n", "loaded\n")):
            both.wait(60)
            states.append(shown[-1]())
            both.wait(60)
        return job.result

    states = []
    monkeypatch.setattr(side_by_side, "progress", progress)
    monkeypatch.setattr(FakeLab, "answer", browse)
    monkeypatch.setattr(FakeJob, "wait", wait)
    assert main(["run", "--rounds", "1", "--output", str(tmp_path)]) == 0
    assert states == ["Firefox 1; stock: starting Firefox; patched: tab 2 has loaded"] * 2
    assert "This takes roughly 11 minutes on two idle cores" in capsys.readouterr().err

# SPDX-License-Identifier: GPL-2.0-only
"""The main job's bookkeeping, on stand-ins for its two machines."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from types import SimpleNamespace

import pytest

from pibooster.cli import main
from pibooster.errors import PiBoosterError
from pibooster_bench.commands import mainjob
from pibooster_bench.machines.system import Boot
from pibooster_bench.results import Setup
from pibooster_bench.results.folder import load_run


class FakeDomain:
    def __init__(self, flushes_per_load: int) -> None:
        self.flushes = 18_000  # from its boot
        self._per_load = flushes_per_load

    def run(self, _command: Sequence[str], timeout: float) -> None:
        self.flushes += self._per_load

    def get(self, _path: str) -> bytes:
        return b"console=hvc0"


class FakeLab:
    directory = Path("logs")

    def __init__(self, group: str) -> None:
        self._per_load = 2000 if group == "baseline" else 1
        self.dom0 = FakeDomain(self._per_load)

    def start_domu(self) -> FakeDomain:
        return FakeDomain(self._per_load * 2)

    def traced_flushes(self, domain: FakeDomain) -> int:
        return domain.flushes

    def log_problems(self) -> list[str]:
        return []


@pytest.fixture(autouse=True)
def running(monkeypatch: pytest.MonkeyPatch) -> set[str]:
    groups: set[str] = set()

    @contextlib.contextmanager
    def boot(_machine: object, boot: Boot) -> Iterator[SimpleNamespace]:
        groups.add(boot.group)
        try:
            yield SimpleNamespace(lab=FakeLab(boot.group), setup=Setup(emulated=True))
        finally:
            groups.remove(boot.group)

    monkeypatch.setattr(mainjob.LabMachine, "boot", boot)
    monkeypatch.setattr(mainjob.lmbench, "lat_proc", lambda _target, _case: 1000.0)
    return groups


def test_each_load_gets_its_own_flushes(tmp_path: Path, capsys: pytest.CaptureFixture[str]) -> None:
    assert main(["run", "--output", str(tmp_path)]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "Dom0 Firefox round 2 2,000 1 -99.95%" in lines
    assert "DomU 200 × fork+exec, warm 4,000 2 -99.95%" in lines
    assert "Dom0 lat_proc fork+sh 1,000 1,000 +0%" in lines
    assert "Firefox 2" in (tmp_path / mainjob.PLOT).read_text()
    assert len(load_run(tmp_path).steps) == 4


def test_a_failure_stops_both_machines_and_keeps_what_was_measured(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, running: set[str]
) -> None:
    def refuse(_lab: FakeLab) -> None:
        raise PiBoosterError("no DomU")

    monkeypatch.setattr(FakeLab, "start_domu", refuse)
    assert main(["run", "--output", str(tmp_path)]) == 1
    assert not running
    assert [step.key.domain for step in load_run(tmp_path).steps] == ["dom0", "dom0"]


def test_a_warning_in_a_log_fails_the_job(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(FakeLab, "log_problems", lambda _lab: ["WARNING: CPU: 0"])
    assert main(["run", "--output", str(tmp_path)]) == 1

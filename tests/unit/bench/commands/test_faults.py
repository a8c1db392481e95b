# SPDX-License-Identifier: GPL-2.0-only
"""The benchmark commands on a full disk, with bad usage, and without the optional libraries."""

import errno
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster.cli import COMMANDS, main
from pibooster.resources import more_space
from pibooster_bench.commands.bench import SUBCOMMANDS
from pibooster_bench.results import Kind, Sample, Setup, StepKey
from pibooster_bench.results.folder import RunWriter

FULL = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
WITHOUT_LIBRARIES = """
import sys
sys.modules.update(dict.fromkeys(["jinja2", "matplotlib", "numpy", "scipy", "tqdm", "websocket"]))
from pibooster.cli import main
for command in sys.argv[1:]:
    try:
        status = main(command.split())
    except SystemExit as end:
        status = end.code
    assert status == 0, command
"""


def make_run(path, *groups):
    with RunWriter.create(path, profile="quick") as writer:
        for group in groups:
            writer.add(StepKey("x", group), Setup(emulated=True), [Sample("m", 1, "us", Kind.WALL_TIME)])
    return str(path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command", [["bench", "run", "--on", "lab"], ["run"], ["measure", "--on", "lab", "true"]], ids=" ".join
)
def test_a_full_disk_leaves_no_header_and_is_named(tmp_path, monkeypatch, capsys, command):
    def full(_descriptor):
        raise FULL

    monkeypatch.setattr(os, "fsync", full)
    assert main([*command, "-o", str(tmp_path)]) == 1
    error = capsys.readouterr().err
    assert f"{tmp_path}: No space left on device; free some space on that disk" in error
    assert "PIBOOSTER_CACHE" not in error
    assert not contents(tmp_path)


def test_a_full_disk_leaves_the_earlier_report_whole(tmp_path, monkeypatch, capsys):
    report = ["bench", "report", "-o", str(tmp_path / "report")]
    assert main([*report, make_run(tmp_path / "a", "baseline")]) == 0
    before, write = contents(tmp_path / "report"), Path.write_bytes

    def fill_up(path, data):
        write(path, data[:10] if "report.md" in path.name else data)
        if "report.md" in path.name:
            raise FULL

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    assert main([*report, make_run(tmp_path / "b", "patched")]) == 1
    assert f"cannot write to {tmp_path / 'report'}: No space left" in capsys.readouterr().err
    assert contents(tmp_path / "report") == before


def test_moving_the_cache_is_advised_only_for_what_is_in_it(tmp_path, monkeypatch):
    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    assert "PIBOOSTER_CACHE" in more_space(tmp_path / "cache" / "work")
    assert more_space(tmp_path / "out") == f"Free some space on the disk that holds {tmp_path / 'out'}."


def test_a_group_is_named_as_it_is_typed(tmp_path, capsys):
    assert main(["bench", "compare", make_run(tmp_path, "baseline")]) == 1
    assert "shares a measure with 'baseline' " in capsys.readouterr().err


def test_another_commands_run_is_not_resumed(tmp_path, capsys):
    RunWriter.create(tmp_path, profile="measure").close()
    assert main(["bench", "run", "--resume", str(tmp_path)]) == 1
    assert "can't resume it" in capsys.readouterr().err


def test_help_and_planning_need_no_optional_library():
    commands = [f"{name} --help" for name in (*COMMANDS, *(f"bench {sub}" for sub in SUBCOMMANDS))]
    commands += ["bench run --list", "bench run --on lab --dry-run"]
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_LIBRARIES, *commands], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr

# SPDX-License-Identifier: GPL-2.0-only
"""results/record.sh asks for runs that exist, resumes, and replaces results/ only with a whole set."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from pibooster import cli
from pibooster.build import files
from pibooster_bench.profile.workloads import Workload

SCRIPT = Path(__file__).parents[3] / "results/record.sh"
#: Notes each call. It fails, after it has begun its output, if $FAILING is among its arguments.
STAND_IN = """#!/bin/bash
echo "$*" >>"$CALLS"
[[ $1 != --version ]] || echo pibooster 9.9
[[ $* =~ --output\\ ([^ ]+) ]] && mkdir -p "${BASH_REMATCH[1]}" && : >"${BASH_REMATCH[1]}/run.json"
[[ " $* " != *" $FAILING "* ]]
"""


def record(top: Path, failing: str = "nothing", names: tuple[str, ...] = ()) -> tuple[int, list[str]]:
    """The exit status, and the commands that it ran."""
    files.write(top / "calls", "")
    env = {"PATH": f"{top}:{os.defpath}", "CALLS": str(top / "calls"), "FAILING": failing}
    status = subprocess.run([top / "results/record.sh", *names], env=env).returncode
    return status, (top / "calls").read_text().splitlines()


@pytest.fixture
def top(tmp_path: Path) -> Path:
    """A checkout with an earlier release's results, and a space in its name."""
    top = tmp_path / "a clone"
    files.write(top / "results/runs/earlier/run.json", "")
    shutil.copy(SCRIPT, top / "results")
    files.write(top / "pibooster", STAND_IN)
    (top / "pibooster").chmod(0o755)
    return top


def test_every_command_is_accepted_and_leaves_nothing_out(top, capsys):
    status, calls = record(top)
    assert status == 0
    assert calls[-1] == f"bench report {top}/results"
    for arguments in map(str.split, calls[1:-1]):
        parsed = cli.make_parser(arguments[0]).parse_args(arguments)
        if arguments[:2] == ["bench", "run"]:
            assert cli.main([*arguments, "--dry-run"]) == 0
            assert "Left out" not in capsys.readouterr().err
        elif arguments[:2] == ["bench", "profile"]:
            assert [Workload.parse(name).name for name in parsed.workloads] == parsed.workloads


@pytest.mark.parametrize(
    ("failing", "again"),
    [("shootdowns", []), ("main.partial", ["run --output"]), ("touch8", ["bench profile"] * 2)],
)
def test_a_second_sitting_does_what_is_missing_and_only_then_replaces_the_results(top, failing, again):
    status, first = record(top, failing)
    assert status == 1
    assert os.listdir(top / "results/runs") == ["earlier"]

    status, second = record(top)
    assert status == 0
    begun = {call.split()[5] for call in first if call.startswith("bench run")}
    assert {call.split()[-1] for call in second if "--resume" in call} == begun
    assert [" ".join(call.split()[:2]) for call in second[2:-1] if "--resume" not in call] == again
    assert {f"runs/{name}" for name in os.listdir(top / "results/runs")} == begun | {"runs/main"}
    assert sorted(os.listdir(top / "results/profiles")) == ["patched.txt", "stock.txt"]


def test_names_record_and_replace_those_alone(top):
    files.write(top / "results/runs/memcost/stale", "")
    status, calls = record(top, names=("memcost", "stock"))
    assert (status, len(calls[2:-1])) == (0, 2)
    stored = {str(path.relative_to(top / "results")) for path in top.glob("results/*/**/*") if path.is_file()}
    assert stored == {"runs/earlier/run.json", "runs/memcost/run.json", "profiles/stock.txt"}


@pytest.mark.parametrize("name", ["memcosts", "flush", "", "main flush-baseline"])
def test_an_unknown_name_is_refused_before_any_work(top, capfd, name):
    assert record(top, names=("memcost", name)) == (2, [])
    assert f"nothing is called '{name}'; choose from: main flush-baseline " in capfd.readouterr().err

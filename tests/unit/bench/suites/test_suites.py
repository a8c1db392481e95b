# SPDX-License-Identifier: GPL-2.0-only
"""The suites' readings of other programs' output. A run that failed must never become a figure."""

import json
from pathlib import Path

import pytest

from pibooster.errors import PiBoosterError
from pibooster.target import LocalTarget, Result
from pibooster_bench.results import Kind
from pibooster_bench.suites.cases import Case, Reading, run_cases
from pibooster_bench.suites.catalog import CATALOG
from pibooster_bench.suites.macro import fio, lmbench, web
from pibooster_bench.suites.micro.flush_rate import seconds_to_zero

from tests.unit.bench.fake_bench import Clock, FakeTarget, context_of

HELLO = Result(0, "Hello world\n", "")
TIME = "Process fork+/bin/sh -c: 1893.3333 microseconds\n"
AB = "Complete requests:      32\nFailed requests:        0\nRequests per second:    12.50 [#/sec] (mean)\n"


def target_answering(answer) -> FakeTarget:
    target = FakeTarget(Clock(), cache=None)
    target.answer = answer
    return target


def lat_proc(output: str, hello: Result) -> float:
    target = target_answering(lambda argv: hello if argv == [lmbench.HELLO] else Result(0, "", output))
    return lmbench.lat_proc(target, "fork+sh")


def test_lat_proc_gives_microseconds():
    assert lat_proc(TIME, HELLO) == 1893.3333


@pytest.mark.parametrize(
    ("output", "hello"),
    [
        (TIME, Result(126, "", "Permission denied")),
        (f"sh: 1: {lmbench.HELLO}: not found\n{TIME}", HELLO),
    ],
)
def test_lat_proc_with_a_failed_child_is_an_error(output, hello):
    with pytest.raises(PiBoosterError, match="failed to run"):
        lat_proc(output, hello)


@pytest.mark.parametrize(
    ("flushes", "expected"),
    [
        ([0, 0, 0, 0, 0], 0),
        ([9, 3, 0, 0, 0, 0, 0, 1], 2),
        ([9, 0, 0, 0, 0, 1, 0, 0, 0, 0, 0], 6),
        ([9, 9, 0, 0, 0, 0], None),
    ],
)
def test_zero_is_the_start_of_five_quiet_seconds(flushes, expected):
    assert seconds_to_zero(list(enumerate(flushes, 1))) == expected


def test_ab_is_read():
    assert web.read_ab(Result(0, AB, "")) == Reading(12.5, "1/s", 32)


@pytest.mark.parametrize("output", [AB + "Non-2xx responses:      32\n", AB.replace("  0\n", "  3\n"), ""])
def test_error_pages_are_no_result(output):
    with pytest.raises(PiBoosterError):
        web.read_ab(Result(0, output, ""))


def fio_result(error: int, reads: int) -> Result:
    job = {"error": error, "read": {"total_ios": reads}, "write": {"total_ios": 0}}
    return Result(0, "note: a remark\n" + json.dumps({"jobs": [job]}), "")


def test_fio_is_read_past_its_remarks():
    assert fio.read_job(fio_result(0, 7)) == {"total_ios": 7}


@pytest.mark.parametrize(
    "result", [fio_result(5, 7), fio_result(0, 0), Result(0, "{", ""), Result(0, "", "")]
)
def test_failed_io_is_no_result(result):
    with pytest.raises(PiBoosterError, match="fio"):
        fio.read_job(result)


def test_instructions_are_per_unit_of_work_and_leave_out_the_cost_of_measuring():
    executed = 0

    def answer(argv: list[str]) -> Result:
        nonlocal executed
        executed += 1000 + 5000 * (argv == ["work"])
        return Result(0, "", "")

    context = context_of(CATALOG["web-instructions"], target_answering(answer), rounds=2, warmups=1)
    context.system.instructions = lambda: executed
    samples = run_cases(context, [Case("case", ["work"], lambda result: Reading(1, "1/s", work=10))])
    assert [s.value for s in samples if s.kind is Kind.INSTRUCTIONS] == [500, 500]


# No SPEC installation is to be had. This stand-in only has the layout, options and report that the
# driver relies on.
STAND_IN = """#!/bin/sh
echo "$@" >"$SPEC/arguments"
echo "        format: CSV -> $SPEC/report.csv"
"""
REPORT = """\
valid,0

"Full Results Table"

Benchmark,"Base Ref Time","Est. Base Run Time","Est. Base Ratio","Base Selected","Base Status",\
"Peak Ref Time","Est. Peak Run Time","Est. Peak Ratio","Peak Selected","Peak Status",Description
401.bzip2,1000,50.5,19.8,1,{status},,,,,,"ref iteration #1"

"Selected Results Table"

Benchmark,"Base Ref Time","Est. Base Run Time","Est. Base Ratio","Base Selected","Base Status",\
"Peak Ref Time","Est. Peak Run Time","Est. Peak Ratio","Peak Selected","Peak Status",Description
401.bzip2,1000,50.5,19.8,1,{status},,,,,NR,"SelectedIteration (base #1; peak NR)"

SPECint_base2006,19.8,,19.8
SPECint2006,"Not Run",,,,,,,"Not Run"
"""


def run_stand_in(root: Path, name: str, tool: str, status: str = "S") -> dict[str, float]:
    target = LocalTarget()
    target.put(f"{root}/shrc", b'export SPEC="$PWD" PATH="$PWD/bin:$PATH"\n')
    target.put(f"{root}/bin/{tool}", STAND_IN.encode(), 0o755)
    target.put(f"{root}/report.csv", REPORT.format(status=status).encode())
    context = context_of(CATALOG[name], target, path=str(root), config="mine.cfg", size="ref", iterations=3)
    return {sample.metric: sample.value for sample in CATALOG[name].run(context)}


@pytest.mark.parametrize(
    ("name", "tool", "benchmarks"),
    [("spec-cpu2006", "runspec", "int"), ("spec-cpu2017", "runcpu", "intspeed")],
)
def test_the_spec_driver_runs_a_stand_in_and_reads_its_report(tmp_path, name, tool, benchmarks):
    root = tmp_path / "my spec's folder"
    assert run_stand_in(root, name, tool) == {"401.bzip2": 50.5, "SPECint_base2006": 19.8}
    assert (root / "arguments").read_text() == (
        "--config=mine.cfg --tune=base --size=ref --iterations=3 "
        f"--noreportable --output_format=csv {benchmarks}\n"
    )


def test_a_failed_spec_run_is_no_time(tmp_path):
    with pytest.raises(PiBoosterError, match="no valid run"):
        run_stand_in(tmp_path, "spec-cpu2006", "runspec", status="RE")


def test_the_wrong_spec_installation_is_named(tmp_path):
    with pytest.raises(PiBoosterError, match="has no bin/runcpu"):
        run_stand_in(tmp_path, "spec-cpu2017", "runspec")

# SPDX-License-Identifier: GPL-2.0-only
"""lmbench's own programs, from Debian's package."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pibooster.errors import PiBoosterError
from pibooster.target import Target
from pibooster_bench.readers import read_bytes
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, TIMEOUT, rounds, with_instruction_twin

PROGRAMS = "/usr/lib/lmbench/bin/x86_64-linux-gnu"
#: The program that lat_proc's children run. The path is compiled into it.
HELLO = "/var/tmp/lmbench/hello"
#: From our name of each case to lat_proc's.
PROCESS_CASES = {"fork+exit": "fork", "fork+exec": "exec", "fork+sh": "shell"}

_FILE_BYTES = 2 << 20
# /var/tmp is open to all, and what is in this folder is about to be run, perhaps by root.
_INSTALL_HELLO = """
[ -x "$0/lat_proc" ] || { echo "lmbench is missing; run \\`apt install lmbench\\` (non-free)"; exit 1; }
folder=${1%/*}
[ -d "$folder" ] || mkdir -m 755 "$folder"
[ -O "$folder" ] && [ ! -L "$folder" ] || { echo "$folder belongs to another user; remove it"; exit 1; }
install -m 755 "$0/hello" "$1"
"""


def lat_proc(target: Target, case: str, *, repetitions: int = 5, interval_ms: int = 200) -> float:
    """Microseconds for one of `PROCESS_CASES`: the median of `repetitions` timed intervals."""
    _install_hello(target)
    return _lat_proc(target, case, repetitions, interval_ms)


def _install_hello(target: Target) -> None:
    result = target.run(["sh", "-ec", _INSTALL_HELLO, PROGRAMS, HELLO], check=False)
    if result.status != 0:
        raise PiBoosterError(f"cannot install lat_proc's child program: {result.tail()}")


def _lat_proc(target: Target, case: str, repetitions: int, interval_ms: int) -> float:
    output = _run(target, "lat_proc", [PROCESS_CASES[case]], repetitions, interval_ms).strip()
    # lat_proc ignores how its children end, and a failed exec is quick. Only the shell complains.
    child = target.run([HELLO], check=False)
    if child.stdout != "Hello world\n" or "\n" in output:
        cause = output.splitlines()[0] if "\n" in output else child.tail()
        raise PiBoosterError(
            f"lat_proc's child {HELLO} failed to run ({cause}), so its time is no result; "
            "check that /var/tmp is not mounted noexec and that nothing cleans it meanwhile"
        )
    return read_bytes(output.encode(), "lat_proc").samples[0].value


def _run(target: Target, program: str, arguments: Sequence[str], repetitions: int, interval_ms: int) -> str:
    # Without these, each program first spends long on calibrating its timer.
    timing = [f"ENOUGH={interval_ms * 1000}", "TIMING_O=0", "LOOP_O=0"]
    command = ["env", *timing, f"{PROGRAMS}/{program}", "-N", str(repetitions), *arguments]
    return target.run(command, timeout=TIMEOUT).stderr


def _round(context: Context, file: str) -> Iterator[Sample]:
    repetitions = context.number("repetitions")

    def run(program: str, *arguments: str) -> str:
        return _run(context.target, program, arguments, repetitions, context.number("other-ms"))

    for case in PROCESS_CASES:
        microseconds = _lat_proc(context.target, case, repetitions, context.number("process-ms"))
        yield context.duration(case, microseconds * 1e3)
    outputs = [
        run("lat_syscall", "null"),
        run("lat_pagefault", file),
        run("lat_sig", "prot", file),
        run("lat_ctx", "-s", "0", "2"),
        '"mappings\n' + run("lat_mmap", str(_FILE_BYTES), file),
    ]
    if context.number("pipe"):
        outputs.append(run("lat_pipe"))
    else:
        context.note("lat_pipe was left out. The context-switch case passes its token through pipes too.")
    results = read_bytes("\n".join(outputs).encode(), "lmbench's output")
    if len(results.samples) < len(outputs):
        context.note(f"lmbench gave no usable figure for some cases: {'; '.join(results.warnings)}")
    for sample in results.samples:
        yield context.duration(sample.metric, sample.value * 1e3)


def _lmbench(context: Context) -> Iterator[Sample]:
    _install_hello(context.target)
    file = f"{context.work_dir}/file"
    context.target.run(["dd", "if=/dev/zero", f"of={file}", f"bs={_FILE_BYTES}", "count=1"])
    for recorded in rounds(context):
        samples = list(_round(context, file))
        if recorded:
            yield from samples


_TIMED = Suite(
    "lmbench",
    "process creation, system call, context switch, pipe, page fault, protection fault and mmap",
    _lmbench,
    load=Load.BUSY,
    settings={
        "repetitions": Setting(3, 11, "intervals of which lmbench takes the median"),
        "process-ms": Setting(200, 1000, "length of an interval in the process cases"),
        "other-ms": Setting(50, 1000, "and in the others"),
        "pipe": Setting(1, 1, "0 leaves out lat_pipe, whose intervals last a second", minimum=0),
        **ROUNDS,
    },
)
SUITES = with_instruction_twin(
    _TIMED,
    {
        "process-ms": Setting(10, 50, "millions of instructions in an interval of the process cases"),
        "other-ms": Setting(1, 5, "and of the others"),
        "pipe": Setting(0, 1, "0 leaves out lat_pipe, whose intervals are a billion instructions", minimum=0),
    },
)

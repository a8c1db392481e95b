# SPDX-License-Identifier: GPL-2.0-only
"""Disk throughput, with fio and direct I/O."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any

from pibooster.errors import PiBoosterError
from pibooster.target import Result
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, Case, Reading, run_cases, with_instruction_twin

_RANDOM = ("randread", "randwrite")
_SEQUENTIAL = ("read", "write")
_SIZE = "64m"
FIXED_WORK = {"ios": Setting(1000, 4000, "I/Os in each case")}


def command(program: str, disk: str, pattern: str) -> list[str]:
    """fio's arguments for one access pattern, without a limit on its length."""
    filename = disk.replace(":", r"\:")  # fio's separator between files
    return [
        *(program, f"--name={pattern}", f"--filename={filename}", f"--rw={pattern}", f"--size={_SIZE}"),
        *(f"--bs={'4k' if pattern in _RANDOM else '32k'}", "--direct=1", "--ioengine=libaio", "--iodepth=8"),
        # fio would otherwise calibrate a clock and fork, both of which cost more than a short run.
        *("--thread", "--max-jobs=1", "--clocksource=clock_gettime", "--disk_util=0", "--output-format=json"),
    ]


def read_job(result: Result) -> dict[str, Any]:
    """The statistics of the one direction in which fio's one job did I/O."""
    try:
        # Remarks may come before the JSON.
        job = json.loads(result.stdout[result.stdout.index("{") :])["jobs"][0]
        error, directions = job["error"], [job[name] for name in ("read", "write") if job[name]["total_ios"]]
    except (ValueError, LookupError) as cause:
        raise PiBoosterError(f"fio printed no result\n{result.tail()}") from cause
    if error or len(directions) != 1:
        raise PiBoosterError(f"fio did not do its I/O (error {error})\n{result.stderr}")
    statistics: dict[str, Any] = directions[0]
    return statistics


def _iops(result: Result) -> Reading:
    job = read_job(result)
    return Reading(job["iops"], "IOPS", job["total_ios"])


def _bandwidth(result: Result) -> Reading:
    job = read_job(result)
    return Reading(job["bw_bytes"] / 2**20, "MiB/s", job["total_ios"])


def cases(context: Context, disk: str) -> list[Case]:
    program = context.require("fio", "fio")
    # This lays a new file out, and brings fio into the page cache.
    context.target.run([*command(program, disk, "read"), "--number_ios=1"])

    def case(pattern: str) -> Case:
        if context.icount:
            limit = [f"--io_size={context.number('ios') * (4 if pattern in _RANDOM else 32)}k"]
        else:
            limit = ["--time_based", f"--runtime={context.number('seconds')}"]
        read = _iops if pattern in _RANDOM else _bandwidth
        return Case(pattern, command(program, disk, pattern) + limit, read, "io")

    return [case(pattern) for pattern in (*_RANDOM, *_SEQUENTIAL)]


def _fio(context: Context) -> Iterator[Sample]:
    with context.system.disk() as disk:
        yield from run_cases(context, cases(context, disk), does_dma=True)


SUITES = with_instruction_twin(
    Suite(
        "fio",
        "random and sequential reads and writes on a disk that does DMA",
        _fio,
        load=Load.BUSY,
        settings={"seconds": Setting(1, 30, "length of each case"), **ROUNDS},
        uses=("disk",),
    ),
    FIXED_WORK,
)

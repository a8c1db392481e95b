# SPDX-License-Identifier: GPL-2.0-only
"""Flushes, the wait for them and a device's latency, as the process rate rises until it can't."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator

from pibooster_bench.machines.load import process_load, stress
from pibooster_bench.results import Better, Group, Kind, Sample
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites.macro import fio
from pibooster_bench.suites.series import require_flushes

#: The system is saturated once it makes less than this share of the processes asked for.
_SATURATED = 0.8


def _saturation(context: Context) -> Iterator[Sample]:
    program = context.require("fio", "fio")
    with context.system.disk() as disk:
        context.target.run([*fio.command(program, disk, "randread"), "--number_ios=1"])
        probe = fio.command(program, disk, "randread")
        probe += ["--iodepth=1", f"--rate_iops={context.number('iops')}"]
        probe += ["--time_based", f"--runtime={context.number('seconds')}"]
        rate = 0
        while True:
            samples, reached = _point(context, probe, rate)
            yield from samples
            if reached < _SATURATED * rate:
                return
            rate = rate * context.number("factor") if rate else context.number("first-rate")


def _point(context: Context, probe: list[str], rate: int) -> tuple[list[Sample], float]:
    """One point of each curve, and the process rate that was reached."""
    system = context.system
    with contextlib.ExitStack() as stack:
        if rate:
            stack.enter_context(stress(system, process_load(rate))).wait_for("start")
        before, start = system.counters(), time.monotonic()
        require_flushes(before)
        result = context.target.run(probe, timeout=context.number("seconds") + 600)
        after, seconds = system.counters(), time.monotonic() - start

    def per_second(counter: str) -> float:
        return (after[counter] - before[counter]) / seconds

    reached = per_second("linux.tasks_created")
    latency = fio.read_job(result)["clat_ns"]
    samples = [
        Sample("processes", reached, "1/s", Kind.WALL_TIME, Better.HIGHER, load=rate),
        Sample("flushes", per_second("flushes"), "1/s", Kind.EVENTS, load=rate),
        Sample("io-latency", latency["mean"] / 1e3, "us", Kind.WALL_TIME, load=rate),
        Sample("io-latency-p99", latency["percentile"]["99.000000"] / 1e3, "us", Kind.WALL_TIME, load=rate),
    ]
    if "flush-ns" in before:
        samples.append(Sample("flush-wait", per_second("flush-ns") / 1e3, "us/s", Kind.WALL_TIME, load=rate))
    else:
        context.note("This Xen has no counters, so the time spent waiting for flushes is unknown.")
    return samples, reached


SUITES = (
    Suite(
        "saturation",
        "flushes, time waiting for them and disk latency, as the process rate rises to saturation",
        _saturation,
        groups=(Group.BASELINE, Group.PATCHED),
        domains=("domu",),
        platform=Platform(xen_counters=True),
        settings={
            "seconds": Setting(3, 30, "time at each rate"),
            "first-rate": Setting(4, 2, "processes a second at the first rate after idle"),
            "factor": Setting(4, 2, "from one rate to the next", minimum=2),
            "iops": Setting(50, 1000, "4 KiB reads a second whose latency is taken"),
        },
        uses=("disk",),
    ),
)

# SPDX-License-Identifier: GPL-2.0-only
"""The loads of `pibooster run`: processes, Firefox and lmbench, with flushes counted by QEMU's trace."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from pibooster.console import note
from pibooster_bench.machines.lab import BROWSER_MB
from pibooster_bench.results import Group, Kind, Sample
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites.macro import lmbench
from pibooster_bench.suites.series import marker

NAME = "main"
RATE = "flush rate"

_SAMPLE_SECONDS = 5.0
#: Firefox takes minutes under emulation, and many times that if the host is busy.
_LOAD_TIMEOUT = 3600.0
_PROCESSES = 200
_WARM_UP_PROCESSES = 100

_Phase = Callable[[Context], Iterator[Sample]]


def _flushes(context: Context) -> int:
    flushes = context.system.traced_flushes()
    assert flushes is not None, "this suite runs in the lab"
    return flushes


def _stress(context: Context, metric: str, arguments: Sequence[str]) -> Sample:
    before = _flushes(context)
    context.target.run([*context.system.command, "stress", *arguments], timeout=_LOAD_TIMEOUT)
    return Sample(metric, _flushes(context) - before, "flushes", Kind.EVENTS)


def _processes(context: Context) -> Iterator[Sample]:
    _stress(context, "warm-up", ["exec", "--count", str(_WARM_UP_PROCESSES)])
    for load, case in (("fork", "fork+exit"), ("exec", "fork+exec")):
        yield _stress(context, f"{_PROCESSES} × {case}, warm", [load, "--count", str(_PROCESSES)])


def _firefox(count: int, tabs: int, context: Context) -> Iterator[Sample]:
    arguments = ["firefox", "--rounds", "1", "--tabs", str(tabs), "--tab-interval", "0", "--no-sandbox"]
    yield _stress(context, f"Firefox round {count}", [*arguments, "--timeout", f"{_LOAD_TIMEOUT:g}"])


def _lat_proc(context: Context) -> Iterator[Sample]:
    for case in lmbench.PROCESS_CASES:
        yield Sample(f"lat_proc {case}", lmbench.lat_proc(context.target, case), "us", Kind.WALL_TIME)


def _run(phases: Sequence[tuple[str, _Phase]], context: Context) -> Iterator[Sample]:
    """Go through the phases in step with the other machine, and sample the flush rate meanwhile."""

    def work(phase: _Phase) -> list[Sample]:
        samples = list(phase(context))
        context.meet()
        return samples

    context.meet()
    origin = then = time.monotonic()
    before = _flushes(context)
    with ThreadPoolExecutor(1) as pool:
        for title, phase in phases:
            if context.key.group == Group.BASELINE:  # once for the two
                note(title)
            yield marker(title, then - origin)
            future, done = pool.submit(work, phase), False
            while not done:
                done = bool(wait([future], _SAMPLE_SECONDS).done)
                now, after = time.monotonic(), _flushes(context)
                rate = (after - before) / (now - then)
                yield Sample(RATE, rate, "flushes/s", Kind.WALL_TIME, time=round(now - origin, 3))
                then, before = now, after
            yield from future.result()
    assert context.system.lab
    for line in context.system.lab.log_problems():
        context.note(f"the logs in {context.system.lab.directory}: {line}")


def suites(rounds: int, tabs: int) -> list[Suite]:
    """The job in Dom0, and its first phase again in a DomU. A step's notes are problems in its logs."""
    processes: list[tuple[str, _Phase]] = [("processes", _processes)]
    firefox = [(f"Firefox {count}", partial(_firefox, count, tabs)) for count in range(1, rounds + 1)]
    common = partial(Suite, NAME, groups=(Group.BASELINE, Group.PATCHED), repeats=Setting.fixed(1))
    return [
        common(
            "processes, Firefox and lmbench in a strict Dom0",
            partial(_run, [*processes, *firefox, ("lmbench", _lat_proc)]),
            platform=Platform(memory_mb=BROWSER_MB),
            settings={"rounds": Setting.fixed(rounds), "tabs": Setting.fixed(tabs)},
        ),
        common("processes in a DomU with passthrough", partial(_run, processes), domains=("domu",)),
    ]

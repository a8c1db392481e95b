# SPDX-License-Identifier: GPL-2.0-only
"""The loads of `pibooster run`: processes, Firefox and lmbench, with flushes counted by QEMU's trace."""

from __future__ import annotations

import contextlib
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial

from pibooster.console import note, progress
from pibooster.errors import PiBoosterError
from pibooster.target import Job, describe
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

_ROUND_LINE = re.compile(r" s  round \d+: (.*)\n")

#: Each group's latest load.
_Loads = dict[str, Job]
_Phase = Callable[[Context, _Loads], Iterator[Sample]]


def _flushes(context: Context) -> int:
    flushes = context.system.traced_flushes()
    assert flushes is not None, "this suite runs in the lab"
    return flushes


def _stress(context: Context, metric: str, arguments: Sequence[str], loads: _Loads) -> Sample:
    before = _flushes(context)
    command = [*context.system.command, "stress", *arguments]
    loads[context.key.group] = job = context.target.start(command)
    result = job.wait(_LOAD_TIMEOUT)  # if this fails, the job ends with its machine
    if result.status:
        raise PiBoosterError(f"`{describe(command)}` ended with status {result.status}\n{result.tail()}")
    return Sample(metric, _flushes(context) - before, "flushes", Kind.EVENTS)


def _state(title: str, loads: _Loads) -> str:
    """Each side's last line of progress. The host holds that already, so no guest is disturbed."""
    states = [
        f"{name}: {lines[-1]}"
        for group, name in ((Group.BASELINE, "stock"), (Group.PATCHED, "patched"))
        if (job := loads.get(group)) and (lines := _ROUND_LINE.findall(job.output()))
    ]
    return "; ".join([title, *states])


def _processes(context: Context, loads: _Loads) -> Iterator[Sample]:
    _stress(context, "warm-up", ["exec", "--count", str(_WARM_UP_PROCESSES)], loads)
    for load, case in (("fork", "fork+exit"), ("exec", "fork+exec")):
        yield _stress(context, f"{_PROCESSES} × {case}, warm", [load, "--count", str(_PROCESSES)], loads)


def _firefox(count: int, tabs: int, context: Context, loads: _Loads) -> Iterator[Sample]:
    arguments = ["firefox", "--rounds", "1", "--tabs", str(tabs), "--tab-interval", "0", "--no-sandbox"]
    yield _stress(context, f"Firefox round {count}", [*arguments, "--timeout", f"{_LOAD_TIMEOUT:g}"], loads)


def _lat_proc(context: Context, _loads: _Loads) -> Iterator[Sample]:
    for case in lmbench.PROCESS_CASES:
        yield Sample(f"lat_proc {case}", lmbench.lat_proc(context.target, case), "us", Kind.WALL_TIME)


def _run(phases: Sequence[tuple[str, _Phase]], loads: _Loads, context: Context) -> Iterator[Sample]:
    """Go through the phases in step with the other machine, and sample the flush rate meanwhile."""

    def work(phase: _Phase) -> list[Sample]:
        samples = list(phase(context, loads))
        context.meet()
        loads.pop(context.key.group, None)
        return samples

    context.meet()
    origin = then = time.monotonic()
    before = _flushes(context)
    with ThreadPoolExecutor(1) as pool:
        for title, phase in phases:
            yield marker(title, then - origin)
            with contextlib.ExitStack() as shown:
                if context.key.group == Group.BASELINE:  # once for the two
                    note(title)
                    shown.enter_context(progress(partial(_state, title, loads)))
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
            partial(_run, [*processes, *firefox, ("lmbench", _lat_proc)], {}),
            platform=Platform(memory_mb=BROWSER_MB),
            settings={"rounds": Setting.fixed(rounds), "tabs": Setting.fixed(tabs)},
        ),
        common("processes in a DomU with passthrough", partial(_run, processes, {}), domains=("domu",)),
    ]

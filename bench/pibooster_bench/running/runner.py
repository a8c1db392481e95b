# SPDX-License-Identifier: GPL-2.0-only
"""Carries out a plan, and records each step as soon as it has finished."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TypeVar

from pibooster.console import progress
from pibooster.errors import PiBoosterError
from pibooster_bench.machines.load import Stress, stress
from pibooster_bench.machines.system import Boot, Provider, System
from pibooster_bench.results import Sample, Setup, StepKey
from pibooster_bench.results.folder import RunWriter
from pibooster_bench.results.groups import GROUPS, RELAXED, Cache, iommu_mode
from pibooster_bench.running.forecast import Forecast
from pibooster_bench.running.plan import Plan
from pibooster_bench.suite import Context, Load, Suite

_T = TypeVar("_T")


class _WriteError(Exception):
    """The results can't be stored, so there is no point in measuring more."""


@dataclass(frozen=True)
class _Lane:
    """A boot, and the steps that are left for it."""

    boot: Boot
    pending: list[StepKey]


class _StepError(Exception):
    """Steps of a lane have failed, and left its system suspect."""

    def __init__(self, lane: _Lane, keys: Sequence[StepKey], cause: PiBoosterError) -> None:
        super().__init__(str(cause))
        self.lane, self.keys = lane, keys


@contextlib.contextmanager
def _blaming(lane: _Lane, *keys: StepKey) -> Iterator[None]:
    try:
        yield
    except PiBoosterError as error:
        raise _StepError(lane, keys, error) from error


class Runner:
    """One pass over the steps of `plan` that `writer` doesn't hold yet.

    With `side_by_side`, the groups of a repeat run at once, each on a system of its own.
    With `stop_at_failure`, a step that fails ends the pass with its error.
    With a `forecast`, a step in progress shows the time left.
    """

    def __init__(
        self,
        plan: Plan,
        catalog: Mapping[str, Suite],
        machine: Provider,
        writer: RunWriter,
        say: Callable[[str], None],
        *,
        side_by_side: bool = False,
        stop_at_failure: bool = False,
        forecast: Forecast | None = None,
    ) -> None:
        self._plan = plan
        self._catalog = catalog
        self._machine = machine
        self._writer = writer
        self._say = say
        self._side_by_side = side_by_side
        self._stop_at_failure = stop_at_failure
        self._forecast = forecast
        self._lock = threading.Lock()  # for the writer, and the count of steps
        self._begun: set[StepKey] = set(filter(writer.is_done, plan.steps))

    def run(self) -> list[StepKey]:
        """Try each unfinished step once. Return those that are still unfinished."""
        try:
            for wave in self._waves():
                while lanes := [lane for lane in wave if lane.pending]:
                    try:
                        self._use(lanes)
                    except _StepError as error:
                        self._record_failure(error)
        except _WriteError as error:
            raise PiBoosterError(str(error)) from error
        return [key for key in self._plan.steps if not self._writer.is_done(key)]

    def _waves(self) -> Iterator[list[_Lane]]:
        """The lanes that run at once, in order."""

        def wave(batch: tuple[Boot, list[StepKey]]) -> tuple[int, Boot]:
            boot, keys = batch
            return keys[0].repeat, replace(boot, group="") if self._side_by_side else boot

        for _, batches in groupby(self._plan.boots(self._catalog), wave):
            yield [self._lane(boot, keys) for boot, keys in batches]

    def _lane(self, boot: Boot, keys: Sequence[StepKey]) -> _Lane:
        pending = [key for key in keys if not self._writer.is_done(key) and self._can_run(key, boot)]
        # The quiet suites go first: the busy state then runs to the end of the boot.
        return _Lane(boot, sorted(pending, key=lambda key: self._catalog[key.suite].load is Load.BUSY))

    def _can_run(self, key: StepKey, boot: Boot) -> bool:
        # A host may have been rebooted into something else since the plan was made.
        reason = self._machine.refuses(boot, self._catalog[key.suite].uses)
        if reason:
            self._say(f"{key.label}: skipped: {reason}")
            if self._forecast:
                self._forecast.dropped(key)
        return not reason

    def _record_failure(self, error: _StepError) -> None:
        for key in error.keys:
            self._writer.add_failure(key, str(error))
            error.lane.pending.remove(key)
            if self._forecast:
                self._forecast.dropped(key)
            if self._stop_at_failure:
                raise PiBoosterError(f"{key.label}: {error}") from error
            self._say(f"{key.label}: FAILED: {error}")

    def _use(self, lanes: Sequence[_Lane]) -> None:
        """Boot each lane and run its steps, until one fails."""
        barrier = threading.Barrier(len(lanes))
        # The systems stop before the pool does, which ends whatever its threads are waiting for.
        with ThreadPoolExecutor(len(lanes)) as pool, contextlib.ExitStack() as stack:
            booted = []
            for lane in lanes:
                self._say(f"Starting {lane.boot.group} ({lane.boot.domain}, {lane.boot.scenario})")
                with _blaming(lane, *lane.pending):
                    system = stack.enter_context(self._ending_gently(self._machine.boot(lane.boot)))
                booted.append((lane, system, barrier))
            if len(booted) == 1:  # in this thread, so that an interrupt unwinds the step
                self._steps(*booted[0])
            else:
                for future in as_completed([pool.submit(self._steps, *each) for each in booted]):
                    future.result()

    @contextlib.contextmanager
    def _ending_gently(self, manager: contextlib.AbstractContextManager[_T]) -> Iterator[_T]:
        """A failure to stop a system or its load fails no step, and hides no step's failure."""
        value = manager.__enter__()
        try:
            yield value
        finally:
            try:
                manager.__exit__(None, None, None)
            except PiBoosterError as error:
                self._say(f"warning: at the end of this boot: {error}")

    def _steps(self, lane: _Lane, system: System, barrier: threading.Barrier) -> None:
        """Take steps off the lane as they finish."""

        def meet() -> None:
            with contextlib.suppress(threading.BrokenBarrierError):
                barrier.wait()

        with contextlib.ExitStack() as background:
            background.callback(barrier.abort)  # nobody waits for a lane that has ended
            load: Stress | None = None
            for key in list(lane.pending):
                suite = self._catalog[key.suite]
                with _blaming(lane, key), self._showing_time_left(key):
                    if suite.load is not Load.BUSY:
                        _set_cache(system, key, loaded=suite.load is Load.NONE)
                    elif load is None:
                        load = background.enter_context(self._ending_gently(self._busy_state(system, key)))
                    self._step(system, key, load, meet)
                lane.pending.remove(key)

    @contextlib.contextmanager
    def _showing_time_left(self, key: StepKey) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            if forecast := self._forecast:
                stack.enter_context(progress(lambda: f"{key.suite}; left in all: {forecast.text}"))
            yield
        if forecast:
            forecast.ended(key)

    @contextlib.contextmanager
    def _busy_state(self, system: System, key: StepKey) -> Iterator[Stress | None]:
        busy = self._plan.busy
        if busy.state == "none":
            _set_cache(system, key, loaded=True)
            yield None
            return
        _set_cache(system, key, loaded=False)
        with stress(system, busy.arguments(system)) as load:
            load.wait_for("browser_ready" if busy.state == "firefox" else "start")
            time.sleep(busy.lead_in)
            _set_cache(system, key, loaded=True)
            yield load

    def _step(self, system: System, key: StepKey, load: Stress | None, meet: Callable[[], None]) -> None:
        suite = self._catalog[key.suite]
        with self._lock:
            self._begun.add(key)
            self._say(f"[{len(self._begun)}/{len(self._plan.steps)}] {key.label}")
        with system.temporary_dir() as work_dir:
            settings = self._plan.settings[suite.name]
            context = Context(
                key, system, settings, work_dir, self._plan.busy, suite.platform.icount, meet=meet
            )
            samples = _measure(suite, context)
            if load is not None:
                load.check()
        try:
            with self._lock:
                self._writer.add(key, self._setup(system, suite), samples, context.notes)
        except PiBoosterError as error:
            raise _WriteError(error) from error

    def _setup(self, system: System, suite: Suite) -> Setup:
        """The system's set-up, and the settings: runs that differ in either are not alike."""
        details = {**system.setup.details}
        details["busy-state"] = "none" if suite.load is Load.NONE else self._plan.busy.state
        if settings := self._plan.settings[suite.name]:
            details["settings"] = " ".join(f"{name}={value}" for name, value in settings.items())
        return replace(system.setup, details=details)


def _measure(suite: Suite, context: Context) -> list[Sample]:
    samples = list(suite.run(context))
    if not samples:
        raise PiBoosterError(f"{suite.name} measured nothing")
    return samples


def _set_cache(system: System, key: StepKey, *, loaded: bool) -> None:
    """Put the cache in its group's state: for dyn, off until the load has run for a while."""
    cache = GROUPS[key.group].cache
    # A relaxed Dom0 has no flushes to save, so its cache stays off in every group.
    relaxed_dom0 = key.domain == "dom0" and iommu_mode(key.group, key.scenario) == RELAXED
    if cache is not Cache.ABSENT and system.is_pv and not relaxed_dom0:
        system.switch_cache(cache is Cache.ON or (cache is Cache.SWITCHED and loaded))

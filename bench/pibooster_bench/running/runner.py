# SPDX-License-Identifier: GPL-2.0-only
"""Carries out a plan, and records each step as soon as it has finished."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from pibooster.errors import PiBoosterError
from pibooster_bench.machines.load import Stress, stress
from pibooster_bench.machines.system import Boot, Provider, System
from pibooster_bench.results import Sample, Setup, StepKey
from pibooster_bench.results.folder import RunWriter
from pibooster_bench.results.groups import GROUPS, RELAXED, Cache, iommu_mode
from pibooster_bench.running.plan import Plan
from pibooster_bench.suite import Context, Load, Suite


class _WriteError(Exception):
    """The results can't be stored, so there is no point in measuring more."""


class Runner:
    """One pass over the steps of `plan` that `writer` doesn't hold yet."""

    def __init__(
        self,
        plan: Plan,
        catalog: Mapping[str, Suite],
        machine: Provider,
        writer: RunWriter,
        say: Callable[[str], None],
    ) -> None:
        self._plan = plan
        self._catalog = catalog
        self._machine = machine
        self._writer = writer
        self._say = say

    def run(self) -> list[StepKey]:
        """Try each unfinished step once. Return those that are still unfinished."""
        try:
            for boot, keys in self._plan.boots(self._catalog):
                pending = [key for key in keys if not self._writer.is_done(key) and self._can_run(key, boot)]
                # The quiet suites go first: the busy state then runs to the end of the boot.
                pending.sort(key=lambda key: self._catalog[key.suite].load is Load.BUSY)
                while pending:
                    self._use_boot(boot, pending)
        except _WriteError as error:
            raise PiBoosterError(str(error)) from error
        return [key for key in self._plan.steps if not self._writer.is_done(key)]

    def _can_run(self, key: StepKey, boot: Boot) -> bool:
        # A host may have been rebooted into something else since the plan was made.
        reason = self._machine.refuses(boot, self._catalog[key.suite].uses)
        if reason:
            self._say(f"{_label(key)}: skipped: {reason}")
        return not reason

    def _use_boot(self, boot: Boot, pending: list[StepKey]) -> None:
        """Take steps off `pending` and run them, until one fails and leaves the system suspect."""
        self._say(f"Starting {boot.group} ({boot.domain}, {boot.scenario})")
        running = list(pending)  # whose failure an error would be
        try:
            with self._machine.boot(boot) as system, contextlib.ExitStack() as background:
                load: Stress | None = None
                for key in list(pending):
                    running = [key]
                    suite = self._catalog[key.suite]
                    if suite.load is not Load.BUSY:
                        _set_cache(system, key, loaded=suite.load is Load.NONE)
                    elif load is None:
                        load = background.enter_context(self._busy_state(system, key))
                    self._step(system, key, load)
                    pending.remove(key)
                running = []
        except PiBoosterError as error:
            if not running:
                self._say(f"warning: after the last step of this boot: {error}")
            for key in running:
                self._say(f"{_label(key)}: FAILED: {error}")
                self._writer.add_failure(key, str(error))
                pending.remove(key)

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

    def _step(self, system: System, key: StepKey, load: Stress | None) -> None:
        suite = self._catalog[key.suite]
        done = sum(map(self._writer.is_done, self._plan.steps))
        self._say(f"[{done + 1}/{len(self._plan.steps)}] {_label(key)}")
        with system.temporary_dir() as work_dir:
            settings = self._plan.settings[suite.name]
            context = Context(key, system, settings, work_dir, self._plan.busy, suite.platform.icount)
            samples = _measure(suite, context)
            if load is not None:
                load.check()
        try:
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
    if cache is not Cache.ABSENT and not relaxed_dom0:
        system.switch_cache(cache is Cache.ON or (cache is Cache.SWITCHED and loaded))


def _label(key: StepKey) -> str:
    return f"{key.suite}, {key.group}, {key.domain}, {key.scenario}, repeat {key.repeat + 1}"

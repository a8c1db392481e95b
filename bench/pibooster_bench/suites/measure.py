# SPDX-License-Identifier: GPL-2.0-only
"""A command of the user's: its flushes by cause, and the plugin's counts in the lab or its time on a host."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from pibooster import transfer
from pibooster.build.files import replacing
from pibooster.console import progress, warn
from pibooster.errors import PiBoosterError
from pibooster.host import ptcache
from pibooster.target import Command, CommandTimeoutError, Job, LocalTarget, Result, argv_of, describe
from pibooster_bench.machines.system import System
from pibooster_bench.profile.command import CountedCommand
from pibooster_bench.profile.summary import LAYERS
from pibooster_bench.results import Group, Kind, Sample
from pibooster_bench.results.folder import write_error
from pibooster_bench.results.groups import GROUPS
from pibooster_bench.suite import Context
from pibooster_bench.suites import profiled
from pibooster_bench.suites.by_cause import flushes_by_cause

NAME = "measure"
#: The metrics. A cause is `FLUSHES`, a dot and its name, and a layer is the same of `INSTRUCTIONS`.
FLUSHES, DOM0_FLUSHES, INSTRUCTIONS, TIME = "flushes", "dom0-flushes", "instructions", "time"
FLUSH_TIME, HELD = f"{TIME}.flushes", "held"
OUTPUT_FOLDER, FILES_FOLDER = "output", "files"

_KILL_SECONDS = 10.0
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127


@dataclass(frozen=True)
class UserCommand:
    """What to run, with what, and what to keep of it in the run's `folder`."""

    command: Command
    folder: Path
    timeout: float
    warmups: int = 1
    parcels: Sequence[transfer.Parcel] = ()
    fetch: Sequence[str] = ()

    def step(self, context: Context) -> Iterator[Sample]:
        for count in range(self.warmups):
            with self._working_dir(context) as place:
                self._wait(context, place, self._start(context, place, self.command), f"warm-up {count + 1}")
        system = context.system
        counted = CountedCommand(context.target, context.work_dir) if system.lab else None
        command = counted.argv(self.command) if counted else self.command
        with self._working_dir(context) as place:
            before = _counters(system)
            began = time.monotonic()
            result = self._wait(context, place, self._start(context, place, command), "measured run")
            seconds = time.monotonic() - began
            after = _counters(system)
            held = _held_kib(context)
            self._keep(context, place, result)
        if GROUPS[context.key.group].xen:
            yield from _flushes(context, before, after)
        if counted:
            yield from _counts(context)
            yield profiled.resident(counted.resident_kib())
        else:
            yield Sample(TIME, seconds, "s", Kind.WALL_TIME)
        yield Sample(HELD, held, "KiB", Kind.BYTES)
        if context.key.group == Group.CACHE:
            context.note("two of Linux's fast paths have no switch, so this overstates the cache's gain")
        for line in system.lab.log_problems() if system.lab else ():
            context.note(f"The logs say: {line}")

    @contextlib.contextmanager
    def _working_dir(self, context: Context) -> Iterator[str]:
        """Every run gets fresh copies, or a build would have nothing to do the second time."""
        if isinstance(context.target, LocalTarget) and not self.parcels:
            yield os.getcwd()
            return
        with context.system.temporary_dir(context.work_dir) as place:
            for parcel in self.parcels:
                parcel.put(context.target, f"{place}/{parcel.name}")
            # Writing the copies back later would count against the command.
            context.target.run(["sync", "--file-system", place], timeout=None)
            yield place

    def _start(self, context: Context, place: str, command: Command) -> Job:
        return context.target.start(["env", f"--chdir={place}", "--", *argv_of(command)])

    def _wait(self, context: Context, place: str, job: Job, which: str) -> Result:
        """The result, if the command succeeds. However else it ends, its output is shown and kept."""
        try:
            with progress(lambda: f"{which} of {self._name}"):
                result = job.wait(self.timeout)
        except CommandTimeoutError:
            result = _kill(job)
            what = f"did not end within {self.timeout:g} s, and was killed"
            advice = "If it only needs longer, raise --timeout."
        except (KeyboardInterrupt, SystemExit):
            result = _kill(job)
            print(f"\n{self._name} was stopped in its {which}.{_quoted(result)}", file=sys.stderr)
            with contextlib.suppress(PiBoosterError):
                self._save_output(context, result)
            raise
        except PiBoosterError as error:  # the machine has crashed or hung
            raise PiBoosterError(f"{error}\nIt was running {self._name}.{_quoted(_kill(job))}") from error
        else:
            if result.status == 0:
                return result
            what, advice = f"ended with status {result.status}", self._advice(context, result.status)
        output = self._keep(context, place, result)
        lines = [f"{self._name} {what} ({which}).{_quoted(result)}", f"Its whole output is in {output}"]
        raise PiBoosterError("\n".join(filter(None, [*lines, advice])))

    @property
    def _name(self) -> str:
        return f"`{describe(self.command)}`"

    def _advice(self, context: Context, status: int) -> str:
        if status == _NOT_EXECUTABLE:
            return "Make it executable, or name its interpreter."
        if status == _NOT_FOUND and context.system.lab:
            names = ", ".join(parcel.name for parcel in self.parcels) or "nothing"
            return f"Its working directory holds {names}. --copy adds your files, and --package programs."
        if status == 128 + signal.SIGKILL and context.system.lab:
            return "If it ran out of memory, raise --memory."
        return ""

    def _keep(self, context: Context, place: str, result: Result) -> Path:
        """Save the output and the files that were asked for. Return the output's path."""
        output = self._save_output(context, result)
        for path in self.fetch:
            destination = self.folder / FILES_FOLDER / output.stem / PurePosixPath(path).name
            try:
                transfer.fetch(context.target, str(PurePosixPath(place, path)), destination)
            except PiBoosterError as error:
                warn(str(error).replace(f"{place}/", ""))
        return output

    def _save_output(self, context: Context, result: Result) -> Path:
        path = self.folder / OUTPUT_FOLDER / f"{context.key.group}-{context.key.repeat + 1}.txt"
        try:
            with replacing(path) as partial:
                partial.write_text(result.stdout + result.stderr, encoding="utf-8")
        except OSError as error:
            raise write_error(f"cannot write {path}", error) from error
        return path


def _kill(job: Job) -> Result:
    """End the job, and return as much of its output as there is."""
    try:
        job.signal(signal.SIGKILL)
        return job.wait(_KILL_SECONDS)
    except PiBoosterError:
        return Result(128 + signal.SIGKILL, job.output(), "")


def _quoted(result: Result) -> str:
    lines = "".join(f"\n  | {line[:500]}" for line in result.tail().splitlines())
    return f" Its output ends:{lines}" if lines else " It printed nothing."


def _counters(system: System) -> dict[str, int]:
    """Only Dom0 is asked: a word with a DomU would itself cause flushes."""
    counters = system.dom0.counters() if system.dom0 else {}
    totals = {
        FLUSHES: system.traced_flushes()
        if system.lab
        else counters.get(f"xen.domain.{system.domid}.flushes"),
        DOM0_FLUSHES: counters.get("xen.domain.0.flushes", 0) if system.domid else None,
    }
    return counters | {metric: count for metric, count in totals.items() if count is not None}


def _flushes(context: Context, before: Mapping[str, int], after: Mapping[str, int]) -> Iterator[Sample]:
    """The flushes between two readings, and on a host Xen's wait for them."""
    system = context.system
    if FLUSHES not in after:
        context.note(
            "This Xen counts no flushes; the baseline entry's does."
            if system.dom0
            else "Only Dom0 can count flushes: run this there, with --guest and --guest-shell."
        )
        return
    found = {FLUSHES: after[FLUSHES] - before[FLUSHES]}
    found |= {f"{FLUSHES}.{cause}": n for cause, n in flushes_by_cause(before, after, system.domid).items()}
    if system.domid:
        found[DOM0_FLUSHES] = after[DOM0_FLUSHES] - before[DOM0_FLUSHES]
    for metric, count in found.items():
        yield Sample(metric, count, "flushes", Kind.EVENTS)
    if not system.lab and (wait := f"xen.domain.{system.domid}.flush-ns") in after:
        yield Sample(FLUSH_TIME, (after[wait] - before[wait]) / 1e9, "s", Kind.WALL_TIME)


def _counts(context: Context) -> Iterator[Sample]:
    profiler = profiled.Profiler(context)
    counts = profiler.take()
    yield Sample(INSTRUCTIONS, counts.instructions.total(), "instructions", Kind.INSTRUCTIONS)
    for layer in LAYERS:
        yield Sample(f"{INSTRUCTIONS}.{layer}", counts.layer(layer), "instructions", Kind.INSTRUCTIONS)
    yield from profiler.events(counts, (profiled.XEN_ENTRIES, profiled.TLB_FLUSHES))


def _held_kib(context: Context) -> int:
    """The pages that the measured domain keeps for future tables."""
    if context.system.lab and not GROUPS[context.key.group].patched:
        return 0
    counters = context.target.counters()
    pages = counters.get("ptcache.cached_pages", 0)
    if counters.get("ptcache.enabled") == 0:  # otherwise the cache's figure includes them
        with contextlib.suppress(PiBoosterError):  # a kernel may have taken the series without them
            pages += int(context.target.get(f"/{ptcache.SYSFS}/ready_pages"))
    return pages * ptcache.PAGE_BYTES // 1024

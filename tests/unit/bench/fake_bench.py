# SPDX-License-Identifier: GPL-2.0-only
"""A machine for the benchmark runner that boots nothing, and a clock that waits for nothing."""

import contextlib
import json
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.target import Command, Job, Result, Target, argv_of
from pibooster_bench.machines.load import BusyState
from pibooster_bench.machines.system import Boot, Provider, System
from pibooster_bench.results import Setup, StepKey
from pibooster_bench.results.groups import GROUPS, Cache
from pibooster_bench.suite import Context, Suite

FLUSHES_A_SECOND = 100


class Clock:
    """Stands in for the `time` module."""

    def __init__(self) -> None:
        self.now = 0.0
        self.listeners: list[Callable[[float], None]] = []

    def monotonic(self) -> float:
        return self.now

    def sleep(self, seconds: float) -> None:
        self.now += seconds
        for listener in self.listeners:
            listener(seconds)


class FakeJob(Job):
    def __init__(self, result: Result, *, alive: bool = False) -> None:
        self.result, self.alive = result, alive

    def running(self) -> bool:
        return self.alive

    def wait(self, timeout: float | None = None) -> Result:
        return self.result

    def signal(self, number: int) -> None:
        self.alive = False

    def output(self) -> str:
        return self.result.stdout


class FakeTarget(Target):
    """While a load runs it flushes at a steady rate, unless the cache is on."""

    def __init__(self, clock: Clock, *, cache: bool | None) -> None:
        self.cache = cache
        self.flushes = 0.0
        self.loads: list[FakeJob] = []
        self.answer: Callable[[list[str]], Result] = lambda argv: Result(0, "", "")
        clock.listeners.append(self._pass)

    @property
    def loaded(self) -> bool:
        return any(load.alive for load in self.loads)

    def _pass(self, seconds: float) -> None:
        if self.loaded and not self.cache:
            self.flushes += FLUSHES_A_SECOND * seconds

    def start(self, cmd: Command, *, stdin: bytes = b"") -> Job:
        argv = argv_of(cmd)
        if argv[:2] == ["pibooster", "stress"] and "--json" in argv:
            events = [
                {"event": "start"},
                {"event": "browser_ready"},
                {"event": "round_end", "elapsed": 300},
                {"event": "round_end", "elapsed": 9999},
                {"event": "summary", "memory_peak_bytes": 2000, "memory_mean_bytes": 1000},
            ]
            self.loads.append(
                FakeJob(Result(0, "".join(json.dumps(e) + "\n" for e in events), ""), alive=True)
            )
            return self.loads[-1]
        return FakeJob(Result(0, "/work\n", "") if argv[0] == "mktemp" else self.answer(argv))

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        if path.endswith("/enabled"):
            self.cache = bool(int(data))

    def get(self, path: str) -> bytes:
        assert path.endswith("/enabled") and self.cache is not None
        return b"%d\n" % self.cache

    def counters(self) -> dict[str, int]:
        names = ("cached_pages", "peak_cached_pages", "peak_in_use")
        cache = {} if self.cache is None else {f"ptcache.{name}": 64 for name in names}
        return {"qemu.flushes": round(self.flushes), "linux.tasks_created": 0, **cache}


@dataclass(kw_only=True)
class FakeSystem(System):
    def compile(self, source: Path, *cflags: str) -> Path:
        return source

    def kernel_module(self, source: Path) -> Path:
        return source

    def disk(self) -> contextlib.nullcontext[str]:
        return contextlib.nullcontext("/disk")

    def peer(self) -> contextlib.nullcontext[str]:
        return contextlib.nullcontext("peer")


def system_of(target: Target) -> FakeSystem:
    return FakeSystem(target=target, dom0=target, setup=Setup(emulated=True), host_dir=Path())


def context_of(suite: Suite, target: Target, work_dir: str = "/work", **settings: int | str) -> Context:
    values = {name: setting.quick for name, setting in suite.settings.items()} | settings
    busy = BusyState("none", 9, 60, 0)
    return Context(
        StepKey(suite.name, "baseline"), system_of(target), values, work_dir, busy, suite.platform.icount
    )


class FakeMachine(Provider):
    def __init__(self, clock: Clock) -> None:
        self.clock = clock
        self.booted: list[str] = []
        self.targets: list[FakeTarget] = []
        self.unbootable: set[str] = set()

    def refuses(self, boot: Boot, uses: Collection[str]) -> str | None:
        return None

    @contextlib.contextmanager
    def boot(self, boot: Boot) -> Iterator[System]:
        if boot.group in self.unbootable:
            raise PiBoosterError("it did not boot")
        self.booted.append(boot.group)
        # As on a real host, the cache starts on whatever the group.
        absent = GROUPS[boot.group].cache is Cache.ABSENT
        self.targets.append(FakeTarget(self.clock, cache=None if absent else True))
        yield system_of(self.targets[-1])

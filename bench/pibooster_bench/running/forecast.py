# SPDX-License-Identifier: GPL-2.0-only
"""About how long a run takes."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import NamedTuple

from pibooster_bench.results import StepKey
from pibooster_bench.running.plan import Plan
from pibooster_bench.suite import Load, Suite


class Cost(NamedTuple):
    """Seconds that are the same on any machine, and seconds of work in the lab, on a core of its own."""

    clock: float = 0
    work: float = 0


_Sizes = Mapping[str, int]

#: One round of each suite, from its settings. The work is fitted to the runs recorded for 0.2.0, and
#: scaled for the suites that have none there.
_ROUNDS: dict[str, Callable[[_Sizes], Cost]] = {
    "flush-rate": lambda n: Cost(n["seconds"] * (1 + 1 / n["samples"]), 5),
    "switch": lambda n: Cost(n["before"] + n["after"], 2),
    "idle-shrink": lambda n: Cost(n["idle-seconds"], 5),
    "saturation": lambda n: Cost(7 * n["seconds"], 5),
    "alloc": lambda n: Cost(0, 5 + n["iterations"] / 200),
    "lmbench": lambda n: Cost(
        n["repetitions"] * ((3 * n["process-ms"] + 5 * n["other-ms"]) / 1e3 + n["pipe"]), 5
    ),
    "lmbench-instructions": lambda n: Cost(0, n["repetitions"] * (n["process-ms"] / 7 + 30 * n["pipe"])),
    "appel-li": lambda n: Cost(0, 1 + n["passes"] / 20),
    "debian-cpu": lambda n: Cost(0, 9 * n["scale"]),
    "netperf": lambda n: Cost(2 * n["seconds"], 3 + n["mib"] / 5 + n["transactions"] / 700),
    "fio": lambda n: Cost(4 * n["seconds"], 7 + n["ios"] / 250),
    "web": lambda n: Cost(0, 2 + n["static-requests"] / 300 + n["cgi-requests"] / 20),
    "compile": lambda n: Cost(0, 3.5 * n["files"]),
    "virtual-io": lambda n: Cost(6 * n["seconds"], 12 + n["mib"] / 4 + n["ios"] / 150),
    "guest-io": lambda n: Cost(0, 15 + 2 * n["mib"] + n["transactions"] / 100 + n["ios"] / 50),
    "back-ends": lambda n: Cost(0, 30 + n["mib"] + n["transactions"] / 400 + n["ios"] / 100),
    "domains": lambda n: Cost(0, 45),
    "forkcost": lambda n: Cost(0, 90 * n["scale"]),
    "memcost": lambda n: Cost(0, 90 * n["scale"]),
    "shootdowns": lambda n: Cost(0, 90 * n["scale"]),
    **dict.fromkeys(
        ("programs", "programs-shootdowns"),
        lambda n: Cost(0, 10 + 2 * n["files"] + n["redis-mb"] + n["loops"] / 2),
    ),
    "cache-scaling": lambda n: Cost(0, 250 + 9 * n["bursts"]),
}
_BOOT, _COUNTING_BOOT, _GUEST = 30, 50, 20
#: The emulator runs some 200 million instructions a second.
_HARDWARE_SPEED = 20
#: Until a run has done about this much work, its own pace says less than the estimate.
_TRUSTED_WORK = 120


def in_words(seconds: float) -> str:
    minutes = max(1, round(seconds / 60))
    if minutes < 100:
        return f"{minutes if minutes < 20 else 5 * round(minutes / 5)} minute{'s' * (minutes > 1)}"
    return f"{round(minutes / 60):,} hours"


def side_by_side_seconds(rounds: int, tabs: int) -> float:
    """`pibooster run`: four boots, the processes and lmbench, and the rounds of Firefox."""
    return 260 + rounds * (260 + 50 * tabs)


class Forecast:
    """The time left for the steps of a plan that aren't done. It learns the machine's pace as they end."""

    def __init__(
        self, plan: Plan, catalog: Mapping[str, Suite], is_done: Callable[[StepKey], bool], *, lab: bool
    ) -> None:
        self._start = time.monotonic()
        self._ended = Cost()
        self._step_began = self._start
        self._left: dict[StepKey, Cost] = {}
        #: Suites whose length only their user knows, such as SPEC.
        self.unknown: list[str] = []
        for boot, keys in plan.boots(catalog):
            starting = (_COUNTING_BOOT if boot.platform.icount else _BOOT) + _GUEST * (boot.domain == "domu")
            loaded = plan.busy.state == "none"
            for key in (key for key in keys if not is_done(key)):
                clock, work = self._step(key.suite, plan)
                if catalog[key.suite].load is Load.BUSY and not loaded:
                    clock, loaded = clock + plan.busy.lead_in, True
                self._left[key] = Cost(clock, starting + work if lab else work / _HARDWARE_SPEED)
                starting = 0

    def _step(self, suite: str, plan: Plan) -> Cost:
        cost = _ROUNDS.get(suite) or _ROUNDS.get(suite.removesuffix("-instructions"))
        if cost is None:
            self.unknown += [suite] * (suite not in self.unknown)
            return Cost()
        # A suite and its twin each lack the other's sizes.
        sizes = defaultdict(int, {name: n for name, n in plan.settings[suite].items() if isinstance(n, int)})
        rounds = (sizes["rounds"] or 1) + sizes["warmups"]
        return Cost(*(rounds * part for part in cost(sizes)))

    def ended(self, key: StepKey) -> None:
        clock, work = self._left.pop(key, Cost())
        self._ended = Cost(self._ended.clock + clock, self._ended.work + work)
        self._step_began = time.monotonic()

    def dropped(self, key: StepKey) -> None:
        """A step has failed or can't run, so its time says nothing of the pace."""
        self._left.pop(key, None)
        now = time.monotonic()
        self._start, self._step_began = self._start + now - self._step_began, now

    @property
    def seconds(self) -> float:
        worked = max(0, self._step_began - self._start - self._ended.clock)
        pace = (worked + _TRUSTED_WORK) / (self._ended.work + _TRUSTED_WORK)
        steps = [clock + pace * work for clock, work in list(self._left.values())]
        # The step in progress can use up its own share, but not that of the later ones.
        return sum(steps) - min(time.monotonic() - self._step_began, steps[0] if steps else 0)

    @property
    def text(self) -> str:
        unknown = f", and whatever {' and '.join(self.unknown)} will need" if self.unknown else ""
        return f"roughly {in_words(self.seconds)}{unknown}"

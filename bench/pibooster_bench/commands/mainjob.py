# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster run`: stock and patched side by side, under the same loads.

Both machines run at once and enter each phase together. Flushes are counted by QEMU's trace.
"""

from __future__ import annotations

import argparse
import contextlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from pathlib import Path

from pibooster.arguments import positive_int
from pibooster.build.releases import DEFAULT_XEN, XEN_SUITES
from pibooster.console import note, warn
from pibooster.lab import Domain, DomuConfig, Lab, LabConfig
from pibooster_bench.analysis.tables import ABSENT, Table, as_text, number
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.machines.system import Boot
from pibooster_bench.report import plots
from pibooster_bench.results import Group, Kind, Sample, Setup, StepKey
from pibooster_bench.results.folder import RUNS_DIR, RunWriter, new_run_path
from pibooster_bench.suite import Platform
from pibooster_bench.suites import lmbench

SUITE = "main"
PLOT = "flush-rate.svg"

_DOMAINS = {"dom0": "Dom0", "domu": "DomU"}
_GROUPS = (Group.BASELINE, Group.PATCHED)
_SAMPLE_SECONDS = 5.0
#: Firefox takes minutes under emulation, and many times that if the host is busy.
_LOAD_TIMEOUT = 3600.0
_PROCESSES = 200
_WARM_UP_PROCESSES = 100


@dataclass
class _Side:
    """One of the two machines, and the samples of each of its domains."""

    lab: Lab
    setup: Setup
    domains: dict[str, Domain]
    samples: dict[str, list[Sample]] = field(default_factory=lambda: {name: [] for name in _DOMAINS})

    def flushes(self, domain: str) -> int:
        return self.lab.traced_flushes(self.domains[domain])

    def stress(self, domain: str, arguments: Sequence[str], metric: str | None = None) -> None:
        """Run a load, and record its flushes unless it only warms up."""
        before = self.flushes(domain)
        self.domains[domain].run(["pibooster", "stress", *arguments], timeout=_LOAD_TIMEOUT)
        if metric:
            self.samples[domain].append(Sample(metric, self.flushes(domain) - before, "flushes", Kind.EVENTS))

    def process_loads(self, domain: str) -> None:
        self.stress(domain, ["exec", "--count", str(_WARM_UP_PROCESSES)])
        for load, case in (("fork", "fork+exit"), ("exec", "fork+exec")):
            self.stress(domain, [load, "--count", str(_PROCESSES)], f"{_PROCESSES} × {case}, warm")

    def lat_proc(self) -> None:
        for case in lmbench.PROCESS_CASES:
            latency = lmbench.lat_proc(self.lab.dom0, case)
            self.samples["dom0"].append(Sample(f"lat_proc {case}", latency, "us", Kind.WALL_TIME))

    def start_domu(self) -> None:
        self.domains["domu"] = self.lab.start_domu()


class _Pair:
    """Takes both machines through each phase, and samples their flush rates meanwhile."""

    def __init__(self, sides: Sequence[_Side], pool: ThreadPoolExecutor) -> None:
        self._sides = sides
        self._pool = pool
        self._origins: dict[str, float] = {}
        #: When each phase began, in seconds since its domain's first.
        self.marks: dict[str, dict[str, float]] = {name: {} for name in _DOMAINS}

    def unmeasured(self, title: str, work: Callable[[_Side], None]) -> None:
        note(title)
        for future in [self._pool.submit(work, side) for side in self._sides]:
            future.result()

    def phase(self, domain: str, title: str, work: Callable[[_Side], None]) -> None:
        note(f"{_DOMAINS[domain]}: {title}")
        then = time.monotonic()
        origin = self._origins.setdefault(domain, then)
        self.marks[domain][title] = then - origin
        before = [side.flushes(domain) for side in self._sides]
        pending = {self._pool.submit(work, side) for side in self._sides}
        while pending:
            done, pending = wait(pending, _SAMPLE_SECONDS, FIRST_EXCEPTION)
            for future in done:
                future.result()
            now, after = time.monotonic(), [side.flushes(domain) for side in self._sides]
            for side, old, new in zip(self._sides, before, after, strict=True):
                rate = (new - old) / (now - then)
                side.samples[domain].append(
                    Sample("flush rate", rate, "flushes/s", Kind.WALL_TIME, time=round(now - origin, 3))
                )
            then, before = now, after


def _with_room_for_domu(config: LabConfig, _host_dir: Path) -> LabConfig:
    return replace(config, memory_mb=config.machine_mb + DomuConfig.memory_mb, devices=DomuConfig.pci)


def _boot(machine: LabMachine, group: str, stack: contextlib.ExitStack) -> _Side:
    note(f"Booting {'stock' if group == Group.BASELINE else group} Xen and Linux, with a strict Dom0")
    boot = Boot(group, "dom0", "strict", Platform(adjust_lab=_with_room_for_domu), browser=True)
    system = stack.enter_context(machine.boot(boot))
    assert system.lab
    return _Side(system.lab, system.setup, {"dom0": system.lab.dom0})


def _firefox_round(count: int, tabs: int) -> Callable[[_Side], None]:
    arguments = ["firefox", "--rounds", "1", "--tabs", str(tabs), "--tab-interval", "0", "--no-sandbox"]
    arguments += ["--timeout", f"{_LOAD_TIMEOUT:g}"]
    return lambda side: side.stress("dom0", arguments, f"Firefox round {count}")


def _record(writer: RunWriter, sides: Sequence[_Side], domain: str) -> None:
    for group, side in zip(_GROUPS, sides, strict=True):
        setup = side.setup
        if domain == "domu":
            setup = replace(
                setup,
                linux_cmdline=side.domains[domain].get("/proc/cmdline").decode().strip(),
                details={**setup.details, "memory-mib": str(DomuConfig.memory_mb)},
            )
        writer.add(StepKey(SUITE, group, domain), setup, side.samples[domain])


def _comparison(
    stock: Mapping[str, Sequence[Sample]], patched: Mapping[str, Sequence[Sample]]
) -> list[Table]:
    """The two sides' figures, given by domain: one table of flushes, and one of times."""
    rows: dict[Kind, list[tuple[str, ...]]] = {Kind.EVENTS: [], Kind.WALL_TIME: []}
    for domain, samples in stock.items():
        after = {sample.metric: sample.value for sample in patched[domain]}
        for sample in samples:
            if sample.time is None:
                old, new = sample.value, after[sample.metric]
                digits = 2 if sample.kind is Kind.EVENTS else 0
                change = f"{new / old - 1:+.{digits}%}" if old else ABSENT
                rows[sample.kind].append((_DOMAINS[domain], sample.metric, number(old), number(new), change))
    captions = {
        Kind.EVENTS: "IOTLB flushes, counted by QEMU's trace",
        Kind.WALL_TIME: "lmbench, in emulated microseconds: noisy, and not hardware time",
    }
    header = ("Domain", "Load", "Stock", "Patched", "Change")
    return [Table(captions[kind], header, lines, numeric=(2, 3, 4)) for kind, lines in rows.items()]


def _plot(sides: Sequence[_Side], marks: Mapping[str, Mapping[str, float]]) -> bytes:
    def curve(side: _Side, domain: str) -> list[plots.Point]:
        return [(sample.time, sample.value) for sample in side.samples[domain] if sample.time is not None]

    return plots.draw(
        *(
            plots.Lines(
                f"{title}, emulated",
                "seconds",
                "IOTLB flushes a second",
                {group: curve(side, domain) for group, side in zip(_GROUPS, sides, strict=True)},
                marks[domain],
            )
            for domain, title in _DOMAINS.items()
        )
    )


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "It runs two emulated machines at once, and wants two idle CPUs and 8 GiB of memory."
    add = parser.add_argument
    add("--xen-release", choices=XEN_SUITES, default=DEFAULT_XEN, help="default: %(default)s")
    add(
        "--rounds",
        type=positive_int,
        default=2,
        metavar="N",
        help="times to start Firefox (default: %(default)s)",
    )
    add("--tabs", type=positive_int, default=3, metavar="N", help="tabs in each round (default: %(default)s)")
    add("-o", "--output", type=Path, metavar="FOLDER", help=f"new or empty (default: one in ./{RUNS_DIR})")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    folder = args.output or new_run_path(RUNS_DIR, SUITE)
    with contextlib.ExitStack() as stack:
        writer = stack.enter_context(RunWriter.create(folder, profile=SUITE))
        # The machines stop before the pool does, which ends whatever its threads are waiting for.
        pool = stack.enter_context(ThreadPoolExecutor(len(_GROUPS)))
        sides = [_boot(LabMachine(xen_release=args.xen_release), group, stack) for group in _GROUPS]
        pair = _Pair(sides, pool)

        pair.phase("dom0", "processes", lambda side: side.process_loads("dom0"))
        for count in range(1, args.rounds + 1):
            pair.phase("dom0", f"Firefox {count}", _firefox_round(count, args.tabs))
        pair.phase("dom0", "lmbench", _Side.lat_proc)
        _record(writer, sides, "dom0")

        pair.unmeasured("Starting a DomU with a passed-through NVMe disk on each", _Side.start_domu)
        pair.phase("domu", "processes", lambda side: side.process_loads("domu"))
        _record(writer, sides, "domu")

    for table in _comparison(*(side.samples for side in sides)):
        print(f"\n{as_text(table)}")
    (folder / PLOT).write_bytes(_plot(sides, pair.marks))
    print(f"\nFlush rate over time: {folder / PLOT}\nRaw samples: {folder}")
    problems = [f"{side.lab.directory}: {line}" for side in sides for line in side.lab.log_problems()]
    for problem in problems:
        warn(f"the logs in {problem}")
    return 1 if problems else 0

# SPDX-License-Identifier: GPL-2.0-only
"""The whole machine's flushes when memory changes hands: at boot, in ballooning, and for a new guest."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping

from pibooster.errors import PiBoosterError
from pibooster.lab import DomuConfig, Lab
from pibooster.lab.binaries import resolve_linux
from pibooster.target import Target
from pibooster_bench.results import Kind, Sample
from pibooster_bench.suite import Context, Platform, Setting
from pibooster_bench.suites.by_cause import flushes_by_cause
from pibooster_bench.suites.strict import common

_BALLOON = "/sys/devices/system/xen_memory/xen_memory0"
_BALLOON_SECONDS = 300
_POLL_SECONDS = 0.2
_GUESTS = {"stock-guest": DomuConfig(linux="stock"), "patched-guest": DomuConfig(linux="patched")}


class _Meter:
    """Each reading gives the flushes since the one before. The first begins at power-on."""

    def __init__(self, lab: Lab) -> None:
        self._lab = lab
        self._traced = 0
        self._counters: Mapping[str, int] = {}

    def read(self, metric: str, per: str, work: float = 1) -> list[Sample]:
        old_traced, old_counters = self._traced, self._counters
        self._counters = self._lab.dom0.counters()
        self._traced = self._lab.traced_flushes()
        counts = {f"{metric}.flushes": self._traced - old_traced}
        for cause, count in flushes_by_cause(old_counters, self._counters).items():
            counts[f"{metric}.flushes.{cause}"] = count
        return [Sample(name, count / work, f"flushes/{per}", Kind.EVENTS) for name, count in counts.items()]

    def skip(self) -> None:
        self.read("", "")


def _balloon(domain: Target, mib: int) -> None:
    """Take memory from Xen, or give it back if `mib` is negative. This starts no process."""

    def current() -> int:
        return int(domain.get(f"{_BALLOON}/info/current_kb"))

    goal = current() + mib * 1024
    domain.put(f"{_BALLOON}/target_kb", b"%d\n" % goal)
    deadline = time.monotonic() + _BALLOON_SECONDS
    while current() != goal:
        if time.monotonic() > deadline:
            raise PiBoosterError(f"Dom0 has {current()} kB, and won't balloon to {goal}; lower domains.mib")
        time.sleep(_POLL_SECONDS)


def _domains(context: Context) -> Iterator[Sample]:
    lab, mib = common.lab_of(context), context.number("mib")
    if mib > lab.config.dom0_memory_mb // 2:
        raise PiBoosterError(f"Dom0 can spare {lab.config.dom0_memory_mb // 2} MiB; lower domains.mib")
    meter = _Meter(lab)
    yield from meter.read("boot", "boot")
    _balloon(lab.dom0, -mib)
    yield from meter.read("balloon-out", "MiB", mib)
    _balloon(lab.dom0, mib)
    yield from meter.read("balloon-in", "MiB", mib)

    for name, config in _GUESTS.items():
        # What a host does once, and not for each guest.
        lab.toolstack.prepare()
        lab.toolstack.kernel(resolve_linux(str(config.linux), lab.config.linux_release).image)
        for device in config.pci:
            lab.toolstack.assignable(device)
        meter.skip()
        guest = lab.start_domu(config)
        yield from meter.read(f"start-{name}", "guest")
        yield Sample(f"start-{name}.own-flushes", lab.traced_flushes(guest), "flushes/guest", Kind.EVENTS)
        guest.destroy()
        yield from meter.read(f"destroy-{name}", "guest")


SUITES = (
    common.suite(
        "domains",
        "flushes by cause for booting Dom0, ballooning, and starting a guest with passthrough",
        _domains,
        # No other suite has this platform, so nothing has run before the boot's flushes are read.
        Platform(xen_counters=True),
        {"mib": Setting(32, 128, "MiB ballooned out and in")},
    ),
)

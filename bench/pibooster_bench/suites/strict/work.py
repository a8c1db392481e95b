# SPDX-License-Identifier: GPL-2.0-only
"""A stock guest's network and disk work, and what it costs the whole machine."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.lab import DOM0_ADDRESS, SCRATCH_DISK, Domu, DomuConfig, Lab
from pibooster.target import Target
from pibooster_bench.machines.services import service
from pibooster_bench.results import Kind, Sample
from pibooster_bench.suite import Context, Setting
from pibooster_bench.suites.cases import TIMEOUT, rounds
from pibooster_bench.suites.strict import common

_MIB = 2**20
#: With no IOMMU context, a guest has no flushes of its own.
GUEST = DomuConfig(
    linux="stock", pci=(), disks=(SCRATCH_DISK,), memory_mb=256, xl_config=('passthrough = "disabled"',)
)
_DISK = "/dev/xvdb"
_SMALL_PACKET_BYTES, _TCP_OPTION_BYTES = 200, 12
_WRITES_A_MIB = 16
_DISKLOAD_SOURCE, _DISKLOAD = Path(__file__).with_name("diskload.c"), "/run/diskload"
#: The direction, order and size of the requests, by the end of the metric's name.
_DISK_WORK = {
    "write": ("write", "sequential", _MIB),
    "read": ("read", "sequential", _MIB),
    "write-4k": ("write", "scattered", 4096),
    "read-4k": ("read", "scattered", 4096),
}

SIZES = {
    "mib": Setting(8, 32, "MiB in each stream"),
    "disk-mib": Setting(16, 64, "disk requests of 1 MiB", minimum=2),
    "transactions": Setting(1000, 4000, "round trips, and small packets", minimum=2),
    "ios": Setting(512, 2048, "disk requests of 4 KiB", minimum=2),
    "rounds": Setting(1, 1, "measurements of each case in one boot"),
    "warmups": Setting(1, 1, "unrecorded rounds before those", minimum=0),
}


@dataclass(frozen=True)
class Work:
    """A guest's command that does a given number of operations."""

    metric: str
    guest: Target
    command: Callable[[int], list[str]]
    operations: int
    #: The figures are for each `per`, which is so many operations.
    per: str
    operations_per: int
    tso: bool = True

    def run(self, operations: int) -> None:
        self.guest.run(self.command(operations), timeout=TIMEOUT)


def netperf(address: str, test: str, amount: int, *options: str) -> list[str]:
    # A negative length is in bytes or transactions.
    return ["netperf", "-H", address, "-t", test, "-l", str(-amount), "-P", "0", "--", *options]


def _stream(address: str, test: str, writes: int) -> list[str]:
    size = _MIB // _WRITES_A_MIB
    return netperf(address, test, writes * size, "-m", f"{size},{size}")


def _small_packets(count: int) -> list[str]:
    # The largest segment holds one write, or TCP would join those that have to wait.
    sizes = ("-m", str(_SMALL_PACKET_BYTES), "-G", str(_SMALL_PACKET_BYTES + _TCP_OPTION_BYTES))
    return netperf(DOM0_ADDRESS, "TCP_STREAM", count * _SMALL_PACKET_BYTES, "-D", *sizes)


def stream(context: Context, metric: str, sender: Domu, address: str, test: str = "TCP_STREAM") -> Work:
    writes = context.number("mib") * _WRITES_A_MIB
    return Work(metric, sender, partial(_stream, address, test), writes, "MiB", _WRITES_A_MIB)


def small_packets(context: Context, sender: Domu) -> Work:
    # The image has no such file, and without it netperf crashes when it sets a segment size.
    sender.put("/etc/protocols", b"tcp 6 TCP\n")
    count = context.number("transactions")
    return Work("small-packets", sender, _small_packets, count, "1000 packets", 1000, tso=False)


def _disk(direction: str, order: str, block: int, count: int) -> list[str]:
    return [_DISKLOAD, _DISK, direction, order, str(block), str(count)]


def disk_work(context: Context, name: str, guest: Domu) -> Iterator[Work]:
    guest.put(_DISKLOAD, context.system.compile(_DISKLOAD_SOURCE, "-static", "-s").read_bytes(), 0o755)
    for kind, (direction, order, block) in _DISK_WORK.items():
        count = context.number("disk-mib" if block == _MIB else "ios")
        command = partial(_disk, direction, order, block)
        yield Work(f"{name}-{kind}", guest, command, count, "MiB", _MIB // block)


def start_guest(lab: Lab, *, persistent: bool) -> Domu:
    arguments = () if persistent else ("xen_blkfront.feature_persistent=0",)
    guest = lab.start_domu(replace(GUEST, vcpus=lab.config.cpus, linux_args=arguments))
    node = guest.get(f"/sys/block/{_DISK.removeprefix('/dev/')}/device/nodename").decode().strip()
    offered = lab.dom0.run(["xenstore-read", f"/local/domain/{guest.domid}/{node}/feature-persistent"])
    if int(offered.stdout) != persistent:
        raise PiBoosterError(f"{guest.name}'s disk did not come up with feature-persistent={persistent:d}")
    return guest


def netserver(target: Target, *prefix: str) -> contextlib.AbstractContextManager[None]:
    # With -f it doesn't fork, which would cost a stock Dom0 kernel flushes that are not the traffic's.
    return service(target, [*prefix, "netserver", "-D", "-f", "-4"], "Starting netserver")


def _measure(context: Context, work: Work, more: Mapping[str, Callable[[], int]]) -> list[Sample]:
    lab = common.lab_of(context)

    counters = {"flushes": lab.traced_flushes, "waits": lab.traced_waits, "misses": lab.traced_misses, **more}

    def run(operations: int) -> tuple[dict[str, int], int]:
        began = context.cost()
        before = {name: read() for name, read in counters.items()}
        work.run(operations)
        return {name: read() - before[name] for name, read in counters.items()}, context.cost() - began

    counts, cost = run(work.operations)
    units = work.operations / work.operations_per
    samples = [
        Sample(f"{work.metric}.{name}", count / units, f"{name}/{work.per}", Kind.EVENTS)
        for name, count in counts.items()
    ]
    if not context.icount:
        return [*samples, Sample(work.metric, cost / units / 1e6, f"ms/{work.per}", Kind.WALL_TIME)]
    # Starting the program costs every group the same, and would draw each ratio towards 1.
    each = (cost - run(1)[1]) / (work.operations - 1) * work.operations_per
    return [*samples, Sample(work.metric, each, f"instructions/{work.per}", Kind.INSTRUCTIONS)]


def measure_all(
    context: Context, everything: Sequence[Work], more: Mapping[str, Callable[[], int]] | None = None
) -> Iterator[Sample]:
    """`more` names further counters to read around each piece of work."""
    for recorded in rounds(context):
        for work in everything:
            with contextlib.nullcontext() if work.tso else _without_tso(work.guest):
                if recorded:
                    yield from _measure(context, work, more or {})
                else:
                    work.run(work.operations)


@contextlib.contextmanager
def _without_tso(guest: Target) -> Iterator[None]:
    guest.run(["ethtool", "-K", "eth0", "tso", "off"])
    yield
    guest.run(["ethtool", "-K", "eth0", "tso", "on"])

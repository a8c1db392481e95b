# SPDX-License-Identifier: GPL-2.0-only
"""What serving stock guests costs the whole machine, for each kind of network and disk work."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from pibooster.lab import BRIDGE, DOM0_ADDRESS, NIC_INTERFACES, Domu, Lab
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Platform, Setting
from pibooster_bench.suites.cases import with_instruction_twin
from pibooster_bench.suites.strict import common
from pibooster_bench.suites.strict.work import (
    SIZES,
    Work,
    disk_work,
    measure_all,
    netperf,
    netserver,
    small_packets,
    start_guest,
    stream,
)

#: At the far end of the pair of NICs, in a namespace of Dom0's.
_BEYOND_THE_NIC, _FAR = "10.77.0.200", "far"
_TRIP_BYTES = (100, 700, 1400)


def _round_trips(size: int, count: int) -> list[str]:
    return netperf(DOM0_ADDRESS, "TCP_RR", count, "-r", f"{size},1", "-D")


def _network_work(context: Context, sender: Domu, receiver: Domu) -> Iterator[Work]:
    for place, address in (("dom0", DOM0_ADDRESS), ("guest", receiver.address), ("nic", _BEYOND_THE_NIC)):
        yield stream(context, f"send-to-{place}", sender, address)
        yield replace(stream(context, f"send-to-{place}-no-tso", sender, address), tso=False)
    yield stream(context, "receive", sender, DOM0_ADDRESS, "TCP_MAERTS")
    count = context.number("transactions")
    for size in _TRIP_BYTES:
        yield Work(f"round-trips-{size}", sender, partial(_round_trips, size), count, "1000 trips", 1000)
    yield small_packets(context, sender)


def _bridge_a_nic(lab: Lab) -> None:
    near, far = NIC_INTERFACES
    lab.dom0.run(
        f"""set -e
        ip netns add {_FAR}
        ip link set {far} netns {_FAR}
        ip -n {_FAR} address add {_BEYOND_THE_NIC}/24 dev {far}
        ip -n {_FAR} link set {far} up
        ip link set {near} master {BRIDGE} up
        until bridge link show dev {near} | grep -q forwarding; do sleep 0.2; done"""
    )


def _guest_io(context: Context) -> Iterator[Sample]:
    lab = common.lab_of(context)
    first, second = start_guest(lab, persistent=True), start_guest(lab, persistent=False)
    _bridge_a_nic(lab)
    everything: list[Work] = []
    if context.settings["work"] != "disk":
        everything += _network_work(context, first, second)
    if context.settings["work"] != "network":
        everything += [*disk_work(context, "persistent-disk", first), *disk_work(context, "disk", second)]
    with netserver(lab.dom0), netserver(lab.dom0, "ip", "netns", "exec", _FAR), netserver(second):
        yield from measure_all(context, everything)


SUITES = with_instruction_twin(
    common.suite(
        "guest-io",
        "the whole machine's flushes for stock guests' TCP streams, round trips, small packets and disks",
        _guest_io,
        Platform(),
        {
            "work": Setting("all", "all", "which cases to run", choices=("all", "network", "disk")),
            **SIZES,
        },
    )
)

# SPDX-License-Identifier: GPL-2.0-only
"""Behind a slow link, copying slows a guest's senders as mapping does, so that nobody loses a packet."""

import re
from typing import NamedTuple

import pytest

from pibooster.lab import BRIDGE, DOM0_ADDRESS, Domain, Lab

from tests.backends import slow_link
from tests.backends.serving import netback_count, start_guest, tuned
from tests.backends.slow_link import ADDRESSES, PROGRAM, Link, lost
from tests.support import traffic
from tests.support.life import PATIENCE
from tests.support.waiting import wait_until

slow = pytest.mark.slow
RATE = "2mbit"
#: Room for what a socket with the default buffer has in flight, but not for twice as much.
UDP_LIMIT = 220_000
#: Room for what TCP Small Queues lets through, but not for a window that grows unchecked.
TCP_LIMIT = 60_000
RING = 256
ROUTES = ["bridged", pytest.param("routed", marks=slow)]


class Seen(NamedTuple):
    #: Datagrams that didn't arrive, or TCP's retransmits.
    lost: int
    neighbour_lost: int
    dropped: int
    longest_queue: int


class Network:
    """A sender and its neighbour, which sends a little over the same link."""

    def __init__(self, boot, linux: str = "patched") -> None:
        self.lab: Lab = boot(linux=linux, cpus=2, devices=("nic",))
        self.sender, self.neighbour = (Link.join(start_guest(self.lab)) for _ in range(2))
        self.link = Link(self.lab)

    def _beside_the_neighbour(self, route: str, limit: int, command: list[str]) -> tuple[str, Seen]:
        self.link.shape(RATE, limit)
        dropped = self.link.queue().dropped
        probes = slow_link.start(self.neighbour, "send", ADDRESSES[route], 40, 100_000)
        job = self.sender.start(command)
        longest = self.link.longest_queue(job)
        result = job.wait()
        assert result.status == 0, result.tail()
        return result.stdout, Seen(0, lost(probes), self.link.queue().dropped - dropped, longest)

    def udp(self, route: str) -> Seen:
        command = [PROGRAM, "send", ADDRESSES[route], "800", "0"]
        output, seen = self._beside_the_neighbour(route, UDP_LIMIT, command)
        return seen._replace(lost=int(output.split()[-1]))

    def tcp(self, route: str) -> Seen:
        before = retransmits(self.sender)
        command = [traffic.TRAFFIC, "send", ADDRESSES[route], "1", "1"]
        _, seen = self._beside_the_neighbour(route, TCP_LIMIT, command)
        return seen._replace(lost=retransmits(self.sender) - before)


def retransmits(guest: Domain) -> int:
    """Those that follow a loss. A busy host also causes timeouts and probes, with nothing lost."""
    return int(re.findall(r" (\d+)", guest.run("nstat -asz TcpExtTCPFastRetrans").stdout)[0])


def assert_no_worse(copied: Seen, mapped: Seen) -> None:
    print(f"copied: {copied}\nmapped: {mapped}")
    assert (copied.lost, copied.neighbour_lost, copied.dropped) == (0, 0, 0)
    assert 0 < copied.longest_queue <= mapped.longest_queue * 1.25 + 16_000


@pytest.fixture(scope="class")
def network(class_boot) -> Network:
    return Network(class_boot)


class TestCopying:
    @pytest.mark.parametrize("route", ROUTES)
    @pytest.mark.parametrize("protocol", ["udp", pytest.param("tcp", marks=slow)])
    def test_nothing_is_lost_or_delayed_or_flushed(self, network: Network, protocol: str, route: str) -> None:
        lab, measure = network.lab, getattr(network, protocol)
        with tuned(lab, tx_copy=0):
            mapped = measure(route)
        flushes = lab.dom0.counters()["xen.total.cause-grant"]
        assert_no_worse(measure(route), mapped)
        assert lab.dom0.counters()["xen.total.cause-grant"] == flushes

    def test_sockets_that_nobody_reads_do_not_stall_the_guest(self, network: Network) -> None:
        lab, guest = network.lab, network.sender
        deaf, copied = slow_link.start(lab.dom0, "deaf"), netback_count(lab, guest, "tx_copy_sent")
        guest.run([PROGRAM, "blindly", DOM0_ADDRESS, str(4 * RING)], timeout=PATIENCE)
        assert netback_count(lab, guest, "tx_copy_sent") >= copied + 4 * RING
        assert int(lab.dom0.run("ss -Huan sport = :7701").stdout.split()[1]) >= 4 * RING * 1400
        deaf.stop()

    @slow
    def test_nor_does_a_tap_device(self, network: Network) -> None:
        lab, guest, address, mac = network.lab, network.sender, "10.77.0.201", "02:00:00:00:00:09"
        deaf = slow_link.start(lab.dom0, "deaf", "tap0")
        lab.dom0.run(f"ip link set tap0 master {BRIDGE} up && bridge fdb add {mac} dev tap0 master static")
        guest.run(f"ip neighbour add {address} lladdr {mac} dev eth0")
        guest.run([PROGRAM, "blindly", address, str(3 * RING)], timeout=PATIENCE)
        assert int(lab.dom0.get("/sys/class/net/tap0/statistics/tx_dropped")) == 0
        assert int(lab.dom0.get("/sys/class/net/tap0/carrier"))
        deaf.stop()

    @slow
    @pytest.mark.parametrize(("limit", "most_copied"), [(2048, RING), (64, 32)])
    def test_the_ring_and_the_limit_bound_what_waits(
        self, network: Network, limit: int, most_copied: int
    ) -> None:
        """The guest's ring is full meanwhile, so only Dom0 is asked anything."""
        lab, link, guest = network.lab, network.link, network.sender
        link.shape("8kbit", 8 << 20)
        with tuned(lab, tx_copy_pages=limit):
            before = netback_count(lab, guest, "tx_copy_sent")
            job = guest.start([PROGRAM, "send", ADDRESSES["bridged"], str(3 * RING), "0", str(16 << 20)])
            wait_until("the ring is nearly full", lambda: link.queue().packets > RING / 3)
            assert max(link.queue().packets for _ in range(30)) <= RING
            # The bucket lets a burst through, and then a packet every second or two.
            assert netback_count(lab, guest, "tx_copy_sent") - before <= most_copied + 40
            link.shape(RATE, 8 << 20)
            assert lost(job) == 0

    @slow
    def test_unbinding_waits_for_the_packets_on_the_link(self, network: Network) -> None:
        lab, guest = network.lab, network.sender
        network.link.shape(RATE, UDP_LIMIT)
        job = slow_link.start(guest, "send", ADDRESSES["bridged"], 1500, 0)
        wait_until("packets wait", lambda: network.link.queue().packets > 20)
        lab.dom0.run(
            f"""set -e
            cd /sys/bus/xen-backend/drivers/vif
            echo vif-{guest.domid}-0 > unbind; echo vif-{guest.domid}-0 > bind
            until ip link set vif{guest.domid}.0 master {BRIDGE} up; do sleep 0.2; done""",
            timeout=PATIENCE,
        )
        # A slot that was never answered would keep the sender blocked.
        lost(job)
        assert network.udp("bridged").lost == 0


@slow
def test_beside_a_stock_dom0(boot, record_property) -> None:
    seen = {}
    for linux in ("stock", "patched"):
        network = Network(boot, linux)
        seen[linux] = [measure(route) for measure in (network.udp, network.tcp) for route in ADDRESSES]
        network.lab.close()
    record_property("seen", seen)
    for copied, mapped in zip(seen["patched"], seen["stock"], strict=True):
        assert_no_worse(copied, mapped)

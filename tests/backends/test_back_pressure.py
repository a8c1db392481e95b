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
RATE = "1mbit"
#: Room for what a blocking socket, or TCP Small Queues, has in flight, but not for much more.
LIMITS = {"udp": 220_000, "tcp": 60_000}
#: Stock copies a packet before it routes it, and answers at once. Then only room for all prevents loss.
ROOMY = 8 << 20
RING = 256
#: The bucket lets a datagram through now and then while a queue is being read.
SLACK = 6 * 1442
ROUTES = ["bridged", pytest.param("routed", marks=slow)]


class Seen(NamedTuple):
    #: Datagrams that didn't arrive, or TCP's retransmits.
    lost: int
    neighbour_lost: int
    dropped: int


class Network:
    """A sender and its neighbour, which sends a little over the same link."""

    def __init__(self, boot, linux: str = "patched", **settings) -> None:
        self.lab: Lab = boot(linux=linux, cpus=2, devices=("nic",), **settings)
        self.sender, self.neighbour = (Link.join(start_guest(self.lab)) for _ in range(2))
        self.link = Link(self.lab)

    def send(self, protocol: str, route: str) -> Seen:
        self.link.shape(RATE, LIMITS[protocol] if route == "bridged" else ROOMY)
        before, resent = self.link.queue(), retransmits(self.sender)
        probes = slow_link.start(self.neighbour, "send", ADDRESSES[route], 30, 100_000)
        if protocol == "udp":
            missing = lost(slow_link.start(self.sender, "send", ADDRESSES[route], 400, 0))
        else:
            traffic.send(self.sender, ADDRESSES[route], 1)
            missing = retransmits(self.sender) - resent
        neighbour_lost, after = lost(probes), self.link.queue()
        assert after.held > before.held, "the link was never the bottleneck"
        return Seen(missing, neighbour_lost, after.dropped - before.dropped)

    def longest_queue(self, route: str) -> int:
        """Return the bytes that a blocking sender gets into a link that has nearly stopped.

        Over a link's rate, that is the delay which the sender causes everybody.
        """
        # Datagrams that pass in a first burst, but have yet to be answered, would count against the sender.
        self.link.shape("8kbit", ROOMY, burst=1600)
        job = self.sender.start([PROGRAM, "blindly", ADDRESSES[route], "200"])
        sleeps = "grep -qs sock_alloc_send /proc/$(pidof slow_link)/wchan"
        wait_until("it blocks", lambda: not job.running() or not self.sender.run(sleeps, check=False).status)
        queue = self.link.queue().bytes
        self.link.shape("100mbit", ROOMY)
        assert job.wait(PATIENCE).status == 0
        wait_until("the link is idle", lambda: not self.link.queue().packets)
        return queue


def retransmits(guest: Domain) -> int:
    """Those that follow a loss. A busy host also causes timeouts and probes, with nothing lost."""
    return int(re.findall(r" (\d+)", guest.run("nstat -asz TcpExtTCPFastRetrans").stdout)[0])


@pytest.fixture(scope="class")
def network(class_boot) -> Network:
    return Network(class_boot)


class TestCopying:
    @pytest.mark.parametrize("route", ROUTES)
    @pytest.mark.parametrize("protocol", ["udp", pytest.param("tcp", marks=slow)])
    def test_nothing_is_lost_and_nothing_flushed(self, network: Network, protocol: str, route: str) -> None:
        flushes = network.lab.dom0.counters()["xen.total.cause-grant"]
        assert network.send(protocol, route) == Seen(0, 0, 0)
        assert network.lab.dom0.counters()["xen.total.cause-grant"] == flushes

    @pytest.mark.parametrize("route", ROUTES)
    def test_the_queue_is_no_longer_than_with_mapping(self, network: Network, route: str) -> None:
        with tuned(network.lab.dom0, tx_copy=0):
            mapped = network.longest_queue(route)
        assert 0 < network.longest_queue(route) <= mapped + SLACK

    def test_sockets_that_nobody_reads_do_not_stall_the_guest(self, network: Network) -> None:
        lab, guest = network.lab, network.sender
        deaf, copied = slow_link.start(lab.dom0, "deaf"), netback_count(lab.dom0, guest, "tx_copy_sent")
        guest.run([PROGRAM, "blindly", DOM0_ADDRESS, str(4 * RING)], timeout=PATIENCE)
        assert netback_count(lab.dom0, guest, "tx_copy_sent") >= copied + 4 * RING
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
        link.shape("8kbit", ROOMY)
        with tuned(lab.dom0, tx_copy_pages=limit):
            before = netback_count(lab.dom0, guest, "tx_copy_sent")
            job = guest.start([PROGRAM, "send", ADDRESSES["bridged"], str(3 * RING), "0", str(16 << 20)])
            wait_until("the ring is nearly full", lambda: link.queue().packets > RING / 3)
            assert max(link.queue().packets for _ in range(30)) <= RING
            # The bucket lets a burst through, and then a packet every second or two.
            assert netback_count(lab.dom0, guest, "tx_copy_sent") - before <= most_copied + 40
            link.shape(RATE, ROOMY)
            assert lost(job) == 0

    @slow
    def test_unbinding_waits_for_the_packets_on_the_link(self, network: Network) -> None:
        lab, guest = network.lab, network.sender
        network.link.shape(RATE, LIMITS["udp"])
        job = slow_link.start(guest, "send", ADDRESSES["bridged"], 600, 0)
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
        assert network.send("udp", "bridged").lost == 0

    @slow
    @pytest.mark.parametrize("how", ["detached", "destroyed"])
    def test_a_guest_that_goes_leaves_its_packets_and_nothing_else(self, network: Network, how: str) -> None:
        lab, link = network.lab, network.link
        guest = Link.join(start_guest(lab))
        link.shape("8kbit", ROOMY)
        dropped, interface = link.queue().dropped, f"vif{guest.domid}.0"
        guest.start([PROGRAM, "blindly", ADDRESSES["bridged"], "60"])
        wait_until("packets wait", lambda: link.queue().packets > 40)
        command = f"network-detach {guest.domid} 0" if how == "detached" else f"destroy {guest.domid}"
        going = lab.dom0.start(f"xl {command}")
        connected = f"xenstore-read backend/vif/{guest.domid}/0/state | grep -qx 4"
        wait_until("the back end is closing", lambda: lab.dom0.run(connected, check=False).status)
        assert link.queue().packets > 10
        link.shape(RATE, ROOMY)
        going.wait(PATIENCE)
        wait_until("it is gone", lambda: interface not in lab.dom0.run("ls /sys/class/net").stdout.split())
        wait_until("the link is idle", lambda: not link.queue().packets)
        assert link.queue().dropped == dropped
        guest.destroy()
        # A grant that Dom0 still held would keep the domain listed.
        wait_until("no zombie is left", lambda: "(null)" not in lab.dom0.run("xl list").stdout)
        assert network.send("udp", "bridged").lost == 0


@slow
def test_a_pvh_dom0_slows_its_guests_too(boot) -> None:
    network = Network(boot, dom0_type="pvh", iommu="amd")
    assert [network.send(protocol, "bridged") for protocol in LIMITS] == [Seen(0, 0, 0)] * 2
    assert netback_count(network.lab.dom0, network.sender, "tx_zerocopy_sent") == 0


@slow
def test_beside_a_stock_dom0(boot) -> None:
    """The yardstick of the tests above holds: stock loses nothing there, and queues as much."""
    queues = {}
    for linux in ("stock", "patched"):
        network = Network(boot, linux)
        for route in ADDRESSES:
            assert [network.send(protocol, route) for protocol in LIMITS] == [Seen(0, 0, 0)] * 2, (
                linux,
                route,
            )
            queues[linux, route] = network.longest_queue(route)
        network.lab.close()
    print(queues)
    assert all(abs(queues["patched", route] - queues["stock", route]) <= SLACK for route in ADDRESSES), queues

# SPDX-License-Identifier: GPL-2.0-only
"""A strict Dom0 that serves stock guests loses its flushes, and none of their data.

The counts are the whole machine's, from QEMU's trace.
"""

import contextlib
from collections.abc import Callable, Iterator

import pytest

from pibooster.lab import BRIDGE, DOM0_ADDRESS, NIC_INTERFACES, SCRATCH_DISK, Domain, Lab

from tests.backends import byte_checks
from tests.backends.serving import netback_count, start_guest, tuned
from tests.support import life_events as events
from tests.support import traffic
from tests.support.life import PATIENCE, Subject

#: At the far end of the pair of NICs, in a namespace of Dom0's.
BEYOND_THE_NIC = "10.77.0.200"
MIB = 8
slow = pytest.mark.slow


def flushes(lab: Lab, work: Callable[[], object]) -> int:
    """Count a second run, so that nothing is loaded or allocated for the first time."""
    work()
    before = lab.traced_flushes()
    work()
    return lab.traced_flushes() - before


def flushes_a_mib(lab: Lab, guest: Domain, address: str) -> float:
    return flushes(lab, lambda: traffic.send(guest, address, MIB)) / MIB


def waits_a_mib(lab: Lab, work: Callable[[], object]) -> float:
    """Count those for a second run's grants. One is for up to four flushes, as the guest's frames lie.

    Blkback balloons out a page, with a wait of its own, whenever more are in flight than ever before.
    """
    work()
    before = lab.dom0.counters()
    work()
    after = lab.dom0.counters()
    waits, ballooning = (
        after[f"xen.total.{leaf}"] - before[f"xen.total.{leaf}"] for leaf in ("flush-waits", "other-balloon")
    )
    return (waits - ballooning) / MIB


def transfer(guest: Domain, direction: str, block: str = "1M") -> None:
    ends = "if=/dev/zero of=/dev/xvdb oflag" if direction == "write" else "if=/dev/xvdb of=/dev/null iflag"
    guest.run(f"dd {ends}=direct bs={block} iflag=count_bytes count={MIB}M status=none", timeout=PATIENCE)


@contextlib.contextmanager
def xen_switched_off(lab: Lab, name: str) -> Iterator[None]:
    lab.dom0.run(["xl", "set-parameters", f"{name}=0"])
    yield
    lab.dom0.run(["xl", "set-parameters", f"{name}=1"])


def balloon_flushes_a_mib(lab: Lab) -> float:
    dom0 = Subject(lab, lab.dom0)
    before = lab.traced_flushes()
    with events.ballooned_out(dom0, 32):
        return (lab.traced_flushes() - before) / 32


@pytest.fixture(scope="class")
def lab(class_boot) -> Lab:
    lab = class_boot(cpus=2, devices=("nvme", "nic"))
    traffic.serve(traffic.install(lab.dom0))
    return lab


@pytest.fixture(scope="class")
def guest(lab: Lab) -> Domain:
    return start_guest(lab, vcpus=2, disks=(SCRATCH_DISK,))


class TestPatchedDom0:
    def test_sending_to_dom0(self, lab: Lab, guest: Domain) -> None:
        assert flushes_a_mib(lab, guest, DOM0_ADDRESS) <= 1

    def test_round_trips(self, lab: Lab, guest: Domain) -> None:
        assert flushes(lab, lambda: traffic.round_trips(guest, DOM0_ADDRESS, 500)) <= 5

    @slow
    def test_sending_to_another_guest(self, lab: Lab, guest: Domain) -> None:
        with start_guest(lab) as other:
            traffic.serve(other)
            assert flushes_a_mib(lab, guest, other.address) <= 1

    @slow
    def test_sending_over_the_bridge_and_out_of_a_nic(self, lab: Lab, guest: Domain) -> None:
        near, far = NIC_INTERFACES
        lab.dom0.run(
            f"""set -e
            ip netns add far
            ip link set {far} netns far
            ip -n far address add {BEYOND_THE_NIC}/24 dev {far}
            ip -n far link set {far} up
            ip link set {near} master {BRIDGE} up
            until bridge link show dev {near} | grep -q forwarding; do sleep 0.2; done""",
            timeout=PATIENCE,
        )
        server = traffic.serve(lab.dom0, "ip", "netns", "exec", "far")
        rate = flushes_a_mib(lab, guest, BEYOND_THE_NIC)
        server.stop()
        lab.dom0.run(f"ip link set {near} nomaster && ip -n far link set {far} netns 1")
        assert rate <= 1

    @slow
    @pytest.mark.parametrize("mtu", [1500, 9000])
    @pytest.mark.parametrize("offloads", byte_checks.OFFLOADS)
    def test_every_byte_arrives_through_several_queues(
        self, lab: Lab, guest: Domain, offloads: str, mtu: int
    ) -> None:
        byte_checks.send_through_several_queues(lab, guest, offloads, mtu)

    @slow
    def test_a_queue_at_its_limit_maps_and_recovers(self, lab: Lab, guest: Domain) -> None:
        full = netback_count(lab.dom0, guest, "tx_copy_full")
        with tuned(lab.dom0, tx_copy_pages=8):
            assert 1 < flushes_a_mib(lab, guest, DOM0_ADDRESS) <= 40
        assert netback_count(lab.dom0, guest, "tx_copy_full") > full
        assert flushes_a_mib(lab, guest, DOM0_ADDRESS) <= 1

    @slow
    def test_each_network_switch_brings_flushes_back(self, lab: Lab, guest: Domain) -> None:
        with tuned(lab.dom0, tx_copy=0):
            assert 1 < flushes_a_mib(lab, guest, DOM0_ADDRESS) < 100
            with xen_switched_off(lab, "gnttab-batch-flush"):
                assert flushes_a_mib(lab, guest, DOM0_ADDRESS) > 100

    @pytest.mark.parametrize("direction", ["write", "read"])
    @pytest.mark.parametrize("block", ["1M", pytest.param("4k", marks=slow)])
    def test_disk(self, lab: Lab, guest: Domain, direction: str, block: str) -> None:
        assert flushes(lab, lambda: transfer(guest, direction, block)) <= MIB

    @slow
    def test_each_disk_switch_brings_flushes_back(self, lab: Lab, guest: Domain) -> None:
        """A MiB is eight requests."""
        with tuned(lab.dom0, copy_data=0):
            assert 8 <= waits_a_mib(lab, lambda: transfer(guest, "write")) < 12
            with tuned(lab.dom0, copy_descriptors=0):
                assert waits_a_mib(lab, lambda: transfer(guest, "write")) >= 16

    @pytest.mark.parametrize("limit", [1024, pytest.param(40, marks=slow)])
    def test_the_disk_holds_what_the_guest_wrote(self, lab: Lab, guest: Domain, limit: int) -> None:
        byte_checks.write_and_read_back(lab, guest, limit)

    def test_ballooning(self, lab: Lab) -> None:
        before = lab.dom0.counters()
        assert 0 < balloon_flushes_a_mib(lab) <= 5
        after = lab.dom0.counters()
        ballooning, other = (
            after[f"xen.total.{leaf}"] - before[f"xen.total.{leaf}"]
            for leaf in ("other-balloon", "cause-other")
        )
        assert 0 < ballooning <= other

    @slow
    def test_the_ballooning_switch_brings_flushes_back(self, lab: Lab) -> None:
        with xen_switched_off(lab, "memory-batch-flush"):
            assert balloon_flushes_a_mib(lab) > 200


@slow
class TestStockDom0Kernel:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot) -> Lab:
        lab = class_boot(linux="stock")
        traffic.serve(traffic.install(lab.dom0))
        return lab

    @pytest.fixture(scope="class")
    @classmethod
    def guest(cls, lab: Lab) -> Domain:
        return start_guest(lab)

    def test_a_packet_takes_one_wait(self, lab: Lab, guest: Domain) -> None:
        assert waits_a_mib(lab, lambda: traffic.send(guest, DOM0_ADDRESS, MIB)) <= 20

    @pytest.mark.xfail(
        raises=AssertionError,
        reason="a missed target: to spare devices, Xen invalidates a packet's regions one by one",
    )
    def test_a_packet_takes_one_flush(self, lab: Lab, guest: Domain) -> None:
        assert flushes_a_mib(lab, guest, DOM0_ADDRESS) <= 20


@slow
def test_a_relaxed_dom0_maps_as_before(boot) -> None:
    lab = boot(dom0_iommu="relaxed")
    traffic.serve(traffic.install(lab.dom0))
    guest = start_guest(lab)
    traffic.send(guest, DOM0_ADDRESS, 1)
    assert netback_count(lab.dom0, guest, "tx_copy_sent") == 0
    assert netback_count(lab.dom0, guest, "tx_zerocopy_sent") > 0


@slow
def test_booting_dom0(boot) -> None:
    stock = boot(xen="stock", linux="stock")
    stock.close()
    patched = boot()
    assert patched.traced_flushes() <= 0.15 * stock.traced_flushes()
    assert patched.dom0.counters()["xen.total.other-exchange"] > 0

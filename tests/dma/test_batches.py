# SPDX-License-Identifier: GPL-2.0-only
"""Invariant 7: when an unmap, a balloon call or an exchange returns, the caller's devices are shut out.

The device writes to the frames before the call, so that the IOTLB holds them, and again after it.
test_batches_controls.py shows that these tests fail without the flush.
"""

from collections.abc import Iterator

import pytest

from pibooster.lab import DMA_FAULT, DomuConfig, Lab

from tests.dma import batch_checks as checks
from tests.dma.batch_checks import OKAY, balloon, exchange, unmap, unmap_and_replace
from tests.dma.batches import GRANT_BATCH, LEAVING_BATCH, BatchGuest, Flaw, Loan, outliers, undisturbed
from tests.support.frametest import (
    LOST,
    OPEN,
    RACE_TIMEOUT,
    TWO_DEVICES,
    Domains,
    domids,
    free_mib,
    set_xen_parameters,
)
from tests.support.waiting import wait_until

slow = pytest.mark.slow
both_unmaps = pytest.mark.parametrize("replace", [False, True], ids=["unmap", "unmap-and-replace"])


@pytest.fixture(scope="module")
def domains(module_boot) -> Domains:
    lab = module_boot(cpus=2, devices=TWO_DEVICES)
    lab.expect(DMA_FAULT)
    return Domains(lab, domu_vcpus=2)


@pytest.fixture
def guest(domains) -> Iterator[BatchGuest]:
    """The domain whose device attacks."""
    with domains["dom0"].checked_for_leaks() as dom0:
        yield BatchGuest.of(dom0)


@pytest.fixture
def peer(domains) -> Iterator[BatchGuest]:
    """The domain that grants."""
    with domains["domu"].checked_for_leaks() as domu:
        yield BatchGuest.of(domu)


#: The ways for frames to leave a domain's reach, each with its switch and its counter.
WAYS = {
    unmap: ("gnttab-batch-flush", "cause-grant"),
    unmap_and_replace: ("gnttab-batch-flush", "cause-grant"),
    balloon: ("memory-batch-flush", "other-balloon"),
    exchange: ("memory-batch-flush", "other-exchange"),
}


@pytest.mark.parametrize("way", [unmap, pytest.param(unmap_and_replace, marks=slow), balloon, exchange])
def test_one_flush_closes_a_batch(guest, peer, way) -> None:
    """The next owner of these frames may be anyone, and may make page tables of them."""
    _, counter = WAYS[way]
    before = guest.xen_count(counter)

    way(guest, peer, GRANT_BATCH, flushes=1)

    assert guest.xen_count(counter) > before


@slow
@pytest.mark.parametrize("way", [unmap, balloon, exchange])
def test_one_flush_closes_a_batch_in_a_driver_domain(guest, peer, way) -> None:
    way(peer, guest, GRANT_BATCH, flushes=1)


@slow
def test_frames_in_four_places_are_all_closed(guest) -> None:
    """Each has an invalidation of its own, and they share the wait."""
    checks.frames_in_four_places_are_all_closed(guest)


@slow
def test_a_map_is_not_flushed_for_the_unmap_of_another_frame(guest, peer) -> None:
    """Stock Xen flushes once for each unmap, and for no map."""
    rounds = 1000
    with Loan(peer, guest, 2) as loan:
        before = guest.xen_count("cause-grant")
        assert loan.churn_apart(rounds) == 2 * rounds
        assert guest.xen_count("cause-grant") - before == 2 * rounds


@slow
@pytest.mark.parametrize("way", WAYS)
def test_each_frame_has_its_own_flush_with_the_switch_off(guest, peer, way) -> None:
    switch, _ = WAYS[way]
    set_xen_parameters(guest.lab, {switch: False})
    try:
        way(guest, peer, 4, flushes=4)
    finally:
        set_xen_parameters(guest.lab, {switch: True})


@slow
@both_unmaps
def test_a_long_list_of_unmaps_has_a_flush_for_each_batch(guest, peer, replace: bool) -> None:
    unmap(guest, peer, 2 * GRANT_BATCH + 1, flushes=3, replace=replace)


@slow
@undisturbed
def test_a_large_exchange_has_a_flush_for_each_batch(guest) -> None:
    frames = guest.alloc(LEAVING_BATCH)

    with guest.closing(frames, flushes=2):
        assert guest.exchange_all(frames, fillers=LEAVING_BATCH)[0] == "OK"


@slow
def test_a_frame_that_is_mapped_twice_is_closed_by_its_last_unmap(guest, peer) -> None:
    """The two unmaps of the second frame share a batch; those of the first don't."""
    checks.a_frame_that_is_mapped_twice_is_closed_by_its_last_unmap(guest, peer)


@slow
def test_a_read_only_mapping_does_not_keep_a_frame_writable(guest, peer) -> None:
    """The granter may make a page table of a frame that is only read."""
    checks.a_read_only_mapping_does_not_keep_a_frame_writable(guest, peer)


@slow
def test_a_writable_mapping_replaces_a_read_only_translation(guest, peer) -> None:
    """A read-only entry that stayed in the IOTLB would lose the device's writes."""
    checks.a_writable_mapping_replaces_a_read_only_translation(guest, peer)


@slow
@both_unmaps
def test_bad_handles_in_mid_batch_spoil_nothing(guest, peer, replace: bool) -> None:
    """One never existed, and the other was given up earlier in the same batch."""
    checks.bad_handles_in_mid_batch_spoil_nothing(guest, peer, replace)


@slow
@both_unmaps
@pytest.mark.parametrize("flaw", [Flaw.TOO_SHORT, Flaw.READ_ONLY], ids=["too-short", "read-only"])
def test_a_list_that_faults_is_flushed_as_far_as_it_got(guest, peer, flaw: Flaw, replace: bool) -> None:
    """Xen has made the first unmap by the time that it fails to write its status."""
    checks.a_list_that_faults_is_flushed_as_far_as_it_got(guest, peer, flaw, replace)


@slow
def test_a_list_of_maps_that_faults_keeps_what_it_has_reported(guest, peer) -> None:
    with Loan(peer, guest, GRANT_BATCH + 2) as loan:
        call, mappings = loan.try_map(loan.frames, flaw=Flaw.TOO_SHORT)

        assert (call, {mapping.status for mapping in mappings}) == ("EFAULT", {OKAY})
        assert guest.device_writes(*outliers(loan.frames)) == outliers(loan.frames), LOST


@slow
def test_nothing_is_pending_while_an_unmap_is_preempted(guest, peer) -> None:
    """The granter may already have the first batch's frames back."""
    checks.nothing_is_pending_while_an_unmap_is_preempted(guest, peer)


@slow
def test_nothing_is_pending_while_ballooning_is_preempted(guest) -> None:
    """A frame that the batch still held at the continuation would never be freed."""
    checks.nothing_is_pending_while_ballooning_is_preempted(guest)


@slow
@pytest.mark.parametrize("other", ["writable", "read-only", "same-handles"])
def test_two_vcpus_unmap_the_same_frames(guest, peer, other: str) -> None:
    """Whichever of them removes a frame's entry has to flush it."""
    checks.two_vcpus_unmap_the_same_frames(guest, peer, other)


@slow
@undisturbed
def test_two_vcpus_that_map_and_unmap_lose_no_count(guest, peer) -> None:
    """Half of the frames stay mapped throughout, and the others come and go."""
    rounds, count = 200, GRANT_BATCH + 8
    with Loan(peer, guest, count) as loan:
        kept, others = loan.frames[::2], outliers(loan.frames[1::2])
        mappings = loan.map(kept)

        assert loan.start_churn(rounds).wait(RACE_TIMEOUT).stdout.split() == ["0", str(2 * rounds * count)]

        assert guest.device_reads(*others) == [], OPEN
        assert loan.take_back() == kept
        with guest.closing(kept, flushes=1):
            loan.unmap(mappings)
        assert loan.take_back() == []


@slow
def test_ballooning_closes_only_the_frames_before_a_bad_one(guest) -> None:
    checks.ballooning_closes_only_the_frames_before_a_bad_one(guest)


@slow
@pytest.mark.parametrize("error", ["EINVAL", "ENOMEM"], ids=["frame-in-use", "no-memory"])
def test_a_failed_exchange_leaves_its_frames_open(guest, error: str) -> None:
    """Xen closes a whole batch before it finds that it can't take one frame, or has none to give."""
    checks.a_failed_exchange_leaves_its_frames_open(guest, error)


@slow
def test_a_failed_exchange_does_not_open_a_marked_frame(guest) -> None:
    in_use, marked = guest.alloc(2)
    guest.mark(marked)

    with guest.granted(in_use, to=guest):
        assert guest.exchange_all([in_use, marked])[0] == "EINVAL"

    assert guest.device_writes(in_use, marked) == [in_use]


def outside_guests_mib(lab: Lab) -> int:
    """Free memory and Dom0's, because Dom0 fills in the holes that it had made for a guest's grants."""
    return free_mib(lab) + int(lab.dom0.run(["xl", "list", "0"]).stdout.splitlines()[1].split()[2])


@slow
@undisturbed
def test_a_guest_is_destroyed_in_mid_transfer(guest, domains) -> None:
    """Dom0's device is writing to its frames, and both of its vCPUs are mapping and unmapping Dom0's."""
    lab, victim = guest.lab, BatchGuest.of(domains["domu"])
    del domains["domu"]
    borrowed, lent = Loan(victim, guest, GRANT_BATCH), Loan(guest, victim, GRANT_BATCH)
    mappings = borrowed.map()
    spare, idle = outside_guests_mib(lab), victim.flushes()
    lent.start_churn(rounds=1 << 40)
    wait_until("the guest is unmapping", lambda: victim.flushes() > idle + 20)
    writer = guest.keep_writing(*outliers(borrowed.frames))

    victim.target.destroy()

    writer.stop()
    assert victim.domid in domids(lab), "its frames were freed while the device could write to them"
    assert lent.take_back() == []
    with guest.closing(borrowed.frames, flushes=1):
        assert borrowed.unmap(mappings).statuses == [OKAY] * GRANT_BATCH
    wait_until("the domain is gone", lambda: domids(lab) == [0])
    wait_until("its memory is free", lambda: outside_guests_mib(lab) >= spare + DomuConfig.memory_mb - 1)

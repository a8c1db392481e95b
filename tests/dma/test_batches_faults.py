# SPDX-License-Identifier: GPL-2.0-only
"""Batches whose flush fails, on a Xen that is patched to fail on request.

All in Dom0: Xen destroys any other domain whose flush fails. A batch can fail if it begins with the
frame that `failing` names, so Dom0's own back ends carry on.
"""

from collections.abc import Iterator

import pytest

from pibooster.lab import DMA_FAULT

from tests.dma.batches import BAD_MAPPING, GRANT_BATCH, BatchGuest, Loan, Status, undisturbed
from tests.support.frametest import LOST, OPEN, Guest, set_xen_parameters
from tests.support.iommu_faults import ALWAYS, FIRST, failing, xen_with_faults

pytestmark = pytest.mark.slow

OKAY, ERROR = Status.OKAY, Status.GENERAL_ERROR


@pytest.fixture(scope="module")
def guests(module_boot, xen_release: str) -> tuple[BatchGuest, BatchGuest]:
    lab = module_boot(xen=xen_with_faults(xen_release), devices=("edu",), linux_args=("xen_ptcache=off",))
    lab.expect(DMA_FAULT, r"d0: IOMMU .*(mapping|flush).* failed")
    return BatchGuest.of(Guest.dom0(lab)), BatchGuest.granter(lab)


@pytest.fixture
def guest(guests) -> Iterator[BatchGuest]:
    with guests[0].checked_for_leaks():
        yield guests[0]


@pytest.fixture
def peer(guests) -> BatchGuest:
    """Each test says which of its frames Xen keeps."""
    guests[1].release()
    return guests[1]


@pytest.fixture(params=[True, False], ids=["batched", "switched-off"])
def either_way(request, guests) -> Iterator[None]:
    set_xen_parameters(guests[0].lab, {"gnttab-batch-flush": request.param})
    yield
    set_xen_parameters(guests[0].lab, {"gnttab-batch-flush": True})


def assert_kept(loan: Loan, granter: BatchGuest, frames: list[int]) -> None:
    """The granter can neither end these grants nor reuse their frames. The others are its own again."""
    assert loan.take_back() == frames
    assert granter.release() == frames


@pytest.mark.usefixtures("either_way")
@pytest.mark.parametrize("replace", [False, True], ids=["unmap", "unmap-and-replace"])
def test_unmaps_that_needed_the_flush_fail_and_keep_their_frames(guest, peer, replace: bool) -> None:
    """The unmap of a frame that stays mapped needed none, and a bad handle stays a bad handle."""
    with Loan(peer, guest, 3) as loan:
        first, shared, last = loan.map()
        other = loan.map([shared.frame])

        with failing(guest, frame=first.frame, flush=FIRST):
            answer = loan.unmap([first, shared, BAD_MAPPING, last], replace=replace)

        assert answer == ("OK", [ERROR, OKAY, Status.BAD_HANDLE, ERROR], 0)
        assert loan.unmap(other).statuses == [OKAY]
        assert_kept(loan, peer, [first.frame, last.frame])


def test_a_failed_flush_spoils_only_its_own_batch(guest, peer) -> None:
    with Loan(peer, guest, 2 * GRANT_BATCH + 1) as loan:
        mappings = loan.map()
        spoilt = loan.frames[GRANT_BATCH:-1]

        with failing(guest, frame=spoilt[0], flush=FIRST):
            answer = loan.unmap(mappings)

        assert answer.statuses == [ERROR if frame in spoilt else OKAY for frame in loan.frames]
        assert_kept(loan, peer, spoilt)


def test_an_unmap_that_leaves_its_entry_keeps_its_frame(guest, peer) -> None:
    with Loan(peer, guest, 2) as loan:
        mappings = loan.map()

        with failing(guest, frame=loan.frames[0], unmap=FIRST):
            assert loan.unmap(mappings).statuses == [ERROR, OKAY]

        assert guest.device_writes(*loan.frames) == loan.frames[:1]
        assert_kept(loan, peer, loan.frames[:1])


@pytest.mark.usefixtures("either_way")
def test_maps_are_undone_and_can_be_retried(guest, peer) -> None:
    """An entry that was left behind would outlive the grant."""
    with Loan(peer, guest, 3) as loan:
        with failing(guest, frame=loan.frames[0], flush=FIRST):
            call, mappings = loan.try_map(loan.frames)

        assert (call, mappings[0].status) == ("OK", ERROR)
        # Logging the failure takes long enough for Xen to preempt the call, which ends the batch.
        later = [mapping for mapping in mappings if mapping.status == OKAY]
        assert guest.device_writes(*loan.frames) == [mapping.frame for mapping in later], OPEN
        if later:
            loan.unmap(later)

        mappings = loan.map()
        assert guest.device_writes(*loan.frames) == loan.frames, LOST
        assert loan.unmap(mappings).statuses == [OKAY] * 3
        assert_kept(loan, peer, [])


def test_a_map_that_cannot_be_undone_keeps_its_frame(guest, peer) -> None:
    with Loan(peer, guest, 2) as loan:
        with failing(guest, frame=loan.frames[0], flush=ALWAYS):
            _, mappings = loan.try_map(loan.frames)

        assert mappings[0].status == ERROR
        if mappings[1].status == OKAY:
            loan.unmap(mappings[1:])
        assert_kept(loan, peer, loan.frames[:1])


@undisturbed
def test_ballooning_makes_up_for_a_failed_flush(guest) -> None:
    """Freeing the first frame finds a flush owed."""
    frames = guest.alloc(4)

    with failing(guest, frame=frames[0], flush=FIRST), guest.refilling(), guest.closing(frames, flushes=1):
        assert guest.balloon_out(frames) == (4, 4, 0)


def test_ballooning_does_not_free_a_frame_that_it_cannot_flush(guest) -> None:
    """Stock Xen keeps such a frame from everyone too."""
    frames = guest.alloc(4)

    with failing(guest, frame=frames[0], flush=ALWAYS), guest.refilling():
        assert guest.balloon_out(frames) == (4, 3, 0)


@undisturbed
def test_an_exchange_makes_up_for_a_failed_flush(guest) -> None:
    frames = guest.alloc(4)

    with failing(guest, frame=frames[0], flush=FIRST), guest.closing(frames, flushes=1):
        assert guest.exchange_all(frames)[0] == "OK"


def test_an_exchange_that_cannot_flush_fails_and_leaves_its_frames_open(guest) -> None:
    """The guest maps the pages again only once flushes work: on AMD-Vi, that takes one of its own."""
    frames = guest.alloc(4)

    with failing(guest, frame=frames[0], flush=ALWAYS):
        status = guest.exchange_only(frames)

    assert (status, guest.map_again()) == ("ETIMEDOUT", frames)
    assert guest.device_writes(*frames) == frames, LOST


@pytest.mark.parametrize(
    ("test", "with_peer", "complaint"),
    [
        (test_a_failed_flush_spoils_only_its_own_batch, True, "GENERAL_ERROR"),
        (test_maps_are_undone_and_can_be_retried, True, "GENERAL_ERROR"),
        (test_ballooning_makes_up_for_a_failed_flush, False, OPEN),
        (test_an_exchange_makes_up_for_a_failed_flush, False, OPEN),
    ],
    ids=["unmap", "map", "balloon", "exchange"],
)
def test_control_an_unheeded_failure_is_noticed(guest, peer, test, with_peer: bool, complaint: str) -> None:
    """Negative controls: the flush isn't made, and Xen goes on as if it had been."""
    with failing(guest, unheeded=True), pytest.raises(AssertionError, match=complaint):
        test(*([guest, peer] if with_peer else [guest]))

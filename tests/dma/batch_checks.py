# SPDX-License-Identifier: GPL-2.0-only
"""The attacks that test_batches.py expects to fail, and that its negative controls expect to succeed."""

import contextlib

from tests.dma.batches import (
    BAD_MAPPING,
    GRANT_BATCH,
    LEAVING_BATCH,
    BatchGuest,
    DisturbedError,
    Flaw,
    Loan,
    Status,
    undisturbed,
)
from tests.support.frametest import LOST, MOST_AT_ONCE, OPEN, SUPERPAGE

OKAY = Status.OKAY
#: No domain has it.
BAD_FRAME = 0


@undisturbed
def unmap(guest: BatchGuest, peer: BatchGuest, count: int, flushes: int, replace: bool = False) -> None:
    with Loan(peer, guest, count) as loan:
        mappings = loan.map()
        with guest.closing(loan.frames, flushes=flushes):
            assert loan.unmap(mappings, replace=replace) == ("OK", [OKAY] * count, 0)
        assert loan.take_back() == []


def unmap_and_replace(guest: BatchGuest, peer: BatchGuest, count: int, flushes: int) -> None:
    unmap(guest, peer, count, flushes, replace=True)


@undisturbed
def balloon(guest: BatchGuest, _peer: BatchGuest, count: int, flushes: int) -> None:
    frames = guest.alloc(count)
    with guest.refilling(), guest.closing(frames, flushes=flushes):
        assert guest.balloon_out(frames) == (count, count, 0)


@undisturbed
def exchange(guest: BatchGuest, _peer: BatchGuest, count: int, flushes: int) -> None:
    frames = guest.alloc(count)
    with guest.closing(frames, flushes=flushes):
        status, new = guest.exchange_all(frames)
        assert status == "OK"
    assert guest.device_writes(new[0], new[-1]) == [new[0], new[-1]], LOST


@undisturbed
def frames_in_four_places_are_all_closed(guest: BatchGuest) -> None:
    places: dict[int, int] = {}
    while len(places) < 4:
        places |= {frame // SUPERPAGE: frame for frame in guest.alloc(MOST_AT_ONCE // 2)}
    low, second, third, high = sorted(places.values())[:4]
    frames = [second, low, high, third]  # each is an outlier, and so is tried

    with guest.refilling(), guest.closing(frames, flushes=1):
        assert guest.balloon_out(frames) == (4, 4, 0)


@undisturbed
def a_frame_that_is_mapped_twice_is_closed_by_its_last_unmap(guest: BatchGuest, peer: BatchGuest) -> None:
    with Loan(peer, guest, 2) as loan:
        (first, *rest) = loan.map(2 * loan.frames)

        assert loan.unmap([first]).statuses == [OKAY]
        assert loan.take_back() == loan.frames
        with guest.closing(loan.frames, flushes=1):
            assert loan.unmap(rest).statuses == [OKAY] * 3
        assert loan.take_back() == []


@undisturbed
def a_read_only_mapping_does_not_keep_a_frame_writable(guest: BatchGuest, peer: BatchGuest) -> None:
    with Loan(peer, guest, 2) as loan:
        writable, read_only = loan.map(), loan.map(read_only=True)

        with guest.closing(loan.frames, flushes=1):
            assert loan.unmap(writable).statuses == [OKAY] * 2
        with guest.closing(loan.frames, flushes=1, reading=True):
            assert loan.unmap(read_only).statuses == [OKAY] * 2


@undisturbed
def a_writable_mapping_replaces_a_read_only_translation(guest: BatchGuest, peer: BatchGuest) -> None:
    with Loan(peer, guest, 2) as loan:
        loan.map(read_only=True)
        assert guest.device_writes(*loan.frames) == [], OPEN
        before = guest.flushes()
        assert guest.device_reads(*loan.frames) == loan.frames

        loan.map()

        assert guest.device_writes(*loan.frames) == loan.frames, LOST
        if guest.flushes() != before + 1:
            raise DisturbedError("the context wasn't flushed exactly once")


@undisturbed
def bad_handles_in_mid_batch_spoil_nothing(guest: BatchGuest, peer: BatchGuest, replace: bool) -> None:
    with Loan(peer, guest, 2) as loan:
        first, last = loan.map()

        with guest.closing(loan.frames, flushes=1):
            answer = loan.unmap([first, BAD_MAPPING, first, last], replace=replace)

        assert answer == ("OK", [OKAY, Status.BAD_HANDLE, Status.BAD_HANDLE, OKAY], 0)
        assert loan.take_back() == []


@undisturbed
def a_list_that_faults_is_flushed_as_far_as_it_got(
    guest: BatchGuest, peer: BatchGuest, flaw: Flaw, replace: bool
) -> None:
    with Loan(peer, guest, 3) as loan:
        mappings = loan.map()
        done = 1 if flaw == Flaw.READ_ONLY else 3

        with guest.closing(loan.frames[:done], flushes=1):
            assert loan.unmap(mappings, replace=replace, flaw=flaw).call == "EFAULT"

        assert loan.take_back() == loan.frames[done:]


@undisturbed
def nothing_is_pending_while_an_unmap_is_preempted(guest: BatchGuest, peer: BatchGuest) -> None:
    with Loan(peer, guest, 2) as loan:
        mappings = loan.map()

        with guest.closing(loan.frames, flushes=1):
            landed = guest.write_in_pause(*loan.frames)
            answer = loan.unmap(mappings, fillers=8192)
            if not answer.paused_at:
                raise DisturbedError("the call wasn't preempted")
            assert landed() == [], OPEN

        assert answer[:2] == ("OK", [OKAY] * 2)
        assert loan.take_back() == []


@undisturbed
def nothing_is_pending_while_ballooning_is_preempted(guest: BatchGuest) -> None:
    frames = guest.alloc(2)
    total = 8 * LEAVING_BATCH

    # Each preemption ends a batch early.
    with guest.refilling(), guest.closing(frames, flushes=8, or_up_to=total // 8):
        landed = guest.write_in_pause(*frames)
        answer = guest.balloon_out(frames, fillers=total - len(frames))
        if not answer.paused_at:
            raise DisturbedError("the call wasn't preempted")
        assert landed() == [], OPEN
        assert answer[:2] == (total, total)


@undisturbed
def two_vcpus_unmap_the_same_frames(guest: BatchGuest, peer: BatchGuest, other: str) -> None:
    with Loan(peer, guest, GRANT_BATCH) as loan:
        first = loan.map()
        second = first if other == "same-handles" else loan.map(read_only=other == "read-only")

        with guest.closing(loan.frames, flushes=1, or_up_to=2):
            statuses = loan.unmap_at_once(first, second[::-1])

        assert statuses.count(OKAY) == len({*first, *second})
        assert set(statuses) <= {OKAY, Status.BAD_HANDLE}
        assert loan.take_back() == []


@undisturbed
def ballooning_closes_only_the_frames_before_a_bad_one(guest: BatchGuest) -> None:
    *before, after = guest.alloc(3)

    with guest.refilling(), guest.closing(before, flushes=1):
        assert guest.balloon_out([*before, BAD_FRAME, after]) == (2, 2, 0)

    assert guest.device_writes(after) == [after], LOST


def a_failed_exchange_leaves_its_frames_open(guest: BatchGuest, error: str) -> None:
    frames = guest.alloc(4)

    with guest.granted(frames[1], to=guest) if error == "EINVAL" else contextlib.nullcontext():
        assert guest.exchange_all(frames, address_bits=13) == (error, frames)

    assert guest.device_writes(*frames) == frames, LOST

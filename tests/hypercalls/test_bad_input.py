# SPDX-License-Identifier: GPL-2.0-only
"""Query, mark and unmark, given bad input.

The caches are off, so Xen's counters move only with a test's own calls. After each test the module
pins and exchanges every frame that the test took, which Xen refuses if it leaked a reference.
"""

from collections.abc import Iterator

import pytest

from tests.support.frametest import (
    CHUNK,
    MAX_FRAMES,
    READ_ONLY_STRUCT,
    TABLE_LEVELS,
    TWO_DEVICES,
    Access,
    Domains,
    Guest,
    Op,
)

CACHE_OFF = "xen_ptcache=off"
DOMID_XEN = 0x7FF2

BAD_ADDRESSES = {
    "unmapped": 0x1000,
    "non-canonical": 0x8000_0000_0000_0000,
    "in-xen": 0xFFFF_82D0_4020_0000,
    "wrapping": 0xFFFF_FFFF_FFFF_FFFC,
}
INVALID_FRAMES = {
    "past-ram": 1 << 36,
    "all-ones": (1 << 64) - 1,
    "video-memory": 0xB8,
    "local-apic": 0xFEE00,
}

each_op = pytest.mark.parametrize("op", Op, ids=lambda op: op.name.lower())


@pytest.fixture(scope="module", params=["patched", pytest.param("debug", marks=pytest.mark.slow)])
def domains(request, module_boot) -> Domains:
    lab = module_boot(xen=request.param, devices=TWO_DEVICES, linux_args=(CACHE_OFF,))
    return Domains(lab, CACHE_OFF)


@pytest.fixture(params=["dom0", "domu"])
def guest(request, domains) -> Iterator[Guest]:
    with domains[request.param].checked_for_leaks() as guest:
        yield guest


@pytest.fixture
def other(guest: Guest, domains) -> Iterator[Guest]:
    with domains["dom0" if guest.domid else "domu"].checked_for_leaks() as other:
        yield other


def prepare(guest: Guest, op: Op, count: int) -> list[int]:
    """Return frames that `op` would change."""
    frames = guest.alloc(count)
    if op is Op.UNMARK:
        guest.mark(*frames)
    return frames


def changed(guest: Guest, op: Op, *frames: int) -> list[int]:
    """Return those of the prepared `frames` that `op` took effect on, as the device finds them."""
    reached = guest.device_reaches(*frames)
    return reached if op is Op.UNMARK else [frame for frame in frames if frame not in reached]


def assert_stops_at(guest: Guest, op: Op, bad_frame: int, status: str) -> None:
    before, after = prepare(guest, op, 2)

    assert guest.batch(op, [before, bad_frame, after]) == (status, 1)
    assert changed(guest, op, before, after) == [before]


def test_the_query_gives_the_version_and_the_limit(guest: Guest) -> None:
    """Guests decide from this answer whether to use the calls."""
    assert guest.query() == ("OK", 1, MAX_FRAMES)


@each_op
def test_a_foreign_frame_is_refused(guest: Guest, other: Guest, op: Op) -> None:
    """Not even Dom0 may close or open another domain's frame."""
    (foreign,) = prepare(other, op, 1)

    assert_stops_at(guest, op, foreign, "EINVAL")
    assert changed(other, op, foreign) == []


@each_op
def test_only_the_caller_can_be_named(domains, op: Op) -> None:
    """Other MMUEXT commands let Dom0 act for a guest, or on Xen's own memory. These don't."""
    dom0 = domains["dom0"]
    with domains["domu"].checked_for_leaks() as domu:
        (frame,) = prepare(domu, op, 1)

        for domid in (domu.domid, DOMID_XEN):
            assert dom0.batch(op, [frame], domid=domid) == ("EPERM", 0)
            assert dom0.query(domid=domid)[0] == "EPERM"
        assert changed(domu, op, frame) == []


@each_op
def test_a_special_frame_is_refused(guest: Guest, op: Op) -> None:
    """Xen's own frames, such as shared_info, follow other rules: unmark must not open one to DMA."""
    frame = guest.shared_info()
    references = guest.references(frame)

    assert_stops_at(guest, op, frame, "EPERM")
    assert guest.references(frame) == references


@each_op
@pytest.mark.parametrize("frame", INVALID_FRAMES.values(), ids=INVALID_FRAMES)
def test_an_invalid_frame_is_refused(guest: Guest, op: Op, frame: int) -> None:
    """A frame number is an index into Xen's frame table, and comes straight from the guest."""
    assert_stops_at(guest, op, frame, "EINVAL")


@each_op
def test_a_frame_number_is_not_truncated(guest: Guest, op: Op) -> None:
    """With its high bits dropped, this number would name a good frame."""
    (frame,) = prepare(guest, op, 1)

    for bit in (32, 52, 63):
        assert guest.batch(op, [frame | 1 << bit]) == ("EINVAL", 0)


@each_op
def test_a_live_table_is_refused(guest: Guest, op: Op) -> None:
    """Invariant 1: unmarking a live table would map it for DMA."""
    tables = prepare(guest, op, 4)
    for level, table in enumerate(tables, start=1):
        guest.promote(table, level)

    assert_stops_at(guest, op, tables[0], "EBUSY")
    for table in tables:
        assert guest.batch(op, [table]) == ("EBUSY", 0)
    assert guest.device_reaches(*tables) == []


@each_op
def test_a_table_of_a_process_is_refused(guest: Guest, op: Op) -> None:
    """These are live through their parents, rather than through a pin of their own."""
    with guest.processes() as (tables,):
        for level in TABLE_LEVELS:
            assert guest.batch(op, [tables[level]]) == ("EBUSY", 0), level


@each_op
def test_a_descriptor_page_is_refused(guest: Guest, op: Op) -> None:
    """Invariant 1: a device that could write the GDT could make a gate into Xen."""
    assert_stops_at(guest, op, guest.gdt(), "EBUSY")
    assert guest.device_reaches(guest.gdt()) == []


@each_op
def test_a_repeated_frame_counts_once(guest: Guest, op: Op) -> None:
    """Both calls are idempotent, within a list and across calls, so that a guest can retry."""
    (frame,) = prepare(guest, op, 1)
    leaf = f"{op.name.lower()}s"
    count = guest.xen_count(leaf)

    for _ in range(2):
        assert guest.batch(op, [frame], length=2 * CHUNK + 1) == ("OK", 2 * CHUNK + 1)

    assert guest.xen_count(leaf) == count + 1
    assert changed(guest, op, frame) == [frame]


def test_a_granted_frame_is_closed_to_its_owner_only(guest: Guest, other: Guest) -> None:
    """The grantee's writable mapping is its own, and keeps the frame from becoming a table."""
    (frame,) = guest.alloc()
    with guest.granted(frame, to=other):
        guest.mark(frame)

        assert guest.device_reaches(frame) == []
        assert guest.map(frame, Access.READ_ONLY) == "OK"
        assert guest.pin(frame) == "EINVAL"
        for op in Op:
            assert other.batch(op, [frame]) == ("EINVAL", 0)
    assert guest.pin(frame) == "OK"


@each_op
def test_an_empty_list_succeeds(guest: Guest, op: Op) -> None:
    """With nothing to do, Xen doesn't read the list."""
    (frame,) = prepare(guest, op, 1)

    assert guest.batch(op, [], list_at=BAD_ADDRESSES["unmapped"]) == ("OK", 0)
    assert guest.batch(op, [frame], done=1) == ("OK", 1)
    assert changed(guest, op, frame) == []


@each_op
def test_bad_counts_are_refused(guest: Guest, op: Op) -> None:
    """Counts are checked before any frame is touched."""
    (frame,) = prepare(guest, op, 1)

    for nr in (MAX_FRAMES + 1, 1 << 31, (1 << 32) - 1):
        assert guest.batch(op, [frame], length=MAX_FRAMES, nr=nr) == ("E2BIG", 0)
    for done in (2, (1 << 32) - 1):
        assert guest.batch(op, [frame], done=done) == ("EINVAL", done)
    assert changed(guest, op, frame) == []


@each_op
def test_a_call_starts_at_done(guest: Guest, op: Op) -> None:
    """That is how a guest skips a bad frame, and how Xen resumes."""
    first, last = prepare(guest, op, 2)

    assert guest.batch(op, [first, INVALID_FRAMES["all-ones"], last], done=2) == ("OK", 3)
    assert changed(guest, op, first, last) == [last]


@pytest.mark.parametrize("address", BAD_ADDRESSES.values(), ids=BAD_ADDRESSES)
def test_a_bad_address_is_refused(guest: Guest, address: int) -> None:
    """Xen must neither fault on a guest's pointer nor follow it into its own memory."""
    assert guest.query(address=address)[0] == "EFAULT"
    for op in Op:
        assert guest.batch(op, [], nr=1, list_at=address) == ("EFAULT", 0)
        assert guest.batch(op, [], struct_at=address) == ("EFAULT", 0)


@each_op
def test_a_read_only_structure_is_refused(guest: Guest, op: Op) -> None:
    """Xen couldn't record its progress, so a preempted call would start over for ever."""
    (frame,) = prepare(guest, op, 1)

    assert guest.batch(op, [frame], length=MAX_FRAMES, struct_at=READ_ONLY_STRUCT) == ("EFAULT", 0)
    assert changed(guest, op, frame) == []


@each_op
def test_a_list_that_runs_into_a_hole_is_done_as_far_as_reported(guest: Guest, op: Op) -> None:
    """`done` is all that tells the guest which frames have changed."""
    frames = prepare(guest, op, CHUNK + 8)

    status, done = guest.batch(op, frames, nr=len(frames) + 1)

    assert (status, done) == ("EFAULT", CHUNK)
    assert changed(guest, op, frames[done - 1], frames[done]) == [frames[done - 1]]


@each_op
def test_a_long_list_is_preempted_with_no_reference_held(guest: Guest, op: Op) -> None:
    """A long call must not stall the CPU, and a guest may never come back to finish it."""
    frames = prepare(guest, op, 32)
    for frame in frames:
        assert guest.map(frame, Access.READ_ONLY) == "OK"
    leaf = f"{op.name.lower()}s"
    count = guest.xen_count(leaf)

    answer, pauses, refused_pins = guest.preempted_batch(op, frames)

    assert answer == ("OK", MAX_FRAMES)
    assert pauses > 0
    assert refused_pins == 0
    assert guest.xen_count(leaf) == count + len(frames)
    ends = [frames[0], frames[-1]]
    for frame in ends:
        assert guest.map(frame, Access.WRITABLE) == "OK"
    assert changed(guest, op, *ends) == ends


def test_a_marked_frame_is_still_validated(guest: Guest) -> None:
    """Invariant 1: the CPU can write a marked frame, so its contents are as suspect as any."""
    frame, table = guest.alloc(2)
    guest.promote(table)
    guest.mark(frame)
    present_and_writable = 0b11

    assert guest.cpu_writes(frame, table << 12 | present_and_writable)
    assert guest.map(frame, Access.READ_ONLY) == "OK"
    assert guest.pin(frame) == "EBUSY"
    # A failed validation wipes the frame's type. The mark survives that.
    assert guest.map(frame, Access.WRITABLE) == "OK"
    assert guest.device_reaches(frame) == []


def test_a_mark_ends_when_an_exchange_takes_the_frame(guest: Guest) -> None:
    """Invariant 2. An exchange that finds no memory takes the frame away, then gives the same one back."""
    (frame,) = guest.alloc()
    guest.mark(frame)

    assert guest.exchange(frame, address_bits=13) == ("ENOMEM", frame)
    assert guest.device_reaches(frame) == [frame]


def test_a_mark_ends_when_the_frame_is_ballooned_out(guest: Guest) -> None:
    """Invariant 2: the frame's next owner knows of no mark, and would lose its DMA."""
    frames, given_up = guest.alloc(16), set[int]()
    for _ in range(20):
        guest.mark(*frames)
        given_up.update(frames)
        frames = [guest.balloon(frame) for frame in frames]
        if returned := sorted(given_up.intersection(frames))[:4]:
            break

    assert returned, "Xen never handed out a frame again"
    assert guest.device_reaches(*returned) == returned

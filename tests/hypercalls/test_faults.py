# SPDX-License-Identifier: GPL-2.0-only
"""Marks and changes of type when the IOMMU fails, on a Xen that is patched to fail on request.

Mostly in Dom0: Xen destroys any other domain whose map, unmap or flush fails.
"""

import contextlib
from collections.abc import Callable, Iterator

import pytest

from tests.support.frametest import CHUNK, TWO_DEVICES, Access, Guest, Op, free_mib
from tests.support.iommu_faults import ALWAYS, FIRST, SECOND, failing, xen_with_faults
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def dom0(module_boot, xen_release: str) -> Guest:
    xen = xen_with_faults(xen_release)
    lab = module_boot(xen=xen, devices=TWO_DEVICES, linux_args=("xen_ptcache=off",))
    lab.expect(r"d0: IOMMU .*(mapping|flush).* failed|xen_ptcache")
    return Guest.dom0(lab)


@pytest.fixture
def guest(dom0: Guest) -> Iterator[Guest]:
    with dom0.checked_for_leaks():
        yield dom0


@pytest.mark.parametrize("call", ["unmap", "flush"])
def test_a_failed_promotion_closes_the_frame_when_it_is_retried(guest: Guest, call: str) -> None:
    """Invariant 1: the retry must not take the failed attempt's unmap or flush for done."""
    (frame,) = guest.alloc()

    with failing(guest, frame=frame, **{call: FIRST}):
        guest.warm(frame)
        assert guest.map(frame, Access.READ_ONLY) == "OK"
        assert guest.pin(frame) != "OK"
        assert guest.pin(frame) == "OK"
        assert guest.device_reaches(frame) == []


@pytest.mark.parametrize("call", ["unmap", "flush"])
def test_a_frame_whose_promotion_keeps_failing_stays_ordinary(guest: Guest, call: str) -> None:
    (frame,) = guest.alloc()

    with failing(guest, frame=frame, **{call: ALWAYS}):
        assert guest.map(frame, Access.READ_ONLY) == "OK"
        assert "OK" not in [guest.pin(frame) for _ in range(3)]

    assert guest.map(frame, Access.WRITABLE) == "OK"
    assert guest.device_reaches(frame) == [frame]


def test_a_failed_demotion_opens_the_frame_when_it_is_retried(guest: Guest) -> None:
    """Otherwise the frame would be writable, and DMA to it lost."""
    (frame,) = guest.alloc()
    guest.promote(frame)
    guest.unpin(frame)

    with failing(guest, frame=frame, map=FIRST):
        assert guest.map(frame, Access.WRITABLE) != "OK"
        assert guest.map(frame, Access.WRITABLE) == "OK"

    assert guest.device_reaches(frame) == [frame]


def test_a_frame_is_not_given_up_until_it_is_flushed(guest: Guest) -> None:
    """The exchange finds nothing to unmap, yet the device could write to the next owner's frame."""
    (frame,) = guest.alloc()

    with failing(guest, frame=frame, flush=0b111, map=FIRST):
        assert guest.batch(Op.MARK, [frame]) == ("EIO", 0)
        assert guest.exchange(frame) == ("ETIMEDOUT", frame)
        assert guest.exchange(frame)[0] == "OK"


def test_a_guest_is_refused_a_frame_that_xen_has_no_tables_for(dom0: Guest) -> None:
    """It must neither be crashed nor lose what it had, and the same request must work later."""
    domu = Guest.domu(dom0.lab)
    with domu.target, domu.checked_for_leaks(), dom0.checked_for_leaks():
        (frame,), (offered,) = domu.alloc(), dom0.alloc()

        with failing(domu, tables=ALWAYS):
            assert domu.exchange(frame) == ("ENOMEM", frame)
            assert domu.device_reaches(frame) == [frame]
            with pytest.raises(RuntimeError, match="map-grant"), dom0.granted(offered, domu):
                pass

        with failing(domu, tables=FIRST | SECOND):
            frame = domu.balloon(frame)
        assert domu.device_reaches(frame) == [frame]
        with dom0.granted(offered, domu):
            pass


def requests_for_tables(dom0: Guest, action: Callable[[], object]) -> int:
    """Count those for guests, by how far they shift a fault that they never reach."""
    far = 30
    with failing(dom0, tables=1 << far):
        action()
        mask = int(dom0.target.run(["xenhypfs", "cat", "/params/iommu-fail-tables"]).stdout)
    return far - (mask.bit_length() - 1)


def test_a_transfer_makes_tables_only_for_a_guest_that_has_consented(dom0: Guest) -> None:
    """They stay until it dies, so anyone could otherwise make Xen hold memory for it."""
    domu = Guest.domu(dom0.lab)
    with domu.target, dom0.checked_for_leaks():
        unasked, refused, accepted = dom0.alloc(3)
        for_another, reference = domu.accept_transfer(domu), domu.accept_transfer(dom0)
        arrived = []

        def transfer(frame: int, reference: int) -> None:
            arrived.append(dom0.transfer(frame, domu, reference))

        assert requests_for_tables(dom0, lambda: transfer(unasked, for_another)) == 0
        with failing(domu, tables=ALWAYS):
            transfer(refused, reference)
        assert requests_for_tables(dom0, lambda: transfer(accepted, reference)) > 0
        assert arrived == [False, False, True], "a transfer without tables must leave the consent unused"


def test_a_guest_at_its_limit_gets_no_tables_for_what_it_is_refused(dom0: Guest) -> None:
    domu = Guest.domu(dom0.lab)
    with domu.target:
        while domu.overdraw():
            pass
        assert free_mib(dom0.lab) > 16, "it must be the limit that stops the guest"
        assert requests_for_tables(dom0, domu.overdraw) == 0


@pytest.mark.parametrize(
    "masks",
    [
        {"unmap": FIRST},
        {"unmap": SECOND},
        {"flush": FIRST},
        {"flush": ALWAYS},
        {"unmap": SECOND, "flush": ALWAYS},
    ],
    ids=["first-unmap", "second-unmap", "one-flush", "every-flush", "unmap-and-flush"],
)
def test_a_failed_mark_is_undone(guest: Guest, masks: dict[str, int]) -> None:
    """Invariant 1: a frame left unmapped but in the IOTLB would be promoted with no flush."""
    table, *ordinary = frames = guest.alloc(3)
    marks = guest.xen_count("marks")

    with failing(guest, **masks):
        guest.warm(*frames)
        assert guest.batch(Op.MARK, frames) == ("EIO", 0)
        guest.promote(table)
        assert guest.device_reaches(table) == []

    guest.demote(table)
    assert guest.device_reaches(table, *ordinary) == frames
    assert guest.xen_count("marks") == marks


def test_a_failure_keeps_the_chunks_before_it(guest: Guest) -> None:
    """`done` must say exactly which frames are marked, and the call must work when it is retried."""
    frames = guest.alloc(2 * CHUNK)
    edge = frames[CHUNK - 1 : CHUNK + 1]

    with failing(guest, flush=SECOND):
        assert guest.batch(Op.MARK, frames) == ("EIO", CHUNK)
    assert guest.device_reaches(*edge) == edge[1:]

    assert guest.batch(Op.MARK, frames, done=CHUNK) == ("OK", len(frames))
    assert guest.device_reaches(*edge) == []


def test_a_mark_that_cannot_be_undone_bars_promotion_until_a_flush_works(guest: Guest) -> None:
    """Invariant 1: the frame is unmapped, so its promotion has no flush of its own to make."""
    (frame,) = guest.alloc()

    with failing(guest, frame=frame, flush=0b111, map=FIRST):
        guest.warm(frame)
        assert guest.batch(Op.MARK, [frame]) == ("EIO", 0)
        assert guest.map(frame, Access.READ_ONLY) == "OK"
        assert guest.pin(frame) != "OK"
        assert guest.pin(frame) == "OK"
        assert guest.device_reaches(frame) == []


@pytest.mark.parametrize("call", ["unmap", "flush"])
def test_an_unmark_makes_frames_fit_for_any_use_after_a_failed_mark(guest: Guest, call: str) -> None:
    """A passing failure costs nothing lasting. The fixture checks that the frames can be freed."""
    frames = guest.alloc(3)

    with failing(guest, map=ALWAYS, **{call: ALWAYS}):
        assert guest.batch(Op.MARK, frames) == ("EIO", 0)

    guest.unmark(*frames)
    assert guest.device_reaches(*frames) == frames
    for frame in frames:
        guest.promote(frame)
    assert guest.device_reaches(*frames) == []


@pytest.mark.parametrize("masks", [{"map": FIRST}, {"map": SECOND}, {"flush": FIRST}], ids=str)
def test_a_failed_unmark_can_be_retried(guest: Guest, masks: dict[str, int]) -> None:
    """Invariant 3: Linux frees the pages before `done`, so it may count only frames that are open."""
    frames = guest.alloc(3)
    guest.mark(*frames)

    with failing(guest, **masks):
        assert guest.batch(Op.UNMARK, frames) == ("EIO", 0)

    guest.unmark(*frames)
    assert guest.device_reaches(*frames) == frames


@contextlib.contextmanager
def cache_on(guest: Guest) -> Iterator[None]:
    guest.set("enabled", 1)
    try:
        yield
    finally:
        guest.set("enabled", 0)


def test_linux_builds_tables_from_ordinary_pages_when_marking_fails(guest: Guest) -> None:
    """A cache that can't be refilled must cost flushes, not processes or protection."""
    with cache_on(guest), failing(guest, unmap=ALWAYS):
        guest.set("cached_pages", 0)
        with guest.processes(16) as processes:
            tables = list(processes[-1].values())

            assert guest.from_cache(*tables) != tables
            assert guest.device_reaches(*tables) == []
    wait_until("the pages are recovered", lambda: guest.setting("leaked_pages") == 0)


def test_linux_gives_up_a_superpage_at_the_first_batch_that_it_cannot_mark(guest: Guest) -> None:
    """Four batches come before the first superpage. Each batch that fails holds 64 pages back.

    Maps fail too, or Linux would recover those pages after a second.
    """
    with cache_on(guest):
        guest.set("cached_pages", 0)
        with failing(guest, flush=ALWAYS & ~0b111111, map=ALWAYS), guest.processes(150):
            assert guest.setting("leaked_pages") == 64
    wait_until("the pages are recovered", lambda: guest.setting("leaked_pages") == 0)


def test_linux_keeps_a_page_whose_unmark_failed_from_the_allocator(guest: Guest) -> None:
    """Invariant 3: the page is still closed to devices, so nobody else may have it."""
    with cache_on(guest):
        with guest.processes(8):
            pass
        with failing(guest, map=ALWAYS):
            cached = guest.cached()
            guest.set("cached_pages", 0)
            wait_until("the unmark has failed", lambda: guest.setting("leaked_pages") > 0)

            assert cached
            assert guest.claim(cached) == []
    wait_until("a passing failure has cost nothing", lambda: guest.setting("leaked_pages") == 0)

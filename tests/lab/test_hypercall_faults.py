# SPDX-License-Identifier: GPL-2.0-only
"""Mark and unmark when the IOMMU fails, on a Xen that is patched to fail on request.

Only Dom0 is tested: Xen destroys any other domain whose IOMMU operation fails.
"""

import contextlib
from collections.abc import Iterator

import pytest
from frametest import CHUNK, PATCHES, Access, Guest, Op, wait_until

from pibooster import build

pytestmark = pytest.mark.slow

#: Bit N of a fault mask fails the Nth call from now.
ALWAYS = (1 << 32) - 1
FIRST, SECOND = 0b01, 0b10


@pytest.fixture(scope="module")
def dom0(module_boot, xen_release: str) -> Guest:
    xen = build.xen("patched", xen_release, extra_patches=(PATCHES / "xen-iommu-faults.patch",))
    lab = module_boot(xen=xen, devices=("edu",), linux_args=("xen_ptcache=off",))
    lab.expect(r"IOTLB flush failed after a failed mark|leaking mfn|xen_ptcache")
    return Guest.dom0(lab)


@pytest.fixture
def guest(dom0: Guest) -> Iterator[Guest]:
    with dom0.checked_for_leaks():
        yield dom0


@contextlib.contextmanager
def failing(guest: Guest, **masks: int) -> Iterator[None]:
    def set_masks(values: dict[str, int]) -> None:
        parameters = " ".join(f"semiwr-fail-{call}={mask}" for call, mask in values.items())
        guest.target.run(["xl", "set-parameters", parameters])

    set_masks(masks)
    try:
        yield
    finally:
        set_masks(dict.fromkeys(masks, 0))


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


def test_a_mark_that_cannot_be_undone_bars_promotion_for_good(guest: Guest) -> None:
    """Invariant 1: with neither a flush nor a mapping to be had, the frame must stay ordinary memory."""
    stuck, undone = frames = guest.alloc(2)

    with failing(guest, flush=ALWAYS, map=FIRST):
        guest.warm(*frames)
        assert guest.batch(Op.MARK, frames) == ("EIO", 0)

    assert guest.map(stuck, Access.READ_ONLY) == "OK"
    assert guest.pin(stuck) == "EINVAL"
    guest.promote(undone)
    assert guest.release() == [stuck]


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


def test_linux_keeps_a_page_whose_unmark_failed_from_the_allocator(guest: Guest) -> None:
    """Invariant 3: the page is still closed to devices, so nobody else may have it."""
    leaked = guest.setting("leaked_pages")
    with cache_on(guest):
        with guest.processes(8):
            pass
        with failing(guest, map=ALWAYS):
            cached = guest.cached()
            guest.set("cached_pages", 0)
            wait_until("the unmark has failed", lambda: guest.setting("leaked_pages") > leaked)

            assert cached
            assert guest.claim(cached) == []

# SPDX-License-Identifier: GPL-2.0-only
"""The attacks that test_tables.py expects to fail, and that its negative controls expect to succeed."""

import contextlib
from collections.abc import Iterator

from tests.support.frametest import LOST, OPEN, TABLE_LEVELS, Guest
from tests.support.waiting import wait_until

#: Their tables take several refills of the cache.
PROCESSES = 24


def back_in_cache(guest: Guest, tables: list[int]) -> list[int]:
    """Wait for dead processes' tables. An idle CPU may keep the two roots of the last one that it ran."""
    wait_until("the tables are back in the cache", lambda: len(guest.cached(*tables)) >= len(tables) - 2)
    return guest.cached(*tables)


def fill_cache(guest: Guest) -> list[int]:
    """Return frames that sit in the cache, and that were page tables before."""
    with guest.processes(PROCESSES // 2) as processes:
        tables = [frame for process in processes for frame in process.values()]
    return back_in_cache(guest, tables)


@contextlib.contextmanager
def warm_tables(guest: Guest) -> Iterator[dict[str, int]]:
    """Yield a live table of each level, whose frame the device wrote to before the cache took it."""
    for _ in range(5):
        block = guest.bait()
        guest.set("cached_pages", 0)  # this may flush the whole IOTLB, so it comes first
        guest.warm(*block)
        guest.drop_bait()
        with guest.processes(PROCESSES) as processes:
            found = {
                level: frame for tables in processes for level, frame in tables.items() if frame in block
            }
            if len(found) == len(TABLE_LEVELS):
                yield found
                return
    raise RuntimeError("the cache never refilled with the block that was freed for it")


def a_live_table_is_closed_with_a_warm_iotlb(guest: Guest) -> None:
    with warm_tables(guest) as tables:
        assert guest.from_cache(*tables.values()) == list(tables.values())
        assert guest.device_reaches(*tables.values()) == [], OPEN


def a_cached_page_is_closed_with_a_warm_iotlb(guest: Guest) -> None:
    with warm_tables(guest) as tables:
        frames = list(tables.values())
    frames = back_in_cache(guest, frames)

    assert frames
    assert guest.device_reaches(*frames) == [], OPEN


def a_marked_frame_is_closed_before_during_and_after_its_promotion(guest: Guest, level: int) -> None:
    (frame,) = guest.alloc()
    guest.warm(frame)

    guest.mark(frame)
    assert guest.device_reaches(frame) == [], OPEN
    guest.promote(frame, level)
    assert guest.device_reaches(frame) == [], OPEN
    guest.demote(frame)
    assert guest.device_reaches(frame) == [], OPEN
    guest.unmark(frame)
    assert guest.device_reaches(frame) == [frame], LOST


def one_flush_covers_a_scattered_batch(guest: Guest) -> None:
    spread = sorted(guest.alloc(256))
    frames = [spread[100], spread[-1], spread[101], spread[0]]
    guest.warm(*frames)

    guest.mark(*frames)

    assert guest.device_reaches(*frames) == [], OPEN


def a_page_that_the_cache_gave_back_is_open(guest: Guest, setting: str) -> None:
    cached = fill_cache(guest)
    try:
        guest.set(setting, 0)
        wait_until("the cache has shrunk", lambda: len(guest.from_cache(*cached)) < len(cached))
        frames = guest.claim(cached)[:4]
    finally:
        guest.set("enabled", 1)

    assert frames
    assert guest.device_reaches(*frames) == frames, LOST

# SPDX-License-Identifier: GPL-2.0-only
"""Cached and ready pages can't be moved, so they must never keep a block of memory from going offline."""

from __future__ import annotations

import array
from pathlib import Path

import pytest

from tests.cache import mistakes
from tests.support import life_events as events
from tests.support.life import KPF_MARKED, KPF_READY, MACHINE, PAGE_KB, PATIENCE, WORK, Subject, busy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MEMORY = "/sys/devices/system/memory"
OFFLINER = f"{WORK}/life_offline"
FULL = 2048
#: For each kind of page: how many tables to make, and how many such pages that must leave in the block.
KINDS = {"cached": (1536, 768), "ready": (40, 8)}
#: Exit statuses of life_offline.c.
REFUSED, STUCK = 1, 3


class Block:
    """A block of memory that is added to a running guest, and starts offline."""

    def __init__(self, guest: Subject) -> None:
        self.guest = guest
        kb = int(guest.read(f"{MEMORY}/block_size_bytes"), 16) // 1024
        self.pages = kb // PAGE_KB
        self.full_kb = int(guest.read(f"{events.BALLOON}/info/current_kb")) + kb
        guest.lab.dom0.run(["xl", "mem-max", guest.target.name, f"{self.full_kb + kb}k"])
        guest.write(f"{events.BALLOON}/target_kb", self.full_kb)
        find = f"grep -l offline {MEMORY}/memory*/state"
        wait_until("a new block appears", lambda: guest.target.run(find, check=False).stdout)
        self.state = guest.target.run(find).stdout.strip()
        self.number = int(self.state.split("/")[-2].removeprefix("memory"))

    def online_movable(self) -> None:
        self.guest.write(self.state, "online_movable")
        current = f"{events.BALLOON}/info/current_kb"
        wait_until("Xen has filled the block", lambda: int(self.guest.read(current)) == self.full_kb)

    def offline(self) -> None:
        self.guest.write(self.state, "offline")
        assert self.guest.read(self.state) == "offline"

    def marked_pages(self) -> int:
        copy = f"{WORK}/kpageflags"
        self.guest.target.run(
            f"dd if=/proc/kpageflags of={copy} bs={self.pages * 8} skip={self.number} count=1"
        )
        flags = array.array("Q", self.guest.target.get(copy))
        assert len(flags) == self.pages
        return sum(bool(page & KPF_MARKED) for page in flags)


@pytest.fixture
def guest(boot):
    return events.start_guest(boot(**MACHINE))


def test_movable_memory_is_never_cached(guest):
    with busy(guest) as load:
        block = Block(guest)
        block.online_movable()
        guest.fill_cache(FULL)
        load.advance()
        assert block.marked_pages() == 0
        block.offline()
        load.assert_saving()


def offline_a_block_that_holds(kind: str, guest: Subject, seconds: float) -> None:
    """No load runs meanwhile: its own tables in the block would rightly pin it."""
    tables, least = KINDS[kind]
    guest.install(OFFLINER, Path(__file__).with_name("guest"))
    guest.set_cache("max_pages", FULL)
    block = Block(guest)
    flag = KPF_MARKED if kind == "cached" else KPF_READY
    arguments = (kind, block.number, block.pages, block.full_kb, tables, int(seconds), flag)
    result = guest.target.run([OFFLINER, *map(str, arguments)], timeout=2 * PATIENCE, check=False)
    assert result.status in (0, REFUSED, STUCK), result.tail()
    assert int(result.stdout) > least, f"the block held too few {kind} pages"
    assert result.status != STUCK, f"offlining waits for {kind} pages"
    assert result.status != REFUSED, f"a page pins the block:\n{guest.target.kernel_log()[-2000:]}"
    assert guest.read(block.state) == "offline"


@pytest.mark.parametrize("kind", KINDS)
def test_a_block_that_holds_such_pages_goes_offline(guest, kind):
    offline_a_block_that_holds(kind, guest, PATIENCE)
    guest.set_cache("enabled", 1)
    with busy(guest) as load:
        load.assert_saving()


@pytest.mark.parametrize("kind", KINDS)
def test_control_a_cache_that_ignores_offlining_keeps_the_block(boot, kind):
    guest = events.start_guest(boot(**MACHINE), **mistakes.guest_with("ignore_offlining"))
    with pytest.raises(AssertionError, match=f"offlining waits for {kind} pages"):
        offline_a_block_that_holds(kind, guest, 20)

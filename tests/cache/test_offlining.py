# SPDX-License-Identifier: GPL-2.0-only
"""Cached pages can't be moved, so the cache must never keep a block of memory from going offline."""

from __future__ import annotations

import array
from pathlib import Path

import pytest

from tests.support import life_events as events
from tests.support.life import MACHINE, PAGE_KB, WORK, Subject, busy
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MEMORY = "/sys/devices/system/memory"
KPF_MARKED = 1 << 42  # KPF_ARCH_3
OFFLINER = f"{WORK}/life_offline"
FULL = 2048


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


def test_a_block_that_holds_cached_pages_goes_offline(boot):
    """The load is left out until the block is gone: its own tables in there would rightly pin it.

    So would any other kernel allocation, a new slab for the cache's xarray included. Hence the few
    tables, and the further attempts. A cache that held on to its pages would fail them all.
    """
    lab = boot(**MACHINE)
    for _ in range(6):
        guest = events.start_guest(lab)
        guest.install(OFFLINER, Path(__file__).with_name("guest"))
        guest.fill_cache(FULL // 2)
        guest.set_cache("cached_pages", 0)
        block = Block(guest)
        result = guest.target.run(f"{OFFLINER} {block.number} {block.pages} {block.full_kb} 192", check=False)
        assert result.status in (0, 1), result.tail()
        if result.status == 0:
            break
        guest.target.destroy()
    assert result.status == 0, "the block stayed online"
    assert guest.read(block.state) == "offline"
    assert int(result.stdout) > 0, "the block held no cached page"
    with busy(guest) as load:
        load.assert_saving()

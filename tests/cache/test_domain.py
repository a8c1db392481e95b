# SPDX-License-Identifier: GPL-2.0-only
"""A guest gains and loses its devices, and moves to a Xen that knows none of its marks.

Xen won't save a domain that has a device, so the load runs on a virtual disk. The NVMe device and
the NICs are attached afterwards: they show whether the flushes are saved, and whether any page is closed.
"""

from __future__ import annotations

from contextlib import closing

import pytest

from tests.support import life_events as events
from tests.support.life import HOG, MACHINE, Subject, Worker, busy
from tests.support.memory import driver_pages
from tests.support.waiting import wait_until

FULL = 512


@pytest.fixture(
    scope="module",
    params=[
        pytest.param("patched", id="release-xen"),
        pytest.param("debug", id="debug-xen", marks=pytest.mark.slow),
    ],
)
def guest(request, module_boot):
    with closing(module_boot(**MACHINE, xen=request.param)) as lab:
        yield events.start_movable_guest(lab)


def assert_device_works(guest: Subject, load, *, saving: bool = True) -> None:
    """With the devices attached, the flushes are as expected and every freed page takes DMA."""
    with events.devices_attached(guest) as nvme:
        load.assert_saving(saving)
        guest.set_cache("cached_pages", 0)
        guest.sweep(nvme)


@pytest.mark.slow
def test_attaching_and_detaching_with_a_warm_cache(guest):
    """Pages were marked before the device came, and some are unmarked while it is away."""
    with busy(guest, sweep=False) as load:
        for _ in range(2):
            guest.fill_cache(FULL)
            guest.set_cache("cached_pages", FULL // 2)
            assert_device_works(guest, load)


@pytest.mark.slow
def test_save_and_restore(guest):
    """Each restore lands on other frames, none of them marked."""
    with busy(guest, sweep=False) as load:
        guest.fill_cache(FULL)
        for _ in range(4):
            events.save_and_restore(guest)
            load.advance()
        assert_device_works(guest, load)


@pytest.mark.slow
def test_tables_in_use_across_a_restore_are_marked_again(guest):
    """They lost their marks while they were tables. Reused unmarked, each would cost a flush for ever."""
    with busy(guest, sweep=False):
        guest.fill_cache(FULL)
        hog = Worker.start(guest, f"exec {HOG} tables {FULL} {{file}}")
        wait_until("the tables exist", hog.count)
        events.save_and_restore(guest)
        hog.finish()
        with events.devices_attached(guest):
            guest.fill_cache(2 * FULL)
            before = guest.lab.traced_flushes(guest.target)
            guest.target.run([HOG, "tables", str(2 * FULL)])
            assert guest.lab.traced_flushes(guest.target) - before <= 2 * FULL // 32


def test_live_migration(guest):
    """Xen shadows the guest's tables while the cache keeps making them and taking them back."""
    with busy(guest, sweep=False) as load:
        guest.fill_cache(FULL)
        events.migrate(guest)
        load.advance()
        assert_device_works(guest, load)


@pytest.mark.slow
def test_migrating_loses_no_memory(guest):
    """Stock Linux 7.3's netfront loses 250 to 500 pages each time."""
    events.migrate(guest)
    before = driver_pages(guest.target)
    for _ in range(4):
        events.migrate(guest)
    assert driver_pages(guest.target) - before < 250


@pytest.mark.slow
def test_a_cancelled_suspend_keeps_the_marks(guest):
    """After a checkpoint the domain runs on, on the same frames: Linux must still unmark them."""
    with busy(guest, sweep=False) as load:
        guest.fill_cache(FULL)
        events.checkpoint(guest)
        load.advance()
        assert_device_works(guest, load)


def carry(guest: Subject, lab) -> None:
    """Save the guest, stop its machine, and restore it on `lab` with its virtual disk."""
    old = guest.lab
    lab.expect(events.SUSPEND_WARNING)
    path = guest.target.save()
    lab.dom0.put(path, old.dom0.get(path))
    events.provide_virtual_disk(lab, old.dom0.get(events.DISK_FILE))
    guest.target.restore(path, lab=lab)
    guest.lab = lab
    old.close()


@pytest.mark.slow
def test_restore_on_stock_xen_and_back(boot):
    """Linux must ask again after a restore: stock Xen has no marks, and no call to remove them."""
    guest = events.start_movable_guest(boot(**MACHINE))
    with busy(guest, sweep=False) as load:
        guest.fill_cache(FULL)
        carry(guest, boot(**MACHINE | {"xen": "stock", "linux": "stock"}))
        wait_until("Linux knows that Xen can't mark", lambda: guest.cache("supported") == 0)
        assert_device_works(guest, load, saving=False)

        carry(guest, boot(**MACHINE | {"linux": "stock"}))
        wait_until("Linux knows that Xen can mark", lambda: guest.cache("supported") == 1)
        assert_device_works(guest, load)

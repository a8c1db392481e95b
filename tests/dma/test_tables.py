# SPDX-License-Identifier: GPL-2.0-only
"""What a real DMA device can and can't write, in a strict Dom0 and in a DomU that it is passed to.

Both of QEMU's IOMMUs keep a translation until it is flushed or the IOTLB holds 1,024, so a
missing flush shows as a write that lands. test_tables_controls.py proves it.
"""

from collections.abc import Iterator

import pytest

from pibooster.lab import DMA_FAULT

from tests.dma import table_checks as checks
from tests.dma.table_checks import fill_cache
from tests.support.frametest import LOST, OPEN, TABLE_LEVELS, TWO_DEVICES, Domains, Guest


@pytest.fixture(scope="module")
def domains(module_boot) -> Domains:
    lab = module_boot(cpus=2, devices=TWO_DEVICES)
    lab.expect(DMA_FAULT)
    return Domains(lab, domu_vcpus=2)


@pytest.fixture(params=["dom0", "domu"])
def guest(request, domains) -> Iterator[Guest]:
    with domains[request.param].checked_for_leaks() as guest:
        yield guest


def test_an_ordinary_page_is_open(guest: Guest) -> None:
    """Every other test would pass with a device that writes nothing."""
    frames = guest.alloc(2)

    assert guest.device_reaches(*frames) == frames, LOST


@pytest.mark.parametrize("level", TABLE_LEVELS)
def test_a_live_table_is_closed(guest: Guest, level: str) -> None:
    """Invariant 1: a device that could write a page table could map any memory of the machine."""
    with guest.processes() as (tables,):
        assert guest.from_cache(tables[level]) == [tables[level]]
        assert guest.device_reaches(tables[level]) == [], OPEN


def test_a_live_table_is_closed_with_a_warm_iotlb(guest: Guest) -> None:
    """Invariant 1: the refill's flush is the only one between a driver's buffer and a page table."""
    checks.a_live_table_is_closed_with_a_warm_iotlb(guest)


def test_a_cached_page_is_closed(guest: Guest) -> None:
    """A table that is freed stays closed, or its next promotion would need a flush."""
    frames = fill_cache(guest)[:3]

    assert guest.device_reaches(*frames) == [], OPEN


def test_a_cached_page_is_closed_with_a_warm_iotlb(guest: Guest) -> None:
    """A cached page can become a table at any moment, with no flush, so it must be closed already."""
    checks.a_cached_page_is_closed_with_a_warm_iotlb(guest)


@pytest.mark.parametrize("level", [1, 2, 3, 4])
def test_a_marked_frame_is_closed_before_during_and_after_its_promotion(guest: Guest, level: int) -> None:
    """Invariant 1, with no kernel in between: mark's flush evicts the device's last translation."""
    checks.a_marked_frame_is_closed_before_during_and_after_its_promotion(guest, level)


def test_one_flush_covers_a_scattered_batch(guest: Guest) -> None:
    """Xen flushes one range for a whole batch; a range that is too small would miss its outliers."""
    checks.one_flush_covers_a_scattered_batch(guest)


def test_an_unmarked_frame_is_closed_by_its_promotion(guest: Guest) -> None:
    """Invariant 4: a table that didn't come from the cache is protected as on stock Xen."""
    (frame,) = guest.alloc()
    guest.warm(frame)

    guest.promote(frame)
    assert guest.device_reaches(frame) == [], OPEN
    guest.demote(frame)
    assert guest.device_reaches(frame) == [frame], LOST


def test_a_grant_to_itself_does_not_open_a_marked_frame(guest: Guest) -> None:
    """Grant mappings are the other way into an IOMMU context, and they don't look at the mark."""
    (frame,) = guest.alloc()
    guest.mark(frame)

    with guest.granted(frame, to=guest):
        assert guest.device_reaches(frame) == [], OPEN


def test_the_gdt_is_closed(guest: Guest) -> None:
    """Invariant 1 covers descriptor tables too."""
    assert guest.device_reaches(guest.gdt()) == [], OPEN


@pytest.mark.parametrize("setting", ["cached_pages", "enabled"])
def test_a_page_that_the_cache_gave_back_is_open(guest: Guest, setting: str) -> None:
    """Invariant 3: a page that left the cache still marked would lose its next user's DMA."""
    checks.a_page_that_the_cache_gave_back_is_open(guest, setting)


def test_the_allocator_never_hands_out_a_cached_page(guest: Guest) -> None:
    """Invariant 3: a driver that takes all free memory gets no page that is closed to its device."""
    cached = fill_cache(guest)

    claimed = guest.claim(cached)[:4]  # only what the cache has given back meanwhile

    assert guest.from_cache(*cached), "the cache was empty"
    assert guest.device_reaches(*claimed) == claimed, LOST

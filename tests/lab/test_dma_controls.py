# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with one protection patched out, the tests of test_dma.py fail."""

import pytest
import test_dma
from frametest import PATCHES, TWO_DEVICES, Domains

from pibooster import build

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("domain", ["dom0", "domu"])]


@pytest.fixture(scope="module")
def without_flush(module_boot, xen_release: str) -> Domains:
    xen = build.xen("patched", xen_release, extra_patches=(PATCHES / "xen-mark-without-flush.patch",))
    return Domains(module_boot(xen=xen, devices=TWO_DEVICES))


@pytest.mark.parametrize(
    ("test", "arguments"),
    [
        (test_dma.test_a_live_table_is_closed_with_a_warm_iotlb, ()),
        (test_dma.test_a_cached_page_is_closed_with_a_warm_iotlb, ()),
        (test_dma.test_a_marked_frame_is_closed_before_during_and_after_its_promotion, (1,)),
        (test_dma.test_one_flush_covers_a_scattered_batch, ()),
    ],
    ids=["live-table", "cached-page", "marked-frame", "scattered-batch"],
)
def test_a_missing_flush_is_noticed(without_flush, domain: str, test, arguments) -> None:
    """If the lab's IOTLB forgot translations by itself, the warm tests would show nothing."""
    with pytest.raises(AssertionError, match=test_dma.OPEN):
        for _ in range(3):  # a flush that something else asks for can hide the missing one
            test(without_flush[domain], *arguments)


def test_a_missing_unmark_is_noticed(boot, domain: str) -> None:
    """If the test got hold of pages that were never marked, it would show nothing."""
    linux = build.linux("patched", extra_patches=(PATCHES / "linux-release-without-unmark.patch",))
    lab = boot(linux=linux, devices=TWO_DEVICES)
    lab.expect(r"I/O error, dev |EXT4-fs error")  # such a kernel loses its disk's DMA too
    guest = Domains(lab)[domain]

    with pytest.raises(AssertionError, match=test_dma.LOST):
        test_dma.test_a_page_that_the_cache_gave_back_is_open(guest, "cached_pages")

# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with one protection patched out, the tests of test_tables.py fail."""

import pytest

from pibooster import build

from tests.dma import table_checks as checks
from tests.support.frametest import LOST, OPEN, PATCHES, TWO_DEVICES, Domains, Mistake, xen_with_mistakes

DOMAINS = ("dom0", "domu")
WARM_TESTS = {
    "live-table": (checks.a_live_table_is_closed_with_a_warm_iotlb, ()),
    "cached-page": (checks.a_cached_page_is_closed_with_a_warm_iotlb, ()),
    "marked-frame": (checks.a_marked_frame_is_closed_before_during_and_after_its_promotion, (1,)),
    "scattered-batch": (checks.one_flush_covers_a_scattered_batch, ()),
}
#: The one negative control of Xen's that isn't left to the slow tests.
QUICK = ("marked-frame", "dom0")


@pytest.fixture(scope="module")
def without_flush(module_boot, xen_release: str) -> Domains:
    mistake = f"mistake={Mistake.MARK_WITHOUT_FLUSH:d}"
    return Domains(module_boot(xen=xen_with_mistakes(xen_release), xen_args=(mistake,), devices=TWO_DEVICES))


@pytest.mark.parametrize(
    ("case", "domain"),
    [
        pytest.param(case, domain, marks=() if (case, domain) == QUICK else pytest.mark.slow)
        for domain in DOMAINS
        for case in WARM_TESTS
    ],
)
def test_a_missing_flush_is_noticed(without_flush, case: str, domain: str) -> None:
    """If the lab's IOTLB forgot translations by itself, the warm tests would show nothing."""
    test, arguments = WARM_TESTS[case]
    with pytest.raises(AssertionError, match=OPEN):
        for _ in range(3):  # a flush that something else asks for can hide the missing one
            test(without_flush[domain], *arguments)


@pytest.mark.slow
@pytest.mark.parametrize("domain", DOMAINS)
def test_a_missing_unmark_is_noticed(boot, domain: str) -> None:
    """If the test got hold of pages that were never marked, it would show nothing."""
    linux = build.linux("patched", extra_patches=(PATCHES / "linux-release-without-unmark.patch",))
    lab = boot(linux=linux, devices=TWO_DEVICES)
    lab.expect(r"I/O error, dev |EXT4-fs error")  # such a kernel loses its disk's DMA too
    guest = Domains(lab)[domain]

    with pytest.raises(AssertionError, match=LOST):
        checks.a_page_that_the_cache_gave_back_is_open(guest, "cached_pages")

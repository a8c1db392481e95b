# SPDX-License-Identifier: GPL-2.0-only
"""What a flush covers. QEMU's IOMMUs forgive one that is too narrow, so these tests look at its size."""

import pytest

from pibooster.lab.machine import TRACE_LOG

from tests.support.frametest import Guest

pytestmark = pytest.mark.slow

SUPERPAGE = 512
#: The most that the test module allocates at once.
BATCH = 256


def whole_superpage(guest: Guest) -> int:
    """Take frames until they fill an aligned 2 MiB, which stock Xen maps by one entry. Return the first."""
    held = set[int]()
    for _ in range(256):
        frames = guest.alloc(BATCH)
        held.update(frames)
        for first in {frame - frame % SUPERPAGE for frame in frames}:
            if held.issuperset(range(first, first + SUPERPAGE)):
                return first
    pytest.fail("Dom0 has no 2 MiB of contiguous, free frames")


def whole_context_flushes(guest: Guest) -> int:
    if guest.lab.config.iommu == "vtd":
        return (guest.lab.directory / TRACE_LOG).read_text().count("vtd_inv_desc_iotlb_domain")
    return guest.xen_count("flush-domain")  # QEMU doesn't trace the size of AMD-Vi's flushes


@pytest.mark.parametrize("operation", [Guest.mark, Guest.promote], ids=["mark", "promote"])
@pytest.mark.parametrize("keep_tables", [False, True], ids=["superpages", "kept-tables"])
def test_a_split_superpage_is_flushed_whole(boot, keep_tables: bool, operation) -> None:
    """The next frame's flush is narrow again. A domain that keeps its tables has nothing to split."""
    guest = Guest.dom0(boot(xen_args=(f"iommu-keep-tables={keep_tables:d}",)))
    first = whole_superpage(guest)
    whole_context_flushes(guest)  # the first reading may fork

    wide = []
    for frame in (first, first + 1):
        before = whole_context_flushes(guest)
        operation(guest, frame)
        wide.append(whole_context_flushes(guest) - before)

    assert wide == [0 if keep_tables else 1, 0]

# SPDX-License-Identifier: GPL-2.0-only
"""What a flush covers. QEMU's IOMMUs forgive one that is too narrow, so these tests look at its size."""

import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pytest

from pibooster.lab.machine import TRACE_LOG

from tests.support.frametest import Guest

pytestmark = pytest.mark.slow

_RANGE = re.compile(r"vtd_inv_desc_iotlb_pages .* addr 0x(\w+) mask 0x(\w+)")
PAGE_SHIFT, SUPERPAGE_ORDER = 12, 9
#: A batch in more places is flushed as one range.
PLACES = 4


class Flushed(NamedTuple):
    invalidations: int
    waits: int
    #: Each one's first frame and order, in order of address. QEMU doesn't trace those of AMD-Vi.
    ranges: list[tuple[int, int]] | None


def flushed(guest: Guest, operation: Callable[[], object], cause: str = "mark") -> Flushed:
    """None may cover the whole context, and Xen must count what QEMU does.

    Now and then the module's list needs a kernel page table. That flush comes first, and is left out.
    """
    lab = guest.lab
    lab.dom0.counters()  # the first reading may fork
    before = lab.dom0.counters()
    with (lab.directory / TRACE_LOG).open() as trace:
        trace.seek(0, 2)
        operation()
        found = _RANGE.findall(trace.read())
    grown = {name: count - before[name] for name, count in lab.dom0.counters().items()}

    assert grown["xen.domain.0.flush-domain"] == 0
    assert grown["xen.domain.0.flush-page"] == grown["qemu.flushes"]
    assert grown["xen.domain.0.flush-waits"] == grown["qemu.waits"]
    own = grown[f"xen.domain.0.cause-{cause}"]
    others = grown["qemu.flushes"] - own
    assert others <= 1
    ranges = sorted((int(address, 16) >> PAGE_SHIFT, int(order, 16)) for address, order in found[others:])
    return Flushed(own, grown["qemu.waits"] - others, ranges if lab.config.iommu == "vtd" else None)


def one_wait(guest: Guest, *ranges: tuple[int, int]) -> Flushed:
    return Flushed(len(ranges), 1, sorted(ranges) if guest.lab.config.iommu == "vtd" else None)


@pytest.fixture(scope="module")
def dom0(module_boot) -> Guest:
    """Its frames are never released: that would exchange them, and use up the superpages."""
    return Guest.dom0(module_boot())


@pytest.mark.parametrize(
    ("operation", "cause"), [(Guest.mark, "mark"), (Guest.promote, "type")], ids=["mark", "promote"]
)
@pytest.mark.parametrize("keep_tables", [False, True], ids=["freed-tables", "kept-tables"])
def test_a_split_superpage_is_flushed_whole(
    boot, dom0: Guest, keep_tables: bool, operation, cause: str
) -> None:
    """The next frame's flush is narrow again."""
    guest = dom0 if keep_tables else Guest.dom0(boot(xen_args=("iommu-keep-tables=no",)))
    (first,) = guest.superpages(1)

    found = [flushed(guest, partial(operation, guest, frame), cause) for frame in (first + 1, first + 2)]

    assert found == [one_wait(guest, (first, SUPERPAGE_ORDER)), one_wait(guest, (first + 2, 0))]


def test_a_superpage_comes_back_with_its_last_frame(dom0: Guest) -> None:
    """Otherwise a host's superpages would only ever get fewer."""
    (first,) = dom0.superpages(1)
    whole = one_wait(dom0, (first, SUPERPAGE_ORDER))

    for _ in range(2):
        assert flushed(dom0, lambda: dom0.mark(first, first + 1)) == whole
        assert flushed(dom0, lambda: dom0.unmark(first)).invalidations == 0
        assert flushed(dom0, lambda: dom0.unmark(first + 1)) == whole


def test_frames_in_a_few_places_are_invalidated_apart_with_one_wait(dom0: Guest) -> None:
    """A range that covered them all would cost the devices their other entries."""
    firsts = dom0.superpages(PLACES)

    assert flushed(dom0, lambda: dom0.mark(*firsts)) == one_wait(
        dom0, *((first, SUPERPAGE_ORDER) for first in firsts)
    )
    assert flushed(dom0, lambda: dom0.mark(*(first + n for n in (4, 7) for first in firsts))) == one_wait(
        dom0, *((first + 4, 2) for first in firsts)
    )


def test_frames_in_more_places_are_invalidated_as_one_range(dom0: Guest) -> None:
    firsts = dom0.superpages(PLACES + 1)
    order = (min(firsts) ^ max(firsts)).bit_length()

    assert flushed(dom0, lambda: dom0.mark(*firsts)) == one_wait(dom0, (firsts[0] >> order << order, order))

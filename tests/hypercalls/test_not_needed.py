# SPDX-License-Identifier: GPL-2.0-only
"""The new hypercalls where there is nothing for them to do."""

import pytest

from tests.support.frametest import Guest, Op


@pytest.mark.parametrize(
    ("machine", "status"),
    [
        pytest.param({"dom0_iommu": "relaxed"}, "EOPNOTSUPP", id="relaxed"),
        pytest.param({"xen": "stock"}, "ENOSYS", id="stock", marks=pytest.mark.slow),
    ],
)
def test_every_call_is_refused_and_changes_nothing(boot, machine: dict[str, str], status: str) -> None:
    """Invariant 4: Linux takes these two errors to mean that a page is not marked."""
    with Guest.dom0(boot(devices=("edu",), **machine)).checked_for_leaks() as guest:
        (frame,) = guest.alloc()

        assert guest.query()[0] == status
        assert guest.batch(Op.UNMARK, [frame]) == (status, 0)
        assert guest.batch(Op.MARK, [frame]) == (status, 0)
        assert guest.device_reaches(frame) == [frame]

# SPDX-License-Identifier: GPL-2.0-only
"""A negative control: on a kernel that gives pages back still marked, the load's checks fail."""

from __future__ import annotations

from pathlib import Path

import pytest
from life import Subject
from life_events import GUEST_MB

from pibooster import build
from pibooster.lab import DomuConfig
from pibooster.target import CommandError

NO_UNMARK = Path(__file__).parents[1] / "patches/linux-release-without-unmark.patch"


@pytest.mark.slow
def test_the_sweep_finds_pages_that_stayed_marked(boot):
    """If the disk's data went through a bounce buffer, every life test would pass and show nothing."""
    lab = boot()
    broken = build.linux("patched", extra_patches=(NO_UNMARK,))
    guest = Subject(lab, lab.start_domu(DomuConfig(linux=broken, memory_mb=GUEST_MB)))
    guest.fill_cache(512)
    guest.sweep()
    guest.assert_healthy()

    guest.set_cache("cached_pages", 0)
    with pytest.raises(CommandError, match="lost data"):
        guest.sweep()
    with pytest.raises(AssertionError, match=r"vtd_dmar_fault|DMAR"):
        guest.assert_healthy()
    lab.expect("vtd_dmar_fault", "DMAR", "I/O error, dev nvme")

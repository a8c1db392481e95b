# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: on a kernel that gives pages back still marked, the load's checks fail."""

from __future__ import annotations

import pytest

from pibooster import build
from pibooster.lab import DMA_FAULT
from pibooster.target import CommandError

from tests.support.frametest import PATCHES
from tests.support.life import MACHINE, Subject
from tests.support.life_events import start_guest

NO_UNMARK = PATCHES / "linux-release-without-unmark.patch"


@pytest.mark.slow
@pytest.mark.parametrize("sweep", [Subject.sweep_disk, Subject.sweep_nic], ids=["disk", "nic"])
def test_the_sweep_finds_pages_that_stayed_marked(boot, sweep):
    """If a device's data went through a bounce buffer, every life test would pass and show nothing."""
    broken = build.linux("patched", extra_patches=(NO_UNMARK,))
    lab = boot(**MACHINE)
    guest = start_guest(lab, linux=broken)
    guest.fill_cache(512)
    sweep(guest)
    guest.assert_healthy()

    guest.set_cache("cached_pages", 0)
    with pytest.raises(CommandError, match="lost data"):
        sweep(guest)
    with pytest.raises(AssertionError, match=DMA_FAULT):
        guest.assert_healthy()
    lab.expect(DMA_FAULT, "I/O error, dev nvme")

# SPDX-License-Identifier: GPL-2.0-only
"""The one warning that the tests allow during a suspend is stock Linux's own."""

import re

import pytest

from pibooster.lab import DomuConfig

from tests.support.life_events import GUEST_MB, SUSPEND_WARNING


@pytest.mark.slow
def test_stock_linux_on_stock_xen_gives_it(boot):
    """Once it no longer does, stop allowing it. More idle vCPUs make it more likely."""
    lab = boot(xen="stock", linux="stock", cpus=2)
    lab.expect(SUSPEND_WARNING)
    guest = lab.start_domu(DomuConfig(vcpus=8, memory_mb=GUEST_MB, pci=()))
    for _ in range(40):
        lab.dom0.run(["xl", "save", "-c", guest.name, "/dev/null"], timeout=900)
        if re.search(SUSPEND_WARNING, log := guest.kernel_log()):
            break
    assert re.search(SUSPEND_WARNING, log)
    assert "Current state: 1" in log  # CLOCK_EVT_STATE_SHUTDOWN
    assert re.search(r"Comm: swapper/\d", log)

# SPDX-License-Identifier: GPL-2.0-only
"""A guest gets its device even when the xenwatch thread is slower than pcifront's probe."""

import contextlib
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import sources
from pibooster.lab import SCRATCH_DISK, DomuConfig, LabCrashError

SLOW_WATCH = Path(__file__).with_name("patches") / f"linux-{sources.linux_release()}-slow-xenbus-watch.patch"
RESET = "state reset occurred"

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not SLOW_WATCH.exists(), reason="this Linux doesn't look for a reset of the state"),
]


def guest(*linux_args: str) -> DomuConfig:
    return DomuConfig(linux=build.linux("patched", extra_patches=(SLOW_WATCH,)), linux_args=linux_args)


def test_the_probe_is_not_taken_for_a_reset(boot):
    domu = boot().start_domu(guest())
    assert RESET not in domu.kernel_log()
    domu.run(["dd", f"if={SCRATCH_DISK}", "of=/dev/null", "count=1"])


def test_control_stock_s_comparison_takes_it_for_one(boot):
    lab = boot(boot_timeout=90)
    with contextlib.suppress(LabCrashError):  # whether its boot then stalls is a matter of chance
        lab.start_domu(guest("xenbus.stale=1"))
    assert RESET in (lab.directory / "console-domu1.log").read_text()

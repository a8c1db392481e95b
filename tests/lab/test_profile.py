# SPDX-License-Identifier: GPL-2.0-only
"""The profile must agree with what is known by other means, and show each switch taking effect."""

import json
from typing import Any

import pytest

from pibooster.cli import main

#: The pages of the "dirty16" workload.
PAGES = 4096


def profile(capsys: pytest.CaptureFixture[str], *arguments: str) -> Any:
    assert main(["bench", "profile", "--json", "dirty16", *arguments]) == 0
    return json.loads(capsys.readouterr().out)[0]


def test_stock_counts_match_the_clock_and_the_heap(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    """Stock Linux write-protects each page of the heap with one trapping instruction."""
    result = profile(capsys, "--xen=stock", "--linux=stock", f"--xen-release={xen_release}")
    assert sum(result["layers"].values()) == pytest.approx(result["instructions"], rel=0.02)
    assert PAGES <= result["events"]["emulated_pt_writes"] < PAGES + 50
    assert 0 < result["events"]["tlb_flushes"] < result["events"]["hypercalls"]


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["on", "off"])
def test_linux_switch_decides_whether_fork_traps(
    capsys: pytest.CaptureFixture[str], xen_release: str, switch: str
) -> None:
    result = profile(capsys, f"--linux-arg=xen_pv_fastpath={switch}", f"--xen-release={xen_release}")
    traps = result["events"]["emulated_pt_writes"]
    assert traps < 50 if switch == "on" else traps >= PAGES

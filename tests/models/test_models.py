# SPDX-License-Identifier: GPL-2.0-only
"""Spin checks every interleaving of the models beside this file, and finds each mistake put into them."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODELS = Path(__file__).parent


def verify(directory: Path, model: str, *mistakes: str) -> str:
    """Search the model's whole state space, and return Spin's report."""
    if not shutil.which("spin"):
        pytest.fail("Spin is missing: install the Debian package spin", pytrace=False)
    for command in (
        ["spin", *(f"-D{mistake}" for mistake in mistakes), "-a", str(MODELS / model)],
        ["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"],
        ["./pan", "-m1000000"],
    ):
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def prove(directory: Path, model: str) -> set[str]:
    """Check that a complete search finds no error. Return the statements that it never reached."""
    report = verify(directory, model)

    assert "errors: 0" in report, report
    assert "max search depth too small" not in report
    assert "Search not completed" not in report
    return set(re.findall(r'\.pml:\d+, state \d+, "(.*)"', report))


def test_no_interleaving_leaves_a_table_open_to_the_device(tmp_path: Path) -> None:
    """A race of a few instructions may never occur in the lab; the model tries them all."""
    unreached = prove(tmp_path, "semiwr.pml")

    # A model that never promotes, or never fails a flush, would pass as well.
    needed = {
        "assert(!(in_iotlb))",
        "flush_owed = (flush_owed+1)",
        "type_refs = 0",
        "marked = 1",
        "marked = 0",
    }
    assert not unreached & needed


@pytest.mark.parametrize(
    "mistake",
    ["DROP_REF_BEFORE_FLUSH", "NO_FLUSH", "FORGET_FAILED_FLUSH", "PAID_BEFORE_FLUSH", "KEEP_NEW_TYPE"],
)
def test_control_the_model_finds_a_counterexample(tmp_path: Path, mistake: str) -> None:
    """Each rule of the design is needed: without it, some interleaving leaves a table open."""
    report = verify(tmp_path, "semiwr.pml", mistake)

    assert re.search(r"assertion violated\s+!\((in_iotlb|mapped)\)", report), report


def test_no_interleaving_lets_the_device_reach_a_frame_that_its_granter_has_back(tmp_path: Path) -> None:
    """Every step is reached, so flushes do fail and the granter does reuse its frame."""
    assert prove(tmp_path, "grants.pml") == {"-end-"}


@pytest.mark.parametrize(
    ("mistake", "harm"),
    [
        ("DROP_PIN_BEFORE_FLUSH", "exposed"),
        ("NO_FLUSH", "exposed"),
        ("DROP_PIN_AFTER_FAILURE", "exposed"),
        ("KEEP_FAILED_MAP", "exposed"),
        ("IGNORE_STALE_READ_ONLY", "denied"),
        ("TRUST_PENDING_FLUSH", "denied"),
    ],
)
def test_control_the_model_of_grants_finds_a_counterexample(tmp_path: Path, mistake: str, harm: str) -> None:
    """Without one rule, the granter's frame is exposed or the back end's DMA is denied."""
    report = verify(tmp_path, "grants.pml", mistake)

    assert re.search(rf"assertion violated\s+!\({harm}\)", report), report

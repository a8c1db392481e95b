# SPDX-License-Identifier: GPL-2.0-only
"""Spin checks every interleaving of tests/model/semiwr.pml, and finds each mistake put into it."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

MODEL = Path(__file__).parents[1] / "model" / "semiwr.pml"


def verify(directory: Path, *mistakes: str) -> str:
    """Search the model's whole state space, and return Spin's report."""
    if not shutil.which("spin"):
        pytest.fail("Spin is missing: install the Debian package spin", pytrace=False)
    for command in (
        ["spin", *(f"-D{mistake}" for mistake in mistakes), "-a", str(MODEL)],
        ["cc", "-w", "-DSAFETY", "-o", "pan", "pan.c"],
        ["./pan", "-m1000000"],
    ):
        done = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
        assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_no_interleaving_leaves_a_table_open_to_the_device(tmp_path: Path) -> None:
    """A race of a few instructions may never occur in the lab; the model tries them all."""
    report = verify(tmp_path)

    assert "errors: 0" in report, report
    assert "max search depth too small" not in report
    assert "Search not completed" not in report
    # A model that never promotes, or never fails a flush, would pass as well.
    unreached = set(re.findall(r'semiwr\.pml:\d+, state \d+, "(.*)"', report))
    needed = {
        "assert(!(in_iotlb))",
        "flush_owed = (flush_owed+1)",
        "type_refs = 0",
        "marked = 1",
        "marked = 0",
    }
    assert not unreached & needed, report


@pytest.mark.parametrize(
    "mistake",
    ["DROP_REF_BEFORE_FLUSH", "NO_FLUSH", "FORGET_FAILED_FLUSH", "PAID_BEFORE_FLUSH", "KEEP_NEW_TYPE"],
)
def test_the_model_finds_a_counterexample(tmp_path: Path, mistake: str) -> None:
    """Each rule of the design is needed: without it, some interleaving leaves a table open."""
    report = verify(tmp_path, mistake)

    assert re.search(r"assertion violated\s+!\((in_iotlb|mapped)\)", report), report

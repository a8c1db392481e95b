# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with one of Linux's fast paths broken, its program of test_fastpaths.py fails.

The same kernel has range calls refused, which a sound one must survive.
"""

import contextlib
import enum
import re
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import sources
from pibooster.lab import Lab, LabCrashError

from tests.fastpaths.programs import WORK, frees_empty_tables, install, lost_writes
from tests.support.life import PATIENCE
from tests.support.waiting import wait_until

BROKEN = Path(__file__).with_name("patches") / "linux-broken-fastpaths.patch"
#: For the releases in which MADV_DONTNEED frees tables.
LIVE_TABLE = BROKEN.with_name(f"linux-{sources.linux_release()}-free-a-live-table.patch")
REFUSED = r"multicall\(s\) failed"
BAD_ACCOUNTS = "Bad rss-counter|Bad page"


class Fault(enum.IntEnum):
    """The nice values of linux-broken-fastpaths.patch."""

    PROTECT_AFTER_COPYING = 1
    TAKE_STALE_BITS = enum.auto()
    MOVE_STALE_BITS = enum.auto()
    NO_MOVE_FLUSH = enum.auto()
    NO_COW_FLUSH = enum.auto()
    TAKE_TOO_FEW = enum.auto()
    LATE_FAULTAROUND = enum.auto()
    SKIP_A_TABLE = enum.auto()
    DROP_FROM_GROUP = enum.auto()
    LOSE_DIRECT_STORE = enum.auto()
    APPEND_ACROSS_A_GAP = enum.auto()
    LOSE_GS_BASE = enum.auto()
    REFUSE = enum.auto()
    REFUSE_AND_CARRY_ON = enum.auto()
    PROTECT_PINNED = enum.auto()

    @property
    def prefix(self) -> str:
        return f"nice -n {self.value}"


def breakable(boot, **settings) -> Lab:
    linux = build.linux("patched", extra_patches=(BROKEN, *[LIVE_TABLE] * LIVE_TABLE.exists()))
    lab = boot(linux=linux, cpus=2, **settings)
    install(lab.dom0)
    return lab


def run(lab: Lab, fault: Fault, command: str):
    return lab.dom0.run(f"cd {WORK} && exec {fault.prefix} ./{command}", timeout=PATIENCE, check=False)


@pytest.fixture(scope="class")
def lab(class_boot) -> Lab:
    lab = breakable(class_boot)
    lab.expect(r"WARNING: .*arch/x86/xen/fastpath\.c")
    return lab


class TestFaultsThatHarmOneProcess:
    @pytest.mark.parametrize("memory", ["lazyfree", pytest.param("swapcache", marks=pytest.mark.slow)])
    def test_protecting_after_the_copy_loses_writes(self, lab: Lab, memory: str) -> None:
        assert lost_writes(lab.dom0, memory, 6) == 0
        assert lost_writes(lab.dom0, memory, 6, Fault.PROTECT_AFTER_COPYING.prefix) > 0

    @pytest.mark.slow
    @pytest.mark.parametrize(
        ("fault", "command", "complaint"),
        [
            (Fault.TAKE_STALE_BITS, "bits shmem zap 60", "was lost"),
            (Fault.MOVE_STALE_BITS, "bits lazyfree mremap 200", "was lost"),
            (Fault.NO_MOVE_FLUSH, "gone mremap 30", "stale TLB entry"),
            (Fault.NO_COW_FLUSH, "stale 2", "stale TLB entry"),
            (Fault.LOSE_GS_BASE, "segments 200", "GS base"),
            (Fault.PROTECT_PINNED, "tracked 8", "is missed"),
        ],
        ids=lambda value: value.name if isinstance(value, Fault) else "",
    )
    def test_the_program_complains(self, lab: Lab, fault: Fault, command: str, complaint: str) -> None:
        result = run(lab, fault, command)
        assert (result.status, complaint in result.stderr) == (1, True), result.tail()

    @pytest.mark.parametrize("command", ["cow 2", "stale 1", "bits shmem zap 2", "holes 2"])
    def test_a_refused_call_is_made_up_for(self, lab: Lab, command: str) -> None:
        result = run(lab, Fault.REFUSE, command)
        assert result.status == 0, result.tail()
        assert "refusing a call" in lab.dom0.kernel_log()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "command", "sign"),
    [
        (Fault.LATE_FAULTAROUND, "faultaround 16", BAD_ACCOUNTS),
        (Fault.TAKE_TOO_FEW, "holes 4", f"page \\d+ holds|{BAD_ACCOUNTS}"),
        (Fault.SKIP_A_TABLE, "tables sparse 1", REFUSED),
        (Fault.DROP_FROM_GROUP, "tables dense 1", REFUSED),
        (Fault.LOSE_DIRECT_STORE, "cow 8", "the child's page"),
        (Fault.APPEND_ACROSS_A_GAP, "holes 4", f"page \\d+ holds|{BAD_ACCOUNTS}"),
        (Fault.REFUSE_AND_CARRY_ON, "cow 8", "the (child|parent)'s page|a child ended with"),
    ],
    ids=lambda value: value.name if isinstance(value, Fault) else "",
)
def test_a_fault_that_harms_the_kernel_is_noticed(boot, fault: Fault, command: str, sign: str) -> None:
    lab = breakable(boot)
    lab.expect(".")
    job = lab.dom0.start(f"cd {WORK}; for _ in 1 2 3 4 5; do {fault.prefix} ./{command} 2>&1; done")

    def noticed():
        return re.search(sign, job.output() + lab.serial_log.read_text(errors="replace"))

    # The kernel may hang or die of it.
    with contextlib.suppress(LabCrashError):
        wait_until("there is a sign, or the program has ended", lambda: noticed() or not job.running())
    assert noticed(), job.output()


@pytest.mark.slow
def test_a_table_that_is_freed_with_live_entries_is_noticed(boot) -> None:
    lab = breakable(boot)
    if not frees_empty_tables(lab.dom0):
        pytest.skip("this Linux frees no table when its pages are dropped")
    lab.expect(".")
    result = lab.dom0.run(f"nice -n -1 {WORK}/reclaim 1", timeout=PATIENCE, check=False)
    assert (result.status, "gone with its table" in result.stderr) == (1, True), result.tail()

# SPDX-License-Identifier: GPL-2.0-only
"""Negative controls: with a mistake in a path for runs of pages, its case in guest/runs fails."""

import enum
import re
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import sources
from pibooster.lab import Lab

from tests.fastpaths import distro, runs
from tests.fastpaths.programs import WORK, install
from tests.support.life import PATIENCE, Subject

pytestmark = pytest.mark.slow

BROKEN = Path(__file__).with_name("patches") / "linux-broken-runs.patch"
PROTECTION = BROKEN.with_name(f"linux-{sources.linux_release()}-broken-protection.patch")
#: By the case's name, the command that test_fastpaths.py runs.
COMMANDS = {
    command.rpartition(" ")[0]: command
    for command in (*runs.REUSE, *runs.POPULATE, *runs.PAGED_OUT, *runs.PROTECT)
}
TOO_MANY = "pages are resident"


class Fault(enum.IntEnum):
    """The nice values of linux-broken-runs.patch."""

    REUSE_SHARED = 1
    REUSE_REFERENCED = enum.auto()
    REUSE_CLEAN = enum.auto()
    REUSE_TRACKED = enum.auto()
    REUSE_BEYOND = enum.auto()
    POPULATE_BEYOND = enum.auto()
    POPULATE_UNWILLING = enum.auto()
    POPULATE_EAGERLY = enum.auto()
    POPULATE_UNZEROED = enum.auto()
    POPULATE_UNFLUSHED = enum.auto()
    POPULATE_IN_CGROUP = enum.auto()
    POPULATE_WHEN_SHORT = enum.auto()
    POPULATE_UNCHECKED = enum.auto()
    POPULATE_OVER_PAGES = enum.auto()
    PROTECT_UNFLUSHED = enum.auto()
    PROTECT_STALE_BITS = enum.auto()
    PROTECT_KEEPS_EXECUTE = enum.auto()
    PROTECT_LOSES_TRACKING = enum.auto()
    POPULATE_OVER_MERGED = enum.auto()

    @property
    def prefix(self) -> str:
        return f"nice -n {self.value}"


CONTROLS = [
    (Fault.REUSE_SHARED, "reuse child", "the child's page"),
    (Fault.REUSE_SHARED, "reuse race", "the child's page"),
    (Fault.REUSE_REFERENCED, "reuse pinned", "the pipe's page"),
    (Fault.REUSE_CLEAN, "reuse lazyfree", "freed lazily stay"),
    (Fault.REUSE_TRACKED, "reuse soft-dirty", "soft-dirty misses"),
    (Fault.REUSE_TRACKED, "reuse userfaultfd", "userfaultfd misses"),
    (Fault.REUSE_BEYOND, "reuse bounds", "beyond the mapping"),
    (Fault.POPULATE_BEYOND, "populate bounds", "beyond the mapping"),
    *(
        (Fault.POPULATE_UNWILLING, f"populate {case}", TOO_MANY)
        for case in ("no-huge-pages", "advised-random", "thp-disabled", "small", "locked-on-fault")
    ),
    (Fault.POPULATE_UNWILLING, "populate soft-dirty", "reports the unwritten"),
    (Fault.POPULATE_UNWILLING, "populate userfaultfd-missing", "userfaultfd misses"),
    (Fault.POPULATE_UNWILLING, "populate userfaultfd-writes", "userfaultfd misses"),
    *((Fault.POPULATE_EAGERLY, f"populate {case}", TOO_MANY) for case in ("sparse", "random", "waste")),
    (Fault.POPULATE_UNZEROED, "populate zeroed", "is not zero"),
    (Fault.POPULATE_UNZEROED, "populate child", r"page \d+ holds"),
    (Fault.POPULATE_UNFLUSHED, "populate stale", "stale TLB entry"),
    (Fault.PROTECT_UNFLUSHED, "protect stale", "stale TLB entry"),
    (Fault.PROTECT_STALE_BITS, "protect race", "was lost"),
    (Fault.PROTECT_KEEPS_EXECUTE, "protect changes", "doesn't have protection"),
    (Fault.PROTECT_LOSES_TRACKING, "protect soft-dirty", "soft-dirty misses"),
    (Fault.PROTECT_LOSES_TRACKING, "protect userfaultfd", "userfaultfd misses"),
    (Fault.POPULATE_UNCHECKED, "populate race", "was lost"),
    (Fault.POPULATE_OVER_PAGES, "populate mixed", r"page \d+ holds"),
]


@pytest.fixture(scope="module")
def lab(module_boot) -> Lab:
    lab = module_boot(linux=build.linux("patched", extra_patches=(BROKEN, PROTECTION)), cpus=2)
    lab.expect("Bad rss-counter|Bad page")  # of the pages whose entries were overwritten
    install(lab.dom0)
    return lab


def test_pages_ahead_can_fill_a_cgroup(lab: Lab) -> None:
    with pytest.raises(AssertionError, match="has reached its limit"):
        runs.a_nearly_full_cgroup_is_left_in_peace(
            Subject(lab, lab.dom0), "memory.max", Fault.POPULATE_IN_CGROUP.prefix
        )


def test_pages_ahead_can_come_from_the_reserve(lab: Lab) -> None:
    with pytest.raises(AssertionError, match="below the low watermark"):
        runs.nothing_is_populated_when_memory_is_short(
            Subject(lab, lab.dom0), Fault.POPULATE_WHEN_SHORT.prefix
        )


@pytest.mark.parametrize(
    ("fault", "case", "complaint"), CONTROLS, ids=[f"{fault.name}-{case}" for fault, case, _ in CONTROLS]
)
def test_the_program_complains(lab: Lab, fault: Fault, case: str, complaint: str) -> None:
    """A race needs both CPUs at once, which a busy host doesn't always give."""
    command = f"cd {WORK}; for _ in $(seq 10); do {fault.prefix} ./{COMMANDS[case]} || exit; done"
    result = lab.dom0.run(command, timeout=PATIENCE, check=False)
    assert result.status == 1, result.tail()
    assert re.search(complaint, result.stderr), result.tail()


def test_populating_over_merged_zero_pages_is_noticed(boot) -> None:
    linux = build.linux("distro", extra_patches=(BROKEN, PROTECTION))
    lab = boot(linux=linux, linux_args=distro.LINUX_ARGS)
    install(distro.prepare(lab.dom0)).put("/sys/kernel/mm/ksm/use_zero_pages", b"1")
    command = f"{Fault.POPULATE_OVER_MERGED.prefix} {WORK}/merged zero 3"
    result = lab.dom0.run(command, timeout=PATIENCE, check=False)
    assert (result.status, "still counts zero pages" in result.stderr) == (1, True), result.tail()

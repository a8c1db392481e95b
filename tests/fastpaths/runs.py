# SPDX-License-Identifier: GPL-2.0-only
"""Runs the programs in guest/runs, for the paths that treat a run of pages at once."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator

from pibooster.lab import Domain

from tests.fastpaths.programs import WORK
from tests.support import life_events as events
from tests.support.life import PATIENCE, Subject
from tests.support.tracefs import traced

#: The size of the programs' region.
PAGES = 256
SWITCHES = "/sys/module/fault_ahead/parameters"

#: Each of them passes on stock too.
REUSE = tuple(
    f"reuse {case} 4"
    for case in ("child", "pinned", "lazyfree", "soft-dirty", "userfaultfd", "bounds", "race")
)
POPULATE = (
    *(f"populate {case} 1" for case in ("sparse", "waste", "zeroed", "small")),
    *(
        f"populate {case} 1"
        for case in ("no-huge-pages", "advised-random", "thp-disabled", "locked-on-fault")
    ),
    *(f"populate {case} 4" for case in ("random", "soft-dirty", "userfaultfd-writes", "bounds", "child")),
    "populate userfaultfd-missing 1",
    "populate stale 2",
    "populate race 20",
)
#: These reach more with swap.
PAGED_OUT = ("populate mixed 6", "populate pinned 2")
PROTECT = (
    *(f"protect {case} 2" for case in ("changes", "soft-dirty", "userfaultfd")),
    "protect stale 20",
    "protect race 20",
)

#: The faults that stock takes for the region, by the switch that saves most of them.
STOCK_FAULTS = {
    "reuse": {"reuse count": PAGES},
    "populate": {
        "populate count": PAGES,
        "populate count-reading-each": 2 * PAGES,
        "populate count-after-reading": PAGES,
    },
}
#: What stock queues for Xen to change each of the region's entries.
STOCK_QUEUED_BYTES = 16 * PAGES
LIMIT_MIB = 32


def faults(domain: Domain, case: str) -> int:
    """In the last round: the first also faults on the program's own code and stack."""
    return int(domain.run(f"{WORK}/{case} 3").stdout.split()[-1])


def assert_faults(domain: Domain, switch: str, *, saved: bool) -> None:
    """After a fork, the program's own variables cost a few more."""
    for case, stock in STOCK_FAULTS[switch].items():
        taken = faults(domain, case)
        assert taken < stock / 3 if saved else stock <= taken <= stock + 4, f"{case}: {taken} faults"


@contextlib.contextmanager
def switched_off(domain: Domain, switch: str) -> Iterator[None]:
    domain.put(f"{SWITCHES}/{switch}", b"0")
    try:
        yield
    finally:
        domain.put(f"{SWITCHES}/{switch}", b"1")


def queued_by_mprotect(domain: Domain) -> int:
    """The bytes of requests that Linux queues for Xen while it makes the region read-only."""
    records = traced(domain, "xen/xen_mc_flush", f"{WORK}/protect traced 1")
    return sum(map(int, re.findall(r"(\d+) arg bytes", records)))


def nothing_is_populated_when_memory_is_short(domain: Subject, prefix: str = "") -> None:
    """Put what is free halfway between the minimum and the low watermark, and so make each fault stock's."""
    vm = "/proc/sys/vm"
    before = {name: domain.read(f"{vm}/{name}") for name in ("min_free_kbytes", "watermark_scale_factor")}
    domain.target.run(f"sync; echo 3 > {vm}/drop_caches")
    memory = domain.table("/proc/meminfo")
    try:
        domain.write(f"{vm}/watermark_scale_factor", 3000)  # of 10,000
        domain.write(f"{vm}/min_free_kbytes", memory["MemFree"] - memory["MemTotal"] * 15 // 100)
        taken = int(domain.target.run(f"{prefix} {WORK}/populate count 1").stdout)
    finally:
        for name, value in before.items():
            domain.write(f"{vm}/{name}", value)
    assert taken >= PAGES, "pages are populated below the low watermark"


def a_nearly_full_cgroup_is_left_in_peace(domain: Subject, limit: str, prefix: str = "") -> None:
    """A process that fits its limit on stock is neither killed, nor throttled, nor reclaimed from."""
    with events.memory_cgroup(domain) as inside:
        domain.write(f"{events.CGROUP}/{limit}", f"{LIMIT_MIB}M")
        # Above memory.high, with nothing to reclaim, it would be throttled for minutes.
        command = f"{inside} {prefix} timeout -s KILL {PATIENCE / 5} {WORK}/populate hoard {LIMIT_MIB - 2}"
        result = domain.target.run(command, timeout=PATIENCE, check=False)
        happened = {name: n for name, n in domain.table(f"{events.CGROUP}/memory.events").items() if n}
        assert not happened, f"the cgroup has reached its limit: {happened}"
        assert result.status == 0, result.tail()
        assert int(domain.read(f"{events.CGROUP}/memory.peak")) >= (LIMIT_MIB - 2) << 20

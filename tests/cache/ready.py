# SPDX-License-Identifier: GPL-2.0-only
"""Checks of the lists of read-only pages that wait to become tables. The domain has two CPUs."""

from __future__ import annotations

import array
import contextlib
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tests.support import life_events as events
from tests.support.life import HOG, KPF_LRU, KPF_MARKED, KPF_READY, PAGE_KB, PATIENCE, WORK, Subject, Worker
from tests.support.tracefs import traced
from tests.support.waiting import wait_until

PROGRAM = f"{WORK}/life_ready"
PARAMETERS = "/sys/module/xen_ptready/parameters"
#: The most pages on one CPU's list.
BATCH = 32
UPDATE_VA_MAPPING = 14
#: Any other process that makes a table meanwhile spoils an exact count.
ATTEMPTS = 5


def install(domain: Subject) -> Subject:
    domain.install(PROGRAM, Path(__file__).with_name("guest"))
    return domain


def run(domain: Subject, command: str, number: int) -> str:
    return domain.target.run([PROGRAM, command, str(number)], timeout=PATIENCE).stdout


def fill(domain: Subject) -> None:
    for cpu in (0, 1):
        run(domain, "fill", cpu)


@contextlib.contextmanager
def switched_off(domain: Subject) -> Iterator[None]:
    domain.write(f"{PARAMETERS}/enabled", 0)
    try:
        yield
    finally:
        domain.write(f"{PARAMETERS}/enabled", 1)


def tables_are_right_and_freed_pages_writable(domain: Subject) -> None:
    run(domain, "race", 12)
    run(domain, "unused", 3 * BATCH)


def they_are_bounded(domain: Subject) -> None:
    """By a batch for each CPU, and by a sixth of the cache's cap."""
    assert BATCH < int(run(domain, "peak", 2 * BATCH)) <= 2 * BATCH, "beyond their bounds"
    try:
        domain.set_cache("max_pages", 120)
        assert 0 < int(run(domain, "peak", 2 * BATCH)) <= 20, "beyond their bounds"
        domain.set_cache("max_pages", 0)
        assert int(run(domain, "peak", 4)) == 0, "beyond their bounds"
    finally:
        domain.set_cache("max_pages", "auto")


def made_writable_by_munmap(domain: Subject, tables: int) -> int:
    """Count the queued calls that change a page's mapping. Freeing makes its own call, later."""
    command = f"{PROGRAM} release {tables}"
    return traced(domain.target, "xen/xen_mc_entry", command).count(f" op {UPDATE_VA_MAPPING}(")


def they_count_as_available(domain: Subject) -> None:
    """MemAvailable takes in at least half of what is reclaimable and no slab. Only we have such pages."""
    for _ in range(ATTEMPTS):
        fill(domain)
        time.sleep(1)  # its own tables come back after a grace period, which mustn't end between the readings
        domain.write("/proc/sys/vm/stat_refresh", 1)
        memory, ready = domain.table("/proc/meminfo"), domain.cache("ready_pages")
        held = domain.cache("cached_pages") if domain.cache("enabled") else ready
        counted = (memory["KReclaimable"] - memory["SReclaimable"]) // PAGE_KB
        if counted == held >= ready >= BATCH // 2:
            return
    raise AssertionError(f"{counted} pages count as reclaimable, of {held} held and {ready} ready")


def _emptied_by(domain: Subject, event: Callable[[], contextlib.AbstractContextManager[None]]) -> None:
    """Only CPU 1 has pages beforehand."""
    for _ in range(ATTEMPTS):
        domain.target.run(
            f"taskset -pc 1 $$ && echo 0 > {events.SYSFS}/cached_pages && exec {PROGRAM} fill 1"
        )
        before = domain.cache("ready_pages")
        with event():
            if before and not domain.cache("ready_pages"):
                return
    raise AssertionError("the ready pages stay")


def the_shrinker_takes_them(domain: Subject) -> None:
    _emptied_by(domain, lambda: contextlib.nullcontext(domain.write("/proc/sys/vm/drop_caches", 2)))


def an_unplugged_cpu_gives_them_up(domain: Subject) -> None:
    _emptied_by(domain, lambda: events.second_cpu_unplugged(domain))


def the_switch_empties_the_lists(domain: Subject) -> None:
    _emptied_by(domain, lambda: switched_off(domain))


def they_are_charged_when_handed_out(domain: Subject) -> None:
    tables = 1024
    size = tables * PAGE_KB * 1024
    with events.memory_cgroup(domain) as inside:

        def charged() -> int:
            return int(domain.read(f"{events.CGROUP}/memory.current"))

        hog = Worker.start(domain, f"{inside} {HOG} tables {tables} {{file}}")
        wait_until("the tables exist", hog.count)
        while_in_use = charged()
        hog.finish()
        assert while_in_use >= size, "the tables are not charged"
        wait_until("the charge is gone", lambda: charged() < size // 4)


def they_are_marked_if_the_cache_is_on(domain: Subject) -> None:
    """A table that was removed a moment ago has the same flag, and may be from before the switch."""
    for _ in range(ATTEMPTS):
        fill(domain)
        domain.target.run(f"cat /proc/kpageflags > {WORK}/flags")
        pages = array.array("Q", domain.target.get(f"{WORK}/flags"))
        marked = {bool(page & KPF_MARKED) for page in pages if page & (KPF_READY | KPF_LRU) == KPF_READY}
        if marked == {bool(domain.cache("enabled"))}:
            return
    raise AssertionError(f"the ready pages' marks are {marked}")

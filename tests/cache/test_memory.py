# SPDX-License-Identifier: GPL-2.0-only
"""The cache is bounded, accounted and given back, and what it gives back is open to devices.

An NVMe device and a pair of NICs do the I/O, so a page that left the cache still marked would lose data.
"""

from __future__ import annotations

from contextlib import closing

import pytest

from tests.cache import ready
from tests.support import life_events as events
from tests.support.life import HOG, MACHINE, PAGE_KB, Subject, Worker, busy
from tests.support.waiting import wait_until

FULL = 1024


@pytest.fixture(
    scope="module",
    params=[
        pytest.param(("patched", "domu"), id="release-xen-domu"),
        pytest.param(("debug", "dom0"), id="debug-xen-dom0", marks=pytest.mark.slow),
    ],
)
def domain(request, module_boot):
    xen, where = request.param
    with closing(module_boot(**MACHINE, xen=xen, dom0_memory_mb=256)) as lab:
        yield Subject(lab, lab.dom0) if where == "dom0" else events.start_guest(lab)


@pytest.fixture(autouse=True)
def _default_settings(domain):
    yield
    domain.set_cache("max_pages", "auto")
    domain.set_cache("enabled", 1)


@pytest.mark.parametrize("times", [10, pytest.param(200, marks=pytest.mark.slow)])
def test_switching_on_and_off(domain, times):
    """Tables made in one state are freed in the other, and must go to the right place."""
    with busy(domain) as load:
        events.toggle(domain, times)
        load.assert_saving()
        domain.set_cache("enabled", 0)
        wait_until("the cache is empty", lambda: domain.cache("cached_pages") == 0)
        load.assert_saving(False)


def test_shrinking_and_lowering_the_cap(domain):
    """Both ways for an administrator to take pages back work while tables come and go."""
    with busy(domain) as load:
        domain.fill_cache(FULL)
        domain.set_cache("cached_pages", FULL // 2)
        assert FULL // 4 < domain.cache("cached_pages") < FULL * 3 // 4
        for _ in range(5):
            domain.set_cache("cached_pages", 0)
            load.advance()

        domain.fill_cache(FULL)
        domain.set_cache("max_pages", FULL // 4)
        wait_until("the cache obeys the lower cap", lambda: domain.cache("cached_pages") <= FULL // 4)
        in_use = domain.cache("pte/in_use")
        domain.target.run([HOG, "tables", str(FULL)])
        wait_until("the tables are freed", lambda: domain.cache("pte/in_use") < in_use + FULL // 4)
        wait_until("a burst leaves the cap intact", lambda: domain.cache("cached_pages") <= FULL // 4)


def test_cached_pages_count_as_available(domain):
    """MemAvailable counts at least half of anything reclaimable, on top of MemFree."""

    def reclaimable_kb():
        domain.write("/proc/sys/vm/stat_refresh", 1)
        memory = domain.table("/proc/meminfo")
        return memory["MemAvailable"] - memory["MemFree"]

    with busy(domain, sweep=False):
        domain.fill_cache(2 * FULL)
        full = reclaimable_kb()
        domain.set_cache("cached_pages", 0)
        assert full - reclaimable_kb() >= FULL * PAGE_KB


def test_pressure_empties_the_cache_before_the_oom_killer(domain):
    """Nobody may be killed for want of memory that the cache is sitting on."""
    with busy(domain):
        domain.fill_cache(2 * FULL)
        events.exhaust_memory(domain)
        assert domain.cache("cached_pages") < FULL // 2


def test_tables_are_charged_only_while_in_use(domain):
    """A cgroup pays for a table that came from the cache, and stops paying when it goes back."""
    size = FULL * PAGE_KB * 1024
    with busy(domain, sweep=False), events.memory_cgroup(domain) as inside:
        domain.fill_cache(FULL + FULL // 4)
        hits = domain.cache("pte/hits")
        hog = Worker.start(domain, f"{inside} {HOG} tables {FULL} {{file}}")
        wait_until("the tables exist", hog.count)
        assert domain.cache("pte/hits") >= hits + FULL
        assert int(domain.read(f"{events.CGROUP}/memory.current")) >= size
        hog.finish()
        wait_until(
            "the charge is gone", lambda: int(domain.read(f"{events.CGROUP}/memory.current")) < size // 4
        )
        wait_until("the tables are back in the cache", lambda: domain.cache("cached_pages") >= FULL)


def test_a_full_cache_is_no_way_around_a_memcg_limit(domain):
    """The charge fails after a page was taken from the cache. That page must not be lost."""
    with busy(domain):
        domain.fill_cache(2 * FULL)
        events.exceed_memcg_limit(domain)


@pytest.mark.parametrize("cache", [1, 0], ids=["cache-on", "cache-off"])
def test_ready_pages(domain, cache):
    """Each CPU keeps a few pages read-only, whether the cache is on or not. test_ready.py has more."""
    ready.install(domain).set_cache("enabled", cache)
    ready.tables_are_right_and_freed_pages_writable(domain)
    ready.they_count_as_available(domain)
    ready.the_switch_empties_the_lists(domain)


def test_compaction(domain):
    """Compaction takes passing references to pages, so it can be the one that frees a table."""
    moved = 0
    with busy(domain) as load:
        for _ in range(5):
            domain.fill_cache(FULL // 4)
            moved += events.compact(domain)
            domain.set_cache("cached_pages", 0)
            load.advance()
    assert moved


def test_ballooning_with_a_full_cache(domain):
    """Frames that were cached a moment ago leave the domain, and others come in their place."""
    with busy(domain) as load:
        domain.fill_cache(FULL)
        with events.ballooned_out(domain, 32):
            load.advance()
        domain.set_cache("cached_pages", 0)
        with events.ballooned_out(domain, 32):
            domain.fill_cache(FULL)
        load.assert_saving()


def test_the_cap_follows_ballooning_unless_root_wrote_it(domain):
    def has_default_cap():
        return domain.cache("max_pages") == domain.table("/proc/meminfo")["MemTotal"] // PAGE_KB // 50

    cap = domain.cache("max_pages")
    domain.target.run([HOG, "tables", str(cap)])
    wait_until("the cache is nearly full", lambda: domain.cache("cached_pages") > cap * 3 // 4)
    with events.ballooned_out(domain, 32):
        wait_until("the cap has followed", has_default_cap)
        assert domain.cache("max_pages") < cap
        wait_until("the cache obeys it", lambda: domain.cache("cached_pages") <= domain.cache("max_pages"))
    wait_until("the cap is back", lambda: domain.cache("max_pages") == cap)

    domain.set_cache("max_pages", cap)
    with events.ballooned_out(domain, 32):
        domain.set_cache("enabled", 1)  # This does the worker's job, and waits for it.
        assert domain.cache("max_pages") == cap


def test_vcpu_unplug(domain):
    """A CPU's own list must not be stranded when the CPU goes."""
    with busy(domain) as load:
        for _ in range(3):
            domain.target.run(["taskset", "-c", "1", HOG, "tables", "100"])
            with events.second_cpu_unplugged(domain):
                domain.set_cache("enabled", 0)
                wait_until("every CPU's pages are back", lambda: domain.cache("cached_pages") == 0)
                domain.set_cache("enabled", 1)
                load.advance()
        load.assert_saving()

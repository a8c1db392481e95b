# SPDX-License-Identifier: GPL-2.0-only
"""The cache grows only with memory that nobody misses, and keeps its size on many vCPUs."""

from __future__ import annotations

import array
import contextlib
import re
import time
from collections import Counter

import pytest

from pibooster.build.steps import capture
from pibooster.host.ptcache import LEVELS
from pibooster.lab import DomuConfig

from tests.cache import mistakes
from tests.support.life import HOG, KPF_MARKED, LINUX, MACHINE, PAGE_KB, WORK, Subject, Worker
from tests.support.tracefs import TRACING, prepare_tracing
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

KPF_PGTABLE = 1 << 26
IDLE_PAGES = 128
SUPERPAGE = 512
#: The cache remembers demand for eleven minutes at most, and looks once a minute.
FORGETTING = 13 * 60
#: How long the wandering load is watched after the cache has forgotten its burst.
WATCHING = 3 * 60


@pytest.fixture(scope="class")
def domain(class_boot):
    lab = class_boot(**MACHINE, dom0_memory_mb=256, linux_args=("init_on_alloc=1",))
    prepare_tracing(lab.dom0)
    return Subject(lab, lab.dom0)


@contextlib.contextmanager
def tracing(domain, event, *, stacks=False):
    """Yield a list, which gets the text of each event when the body has ended."""
    records = []
    domain.write(f"{TRACING}/options/stacktrace", int(stacks))
    domain.write(f"{TRACING}/trace", "")
    domain.write(f"{TRACING}/events/kmem/{event}/enable", 1)
    yield records
    domain.write(f"{TRACING}/events/kmem/{event}/enable", 0)
    records += domain.read(f"{TRACING}/trace").split(f" {event}: ")[1:]


def pages_with(domain, flags):
    domain.target.run(f"cat /proc/kpageflags > {WORK}/flags")
    pages = array.array("Q", domain.target.get(f"{WORK}/flags"))
    return {pfn for pfn, page in enumerate(pages) if page & (KPF_PGTABLE | KPF_MARKED) == flags}


class TestOneBoot:
    def test_growing_claims_only_blocks_that_are_wholly_free(self, domain):
        """So the cache never puts an unmovable page among movable ones."""
        with tracing(domain, "mm_page_alloc_extfrag", stacks=True) as claims:
            domain.fill_cache(4096)
        ours = [claim for claim in claims if re.search("refill|take_spare", claim) and "xas_" not in claim]
        assert ours, "there was no need to claim a block"
        assert all("alloc_order=10 fallback_order=10 " in claim for claim in ours)

    def test_a_burst_grows_the_cache_by_whole_superpages(self, domain):
        """Processes also take slabs and stacks, which must not end up between the cache's pages."""
        domain.set_cache("cached_pages", 0)
        domain.target.run("pibooster stress burst --width 300 --count 300")
        marked = sorted(pages_with(domain, KPF_MARKED) | pages_with(domain, KPF_MARKED | KPF_PGTABLE))
        runs = Counter(pfn - index for index, pfn in enumerate(marked)).values()
        assert len(marked) > 4 * SUPERPAGE
        assert sum(run % SUPERPAGE for run in runs) < 2 * SUPERPAGE

    def test_a_load_just_above_the_cap_grows_it_by_batches(self, domain):
        """A superpage would be marked and unmarked again for each round."""
        domain.set_cache("max_pages", 1024)
        try:
            refills = []
            for _ in range(4):
                domain.target.run([HOG, "tables", "1100"])
                wait_until("the tables are back", lambda: 900 < domain.cache("cached_pages") <= 1024)
                refills.append(domain.cache("refills"))
        finally:
            domain.set_cache("max_pages", "auto")
        assert 0 < refills[-1] - refills[0] < 3 * SUPERPAGE // 64

    def test_a_page_is_prepared_once_for_each_table(self, domain):
        """With init_on_alloc, each time costs a clear."""
        domain.set_cache("cached_pages", 0)
        with tracing(domain, "mm_page_alloc") as allocations:
            domain.fill_cache(2048)
            domain.set_cache("cached_pages", 0)
        pages = sum(1 << int(re.search(r"order=(\d+)", line)[1]) for line in allocations)
        assert 2048 < pages < 2048 * 3 // 2

    def test_it_does_not_grow_below_the_low_watermark(self, domain):
        def refills_for_a_burst():
            domain.set_cache("cached_pages", 0)
            before = domain.cache("refills")
            domain.target.run([HOG, "tables", "512"])
            return domain.cache("refills") - before

        assert refills_for_a_burst() >= 4
        memory = domain.table("/proc/meminfo")
        spare_mib = (memory["MemAvailable"] - memory["MemTotal"] // 8) // 1024
        # That puts the low watermark 30 % above the minimum. Set first, it spreads the hog over all zones.
        domain.write("/proc/sys/vm/watermark_scale_factor", 3000)
        hog = Worker.start(domain, f"exec {HOG} memory {spare_mib} {{file}}")
        try:
            wait_until("memory is taken", hog.count)
            assert refills_for_a_burst() == 0
        finally:
            domain.write("/proc/sys/vm/watermark_scale_factor", 10)
            hog.finish()

    @pytest.mark.skipif(LINUX != "debug", reason="only the debug kernel can poison a page")
    def test_poisoned_pages_are_written_off(self, domain):
        """One goes bad in the cache, and one as a table."""
        domain.lab.expect("Memory failure")
        domain.fill_cache(1024)
        in_use, before = domain.cache("pte/in_use"), pages_with(domain, KPF_PGTABLE | KPF_MARKED)
        hog = Worker.start(domain, f"exec {HOG} tables 512 {{file}}")
        wait_until("the tables exist", hog.count)
        tables = sorted(pages_with(domain, KPF_PGTABLE | KPF_MARKED) - before)
        cached = sorted(pages_with(domain, KPF_MARKED))
        poisoned = {tables[len(tables) // 2], cached[len(cached) // 2]}
        for pfn in poisoned:
            address = pfn * PAGE_KB * 1024
            domain.target.run(f"echo {address} > /sys/devices/system/memory/hard_offline_page", check=False)
        hog.finish()
        wait_until("the tables are back", lambda: domain.cache("pte/in_use") <= in_use + 20)

        domain.set_cache("cached_pages", 0)
        wait_until("both are counted as lost", lambda: domain.cache("leaked_pages") == 2)
        domain.fill_cache(2048)
        assert not poisoned & (pages_with(domain, KPF_MARKED) | pages_with(domain, KPF_PGTABLE))


@contextlib.contextmanager
def kernel_tables_made(domain):
    """Yield a function that counts the new tables of the kernel's own address space."""
    symbols = capture(["nm", domain.lab.linux.vmlinux])
    init_mm = re.search(r"^(\w+) . init_mm$", symbols, re.MULTILINE)[1]
    event = f"{TRACING}/events/xen/xen_mmu_alloc_ptpage"
    prepare_tracing(domain.target)
    domain.write(f"{event}/filter", f"mm == 0x{init_mm}")
    domain.write(f"{event}/enable", 1)
    yield lambda: domain.read(f"{TRACING}/trace").count("xen_mmu_alloc_ptpage:")
    domain.write(f"{event}/enable", 0)


def sleep_until(moment):
    time.sleep(max(moment - time.monotonic(), 0))


@pytest.fixture(scope="class")
def lab(class_boot):
    return class_boot(linux=LINUX, cpus=2)


@pytest.fixture(scope="class")
def idle(lab):
    guest = Subject(lab, lab.start_domu(DomuConfig(vcpus=8, pci=())))
    guest.target.run(f"for c in $(seq 0 7); do taskset -c $c {HOG} tables 1000; done")
    wait_until("the tables are back", lambda: guest.cache("cached_pages") > 4 * IDLE_PAGES)
    return guest, time.monotonic()


def wander(guest):
    """Run a light load that moves from vCPU to vCPU, and fail at its first refill.

    Each vCPU has a list of its own, so a cache that starts empty refills whenever the lists together
    reach a new peak, ever more rarely but at no set time. Hence a burst first, which leaves enough for any
    peak. The cache must give most of that back, and keep what the load needs.

    Two kinds of flush remain. Kernel stacks move through the vmalloc area, whose tables cost a flush each
    and then stay. And Xen flushes for a superpage that the burst's pages complete as they are given back.
    """
    lab, target = guest.lab, guest.target
    with kernel_tables_made(guest) as kernel_tables:

        def counts():
            """Take them as they were at one moment."""
            while True:
                flushes, tables = lab.traced_flushes(target), kernel_tables()
                xen = lab.dom0.counters()
                if (tables, flushes) == (kernel_tables(), lab.traced_flushes(target)):
                    own = (xen[f"xen.domain.{target.domid}.{name}"] for name in ("cause-mark", "marks"))
                    owned = guest.cache("cached_pages") + sum(guest.cache(f"{x}/in_use") for x in LEVELS)
                    return flushes, tables, *own, owned, guest.cache("pgd/hits")

        guest.fill_cache(1280)
        load = target.start("while :; do for c in 0 1 2 3 4 5 6 7; do taskset -c $c sleep 0.2; done; done")
        warm, refills, end = counts(), guest.cache("refills"), time.monotonic() + FORGETTING + WATCHING
        while time.monotonic() < end:
            time.sleep(5)
            assert guest.cache("refills") == refills, "the cache refilled"
        flushes, tables, joins, marks, growth, hits = (b - a for a, b in zip(warm, counts(), strict=True))
        load.stop()

    found = {"flushes": flushes, "kernel tables": tables, "joins": joins, "growth": growth}
    assert (marks, flushes) == (0, tables + joins), found
    assert growth < -256, "the cache kept the burst's pages"
    assert hits > 1000
    return found


class TestEightVcpus:
    """One guest is left alone while the other works."""

    @pytest.mark.usefixtures("idle")
    def test_a_wandering_load_stays_warm(self, lab, record_property):
        record_property("counts", wander(Subject(lab, lab.start_domu(DomuConfig(vcpus=8)))))

    def test_an_idle_guest_decays(self, idle):
        guest, since = idle
        sleep_until(since + FORGETTING)
        assert guest.cache("cached_pages") == IDLE_PAGES


def test_control_a_cache_that_forgets_its_demand_refills(boot):
    lab = boot(cpus=2)
    guest = Subject(lab, lab.start_domu(DomuConfig(vcpus=8, **mistakes.guest_with("forget_demand"))))
    with pytest.raises(AssertionError, match="the cache refilled"):
        wander(guest)

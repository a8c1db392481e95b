# SPDX-License-Identifier: GPL-2.0-only
"""A domain is destroyed while its cache is full, and never unmarks a page."""

from pibooster.lab import DomuConfig

from tests.support.frametest import Guest, domids, free_mib
from tests.support.waiting import wait_until

#: Reads a page in every 2 MiB of a large mapping, for one table each.
MAKE_TABLES = """
import mmap, sys
tables = int(sys.argv[1])
with mmap.mmap(-1, tables << 21, mmap.MAP_PRIVATE, mmap.PROT_READ) as memory:
    memory[:: 1 << 21]
"""


def test_destroying_a_domain_with_a_full_cache_returns_all_its_memory(boot) -> None:
    """Invariant 2: marks hold no reference, and don't pass to the frames' next owner."""
    # With room for just one guest, the second has to take the first one's frames.
    lab = boot(devices=("edu-peer",), dom0_memory_mb=640, memory_mb=640 + DomuConfig.memory_mb + 64)
    free = free_mib(lab)
    first = Guest.domu(lab)
    cap = first.setting("max_pages")
    first.target.run(["python3", "-c", MAKE_TABLES, str(cap)])
    wait_until("the cache is full", lambda: first.setting("cached_pages") > 0.9 * cap)
    marked = first.cached()
    assert first.xen_count("marks") - first.xen_count("unmarks") > 0.9 * cap

    first.target.destroy()

    wait_until("the domain is gone", lambda: domids(lab) == [0])
    # Xen keeps a few pages of its own for the device; the cache held megabytes.
    wait_until("its memory is free", lambda: free_mib(lab) >= free - 1)

    with Guest.domu(lab, "xen_ptcache=off").checked_for_leaks() as second:
        inherited = second.claim(marked)[:8]
        assert inherited, "the second domain got none of the first one's cached frames"
        assert second.device_reaches(*inherited) == inherited

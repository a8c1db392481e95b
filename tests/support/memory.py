# SPDX-License-Identifier: GPL-2.0-only
"""Counts the memory that Linux keeps no account of, which is where a leak shows."""

import re

from pibooster.target import Target

from tests.support.frametest import SYSFS
from tests.support.life import PAGE_KB

_ACCOUNTS = ("MemFree", "Active", "Inactive", "Unevictable", "Slab", "PageTables", "VmallocUsed")


def driver_pages(domain: Target) -> int:
    """Return the pages that are in use, but not by programs, files, slabs, page tables or the cache."""
    domain.put("/proc/sys/vm/stat_refresh", b"1")
    text = domain.run(["cat", "/proc/meminfo", "/proc/zoneinfo", "/proc/vmstat"]).stdout
    kb = {name: int(value) for name, value in re.findall(r"^(\w+): +(\d+) kB", text, re.MULTILINE)}
    on_cpu_lists = sum(map(int, re.findall(r" count: +(\d+)", text)))
    # Only a PV domain has the cache.
    cached = int(domain.run(f"if test -e {SYSFS}; then cat {SYSFS}/cached_pages; else echo 0; fi").stdout)
    # The balloon hot-adds room for back ends: 64 bytes a page, and 8 each in the p2m and the direct map.
    hot_added = int(re.findall(r"^nr_memmap_pages (\d+)", text, re.MULTILINE)[0]) * 80 // 64
    others = on_cpu_lists + cached + hot_added
    return (kb["MemTotal"] - sum(kb[name] for name in _ACCOUNTS)) // PAGE_KB - others

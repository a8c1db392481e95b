# SPDX-License-Identifier: GPL-2.0-only
"""The figures of Zhang and Cheng's paper (arXiv 1910.09277), under the names of our measures."""

from typing import NamedTuple


class Pair(NamedTuple):
    baseline: float
    pibooster: float
    unit: str


PLATFORM = "Xen 4.2.1 with a strict Dom0 and 32-bit Linux 3.2, on a Core i5-3470 with VT-d"

FLUSHES_PER_MINUTE = 9050
FLUSHES = {
    "baseline": f"{FLUSHES_PER_MINUTE:,}",
    "pre": "332 in the first minute, then 0",
    "dyn": "0 within two minutes",
}
PROCESSES_PER_MINUTE = 542

ALLOCATION = {
    "pgd.alloc": Pair(944, 622, "ns"),
    "pgd.free": Pair(366, 196, "ns"),
    "pmd.alloc": Pair(682, 424, "ns"),
    "pmd.free": Pair(313, 242, "ns"),
    "pte.alloc": Pair(755, 260, "ns"),
    "pte.free": Pair(627, 217, "ns"),
}

CACHED_PAGES = {"pre": {"pgd": 5, "pmd": 26, "pte": 145}, "dyn": {"pgd": 4, "pmd": 20, "pte": 136}}
TABLES_IN_USE = {"pre": 193, "dyn": 188}
MISSES, ALLOCATIONS = 348, 198_990
BROWSER_MB = 284

LMBENCH = {
    "fork+exit": Pair(388, 345, "us"),
    "fork+exec": Pair(462, 365, "us"),
    "fork+sh": Pair(1893, 1568, "us"),
}
SPEC = {"SPECint_base2006": Pair(24.04, 24.02, "score")}
NETPERF = {"tcp-stream": Pair(87.91, 87.93, "Mbit/s")}

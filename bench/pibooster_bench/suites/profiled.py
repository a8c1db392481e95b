# SPDX-License-Identifier: GPL-2.0-only
"""What the suites have in common whose figures come from the counting plugin."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pibooster import build
from pibooster_bench.profile import probe
from pibooster_bench.profile.counts import Counts
from pibooster_bench.profile.symbols import Symbols
from pibooster_bench.results import Kind, Sample
from pibooster_bench.suite import Context

XEN_ENTRIES, TLB_FLUSHES, SHOOTDOWNS, RESIDENT = "xen-entries", "tlb-flushes", "tlb-shootdowns", "resident"

#: From each metric to its unit, and the profile's name for it.
_EVENTS = {
    XEN_ENTRIES: ("entries", "xen_entries"),
    "hypercalls": ("hypercalls", "hypercalls"),
    TLB_FLUSHES: ("flushes", "tlb_flushes"),
    SHOOTDOWNS: ("shootdowns", "tlb_shootdowns"),
    "page-faults": ("faults", "page_faults"),
    "emulated-pt-writes": ("traps", "emulated_pt_writes"),
}


class Profiler:
    """The plugin of a step's lab."""

    def __init__(self, context: Context) -> None:
        lab = context.system.lab
        assert lab and isinstance(lab.linux, build.LinuxBuild)
        xen_syms = lab.xen.symbols if isinstance(lab.xen, build.XenBuild) else None
        self._directory, self._cpus = context.system.host_dir, lab.config.cpus
        self._symbols = Symbols.load(lab.linux.vmlinux, xen_syms)
        self.translated = bool(xen_syms) and context.target.get("/sys/hypervisor/guest_type").strip() != b"PV"

    def take(self) -> Counts:
        return probe.take_counts(self._directory, self._symbols, translated=self.translated)

    def events(
        self, counts: Counts, metrics: Sequence[str], prefix: str = "", operations: int = 1
    ) -> Iterator[Sample]:
        """Those of `metrics` that can occur on this machine."""
        absent = {SHOOTDOWNS} if self._cpus == 1 else set()
        if not self._symbols.has_xen:
            absent.add(XEN_ENTRIES)
        if not self._symbols.has_xen or self.translated:
            absent |= {"hypercalls", "emulated-pt-writes"}
        found = counts.events()
        for metric in (metric for metric in metrics if metric not in absent):
            unit, event = _EVENTS[metric]
            yield Sample(prefix + metric, found[event] / operations, unit, Kind.EVENTS)


def resident(kib: float, prefix: str = "") -> Sample:
    return Sample(prefix + RESIDENT, kib, "KiB", Kind.BYTES)

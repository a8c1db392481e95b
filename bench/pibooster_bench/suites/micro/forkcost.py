# SPDX-License-Identifier: GPL-2.0-only
"""Instructions, hypercalls, traps and CPU TLB flushes for each operation, with native Linux as the limit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from pibooster import build
from pibooster_bench.profile import probe
from pibooster_bench.profile.symbols import Symbols
from pibooster_bench.profile.workloads import Workload
from pibooster_bench.results import Group, Kind, Sample, StepKey
from pibooster_bench.results.groups import GROUPS, RELAXED, iommu_mode
from pibooster_bench.suite import Context, Platform, Setting, Suite

_CASES = {
    "fork+exit": Workload.parse("exit"),
    "fork+exec": Workload.parse("exec"),
    "fork+sh": Workload.parse("sh"),
    "spawn": Workload.parse("spawn"),
    "fork-64m": Workload.parse("dirty64"),
}
#: These show how the cost scales, which one scenario is enough for.
_SCALING_CASES = {"dense": Workload.parse("dense64"), "fork-640m": Workload.parse("dirty640")}
_PLAIN = "strict"

_RANGE_OPERATIONS = ("mremap", "mprotect", "munmap", "dontneed", "touch", "rewrite")
_MEMORY_CASES = {
    **{f"{name}-8m": Workload.parse(f"{name}8") for name in _RANGE_OPERATIONS},
    **{name: Workload.parse(name) for name in ("switch", "pipe", "syscall")},
}
_MEMORY_SCALING_CASES = {f"{name}-80m": Workload.parse(f"{name}80:1") for name in _RANGE_OPERATIONS}

#: From the profile's name of each recorded event to its metric and unit.
_EVENTS = {
    "hypercalls": ("hypercalls", "hypercalls"),
    "tlb_flushes": ("tlb-flushes", "flushes"),
    "page_faults": ("page-faults", "faults"),
    "emulated_pt_writes": ("emulated-pt-writes", "traps"),
}
_XEN_ONLY = ("hypercalls", "emulated_pt_writes")


def booted_symbols(context: Context) -> Symbols:
    lab = context.system.lab
    assert lab and isinstance(lab.linux, build.LinuxBuild)
    return Symbols.load(lab.linux.vmlinux, lab.xen.symbols if isinstance(lab.xen, build.XenBuild) else None)


def _costs(
    cases: Mapping[str, Workload], scaling: Mapping[str, Workload], context: Context
) -> Iterator[Sample]:
    symbols = booted_symbols(context)
    for case, default in {**cases, **(scaling if context.key.scenario == _PLAIN else {})}.items():
        program = context.program(default.source)
        workload = replace(default, count=default.count * context.number("scale"))
        # Each process is a sample, and a verdict takes two.
        for _ in range(max(workload.processes, 2)):
            yield context.duration(f"{case}.instructions", workload.run(context.target, program))
            events = probe.take_counts(context.system.host_dir, symbols).events()
            for event, (metric, unit) in _EVENTS.items():
                if symbols.has_xen or event not in _XEN_ONLY:
                    yield Sample(f"{case}.{metric}", events[event] / workload.count, unit, Kind.EVENTS)


def _excludes(key: StepKey) -> str | None:
    if not GROUPS[key.group].xen and key.scenario != _PLAIN:
        return f"native Linux is measured once, under the {_PLAIN} scenario"
    relaxed_dom0 = key.domain == "dom0" and iommu_mode(key.group, key.scenario) == RELAXED
    if key.group in (Group.CACHE, Group.FASTPATHS) and relaxed_dom0:
        return "a relaxed Dom0 has no cache to tell apart from the fast paths"
    return None


_FORKCOST = Suite(
    "forkcost",
    "instructions, hypercalls, traps and CPU TLB flushes for each fork and exec",
    partial(_costs, _CASES, _SCALING_CASES),
    groups=(Group.NATIVE, Group.NATIVE_PATCHED, Group.BASELINE, Group.CACHE, Group.FASTPATHS, Group.PATCHED),
    scenarios=(_PLAIN, RELAXED, "strict+mitigations", "relaxed+mitigations"),
    platform=Platform(
        icount=True, memory_mb=_SCALING_CASES["fork-640m"].memory_mb, adjust_lab=probe.with_probe
    ),
    repeats=Setting(0, 1, "boots per group"),
    settings={"scale": Setting(1, 1, "multiplies the operations that each process times")},
    excludes=_excludes,
)

SUITES = (
    _FORKCOST,
    replace(
        _FORKCOST,
        name="memcost",
        summary="the same for mremap, mprotect, munmap, faults, context switches and system calls",
        run=partial(_costs, _MEMORY_CASES, _MEMORY_SCALING_CASES),
        groups=(Group.NATIVE, Group.NATIVE_PATCHED, Group.BASELINE, Group.PATCHED),
        scenarios=(_PLAIN, RELAXED),
    ),
)

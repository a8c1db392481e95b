# SPDX-License-Identifier: GPL-2.0-only
"""Instructions, entries into Xen and CPU TLB flushes for each operation, with native Linux as the limit."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial

from pibooster_bench.profile import probe
from pibooster_bench.profile.workloads import RANGE_OPERATIONS, Workload
from pibooster_bench.results import Group, Sample, StepKey
from pibooster_bench.results.groups import GROUPS, RELAXED, iommu_mode
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites import profiled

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

_MEMORY_CASES = {
    **{f"{name}-8m": Workload.parse(f"{name}8") for name in RANGE_OPERATIONS},
    **{name: Workload.parse(name) for name in ("switch", "pipe", "syscall")},
}
_MEMORY_SCALING_CASES = {f"{name}-80m": Workload.parse(f"{name}80:1") for name in RANGE_OPERATIONS}

_SHOOTDOWN_CASES = {
    **{name: _CASES[name] for name in ("fork+exit", "fork+exec", "fork+sh", "spawn")},
    **{name: _MEMORY_CASES[name] for name in ("munmap-8m", "touch-8m", "rewrite-8m")},
}
_EVENTS = (
    profiled.XEN_ENTRIES, "hypercalls", profiled.TLB_FLUSHES, profiled.SHOOTDOWNS, "page-faults",
    "emulated-pt-writes",
)  # fmt: skip


def _costs(
    cases: Mapping[str, Workload], scaling: Mapping[str, Workload], context: Context
) -> Iterator[Sample]:
    profiler = profiled.Profiler(context)
    for case, default in {**cases, **(scaling if context.key.scenario == _PLAIN else {})}.items():
        program = context.program(default.source)
        workload = replace(default, count=default.count * context.number("scale"))
        # Each process is a sample, and a verdict takes two.
        for _ in range(max(workload.processes, 2)):
            outcome = workload.run(context.target, program)
            counts = profiler.take()
            if context.system.setup.cpus == 1:  # with more, they would include the waiting for each other
                # A PVH domain's clock also runs during the exits that only QEMU makes.
                counted = counts.instructions.total() / workload.count
                instructions = counted if profiler.translated else outcome.nanoseconds
                yield context.duration(f"{case}.instructions", instructions)
            yield from profiler.events(counts, _EVENTS, f"{case}.", workload.count)
            if outcome.resident_kib is not None:
                yield profiled.resident(outcome.resident_kib, f"{case}.")


def _excludes(key: StepKey) -> str | None:
    if not GROUPS[key.group].xen and key.scenario != _PLAIN:
        return f"native Linux is measured once, under the {_PLAIN} scenario"
    if key.group == Group.PVH and key.scenario.startswith(RELAXED):
        return "a PVH domain is measured under the strict scenarios, as Dom0's mode changes nothing for it"
    relaxed_dom0 = key.domain == "dom0" and iommu_mode(key.group, key.scenario) == RELAXED
    if key.group in (Group.CACHE, Group.FASTPATHS) and relaxed_dom0:
        return "a relaxed Dom0 has no cache to tell apart from the fast paths"
    return None


_OTHER_PLATFORMS = (Group.NATIVE, Group.NATIVE_PATCHED, Group.PVH)
_FORKCOST = Suite(
    "forkcost",
    "instructions, entries into Xen and CPU TLB flushes for each fork and exec",
    partial(_costs, _CASES, _SCALING_CASES),
    groups=(*_OTHER_PLATFORMS, Group.BASELINE, Group.CACHE, Group.FASTPATHS, Group.PATCHED),
    scenarios=(_PLAIN, RELAXED, "strict+mitigations", "relaxed+mitigations"),
    platform=Platform(
        icount=True,
        profiled=True,
        small_pages=True,
        memory_mb=_SCALING_CASES["fork-640m"].memory_mb,
        adjust_lab=probe.with_probe,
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
        groups=(*_OTHER_PLATFORMS, Group.BASELINE, Group.PATCHED),
        scenarios=(_PLAIN, RELAXED),
    ),
    replace(
        _FORKCOST,
        name="shootdowns",
        summary="TLB shootdowns and entries into Xen for process and memory operations, on two CPUs",
        run=partial(_costs, _SHOOTDOWN_CASES, {}),
        groups=(Group.NATIVE, Group.PVH, Group.BASELINE, Group.PATCHED),
        scenarios=(_PLAIN, RELAXED),
        platform=replace(_FORKCOST.platform, cpus=2, memory_mb=0),
    ),
)

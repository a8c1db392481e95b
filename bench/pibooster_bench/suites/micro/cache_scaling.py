# SPDX-License-Identifier: GPL-2.0-only
"""What the cache costs as a guest gets more vCPUs and more memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from pibooster.build import LinuxBuild
from pibooster.host import ptcache
from pibooster.lab import Domain, DomuConfig, Lab, LabConfig
from pibooster.target import Target
from pibooster_bench.profile import probe
from pibooster_bench.profile.counts import Counts
from pibooster_bench.profile.symbols import Function, functions_of
from pibooster_bench.profile.workloads import MEMLOAD
from pibooster_bench.results import Group, Kind, Sample, StepKey
from pibooster_bench.results.groups import GROUPS, Cache
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites.profiled import Profiler

_VCPUS = (1, 8, 32)
#: The cap then leaves 8 CPUs full lists of 64 pages, and 32 CPUs lists of about 52.
_GUEST_MB = 1024
_RESTORED_MB = (512, 5120)
#: What a restored guest has of that memory. Its memory map covers all of it.
_POPULATED_MB = 256
_TIMEOUT = 3600


def own_functions(vmlinux: Path) -> dict[str, set[str]]:
    """The code of the cache, and that of the ready lists, whatever the compiler has inlined."""
    return {
        "cache": functions_of(vmlinux, "ptcache.c", ("xen_ptcache_", "arch_recycle_page")),
        "ready": functions_of(vmlinux, "ptready.c", ("xen_ptready_",)),
    }


def _with_room(config: LabConfig, directory: Path) -> LabConfig:
    return replace(probe.with_probe(config, directory), memory_mb=config.machine_mb + _GUEST_MB)


def _counts(context: Context) -> Counts:
    return Profiler(context).take()


def _own_instructions(counts: Counts, *names: str) -> int:
    return sum(counts.instructions[Function("linux", name)] for name in names)


def _read(guest: Target, *names: str) -> int:
    return sum(int(guest.get(f"/{ptcache.SYSFS}/{name}")) for name in names)


def _install(context: Context, domain: Domain) -> str:
    path = "/tmp/memload"
    domain.put(path, context.system.compile(MEMLOAD).read_bytes(), 0o755)
    return path


def _tables(context: Context, lab: Lab, vcpus: int) -> Iterator[Sample]:
    made = [f"{level}/{name}" for level in ptcache.LEVELS for name in ("hits", "misses")]
    assert isinstance(lab.linux, LinuxBuild)
    functions = own_functions(lab.linux.vmlinux)
    with lab.start_domu(DomuConfig(vcpus=vcpus, memory_mb=_GUEST_MB, pci=())) as guest:
        command = [_install(context, guest), "tables", str(context.number("bursts"))]
        for _ in range(2):
            tables, locks = _read(guest, *made), _read(guest, "exchanges")
            guest.run(command, timeout=_TIMEOUT)
            tables, locks = _read(guest, *made) - tables, _read(guest, "exchanges") - locks
            counts = _counts(context)
            # The counts leave the warm-up out, which the files can't.
            counted = counts.calls[Function("linux", "xen_ptcache_alloc_table")]
            own = {part: _own_instructions(counts, *names) for part, names in functions.items()}
            for metric, total in (*own.items(), ("machine", counts.instructions.total())):
                yield Sample(f"vcpus-{vcpus}.{metric}", total / counted, "instructions", Kind.INSTRUCTIONS)
            yield Sample(f"vcpus-{vcpus}.pool-locks", 1000 * locks / tables, "per 1000 tables", Kind.EVENTS)


def _restore(context: Context, lab: Lab, mib: int) -> Iterator[Sample]:
    config = DomuConfig(memory_mb=_POPULATED_MB, pci=(), movable=True, xl_config=(f"maxmem = {mib}",))
    with lab.start_domu(config) as guest:
        saved = guest.save()
        counting = lab.dom0.spawn([_install(context, lab.dom0), "wait", "1"])
        counting.read_line()
        guest.restore(saved)
        counting.close_input()
        counting.wait(_TIMEOUT)
        own = _own_instructions(_counts(context), "xen_ptcache_restored")
        yield Sample(f"restore-{mib}m.hook", own, "instructions", Kind.INSTRUCTIONS)


def _run(context: Context) -> Iterator[Sample]:
    lab = context.system.lab
    assert lab
    for vcpus in _VCPUS:
        yield from _tables(context, lab, vcpus)
    for mib in _RESTORED_MB:
        yield from _restore(context, lab, mib)


def _excludes(key: StepKey) -> str | None:
    if GROUPS[key.group].cache is not Cache.ON:
        return "it measures the cache"
    return "it starts its own guests" if key.domain != "dom0" else None


SUITES = (
    Suite(
        "cache-scaling",
        "the cache's instructions and shared locks for each table with 1 to 32 vCPUs, and its restore hook",
        _run,
        groups=(Group.PATCHED,),
        platform=Platform(icount=True, adjust_lab=_with_room),
        repeats=Setting(0, 1, "boots per group"),
        settings={"bursts": Setting(32, 64, "bursts of 128 tables, made on each vCPU in turn")},
        uses=("lab",),
        excludes=_excludes,
    ),
)

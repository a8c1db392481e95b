# SPDX-License-Identifier: GPL-2.0-only
"""The time to allocate and to free a table of each level, taken inside the kernel by ptbench.c."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster_bench.results import Group, Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, needs_xen, rounds, with_instruction_twin

_MODULE = Path(__file__).with_name("ptbench.c")
#: The unexported functions that the module calls, in its order.
_FUNCTIONS = ("mm_alloc", "pgd_alloc", "pgd_free", "__pud_alloc", "__pmd_alloc", "__pte_alloc")
_PHASES = (
    *(f"{level}.alloc" for level in ("pgd", "pud", "pmd", "pte")),
    *(f"{level}.free" for level in ("pte", "pmd", "pud", "pgd")),
)
#: The order of the module's results.
METRICS = (*_PHASES, *(f"{phase}.with-xen" for phase in _PHASES))


def _addresses(context: Context) -> list[str]:
    lines = context.target.run(["grep", "-E", f" [Tt] ({'|'.join(_FUNCTIONS)})$", "/proc/kallsyms"]).stdout
    found = {name: address for address, _, name in map(str.split, lines.splitlines()) if int(address, 16)}
    if missing := [name for name in _FUNCTIONS if name not in found]:
        raise PiBoosterError(
            f"/proc/kallsyms has no address for {missing[0]}; run as root, with kernel.kptr_restrict below 2"
        )
    return [f"0x{found[name]}" for name in _FUNCTIONS]


def _alloc(context: Context) -> Iterator[Sample]:
    insmod, rmmod = context.require("insmod", "kmod"), context.require("rmmod", "kmod")
    parameters = [f"functions={','.join(_addresses(context))}", f"iterations={context.number('iterations')}"]
    module = context.put("ptbench.ko", context.system.kernel_module(_MODULE).read_bytes())
    for recorded in rounds(context):
        context.target.run([insmod, module, *parameters])
        try:
            medians = context.target.get("/sys/module/ptbench/parameters/nanoseconds").split(b",")
        finally:
            context.target.run([rmmod, "ptbench"])
        if recorded:
            for metric, median in zip(METRICS, medians, strict=True):
                yield context.duration(metric, int(median), "ns")


SUITES = with_instruction_twin(
    Suite(
        "alloc",
        "time to allocate and free a table of each level, with and without Xen's part",
        _alloc,
        groups=(Group.BASELINE, Group.OFF, Group.PRE, Group.DYN),
        load=Load.BUSY,
        settings={
            "iterations": Setting(352, 10_001, "tables of each level, timed in blocks of 32"),
            **ROUNDS,
        },
        excludes=needs_xen,
    )
)

# SPDX-License-Identifier: GPL-2.0-only
"""The profile's figures, from made-up instruction counts."""

from pathlib import Path

import pytest

from pibooster.errors import PiBoosterError, UsageError
from pibooster_bench.profile.counts import read_counts
from pibooster_bench.profile.symbols import UNKNOWN, Function, Symbols
from pibooster_bench.profile.workloads import Workload

XEN_NAMES = ("lstar_enter", "pv_hypercall", "do_mmu_update", "flush_area_local", "switch_cr3_cr4", "toggle")
LINUX_NAMES = ("kernel_clone", "copy_process", "copy_process.cold", "native_flush")
XEN = {name: 0xFFFF82D040200000 + 0x100 * i for i, name in enumerate((*XEN_NAMES, "_etext"))}
LINUX = {name: 0xFFFFFFFF81000000 + 0x100 * i for i, name in enumerate((*LINUX_NAMES, "_etext"))}
ADDRESSES = XEN | LINUX
NOP, TO_CR3, FROM_CR3, TO_CR4, INVLPG, RDTSCP = "90", "0f22df", "0f20d8", "0f22e0", "410f0138", "0f01f9"


def symbols(xen: dict[str, int] = XEN, shift: int = 0) -> Symbols:
    return Symbols([(a, name) for name, a in LINUX.items()], [(a + shift, name) for name, a in xen.items()])


def ran(function: str, count: int, code: str = NOP, offset: int = 8) -> str:
    return f"{ADDRESSES[function] + offset:x} {count} {code}"


def call(caller: str, callee: str, count: int) -> list[str]:
    distance = ADDRESSES[callee] - (ADDRESSES[caller] + 8 + 5)
    code = "e8" + distance.to_bytes(4, "little", signed=True).hex()
    return [ran(caller, count, code), ran(callee, count, offset=0)]


FORK = call("kernel_clone", "copy_process", 1)
PV_FORK = [*FORK, *call("lstar_enter", "pv_hypercall", 3)]


def test_a_multicall_is_one_hypercall_and_many_handler_runs() -> None:
    counts = read_counts([*PV_FORK, ran("do_mmu_update", 40, offset=0), ran("do_mmu_update", 99)], symbols())
    assert counts.events()["hypercalls"] == 3
    assert counts.handlers() == {"mmu_update": 40}


def test_layers_add_up_over_dumps_and_cold_parts_are_not_calls() -> None:
    counts = read_counts([*PV_FORK, "user 5", ran("copy_process.cold", 7, offset=0), "user 6"], symbols())
    function = Function("linux", "copy_process")
    assert [counts.layer(layer) for layer in ("xen", "linux", "user")] == [6, 9, 11]
    assert (counts.instructions[function], counts.calls[function]) == (8, 1)
    assert counts.callers[function] == {Function("linux", "kernel_clone"): 1}


def test_tlb_flushes_under_xen_leave_out_mode_switches_and_trapped_attempts() -> None:
    lines = [
        *(ran("flush_area_local", n, code) for n, code in ((10, TO_CR4), (2, TO_CR3), (50, FROM_CR3))),
        ran("flush_area_local", 4, INVLPG),
        ran("flush_area_local", 50, RDTSCP),
        ran("switch_cr3_cr4", 1, offset=0),
        ran("switch_cr3_cr4", 1, TO_CR3),
        ran("toggle", 20, TO_CR3),
        ran("native_flush", 50, TO_CR3),
    ]
    events = read_counts(PV_FORK + lines, symbols()).events()
    assert (events["tlb_flushes"], events["tlb_page_flushes"], events["cr3_writes"]) == (8, 4, 23)


def test_native_tlb_flushes() -> None:
    lines = [*FORK, ran("native_flush", 3, TO_CR3), ran("native_flush", 2, TO_CR4)]
    assert read_counts(lines, symbols({})).events()["tlb_flushes"] == 4


def test_code_outside_the_image_has_no_name() -> None:
    assert symbols().resolve(XEN["_etext"] + 1) == (Function("xen", UNKNOWN), False)


def test_symbols_of_another_build_are_refused() -> None:
    with pytest.raises(PiBoosterError, match="xen-syms does not belong"):
        read_counts(PV_FORK, symbols(shift=-16))


def test_a_file_without_symbols_is_refused() -> None:
    with pytest.raises(PiBoosterError, match="has no symbols"):
        Symbols.load(Path(__file__), None)


def test_workload_names() -> None:
    assert Workload.parse("dirty640:3") == Workload("dirty", 3, 640)
    assert Workload.parse("exec:7").name == "exec"


@pytest.mark.parametrize("text", ["", "dirty", "dirty0", "exit64", "exit:0", "exit:", "dense99999"])
def test_bad_workloads_are_refused(text: str) -> None:
    with pytest.raises(UsageError, match="unknown workload"):
        Workload.parse(text)

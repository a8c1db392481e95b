# SPDX-License-Identifier: GPL-2.0-only
"""The profile's figures, from made-up instruction counts."""

from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster.errors import PiBoosterError, UsageError
from pibooster.lab import LabConfig
from pibooster_bench.profile.counts import read_counts
from pibooster_bench.profile.probe import with_probe
from pibooster_bench.profile.symbols import UNKNOWN, Function, Symbols
from pibooster_bench.profile.workloads import Workload

XEN_NAMES = ("lstar_enter", "pv_hypercall", "do_mmu_update", "flush_area_local", "switch_cr3_cr4", "toggle")
XEN_NAMES += ("handle_exception", "do_page_fault", "common_interrupt", "svm_vmexit_handler", "entry_int80")
XEN_NAMES += ("invalidate_interrupt",)
LINUX_NAMES = ("kernel_clone", "copy_process", "copy_process.cold", "native_flush", "flush_tlb_func")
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


def entered(**calls: int) -> list[str]:
    return [ran(name, count, offset=0) for name, count in calls.items()]


def test_each_entry_into_xen_has_one_kind() -> None:
    lines = entered(lstar_enter=10, entry_int80=1, handle_exception=25, do_page_fault=20, common_interrupt=2)
    counts = read_counts(PV_FORK + lines, symbols())
    kinds = {"hypercalls": 3, "system_calls": 8, "faults": 20, "traps": 5, "interrupts": 2, "vm_exits": 0}
    assert (counts.entries(), counts.events()["xen_entries"]) == (kinds, 38)


def test_a_pvh_domain_flushes_for_itself_and_an_interrupt_is_one_entry() -> None:
    lines = [*FORK, *entered(svm_vmexit_handler=4, common_interrupt=3, switch_cr3_cr4=1)]
    lines += [ran("native_flush", 6, TO_CR3), ran("native_flush", 7, INVLPG)]
    events = read_counts(lines, symbols(), translated=True).events()
    assert (events["xen_entries"], events["tlb_flushes"], events["tlb_page_flushes"]) == (4, 7, 7)


def test_shootdowns_are_those_that_another_cpu_received() -> None:
    tally = "65ff0500000000"
    native = [
        *FORK,
        *entered(flush_tlb_func=9),
        ran("flush_tlb_func", 2, tally),
        ran("native_flush", 50, tally),
    ]
    assert read_counts(native, symbols({})).events()["tlb_shootdowns"] == 2
    pv = PV_FORK + entered(invalidate_interrupt=5, flush_area_local=30)
    assert read_counts(pv, symbols()).events()["tlb_shootdowns"] == 5


def test_cpus_in_parallel_would_lose_counts_and_are_refused(tmp_path: Path) -> None:
    with pytest.raises(PiBoosterError, match="take turns"):
        with_probe(LabConfig(cpus=2), tmp_path)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--copy", "x"], "name it with --command"),
        (["--command", " "], "is empty"),
        (["exit", "--command", "true"], "either workloads or"),
        (["--totals", "--cpus", "2"], "--totals reads the clock"),
        (["--totals", "--dom0-type", "pvh"], "--totals reads the clock"),
        (["--dom0-type", "pvh", "--iommu", "vtd"], "--iommu amd"),
    ],
)
def test_bad_usage_boots_nothing(
    capsys: pytest.CaptureFixture[str], arguments: list[str], message: str
) -> None:
    assert main(["bench", "profile", *arguments]) == 2
    assert message in capsys.readouterr().err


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

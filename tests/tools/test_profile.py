# SPDX-License-Identifier: GPL-2.0-only
"""The profile must agree with what is known by other means, and show each switch taking effect."""

import json
from pathlib import Path
from typing import Any

import pytest

from pibooster import build
from pibooster.cli import main
from pibooster.lab import LabConfig
from pibooster_bench.profile import probe
from pibooster_bench.profile.command import CountedCommand
from pibooster_bench.profile.symbols import Symbols
from pibooster_bench.profile.workloads import RANGE_OPERATIONS
from pibooster_bench.suites.micro.cache_scaling import own_functions

#: The pages of a 16 MiB workload.
PAGES = 4096
#: The most hypercalls and emulated page-table writes for one operation, with a fixed layout.
#: Each is today's count and a margin for timer ticks. Lower it when the count falls.
BUDGETS = {"exit": (55, 1), "exec": (240, 3), "dirty16": (75, 1)}


def profiles(capsys: pytest.CaptureFixture[str], *arguments: str) -> Any:
    assert main(["bench", "profile", "--json", *arguments]) == 0
    return json.loads(capsys.readouterr().out)


def profile(capsys: pytest.CaptureFixture[str], *arguments: str) -> Any:
    return profiles(capsys, "dirty16", *arguments)[0]


def over_budget(capsys: pytest.CaptureFixture[str], *arguments: str) -> dict[str, tuple[float, float]]:
    results = profiles(capsys, *BUDGETS, "--linux-arg=norandmaps", *arguments)
    over = {}
    for (name, (hypercalls, writes)), result in zip(BUDGETS.items(), results, strict=True):
        found = result["events"]["hypercalls"], result["events"]["emulated_pt_writes"]
        if found[0] > hypercalls or found[1] > writes:
            over[name] = found
    return over


def test_a_fork_makes_no_more_hypercalls_or_emulated_writes_than_it_did(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    assert over_budget(capsys, f"--xen-release={xen_release}") == {}


def test_the_caches_own_instructions_include_what_it_lends() -> None:
    own = own_functions(build.linux("patched").vmlinux)
    assert own["cache"] >= {"xen_ptcache_lend", "xen_ptcache_hand_out", "arch_recycle_page", "take"}
    assert own["ready"] >= {"xen_ptready_alloc", "fill"}
    # The profile knows functions by name, so none may be in both. fs/exec.c has a count() too.
    assert not own["cache"] & own["ready"]
    assert not (own["cache"] | own["ready"]) & {"count", "xen_mc_flush", "reuse_recycled_page"}


def new_table_flushes(capsys: pytest.CaptureFixture[str], *arguments: str) -> list[float]:
    return [one["events"]["tlb_flushes"] for one in profiles(capsys, "exec", "spawn", *arguments)]


@pytest.mark.slow
def test_a_new_process_flushes_the_cpus_tlb_seldom(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    """Either half's part is needed for that."""
    release = f"--xen-release={xen_release}"
    after_fork, spawned = new_table_flushes(capsys, release)
    assert after_fork <= 14 and spawned <= 11
    for control in ("--xen-arg=pv-linear-flush=yes", "--linux-arg=xen_ptready.enabled=0"):
        after_fork, spawned = new_table_flushes(capsys, release, control)
        assert after_fork > 14 and spawned > 11, control


@pytest.mark.slow
def test_a_command_is_profiled(capsys: pytest.CaptureFixture[str], xen_release: str) -> None:
    (result,) = profiles(
        capsys, f"--xen-release={xen_release}", "--command=for i in $(seq 50); do /bin/true; done"
    )
    assert 50 * 0.5e6 < result["instructions"] < 50 * 5e6
    assert result["events"]["tlb_flushes"] > 50


@pytest.mark.slow
def test_every_budget_is_exceeded_without_the_fast_paths(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    over = over_budget(capsys, "--linux-arg=xen_pv_fastpath=off", f"--xen-release={xen_release}")
    assert over.keys() == BUDGETS.keys()


def test_stock_counts_match_the_clock_and_the_heap(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    """Stock Linux write-protects each page of the heap with one trapping instruction."""
    result = profile(capsys, "--xen=stock", "--linux=stock", f"--xen-release={xen_release}")
    assert sum(result["layers"].values()) == pytest.approx(result["instructions"], rel=0.02)
    assert PAGES <= result["events"]["emulated_pt_writes"] < PAGES + 50
    assert 0 < result["events"]["tlb_flushes"] < result["events"]["hypercalls"]


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["on", "off"])
def test_linux_switch_decides_whether_fork_traps(
    capsys: pytest.CaptureFixture[str], xen_release: str, switch: str
) -> None:
    result = profile(capsys, f"--linux-arg=xen_pv_fastpath={switch}", f"--xen-release={xen_release}")
    traps = result["events"]["emulated_pt_writes"]
    assert traps < 50 if switch == "on" else traps >= PAGES


@pytest.mark.slow
def test_a_stock_kernel_takes_no_more_instructions_than_on_stock_xen(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    """Its large fork is nearly all updates of tables that aren't pinned yet.

    Some rows gain only 1 to 3 %, so each runs long enough to outweigh the kernel's background work.
    """
    ranges = (f"{name}8:10" for name in RANGE_OPERATIONS if name != "dontneed")  # It has the next test.
    calls = ("switch:2000", "pipe:2000", "syscall:50000")
    workloads = ("exit", "exec", "sh", "spawn", "dirty16", "dense16", *ranges, *calls)
    common = ("--totals", "--linux=stock", "--linux-arg=norandmaps", f"--xen-release={xen_release}")
    stock, ours = (profiles(capsys, *workloads, *common, f"--xen={xen}") for xen in ("stock", "patched"))

    pairs = zip(workloads, stock, ours, strict=True)
    ratios = {name: new["instructions"] / old["instructions"] for name, old, new in pairs}
    assert {name: ratio for name, ratio in ratios.items() if ratio > 1} == {}


@pytest.mark.slow
def test_an_emulated_write_takes_no_more_instructions_than_on_stock_xen(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    """A stock kernel's MADV_DONTNEED is one for each page, and the series saves nothing there.

    A timer tick would decide between the totals, so this leaves out what runs less than once a page.
    """

    def for_each_page(xen: str) -> float:
        (result,) = profiles(capsys, "dontneed16", "--linux=stock", f"--xen-release={xen_release}", xen)
        assert result["events"]["emulated_pt_writes"] == PAGES
        in_xen = [each["instructions"] for each in result["functions"] if each["name"].startswith("xen:")]
        return sum(count for count in in_xen if count >= PAGES) / PAGES

    assert 1000 < for_each_page("--xen=patched") < for_each_page("--xen=stock") + 1


@pytest.mark.slow
def test_stock_first_touches_fault_and_keep_what_they_touch(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    workloads = ("touch8", "readwrite8", "sparse8", "syscall")
    *touches, call = profiles(
        capsys, *workloads, "--xen=stock", "--linux=stock", f"--xen-release={xen_release}"
    )
    assert [each["resident_kib"] for each in touches] == [8192, 8192, 1024]
    # Replacing the zero page's entry takes a third fault, which Xen handles by itself.
    assert [each["entries"]["faults"] for each in touches] == pytest.approx([2048, 6144, 256], abs=10)
    # One entry goes to the kernel, and its iret comes back.
    assert (call["entries"]["system_calls"], call["events"]["xen_entries"]) == pytest.approx((1, 2), abs=0.02)
    assert call["events"]["tlb_shootdowns"] == 0


@pytest.mark.slow
def test_a_pvh_domain_takes_its_page_faults_without_xen(
    capsys: pytest.CaptureFixture[str], xen_release: str
) -> None:
    software = ("--xen=stock", "--linux=stock", f"--xen-release={xen_release}")
    [result] = profiles(capsys, "touch8", "--dom0-type=pvh", *software)
    assert result["events"]["page_faults"] >= 2048
    assert result["events"]["xen_entries"] < 30  # a few for each timer tick
    assert result["layers"]["xen"] < 0.02 * result["instructions"]


@pytest.mark.slow
def test_native_shootdowns_are_those_that_linux_counts(tmp_path: Path, boot: Any) -> None:
    config = probe.with_probe(LabConfig(xen="none", linux="stock", cpus=2, icount=True), tmp_path)
    lab = boot(
        xen="none",
        linux="stock",
        cpus=2,
        icount=True,
        qemu_args=config.qemu_args,
        linux_args=config.linux_args,
    )
    # One thread unmaps while another spins on the other CPU.
    script = """
import mmap, os, threading, zlib
def shootdowns():
    return sum(map(int, next(line for line in open("/proc/interrupts") if "TLB:" in line).split()[1:3]))
def spin():
    os.sched_setaffinity(0, {1})
    while True:
        zlib.crc32(bytes(1 << 24))
os.sched_setaffinity(0, {0})
before = shootdowns()
threading.Thread(target=spin, daemon=True).start()
for _ in range(300):
    with mmap.mmap(-1, 4096) as page:
        page[0] = 1
print(shootdowns() - before, flush=True)
os._exit(0)
"""
    own = int(lab.dom0.run(CountedCommand(lab.dom0, "/tmp").argv(["python3", "-c", script])).stdout)
    counts = probe.take_counts(tmp_path, Symbols.load(lab.linux.vmlinux, None))
    assert own > 20
    assert own <= counts.events()["tlb_shootdowns"] <= own + 10

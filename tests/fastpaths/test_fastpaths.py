# SPDX-License-Identifier: GPL-2.0-only
"""The fast paths skip, batch and defer page-table work. None of that may show in what a process sees,
or in what Xen accepts. Each program in guest/ says what it puts at risk.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import pytest

from pibooster.lab import DomuConfig, Lab

from tests.fastpaths import distro, programs, pvkernel, runs
from tests.fastpaths.programs import (
    BRIEFLY,
    LEVELS,
    WORK,
    check,
    install,
    lost_writes,
    range_call_support,
    separate_flushes,
    spare_frames,
    swap,
)
from tests.support.frametest import Guest
from tests.support.life import LINUX, PATIENCE, Subject
from tests.support.life_events import SUSPEND_WARNING
from tests.support.waiting import wait_until

Boot = Callable[..., Lab]

CLEAN_MEMORY = ("lazyfree", "swapcache")


@pytest.fixture(
    scope="class", params=["patched", *(pytest.param(x, marks=pytest.mark.slow) for x in ("debug", "distro"))]
)
def lab(class_boot: Boot, request: pytest.FixtureRequest) -> Lab:
    """The debug Xen, or the distro kernel on XFS, in the slow tests."""
    if request.param == "distro":
        lab = class_boot(linux="distro", cpus=2, linux_args=distro.LINUX_ARGS)
        distro.prepare(lab.dom0)
    else:
        lab = class_boot(xen=request.param, linux=LINUX, cpus=2)
    install(lab.dom0)
    return lab


@pytest.fixture(scope="class")
def guest(lab: Lab) -> Guest:
    if lab.config.linux != "patched":
        pytest.skip("the test module is built for the patched kernel")
    return Guest.dom0(lab)


class TestFastPaths:
    """These share one boot."""

    def test_threads_lose_no_write_while_their_process_forks(self, lab: Lab) -> None:
        check(lab.dom0, "threads 6")

    @pytest.mark.parametrize("memory", CLEAN_MEMORY)
    def test_a_child_keeps_the_writes_to_clean_pages_that_it_saw(self, lab: Lab, memory: str) -> None:
        assert lost_writes(lab.dom0, memory, 6) == 0

    def test_copy_on_write_keeps_parent_and_child_apart(self, lab: Lab) -> None:
        check(lab.dom0, "cow 8")

    def test_copy_on_write_leaves_no_stale_tlb_entry(self, lab: Lab) -> None:
        check(lab.dom0, "stale 2")

    def test_copy_on_write_flushes_secondary_tlbs_in_a_step_of_its_own(self, lab: Lab) -> None:
        assert separate_flushes(lab.dom0, "without") < 10
        assert separate_flushes(lab.dom0, "with") >= 100

    def test_threads_keep_their_segment_bases(self, lab: Lab) -> None:
        check(lab.dom0, "segments 200")

    @pytest.mark.parametrize("operation", ["fork", "mprotect", "mremap"])
    @pytest.mark.parametrize("memory", ["lazyfree", "accessed"])
    def test_private_memory_keeps_its_accessed_and_dirty_bits(
        self, lab: Lab, memory: str, operation: str
    ) -> None:
        check(lab.dom0, f"bits {memory} {operation} 12")

    @pytest.mark.parametrize("operation", ["fork", "mprotect", "mremap", "munmap", "zap"])
    @pytest.mark.parametrize("memory", ["shmem", "file"])
    def test_writes_to_a_shared_mapping_reach_its_file(self, lab: Lab, memory: str, operation: str) -> None:
        check(lab.dom0, f"bits {memory} {operation} {6 if memory == 'shmem' else 2}")

    @pytest.mark.parametrize("operation", ["zap", "mremap"])
    def test_pages_that_have_gone_leave_no_stale_tlb_entry(self, lab: Lab, operation: str) -> None:
        check(lab.dom0, f"gone {operation} 30")

    def test_moving_and_dropping_reach_every_kind_of_entry(self, lab: Lab) -> None:
        with swap(lab.dom0):
            check(lab.dom0, "holes 6")

    def test_dropping_frees_empty_tables_and_none_with_live_entries(self, lab: Lab) -> None:
        if not programs.frees_empty_tables(lab.dom0):
            pytest.skip("this Linux frees no table when its pages are dropped")
        with swap(lab.dom0):
            check(lab.dom0, "reclaim 4")

    def test_pinned_pages_stay_with_the_parent(self, lab: Lab) -> None:
        check(lab.dom0, "pinned 100")

    def test_soft_dirty_tracking_misses_no_page_after_a_fork(self, lab: Lab) -> None:
        check(lab.dom0, "tracked 8")

    def test_fault_around_maps_the_right_pages(self, lab: Lab) -> None:
        check(lab.dom0, "faultaround 16")

    @pytest.mark.parametrize("layout", ["sparse 4", "dense 1"])
    def test_many_tables_survive_a_fork(self, lab: Lab, layout: str) -> None:
        check(lab.dom0, f"tables {layout}")

    @pytest.mark.parametrize("command", [*runs.REUSE, *runs.POPULATE, *runs.PROTECT])
    def test_a_run_of_pages_behaves_as_on_stock(self, lab: Lab, command: str) -> None:
        check(lab.dom0, command)

    def test_pages_ahead_survive_being_paged_out(self, lab: Lab) -> None:
        with swap(lab.dom0):
            for command in runs.PAGED_OUT:
                check(lab.dom0, command)

    @pytest.mark.parametrize("limit", ["memory.max", pytest.param("memory.high", marks=pytest.mark.slow)])
    def test_pages_ahead_never_fill_a_cgroup(self, lab: Lab, limit: str) -> None:
        runs.a_nearly_full_cgroup_is_left_in_peace(Subject(lab, lab.dom0), limit)

    @pytest.mark.slow
    def test_nothing_is_populated_when_memory_is_short(self, lab: Lab) -> None:
        runs.nothing_is_populated_when_memory_is_short(Subject(lab, lab.dom0))

    @pytest.mark.parametrize("switch", runs.STOCK_FAULTS)
    def test_a_switch_brings_back_its_own_faults(self, lab: Lab, switch: str) -> None:
        with runs.switched_off(lab.dom0, switch):
            for other in runs.STOCK_FAULTS:
                runs.assert_faults(lab.dom0, other, saved=other != switch)

    def test_sparse_writes_after_a_fork_fault_as_on_stock(self, lab: Lab) -> None:
        assert runs.faults(lab.dom0, "reuse count-sparse") >= runs.PAGES // 2

    @pytest.mark.slow
    def test_mprotect_takes_write_access_away_in_one_step(self, lab: Lab) -> None:
        assert runs.queued_by_mprotect(lab.dom0) < runs.STOCK_QUEUED_BYTES / 8

    def test_xen_skips_only_the_flush_for_an_absent_entry(self, lab: Lab) -> None:
        """The same kernel counts references to shared L3 tables, and reads the user's GS base."""
        answers = pvkernel.run_upper(lab)
        assert pvkernel.wrong_upper_answers(answers) == {}
        assert pvkernel.unflushed_levels(answers) == sorted(2 * pvkernel.UPPER_LEVELS)

    @pytest.mark.parametrize("level", LEVELS)
    def test_validation_skips_no_entry(self, guest: Guest, level: int) -> None:
        programs.validation_skips_no_entry(guest, level)

    @pytest.mark.parametrize("stride", [pytest.param(1, id="dense"), pytest.param(19, id="sparse")])
    @pytest.mark.parametrize("level", LEVELS[1:])
    def test_preempted_validation_resumes_where_it_was(self, guest: Guest, level: int, stride: int) -> None:
        """The program ends only once it has seen Xen preempt it. An L1 table is done in one go."""
        with guest.checked_for_leaks():
            check(guest.lab.dom0, f"validate {spare_frames(guest)} preempted {level} {stride}")

    def test_write_protecting_keeps_to_its_range_and_refuses_bad_ones(self, guest: Guest) -> None:
        programs.write_protecting_keeps_to_its_range_and_refuses_bad_ones(guest)

    @pytest.mark.parametrize("call", ["take", "move", "move-race"])
    def test_a_range_call_keeps_references_right_and_refuses_bad_input(self, guest: Guest, call: str) -> None:
        programs.a_range_call_keeps_references_right_and_refuses_bad_input(guest, call)

    def test_a_run_of_updates_stops_at_a_forbidden_one(self, guest: Guest) -> None:
        programs.a_run_of_updates_stops_at_a_forbidden_one(guest)


@pytest.mark.parametrize(
    ("settings", "answer"),
    [
        pytest.param({"xen": "stock"}, "ENOSYS", id="stock-xen"),
        pytest.param({"xen_args": ("pv-fastpath=no",)}, "EOPNOTSUPP", id="xen-off", marks=pytest.mark.slow),
        pytest.param({"linux_args": ("xen_pv_fastpath=off",)}, "OK", id="linux-off", marks=pytest.mark.slow),
        pytest.param({"dom0_iommu": "relaxed"}, "OK", id="relaxed", marks=pytest.mark.slow),
        pytest.param({"mitigations": True}, "OK", id="mitigations", marks=pytest.mark.slow),
    ],
)
def test_other_configurations_are_correct_too(boot: Boot, settings: dict[str, Any], answer: str) -> None:
    dom0 = install(boot(linux=LINUX, cpus=2, **settings).dom0)
    assert range_call_support(dom0) == {answer}
    # Without its fast paths, Linux has stock's own race.
    as_stock = "xen_pv_fastpath=off" in settings.get("linux_args", ())
    assert lost_writes(dom0, "lazyfree", 4) <= (4 if as_stock else 0)
    for command in BRIEFLY:
        check(dom0, command)


@pytest.mark.slow
def test_fork_loses_no_more_writes_than_on_stock(boot: Boot, record_property) -> None:
    """Stock loses the page that fork has in hand when the writer passes it, so at most one a fork."""
    lost = {}
    for variant, linux in (("stock", "stock"), ("patched", LINUX)):
        lab = boot(xen=variant, linux=linux, cpus=2)
        lost[variant] = [lost_writes(install(lab.dom0), memory, 20) for memory in CLEAN_MEMORY]
        lab.close()
    record_property("lost", lost)
    assert all(ours <= theirs for ours, theirs in zip(lost["patched"], lost["stock"], strict=True)), lost


@pytest.mark.slow
def test_xen_is_not_given_a_cpu_mask_that_is_too_small(boot: Boot) -> None:
    """The lab's kernel has one word of mask, and Xen reads two for this guest."""
    config = DomuConfig(pci=(), vcpus=2, xl_config=("maxvcpus = 65",), linux_args=("maxcpus=2",))
    domu = install(boot(linux=LINUX, cpus=2).start_domu(config))
    assert separate_flushes(domu, "without") >= 100
    check(domu, "stale 2")


@pytest.mark.slow
@pytest.mark.parametrize("level", LEVELS)
def test_l1tf_check_finds_an_entry_among_empty_ones(boot: Boot, level: int) -> None:
    """Xen shadows or kills a domain at its first such entry, so each level takes a boot of its own.

    L1TF is Intel's. The AMD machine's memory map leaves no address that Xen would call safe.
    """
    lab = boot(iommu="vtd", xen_args=("pv-l1tf=dom0",), cpus=2)
    frames = spare_frames(Guest.dom0(lab))
    lab.expect("domain_crash")
    assert "L1TF-vulnerable" not in lab.xen_log()
    install(lab.dom0).start(f"{WORK}/validate {frames} l1tf {level}")
    wait_until("Xen reports the entry", lambda: f"L1TF-vulnerable L{level}e" in lab.xen_log())


@pytest.mark.slow
def test_suspend_among_forks(boot: Boot) -> None:
    """Suspending pins every table and translates every entry, whatever a fork had in hand."""
    lab = boot(linux=LINUX, cpus=2)
    lab.expect(SUSPEND_WARNING)
    domu = lab.start_domu(DomuConfig(pci=(), vcpus=2, memory_mb=192))
    install(domu)
    jobs = [
        domu.start(f"cd {WORK}; until [ -e stop ]; do ./{command} || exit; echo; done")
        for command in ("cow 1", "tables sparse 1", "tables dense 1")
    ]

    def all_make_progress() -> None:
        seen = [(job, job.output()) for job in jobs]
        wait_until(
            "each program ends", lambda: all(job.output() != old or not job.running() for job, old in seen)
        )

    for _ in range(2):
        all_make_progress()
        domu.save()
        domu.restore()
    all_make_progress()
    domu.put(f"{WORK}/stop", b"")
    for job in jobs:
        result = job.wait(PATIENCE)
        assert result.status == 0, result.tail()

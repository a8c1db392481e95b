# SPDX-License-Identifier: GPL-2.0-only
"""The fast paths beside what distributions compile in. test_fastpaths.py runs its programs there too."""

from dataclasses import replace

import pytest

from pibooster import build
from pibooster.lab import DomuConfig, Lab, guest_program

from tests.fastpaths import distro
from tests.fastpaths.programs import BRIEFLY, SOURCES, WORK, check, install, swap
from tests.support.life import PATIENCE
from tests.support.life_events import SUSPEND_WARNING
from tests.support.selftests import DISTRO_SELFTESTS, Selftest, passed_cases
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow
#: The programs whose addresses fit 32 bits.
SMALL = ("threads 2", "cow 2", "pinned 20", "tracked 4")
DURING_MIGRATION = (*BRIEFLY, "pinned 10", "gone zap 2", "gone mremap 2", "stale 1")
GUEST = DomuConfig(linux="distro", pci=(), vcpus=2, memory_mb=256, linux_args=distro.LINUX_ARGS)


def start(boot, *linux_args: str) -> Lab:
    lab = boot(linux="distro", cpus=2, linux_args=(*distro.LINUX_ARGS, *linux_args))
    install(distro.prepare(lab.dom0))
    return lab


def run_selftest(lab: Lab, selftest: Selftest) -> set[str]:
    lab.dom0.put(f"{WORK}/selftest", selftest.build(build.linux("distro")).read_bytes(), 0o755)
    command = f"cd {WORK} && exec ./selftest {' '.join(selftest.args)}"
    result = lab.dom0.run(command, check=False, timeout=3 * PATIENCE)
    # Linux 7.3's test of KSM leaves the scanner off, and the tests that share this machine need it.
    lab.dom0.put("/sys/kernel/mm/ksm/run", b"1")
    return passed_cases(result)


@pytest.fixture(scope="class")
def yardstick(class_boot, request: pytest.FixtureRequest) -> dict[Selftest, set[str]]:
    """What passes of each selected selftest when the same kernel takes stock's paths."""
    items = [item for item in request.session.items if item.cls is request.cls]
    chosen = [item.callspec.params["selftest"] for item in items if "selftest" in item.fixturenames]
    lab = start(class_boot, "xen_pv_fastpath=off", "xen_ptcache=off")
    passed = {selftest: run_selftest(lab, selftest) for selftest in chosen}
    lab.close()
    return passed


@pytest.fixture(scope="class")
def lab(class_boot) -> Lab:
    return start(class_boot)


class TestDom0:
    @pytest.mark.parametrize("selftest", DISTRO_SELFTESTS, ids=str)
    def test_selftest(self, yardstick, lab: Lab, selftest: Selftest) -> None:
        print(f"{len(yardstick[selftest])} pass without the fast paths")
        assert yardstick[selftest]
        assert yardstick[selftest] - run_selftest(lab, selftest) == set()

    @pytest.mark.parametrize("command", ["faultaround 16", "cow 4", "bits file zap 2", "bits file mremap 2"])
    def test_large_folios(self, lab: Lab, command: str) -> None:
        with distro.using_large_folios(lab.dom0):
            check(lab.dom0, command)

    @pytest.mark.parametrize("case", ["fork", "zero"])
    def test_runs_of_writes_among_merged_pages(self, lab: Lab, case: str) -> None:
        lab.dom0.put("/sys/kernel/mm/ksm/use_zero_pages", b"1")
        try:
            check(lab.dom0, f"merged {case} 3")
        finally:
            lab.dom0.put("/sys/kernel/mm/ksm/use_zero_pages", b"0")

    @pytest.mark.parametrize("command", SMALL)
    def test_32_bit_programs(self, lab: Lab, command: str) -> None:
        name = command.split()[0]
        program = guest_program(SOURCES / f"fastpath_{name}.c", "-m32", "-static", "-s", "-pthread", "-w")
        lab.dom0.put(f"{WORK}/small-{name}", program.read_bytes(), 0o755)
        check(lab.dom0, f"small-{command}")


def test_fork_with_pages_that_a_device_holds(boot) -> None:
    lab = start(boot)
    lab.dom0.put("/tmp/test_hmm.ko", (build.linux("distro").tree / "lib/test_hmm.ko").read_bytes())
    lab.dom0.run(["insmod", "/tmp/test_hmm.ko"])
    check(lab.dom0, "queued exclusive 4")


def test_fork_that_allocates_from_kfence(boot) -> None:
    """A false report of a use after free would be in the log."""
    lab = start(boot, "kfence.sample_interval=10")
    lab.dom0.put("/sys/module/kfence/parameters/burst", b"1000000")
    with swap(lab.dom0):
        check(lab.dom0, "queued swapped 10")


def test_the_programs_during_a_live_migration(boot) -> None:
    """Xen shadows the guest's tables meanwhile, and declines to take or move entries."""
    lab = boot(cpus=2)
    lab.expect(SUSPEND_WARNING)
    domu = install(distro.prepare(lab.start_domu(GUEST)))
    jobs = [
        domu.start(f"cd {WORK}; until [ -e stop ]; do {' && ./'.join(('true', *half))} || exit; echo; done")
        for half in (DURING_MIGRATION[::2], DURING_MIGRATION[1::2])
    ]

    def all_make_progress() -> None:
        seen = [(job, job.output()) for job in jobs]
        wait_until(
            "each program ends",
            lambda: all(job.output() != old or not job.running() for job, old in seen),
            3 * PATIENCE,
        )

    for _ in range(2):
        domu.migrate()
        all_make_progress()
    domu.put(f"{WORK}/stop", b"")
    for job in jobs:
        result = job.wait(PATIENCE)
        assert result.status == 0, result.tail()


@pytest.mark.parametrize("name", ["cow", "soft-dirty"])
def test_a_selftest_during_a_live_migration(boot, name: str) -> None:
    lab = boot(cpus=2)
    lab.expect(SUSPEND_WARNING)
    domu = install(distro.prepare(lab.start_domu(GUEST)))
    (selftest,) = (one for one in DISTRO_SELFTESTS if one.name == name)
    domu.put(f"{WORK}/selftest", selftest.build(build.linux("distro")).read_bytes(), 0o755)
    before = passed_cases(domu.run(f"cd {WORK} && ./selftest", check=False, timeout=3 * PATIENCE))
    loop = domu.start(f"cd {WORK}; until [ -e stop ]; do ./selftest; echo END; done")
    domu.migrate()
    domu.put(f"{WORK}/stop", b"")
    result = loop.wait(3 * PATIENCE)
    rounds = [passed_cases(replace(result, stdout=one)) for one in result.stdout.split("END\n")[:-1]]
    assert len(before) > 1 and rounds
    assert [before - one for one in rounds if before - one] == []

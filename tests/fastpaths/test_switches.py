# SPDX-License-Identifier: GPL-2.0-only
"""Each path that works ahead can be switched off at boot, and Xen's shortcuts answer as stock does.

test_fastpaths.py has the default settings, and the switches in sysfs.
"""

import pytest

from pibooster.lab import DomuConfig, Lab

from tests.fastpaths import pvkernel, runs
from tests.fastpaths.programs import check, install, swap
from tests.support.frametest import SYSFS
from tests.support.life import LINUX

pytestmark = pytest.mark.slow

EACH_OFF = ("fault_ahead.reuse=0", "fault_ahead.populate=0", "xen_ptready.enabled=0")


def assert_nothing_is_done_ahead(domain) -> None:
    for switch in runs.STOCK_FAULTS:
        runs.assert_faults(domain, switch, saved=False)
        assert int(domain.get(f"{SYSFS}/ready_pages")) == 0


@pytest.fixture(scope="class")
def lab(class_boot) -> Lab:
    lab = class_boot(linux=LINUX, cpus=2, linux_args=("xen_pv_fastpath=off",))
    install(lab.dom0)
    return lab


class TestLinuxWithoutFastPaths:
    def test_it_takes_stocks_paths(self, lab: Lab) -> None:
        assert_nothing_is_done_ahead(lab.dom0)
        assert runs.queued_by_mprotect(lab.dom0) >= runs.STOCK_QUEUED_BYTES

    def test_the_programs_ask_only_for_what_those_do(self, lab: Lab) -> None:
        """So the resident sizes that they insist on are stock's."""
        for command in (*runs.REUSE, *runs.POPULATE, *runs.PROTECT):
            check(lab.dom0, command)
        with swap(lab.dom0):
            for command in runs.PAGED_OUT:
                check(lab.dom0, command)

    def test_each_path_has_a_boot_parameter(self, lab: Lab) -> None:
        domu = lab.start_domu(DomuConfig(pci=(), memory_mb=128, linux_args=EACH_OFF))
        assert_nothing_is_done_ahead(install(domu))


@pytest.mark.parametrize(
    "settings",
    [
        pytest.param({"xen": "stock"}, id="stock"),
        pytest.param({"xen_args": ("pv-fastpath=no",)}, id="no-fastpath"),
        pytest.param({"xen_args": ("pv-linear-flush=yes",)}, id="linear-flush"),
    ],
)
def test_xen_without_the_shortcut_always_flushes(boot, settings) -> None:
    answers = pvkernel.run_upper(boot(**pvkernel.MACHINE, **settings))
    assert pvkernel.wrong_upper_answers(answers) == {}
    assert pvkernel.unflushed_levels(answers) == []


def test_with_xpti_a_new_root_entry_reaches_the_other_vcpu(boot) -> None:
    lab = boot(**pvkernel.MACHINE, xen_args=(pvkernel.XPTI,))
    assert "DomU enabled" in next(line for line in lab.xen_log().splitlines() if "XPTI" in line)
    assert pvkernel.wrong_upper_answers(pvkernel.run_upper(lab)) == {}

# SPDX-License-Identifier: GPL-2.0-only
"""Either half can be upgraded from 0.1.0 first, and the cache works in between."""

import pytest

from pibooster.lab import DOM0_ADDRESS, DomuConfig

from tests.fastpaths import programs
from tests.support import first_release, traffic
from tests.support import life_events as events
from tests.support.life import MACHINE, Subject, busy

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return first_release.unpack(tmp_path_factory.mktemp("first"))


def exercise(lab, commands):
    dom0 = Subject(lab, lab.dom0)
    with busy(dom0) as load:
        load.assert_saving()
        dom0.fill_cache(512)
        events.toggle(dom0, 3)
        load.assert_saving()
    programs.install(lab.dom0)
    for command in commands:
        programs.check(lab.dom0, command)
    traffic.serve(traffic.install(lab.dom0))
    traffic.send(traffic.install(lab.start_domu(DomuConfig(linux="stock", pci=()))), DOM0_ADDRESS, 4)


def test_todays_kernel_on_the_first_xen(boot, code, xen_release):
    lab = boot(**MACHINE, xen=first_release.xen(code, xen_release), dom0_memory_mb=384)
    exercise(lab, (*programs.BRIEFLY, "clean lazyfree 4"))
    assert programs.range_call_support(lab.dom0) == {"OK", "ENOSYS"}


def test_the_first_kernel_on_todays_xen(boot, code):
    """Its fast paths are on, to use their calls. It is spared the programs that show it losing writes."""
    lab = boot(**MACHINE | {"linux": first_release.linux(code)}, dom0_memory_mb=384)
    exercise(lab, ("threads 2", "cow 2", "faultaround 4", "tables sparse 1"))
    assert not Subject(lab, lab.dom0).exists("/sys/module/xen_netback/parameters/tx_copy_pages")

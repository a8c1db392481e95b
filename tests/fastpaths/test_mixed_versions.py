# SPDX-License-Identifier: GPL-2.0-only
"""Either half can be upgraded from 0.2.0 first, and the cache works in between."""

import pytest

from pibooster.lab import DOM0_ADDRESS, DomuConfig

from tests.fastpaths import programs
from tests.support import last_release, traffic
from tests.support import life_events as events
from tests.support.life import MACHINE, Subject, busy

pytestmark = pytest.mark.slow

#: It finds a fault of 0.2.0's kernel: after a fork, soft-dirty tracking misses pinned pages.
MENDED_SINCE = ("tracked",)


@pytest.fixture(scope="module")
def code(tmp_path_factory):
    return last_release.unpack(tmp_path_factory.mktemp("last"))


def exercise(lab, without=()):
    dom0 = Subject(lab, lab.dom0)
    with busy(dom0) as load:
        load.assert_saving()
        dom0.fill_cache(512)
        events.toggle(dom0, 3)
        load.assert_saving()
    programs.install(lab.dom0)
    for command in (*programs.BRIEFLY, "clean lazyfree 4"):
        if command.split()[0] not in without:
            programs.check(lab.dom0, command)
    traffic.serve(traffic.install(lab.dom0))
    traffic.send(traffic.install(lab.start_domu(DomuConfig(linux="stock", pci=()))), DOM0_ADDRESS, 4)


def test_todays_kernel_on_the_last_releases_xen(boot, code, xen_release):
    lab = boot(**MACHINE, xen=last_release.xen(code, xen_release), dom0_memory_mb=384)
    exercise(lab)
    assert programs.range_call_support(lab.dom0) == {"OK"}


def test_the_last_releases_kernel_on_todays_xen(boot, code):
    lab = boot(**MACHINE | {"linux": last_release.linux(code)}, dom0_memory_mb=384)
    assert lab.dom0.run(["uname", "-r"]).stdout.endswith("-last\n")
    exercise(lab, without=MENDED_SINCE)
    assert programs.range_call_support(lab.dom0) == {"OK"}

# SPDX-License-Identifier: GPL-2.0-only
"""A guest with passthrough balloons up until Xen has no free memory, and every domain carries on."""

import errno
import json
from dataclasses import dataclass
from functools import cached_property

import pytest

from pibooster.lab import DomuConfig, Lab

from tests.support import life_events as events
from tests.support.frametest import Guest, Mistake, Op, free_mib, set_xen_parameters, xen_with_mistakes
from tests.support.life import LINUX, PATIENCE, Subject
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

DOM0_MB, GUEST_MB, MACHINE_MB = 512, 384, 1088
#: More than the machine has left for the guest.
GUEST_MAX_MB = 768
WIDTH = 400


@dataclass
class FullXen:
    lab: Lab
    dom0: Subject
    domu: Subject

    def __post_init__(self) -> None:
        """Let the guest ask for more than there is. It keeps asking."""
        self.lab.dom0.run(["xl", "mem-set", self.domu.target.name, f"{GUEST_MAX_MB}m"])
        self.domu.write(f"{events.BALLOON}/max_retry_count", 0)
        self.domu.write(f"{events.BALLOON}/max_schedule_delay", 1)
        self.wait_until_full()

    @cached_property
    def dom0_frames(self) -> Guest:
        if LINUX != "patched":
            pytest.skip("the test module is built for the patched kernel")
        return Guest.dom0(self.lab)

    def wait_until_full(self) -> None:
        wait_until("Xen has no free memory", lambda: free_mib(self.lab) == 0)
        assert int(self.domu.read(f"{events.BALLOON}/info/current_kb")) < GUEST_MAX_MB * 1024

    def assert_healthy(self) -> None:
        self.wait_until_full()
        self.dom0.assert_healthy()
        self.domu.assert_healthy()


def start(boot, *xen_args: str, **settings) -> FullXen:
    lab = boot(
        linux=LINUX,
        cpus=2,
        dom0_memory_mb=DOM0_MB,
        memory_mb=MACHINE_MB,
        devices=("nvme", "edu"),
        xen_args=xen_args,
        **settings,
    )
    events.provide_virtual_disk(lab)
    config = DomuConfig(
        vcpus=2, memory_mb=GUEST_MB, disks=(events.DISK_LOOP,), xl_config=(f"maxmem = {GUEST_MAX_MB}",)
    )
    return FullXen(lab, Subject(lab, lab.dom0), Subject(lab, lab.start_domu(config)))


def burst(domain: Subject, *, cache: bool) -> None:
    """Make thousands of tables, from frames that have never been one."""
    domain.set_cache("enabled", int(cache))
    domain.set_cache("cached_pages", 0)
    command = ["pibooster", "stress", "burst", "--width", str(WIDTH), "--count", str(WIDTH), "--json"]
    summary = json.loads(domain.target.run(command, timeout=PATIENCE).stdout.splitlines()[-1])
    assert summary["operations"] >= WIDTH
    domain.set_cache("cached_pages", 0)


@pytest.fixture(scope="class")
def full(class_boot) -> FullXen:
    return start(class_boot)


class TestFullXen:
    """These share one boot."""

    @pytest.mark.parametrize("cache", [True, False], ids=["cache-on", "cache-off"])
    @pytest.mark.parametrize("name", ["dom0", "domu"])
    def test_a_burst_of_processes(self, full: FullXen, name: str, cache: bool) -> None:
        burst(getattr(full, name), cache=cache)
        full.assert_healthy()

    def test_the_guests_virtual_disk_works(self, full: FullXen) -> None:
        """Dom0 maps grants of frames that the guest got last, and that Dom0 has never mapped."""
        full.domu.sweep_disk("/dev/xvdb")
        full.assert_healthy()

    def test_the_guests_virtual_nic_works(self, full: FullXen) -> None:
        """The guest's agent answers over that NIC, whose back end maps a grant for each packet."""
        content = bytes(range(251)) * 65536
        full.domu.target.put("/root/content", content)
        assert full.domu.target.get("/root/content") == content
        full.assert_healthy()

    def test_the_guests_own_device_reaches_all_its_memory(self, full: FullXen) -> None:
        full.domu.sweep_disk()
        full.assert_healthy()

    def test_a_guests_tables_do_not_come_from_dom0s_reserve(self, full: FullXen) -> None:
        """It has none for Dom0's frames, and they would stay until it dies."""
        domu = full.domu.target
        granter, grantee = full.dom0_frames, Guest.load(full.lab, domu, domu.domid)
        firsts = granter.superpages(8)
        full.wait_until_full()

        def map_each() -> None:
            for first in firsts:
                with granter.granted(first, to=grantee):
                    pass

        with pytest.raises(RuntimeError, match="map-grant"):
            map_each()
        full.assert_healthy()

    def test_an_exchange_loses_no_frame(self, full: FullXen) -> None:
        """Drivers exchange frames to get memory for DMA."""
        guest = full.dom0_frames
        status, frame = guest.exchange(*guest.alloc())

        assert status == "OK"
        assert guest.device_reaches(frame) == [frame]
        full.assert_healthy()


def test_page_tables_need_no_reserve(boot) -> None:
    """With nothing withheld for grants, the guest takes Xen's very last page."""
    full = start(boot, "dom0-grant-reserve=0")
    for cache in (False, True):
        burst(full.dom0, cache=cache)
    full.dom0.assert_healthy()
    assert free_mib(full.lab) == 0
    full.domu.target.check_alive()


def split_superpages(full: FullXen, ops: tuple[Op, ...], mistake: int = 0) -> list[str]:
    """Marking splits Dom0's superpages, and unmarking joins them. Return Xen's answers."""
    guest = full.dom0_frames
    firsts = guest.superpages(16)
    # A Xen that can't split crashes Dom0 at its next new table, so make all that the calls will need.
    # Each takes new vmalloc addresses for its list, until Linux starts again after 64 MiB.
    for _ in range(200):
        guest.batch(Op.UNMARK, [])
    with guest.processes(8):
        pass
    full.wait_until_full()
    if mistake:
        set_xen_parameters(full.lab, {"mistake": mistake})
    return [guest.batch(op, firsts).status for op in ops]


def test_a_superpage_is_split_with_no_memory(boot) -> None:
    full = start(boot, "dom0-grant-reserve=0")
    assert split_superpages(full, (Op.MARK, Op.UNMARK, Op.MARK)) == ["OK"] * 3


def test_control_a_split_fails_without_the_tables_that_are_set_aside(
    boot, xen_release: str, iommu: str
) -> None:
    full = start(boot, "dom0-grant-reserve=0", xen=xen_with_mistakes(xen_release))
    # The failed mark is undone by a map, which needs the same split.
    # Xen's AMD-Vi code gives EFAULT for a table that it can't allocate.
    code = errno.EFAULT if iommu == "amd" else errno.ENOMEM
    full.lab.expect(rf"d0: IOMMU (un)?mapping .* failed: -{code}|AMD-Vi: Error")
    assert split_superpages(full, (Op.MARK,), Mistake.SPLIT_ALLOCATES) == ["EIO"]

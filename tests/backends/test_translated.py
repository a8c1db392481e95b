# SPDX-License-Identifier: GPL-2.0-only
"""PVH and HVM guests, and back ends in a PVH Dom0 or a driver domain. All run on the AMD machine."""

import json
import re

import pytest

from pibooster.lab import DOM0_ADDRESS, SCRATCH_DISK, Domain, DomuConfig, Lab, LabConfig, packages
from pibooster.lab.config import DEVICE_MODEL

from tests.backends import byte_checks
from tests.backends.serving import netback_count, parameter_file, start_guest, tuned
from tests.support import life_events as events
from tests.support import traffic
from tests.support.life import PATIENCE, Subject, busy

pytestmark = pytest.mark.slow
MIB = 2


def start(boot, xen_release: str, **settings) -> Lab:
    overlay = packages.installed(DEVICE_MODEL, LabConfig(xen_release=xen_release))
    lab = boot(iommu="amd", root_overlay=overlay, **settings)
    lab.dom0.put(parameter_file("feature_persistent"), b"0")
    traffic.serve(traffic.install(lab.dom0))
    return lab


def checked_io(guest: Domain) -> None:
    traffic.send(guest, DOM0_ADDRESS, MIB)
    guest.run(
        f"""set -e
        head -c {MIB}M /dev/urandom > /tmp/data
        dd if=/tmp/data of=/dev/xvdb bs=1M oflag=direct status=none
        dd if=/dev/xvdb bs=1M count={MIB} iflag=direct status=none | cmp - /tmp/data""",
        timeout=PATIENCE,
    )


def report(domain: Domain, command: str):
    return json.loads(domain.run(f"pibooster {command} --json", timeout=PATIENCE).stdout)


def hard_affinities(lab: Lab, domain: Domain) -> list[str]:
    return re.findall(r"(\S+) / \S+$", lab.dom0.run(f"xl vcpu-list {domain.domid}").stdout, re.MULTILINE)[1:]


def assert_copies(lab: Lab, server: Domain, guest: Domain) -> None:
    """A domain without devices has no flushes to lose, so ask its back ends too."""
    checked_io(guest)
    before = lab.traced_flushes(server)
    checked_io(guest)
    assert lab.traced_flushes(server) - before <= MIB

    doctor = report(server, "doctor --seconds 0")
    assert doctor["verdict"] != "no-gain" and "Its back ends copy guests' pages" in doctor["reason"]
    served = [each for each in doctor["facts"]["backends"]["connections"] if each["frontend"] == guest.domid]
    assert {each["kind"] for each in served if each["copied"]} == {"network", "disk"}
    assert not any(each["mapped"] for each in served)


def assert_mapping_is_counted_as_grants(lab: Lab, server: Domain, guest: Domain) -> None:
    counter = f"xen.domain.{server.domid}.cause-grant"
    before, traced = lab.dom0.counters()[counter], lab.traced_flushes(server)
    with tuned(server, tx_copy=0):
        traffic.send(guest, DOM0_ADDRESS, 1)
    traced = lab.traced_flushes(server) - traced
    assert netback_count(server, guest, "tx_zerocopy_sent") > 0
    assert lab.dom0.counters()[counter] - before >= 0.9 * traced > 1


def balloon_and_migrate_under_checked_load(lab: Lab, kind: str) -> None:
    lab.expect(events.SUSPEND_WARNING)
    guest = events.start_translated_guest(lab, kind)
    with guest.target, busy(guest, sweep=False) as load:
        sending = traffic.start_load(guest, pause_ms=200)
        with events.ballooned_out(guest, 16):
            load.advance()
        events.migrate(guest)
        assert hard_affinities(lab, guest.target) == ["1-2"] * 2
        sending.advance()
        sending.finish()
        load.advance()


def start_driver_domain(lab: Lab, kind: str) -> tuple[Domain, Domain]:
    """Return it and its guest. It has the disk passed through, or if it is PVH from Dom0."""
    own = kind != "pvh"
    config = DomuConfig(
        type=kind, name="driver", memory_mb=192, pci=("nvme",) * own, disks=() if own else (SCRATCH_DISK,)
    )
    server = lab.start_domu(config)
    server.put(parameter_file("feature_persistent"), b"0")
    disk = SCRATCH_DISK if own else "/dev/xvdb"
    return server, start_guest(lab, network_from=server.name, disks_from=server.name, disks=(disk,))


class TestPvhDom0:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot, xen_release: str) -> Lab:
        return start(class_boot, xen_release, dom0_type="pvh", cpus=2)

    @pytest.fixture(scope="class")
    @classmethod
    def guest(cls, lab: Lab) -> Domain:
        return start_guest(lab, vcpus=2, disks=(SCRATCH_DISK,))

    def test_it_copies(self, lab: Lab, guest: Domain) -> None:
        assert lab.dom0.get("/sys/hypervisor/guest_type") == b"PVH\n"
        assert_copies(lab, lab.dom0, guest)

    def test_it_has_two_cpus_and_not_the_first(self, lab: Lab) -> None:
        assert hard_affinities(lab, lab.dom0) == ["1-2"] * 2

    @pytest.mark.parametrize("mtu", [1500, 9000])
    @pytest.mark.parametrize("offloads", byte_checks.OFFLOADS)
    def test_every_byte_arrives(self, lab: Lab, guest: Domain, offloads: str, mtu: int) -> None:
        byte_checks.send_through_several_queues(lab, guest, offloads, mtu)

    @pytest.mark.parametrize("limit", [1024, 40])
    def test_the_disk_holds_what_the_guest_wrote(self, lab: Lab, guest: Domain, limit: int) -> None:
        byte_checks.write_and_read_back(lab, guest, limit)

    def test_doctor_says_how_to_stop_mapping(self, lab: Lab) -> None:
        with tuned(lab.dom0, tx_copy=0):
            doctor = report(lab.dom0, "doctor --seconds 0")
        assert doctor["verdict"] == "partly-gaining"
        assert parameter_file("tx_copy") in doctor["next_steps"][0]

    def test_mapping_is_counted_as_grants(self, lab: Lab, guest: Domain) -> None:
        assert_mapping_is_counted_as_grants(lab, lab.dom0, guest)

    @pytest.mark.parametrize("kind", ["pvh", "hvm"])
    def test_a_guest_balloons_and_migrates(self, lab: Lab, kind: str) -> None:
        balloon_and_migrate_under_checked_load(lab, kind)


class TestPvDom0:
    @pytest.fixture(scope="class")
    @classmethod
    def lab(cls, class_boot, xen_release: str) -> Lab:
        return start(class_boot, xen_release, cpus=3)  # the guest doesn't get the first

    @pytest.mark.parametrize("kind", ["pvh", "hvm"])
    def test_a_guest_balloons_and_migrates(self, lab: Lab, kind: str) -> None:
        balloon_and_migrate_under_checked_load(lab, kind)


def test_an_hvm_guest_uses_nics_that_are_passed_through(boot, xen_release: str) -> None:
    lab = start(boot, xen_release, devices=("nic",))
    guest = Subject(lab, lab.start_domu(DomuConfig(type="hvm", memory_mb=192, pci=("nic", "nic-peer"))))
    assert guest.has_nics
    guest.sweep_nic()


@pytest.mark.parametrize("kind", ["pvh", "hvm", "pv"])
@pytest.mark.parametrize("xen", ["patched", "stock"])
def test_a_driver_domain_copies_and_dom0_names_it(boot, xen_release: str, xen: str, kind: str) -> None:
    lab = start(boot, xen_release, xen=xen, dom0_iommu="relaxed")
    server, guest = start_driver_domain(lab, kind)
    assert_copies(lab, server, guest)
    doctor = report(lab.dom0, "doctor --seconds 0")
    assert "Copying also applies to these driver domains: driver." in doctor["reason"]
    assert not any("dom0-iommu=strict" in step for step in doctor["next_steps"])
    if xen == "stock" or kind == "pvh":  # there are no counters, or no flushes
        return

    assert_mapping_is_counted_as_grants(lab, server, guest)
    with tuned(server, tx_copy=0):
        sending = traffic.start_load(Subject(lab, guest), pause_ms=0)
        sending.advance()
        doctor = report(lab.dom0, "doctor --seconds 3")
        sending.finish()
    assert "Driver domains that flush for their guests: driver." in doctor["reason"]

# SPDX-License-Identifier: GPL-2.0-only
"""An operator can install the packages on a Debian Xen host, measure with them, and go back.

The packages are installed once. Each test that boots has its own copy of that disk.
"""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from pibooster import build
from pibooster.build import apt
from pibooster.build.steps import capture
from pibooster.lab import logs
from pibooster.lab.image import guest_image

from tests.installing import disk_image, host_packages
from tests.installing.disk_image import SPARE_ADDRESS, Host, boot
from tests.installing.host_packages import INVENTORY, doctor, install
from tests.support.waiting import wait_until

pytestmark = pytest.mark.slow

MANUAL = Path(__file__).parents[2] / "docs" / "guide" / "install.md"
OUR_SECTION = re.compile(r"\n### BEGIN (/etc/grub.d/90_pibooster) ###\n(.*)### END \1 ###\n", re.DOTALL)
BENCH = "pibooster bench run --suite flush-rate --duration 4 --set flush-rate.samples=2"
#: Process 1 of the guest. It reads its root through the passed-through device.
GUEST = (
    "for i in 1 2 3 4 5; do ls /usr >/dev/null; done; cd /sys/kernel/mm/xen_ptcache; "
    "xenstore-write data/hits $(cat pte/hits); sleep 10000"
)


#: Guests' boot loaders. Dom0's PV GRUB hands over to the guest's own, which has no module built in.
LOADERS = {
    "pygrub": 'bootloader="pygrub"\nbootloader_args=["--quiet"]',
    "pvgrub": 'kernel="/usr/lib/grub-xen/grub-x86_64-xen.bin"',
}
METRICS = "/var/lib/prometheus/node-exporter/pibooster.prom"


@dataclass
class Machine:
    folder: Path
    inventory: set[str]
    menu_before: str
    menu_after: str
    install_log: str
    debian_xen: str


def flushes(host: Host, group: str) -> float:
    """Run the short benchmark, and return the flushes of its last interval under load."""
    host.sh(f"{BENCH} --group {group} -o /root/{group}")
    (step,) = map(json.loads, host.get(f"/root/{group}/steps.jsonl").splitlines())
    last = {sample["metric"]: sample["value"] for sample in step["samples"]}
    assert last["processes"] > 0
    return last["flushes"]


def read_from_guest(host: Host, key: str) -> str:
    """Wait for the domain `guest` to write to xenstore."""
    return host.sh(
        "for i in $(seq 100); do id=$(xl domid guest); "
        f'xenstore-read "/local/domain/$id/data/{key}" 2>/dev/null && exit; sleep 3; done; exit 1'
    )


def set_up(folder: Path, xen_release: str) -> Machine:
    disk_image.copy_to(folder, xen_release)
    host_packages.current(folder / "deb", xen_release)
    with boot(folder, "install") as host:
        inventory = set(host.sh(INVENTORY).splitlines())
        before = host.get("/boot/grub/grub.cfg").decode()
        log = install(host, folder / "deb")
        after = host.get("/boot/grub/grub.cfg").decode()
        debian_xen = host.sh(f"dpkg-query -W -f '${{Version}}' xen-hypervisor-{xen_release}-amd64")
    return Machine(folder, inventory, before, after, log, debian_xen)


@pytest.fixture(scope="module")
def machine(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Machine]:
    folder = tmp_path_factory.mktemp("disk-image")
    yield set_up(folder, xen_release)
    (folder / "disk.img").unlink()


@pytest.fixture
def folder(machine: Machine, tmp_path: Path) -> Iterator[Path]:
    with disk_image.clone(machine.folder, tmp_path):
        yield tmp_path


def choose(folder: Path, entry: str, settings: bytes | None = None) -> None:
    """Boot once, to choose the next boot's entry and to replace the settings, which ask for strict mode."""
    with boot(folder, "choose", then=entry) as host:
        if settings is not None:
            host.put("/etc/default/pibooster", settings)
            host.sh("update-grub")


def test_installing_only_appends_entries(machine):
    ours = OUR_SECTION.search(machine.menu_after)
    assert ours and machine.menu_after == machine.menu_before + ours[0]
    assert re.findall(r"--id (\S+)", ours[2]) == [
        f"pibooster{end}" for end in ("", "-baseline", "-linux", "-trial")
    ]
    assert "set default" not in ours[2]


def test_switching_strict_mode_on_is_warned_of(machine):
    assert "grub-reboot pibooster-trial" in machine.install_log


def test_installing_warns_if_debian_has_a_newer_xen(machine, xen_release):
    xen = build.xen("patched", xen_release)
    behind = any(apt.compare_versions(xen.version, v) < 0 for v in (xen.newest_version, machine.debian_xen))
    assert ("LACKS THE SECURITY FIXES" in " ".join(machine.install_log.split())) == behind


def test_bios_boots_pibooster_and_a_guest_with_a_device(folder, xen_release):
    with boot(folder, "bios", spare=guest_image(xen_release)) as host:
        report = doctor(host)
        assert (report["verdict"], report["facts"]["dom0_iommu"]) == ("gaining", "strict")
        assert flushes(host, "pre") < 10

        assert (
            host.run(["systemctl", "is-enabled", "pibooster-prometheus.timer"], check=False).stdout
            == "disabled\n"
        )
        host.sh(f"test ! -e {METRICS}; systemctl start pibooster-prometheus.timer")
        host.sh(f"for i in $(seq 100); do test -e {METRICS} && exit; sleep 1; done; exit 1")
        assert b"\npibooster_ptcache_enabled 1\n" in host.get(METRICS)
        host.sh("systemctl stop pibooster-prometheus.timer")

        # The manual's sample, on this machine's device and with no virtual disk or network.
        host.put(
            "/root/guest.cfg", re.search(r"```\n(name = .*?)```", MANUAL.read_text(), re.DOTALL)[1].encode()
        )
        changes = {
            "name": "guest",
            "memory": 384,
            "vcpus": 1,
            "pci": [SPARE_ADDRESS],
            "disk": [],
            "vif": [],
            "root": "/dev/nvme0n1 ro",
            "extra": f'iommu=soft pci=nomsi quiet fsck.mode=skip init=/bin/sh -- -c "{GUEST}"',
        }
        host.run(["xl", "pci-assignable-add", SPARE_ADDRESS])
        settings = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
        host.run(["xl", "create", "/root/guest.cfg", *settings], timeout=disk_image.SLOW)
        assert int(read_from_guest(host, "hits")) > 0
        facts = doctor(host)["facts"]
        (guest,) = facts["guests"]
        assert (guest["pci_devices"], facts["guests_with_cache"]) == (1, [guest["domid"]])
        host.sh("xl destroy guest")


def test_uefi_boots_pibooster(folder):
    with boot(folder, "uefi", firmware="uefi") as host:
        host.run(["test", "-d", "/sys/firmware/efi"])
        report = doctor(host)
        assert (report["verdict"], report["facts"]["secure_boot"]) == ("gaining", False)


def test_the_baseline_counts_the_flushes_that_pibooster_saves(folder):
    choose(folder, "pibooster-baseline")
    with boot(folder, "baseline") as host:
        host.sh("echo PIBOOSTER_DEFAULT=yes >>/etc/default/pibooster")
        report = doctor(host)
        assert (report["facts"]["xen"], report["facts"]["linux"]) == ("counters", "stock")
        assert report["verdict"] == "would-gain"
        assert flushes(host, "baseline") > 50
        assert "pibooster-trial &&" not in host.sh("update-grub"), "this boot is strict"


def test_the_default_setting_holds_for_the_host_and_for_both_guest_loaders(folder):
    """The guests' disk is a copy of the host's. Until the host has found its root, it has no partitions."""
    with boot(folder, "setting") as host:
        host.sh("echo PIBOOSTER_DEFAULT=yes >>/etc/default/pibooster; update-grub")
    copy = folder / "guest.img"
    capture(["cp", "--sparse=always", folder / "disk.img", copy])
    with copy.open("r+b") as file:
        os.pwrite(file.fileno(), b"\0\0", 510)
    with boot(folder, "guests", spare=copy) as host:
        assert "pibooster" in host.sh("xl info cc_compile_by")
        disk = disk_image.spare_disk(host)
        host.sh(rf"printf '\125\252' | dd of={disk} bs=1 seek=510 conv=fsync")
        for name, loader in LOADERS.items():
            settings = f'name="guest"\ntype="pv"\nmemory=384\ndisk=["phy:{disk},xvda,w"]\n{loader}\n'
            host.put(f"/root/{name}.cfg", f'{settings}on_reboot="destroy"\n'.encode())
            host.sh(f"xl create /root/{name}.cfg")
            # Debian's kernel has no such file.
            release, cache = read_from_guest(host, "booted").split()
            assert (release, cache) == (build.linux("patched").kernel_release, "0"), name
            host.sh("xl destroy guest")
    copy.unlink()


def test_the_trial_is_left_out_where_grub_cannot_forget_it(folder):
    choose(folder, "pibooster-trial", b"")
    with disk_image.power_on(folder, "read-only", read_only=True) as host:
        wait_until("Xen starts", lambda: "Command line:" in logs.read_log(host.serial_log))
        assert "dom0-iommu=strict" not in logs.read_log(host.serial_log)
        assert "pibooster" not in logs.read_log(host.serial_log)


def test_the_trial_is_strict_and_ends_by_itself(folder):
    choose(folder, "pibooster-trial", b"")
    with boot(folder, "trial") as host:
        assert doctor(host)["facts"]["dom0_iommu"] == "strict"
        assert "OnActiveUSec=15min" in host.sh("systemctl show pibooster-trial.timer")
        host.sh("systemctl is-active pibooster-trial.timer")
        host.put("/run/systemd/system/pibooster-trial.timer.d/sooner.conf", b"[Timer]\nOnActiveSec=1s\n")
        host.start(["systemctl", "daemon-reload"])
        host.wait_for_reboot()


def test_a_trial_that_finds_no_root_reboots_into_debian(folder):
    choose(folder, "pibooster-trial", b'PIBOOSTER_CMDLINE_LINUX="root=/dev/absent panic=0"')
    with disk_image.power_on(folder, "no-root") as host:
        host.wait_for_reboot()
    assert "/dev/absent does not exist" in logs.read_log(host.serial_log)

    with boot(folder, "default") as host:
        report = doctor(host)
        assert (report["facts"]["xen"], report["facts"]["linux"]) == ("stock", "stock")
        assert report["facts"]["dom0_iommu"] == "relaxed"
        assert "grub-reboot pibooster" in report["next_steps"][0]


def test_removal_after_use_leaves_nothing(machine, folder):
    with boot(folder, "use") as host:
        doctor(host)
        flushes(host, "pre")
        host.sh("systemctl start pibooster-prometheus.service")

    with boot(folder, "default") as host:
        host.sh("grub-reboot pibooster; apt-get --yes remove 'pibooster*'")
        assert host.get("/boot/grub/grub.cfg").decode() == machine.menu_before
        host.sh("apt-get --yes purge 'pibooster*'")
        assert set(host.sh(INVENTORY).splitlines()) ^ machine.inventory == set()

    with boot(folder, "removed") as host:
        assert "Domain-0" in host.sh("xl list")
        assert "pibooster" not in host.sh("xl info; cat /proc/version")

# SPDX-License-Identifier: GPL-2.0-only
"""An operator can install the packages on a Debian Xen host, measure with them, and go back.

The tests are the stages of one machine's life, and run in this order.
"""

import contextlib
import json
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import disk_image
import pytest
from disk_image import SPARE_ADDRESS, Host

from pibooster import build, packaging
from pibooster.build import apt, kconfig
from pibooster.lab import logs
from pibooster.lab.image import guest_image

pytestmark = pytest.mark.slow

PROVISION = Path(packaging.__file__).with_name("provision.sh")
CONFIG_CHANGES = Path(__file__).with_name("disk-image.config")
MANUAL = Path(__file__).parents[2] / "docs" / "install.md"
OUR_SECTION = re.compile(r"\n### BEGIN (/etc/grub.d/90_pibooster) ###\n(.*)### END \1 ###\n", re.DOTALL)
#: The installed packages, and every file but logs and databases. GRUB's two are rewritten, so they
#: count by their content.
INVENTORY = r"""
dpkg-query --show --showformat '${db:Status-Abbrev} ${Package} ${Version}\n'
find /boot /etc /opt /usr /vmlinuz* /initrd.img* -name 'grub.cfg' -o -name grubenv \
    -o -type f -printf '%p %m %s %T@\n' -o -printf '%p %m %l\n'
md5sum /boot/grub/grub.cfg
grub-editenv - list | grep -v '=$' || true
"""
BENCH = "pibooster bench run --suite flush-rate --duration 4 --set flush-rate.samples=2"
#: Process 1 of the guest. It reads its root through the passed-through device.
GUEST = (
    "for i in 1 2 3 4 5; do ls /usr >/dev/null; done; cd /sys/kernel/mm/xen_ptcache; "
    "xenstore-write data/hits $(cat pte/hits); sleep 10000"
)


@dataclass
class Machine:
    folder: Path
    inventory: set[str]
    menu_before: str
    menu_after: str
    install_log: str
    debian_xen: str

    @contextlib.contextmanager
    def boot(self, label: str, *, then: str | None = None, **options) -> Iterator[Host]:
        """`then` is the next boot's entry. It is chosen first, so that a failure spoils no later stage."""
        with disk_image.boot(self.folder, label, **options) as host:
            if then:
                host.sh(f"grub-reboot {then}; {disk_image.SETTLE}")
            yield host


def doctor(host: Host) -> dict:
    report = json.loads(host.run(["pibooster", "doctor", "--json"], timeout=disk_image.SLOW).stdout)
    assert report["facts"]["unreadable"] == []
    assert logs.problem_lines(logs.read_log(host.serial_log)) == []
    return report


def flushes(host: Host, group: str) -> float:
    """Run the short benchmark, and return the flushes of its last interval under load."""
    host.sh(f"{BENCH} --group {group} -o /root/{group}")
    (step,) = map(json.loads, host.get(f"/root/{group}/steps.jsonl").splitlines())
    last = {sample["metric"]: sample["value"] for sample in step["samples"]}
    assert last["processes"] > 0
    return last["flushes"]


def make_packages(host: Host, folder: Path, xen_release: str) -> None:
    """Fill `folder`/deb, starting from the configuration of the kernel that `host` runs."""
    config = folder / "config"
    config.write_text(host.sh("cat /boot/config-$(uname -r)"))
    built_in = {name: "n" if value == "m" else value for name, value in kconfig.read(config).items()}
    config.write_text(kconfig.render(built_in | kconfig.read(CONFIG_CHANGES)))
    options = [f"--kernel-config={config}", f"--xen-release={xen_release}", f"--out={folder / 'deb'}"]
    subprocess.run([sys.executable, "-m", "pibooster", "deb", *options], check=True)


@pytest.fixture(scope="module")
def machine(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Machine]:
    folder = tmp_path_factory.mktemp("disk-image")
    disk_image.copy_to(folder, xen_release)
    with disk_image.boot(folder, "install") as host:
        make_packages(host, folder, xen_release)
        inventory = set(host.sh(INVENTORY).splitlines())
        before = host.get("/boot/grub/grub.cfg").decode()
        for file in (PROVISION, *folder.glob("deb/*.deb")):
            host.put(f"/var/tmp/deb/{file.name}", file.read_bytes())
        log = host.sh("sh /var/tmp/deb/provision.sh /var/tmp/deb")
        (folder / "provision.log").write_text(log)
        after = host.get("/boot/grub/grub.cfg").decode()
        debian_xen = host.sh(f"dpkg-query -W -f '${{Version}}' xen-hypervisor-{xen_release}-amd64")
    yield Machine(folder, inventory, before, after, log, debian_xen)
    (folder / "disk.img").unlink()


def test_installing_only_appends_entries(machine):
    ours = OUR_SECTION.search(machine.menu_after)
    assert ours and machine.menu_after == machine.menu_before + ours[0]
    assert re.findall(r"--id (\S+)", ours[2]) == ["pibooster", "pibooster-baseline", "pibooster-linux"]
    assert "default" not in ours[2]


def test_installing_warns_if_debian_has_a_newer_xen(machine, xen_release):
    xen = build.xen("patched", xen_release)
    behind = any(apt.compare_versions(xen.version, v) < 0 for v in (xen.newest_version, machine.debian_xen))
    assert ("LACKS THE SECURITY FIXES" in " ".join(machine.install_log.split())) == behind


def test_bios_boots_pibooster_and_a_guest_with_a_device(machine, xen_release):
    with machine.boot("bios", then="pibooster", spare=guest_image(xen_release)) as host:
        report = doctor(host)
        assert (report["verdict"], report["facts"]["dom0_iommu"]) == ("gaining", "strict")
        assert flushes(host, "pre") < 10
        assert re.search(r"^nvme ", host.sh("cat /proc/modules"), re.MULTILINE)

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
        host.run(["modprobe", "xen-pciback"])
        host.run(["xl", "pci-assignable-add", SPARE_ADDRESS])
        settings = [f"{key}={json.dumps(value)}" for key, value in changes.items()]
        host.run(["xl", "create", "/root/guest.cfg", *settings], timeout=disk_image.SLOW)
        hits = host.sh(
            'while id=$(xl domid guest); do xenstore-read "/local/domain/$id/data/hits" 2>/dev/null && exit; '
            "sleep 3; done; exit 1"
        )
        assert int(hits) > 0
        facts = doctor(host)["facts"]
        (guest,) = facts["guests"]
        assert (guest["pci_devices"], facts["guests_with_cache"]) == (1, [guest["domid"]])
        host.sh("xl destroy guest")


def test_uefi_boots_pibooster(machine):
    with machine.boot("uefi", then="pibooster-baseline", firmware="uefi") as host:
        host.run(["test", "-d", "/sys/firmware/efi"])
        report = doctor(host)
        assert (report["verdict"], report["facts"]["secure_boot"]) == ("gaining", False)


def test_the_baseline_counts_the_flushes_that_pibooster_saves(machine):
    with machine.boot("baseline") as host:
        report = doctor(host)
        assert (report["facts"]["xen"], report["facts"]["linux"]) == ("counters", "stock")
        assert report["verdict"] == "would-gain"
        assert flushes(host, "baseline") > 50


def test_the_default_is_still_debian_and_removal_leaves_nothing(machine):
    with machine.boot("default") as host:
        report = doctor(host)
        assert (report["facts"]["xen"], report["facts"]["linux"]) == ("stock", "stock")
        assert report["facts"]["dom0_iommu"] == "relaxed"
        assert "grub-reboot pibooster" in report["next_steps"][0]

        host.sh("grub-reboot pibooster; apt-get --yes remove 'pibooster*'")
        assert host.get("/boot/grub/grub.cfg").decode() == machine.menu_before
        host.sh("apt-get --yes purge 'pibooster*'")
        assert set(host.sh(INVENTORY).splitlines()) ^ machine.inventory == set()

    with machine.boot("removed") as host:
        assert "Domain-0" in host.sh("xl list")
        assert "pibooster" not in host.sh("xl info; cat /proc/version")

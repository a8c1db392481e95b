# SPDX-License-Identifier: GPL-2.0-only
"""The packages under lintian, and their scripts under dpkg and DKMS, in a chroot of the disk image."""

import shutil
import subprocess
import sys
from collections.abc import Iterator

import pytest

from pibooster import build
from pibooster.build import files, kconfig, sources
from pibooster.build.steps import capture
from pibooster.packaging import kernel_config

from tests.installing import disk_image, host_packages
from tests.installing.chroot import Chroot
from tests.installing.host_packages import INVENTORY, MODULE

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def prepared(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Chroot]:
    root = tmp_path_factory.mktemp("chroot")
    disk_image.unpack_to(root, xen_release)
    chroot = Chroot(root)
    for name in "abc":
        chroot.add_stand_ins(name, xen_release)
    host_packages.current(root / "debs/lab", xen_release)
    for name, text in MODULE.items():
        files.write(root / "usr/src/hello-1" / name, text)
    yield chroot
    shutil.rmtree(root)


@pytest.fixture
def chroot(prepared: Chroot) -> Iterator[Chroot]:
    """Whatever a test has done, purging must leave nothing."""
    prepared.reboot()
    before = set(prepared.sh(INVENTORY).splitlines())
    yield prepared
    prepared.sh("dpkg --purge pibooster-linux-headers pibooster-linux pibooster-xen pibooster-grub pibooster")
    prepared.sh("rm -rf /boot-is-full /var/lib/dkms/hello")
    assert set(prepared.sh(INVENTORY).splitlines()) ^ before == set()


def test_lintian_objects_only_to_the_placeholder_address(tmp_path, xen_release):
    options = ["--kernel-config=lab", f"--xen-release={xen_release}", f"--out={tmp_path}"]
    options.append("--allow-missing-fixes")  # what the mirror has today is not under test
    debs = capture([sys.executable, "-m", "pibooster", "deb", *options]).splitlines()
    assert len(debs) == 5
    placeholder = "--suppress-tags=bogus-mail-host,bogus-mail-host-in-debian-changelog"
    done = subprocess.run(["lintian", "--fail-on=error", placeholder, *debs], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_each_upgrade_keeps_what_was_booted_before_it(chroot):
    chroot.sh("dpkg -i /debs/a/*")
    assert chroot.state() == ("a", "", ["a"])
    assert chroot.sh("dpkg-query -W -f '${PiBooster-Source-Version}' pibooster-linux") == "6.12"
    chroot.sh("dpkg -i /debs/b/*")
    assert chroot.state() == ("b", "a", ["a", "b"])
    assert not (chroot.root / "boot/pibooster/previous/linux.options").exists()
    chroot.reboot()
    chroot.sh("dpkg -i /debs/b/*; dpkg-reconfigure pibooster-linux")
    assert chroot.state() == ("b", "a", ["a", "b"])
    chroot.sh("dpkg -i /debs/c/*")
    assert chroot.state() == ("c", "b", ["b", "c"])
    chroot.reboot()
    chroot.sh("dpkg -i /debs/b/*")
    assert chroot.state() == ("b", "c", ["b", "c"])


@pytest.mark.parametrize("booted", [None, "pibooster.previous"], ids=["no-reboot", "fled"])
def test_a_kernel_that_never_ran_or_was_fled_from_does_not_displace_the_previous(chroot, booted):
    chroot.sh("dpkg -i /debs/a/*; dpkg -i /debs/b/*")
    if booted:
        chroot.reboot(booted)
    chroot.sh("dpkg -i /debs/c/*")
    assert chroot.state() == ("c", "a", ["a", "c"])


def test_an_upgrade_that_fails_keeps_the_previous_and_can_be_finished(chroot):
    chroot.sh("dpkg -i /debs/a/*; touch /boot-is-full; ! dpkg -i /debs/b/*")
    chroot.sh("test ! -e /boot/pibooster/initrd.img; modprobe --dry-run --set-version 1.0-a a")
    chroot.sh("rm /boot-is-full; dpkg --configure -a")
    assert chroot.state() == ("b", "a", ["a", "b"])


def test_an_upgrade_from_the_first_release_keeps_its_kernel_and_the_settings(chroot, xen_release):
    host_packages.earlier("0.1.0", chroot.root / "debs/first", xen_release)
    chroot.sh("dpkg -i /debs/first/*; echo PIBOOSTER_DEFAULT=yes >>/etc/default/pibooster")
    boot, settings = chroot.root / "boot/pibooster", chroot.root / "etc/default/pibooster"
    before = {name: (boot / name).read_bytes() for name in ("xen.gz", "vmlinuz", "initrd.img")}
    chroot.sh("dpkg -i /debs/lab/*")
    assert before == {name: (boot / "previous" / name).read_bytes() for name in before}
    assert (boot / "previous/linux.options").read_text() == "xen_pv_fastpath=off\n"
    assert settings.read_text().endswith("PIBOOSTER_DEFAULT=yes\n")
    chroot.sh(f"modprobe --dry-run --set-version {host_packages.earlier_kernel_release()} hello")
    chroot.sh("pibooster --version")


@pytest.mark.parametrize("headers_later", [False, True])
def test_dkms_modules_are_built_in_time_for_the_initramfs(chroot, headers_later):
    chroot.sh("dkms add hello/1")
    if headers_later:
        chroot.sh("dpkg -i /debs/lab/pibooster-grub_* /debs/lab/pibooster-linux_*")
        chroot.sh("dpkg -i /debs/lab/pibooster-linux-headers_*")
    else:
        chroot.sh("dpkg -i /debs/lab/pibooster-grub_* /debs/lab/pibooster-linux*")
    assert "hello.ko" in (chroot.root / "boot/pibooster/initrd.img").read_text()


def test_a_kernel_that_lacks_a_dkms_module_is_not_offered(chroot):
    chroot.sh("cp -r /usr/src/hello-1 /var/tmp/broken; dkms add hello/1")
    chroot.sh("echo broken >>/var/tmp/broken/hello.c; ln -sfn /var/tmp/broken /var/lib/dkms/hello/1/source")
    printed = chroot.sh("! dpkg -i /debs/lab/pibooster-grub_* /debs/lab/pibooster-linux*")
    assert f"a DKMS module does not build for Linux {build.linux('patched').kernel_release}" in printed
    assert not (chroot.root / "boot/pibooster/initrd.img").exists()


def test_debians_configuration_is_cut_to_the_hosts_modules_and_keeps_btf(prepared, tmp_path, capsys):
    (debians,) = prepared.root.glob("boot/config-*-amd64")
    adapted = kernel_config.adapt(debians, tmp_path, btf=True)
    tree = sources.get("linux", sources.linux_release()).path
    options = kconfig.read(kernel_config.settle(adapted, tree, tmp_path, {"igb", "raid1", "zfs"}))
    kept = "IGB MD_RAID1 XEN_BLKDEV_BACKEND XEN_BLKDEV_FRONTEND XEN_NETDEV_BACKEND XEN_PCIDEV_BACKEND BRIDGE"
    assert {options[f"CONFIG_{name}"] for name in kept.split()} == {"m"}
    assert list(options.values()).count("m") < 100 < 3000 < debians.read_text().count("=m\n")
    assert options["CONFIG_DEBUG_INFO_BTF"] == options["CONFIG_KERNEL_XZ"] == "y"
    assert "no module named zfs:" in capsys.readouterr().err

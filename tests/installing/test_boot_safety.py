# SPDX-License-Identifier: GPL-2.0-only
"""Whatever is installed, upgraded, interrupted or removed, the default entry boots, with Xen, and is current.

dpkg, GRUB's generator, update-initramfs and DKMS are Debian's own: 12's, or 13's with --xen-release 4.20.
"""

import re
import shutil
from collections.abc import Iterator

import pytest

from pibooster.build.steps import capture
from pibooster.host import installation
from pibooster.host.machine import Machine

from tests.installing.chroot import DEBIAN_KERNEL, DEBIAN_XEN, Chroot, small_host
from tests.installing.host_packages import INVENTORY
from tests.support import last_release

OURS = ["pibooster/xen.gz", "pibooster/vmlinuz", "pibooster/initrd.img"]
DEBIANS_KERNEL = [f"vmlinuz-{DEBIAN_KERNEL}", f"initrd.img-{DEBIAN_KERNEL}"]
PACKAGES = "pibooster-linux-headers pibooster-linux pibooster-xen pibooster-grub"
INITRD = "boot/pibooster/initrd.img"
#: Stands for ZFS. It is built by copying, so that it needs no compiler.
DKMS_CONF = """\
PACKAGE_NAME=pool
PACKAGE_VERSION={version}
BUILT_MODULE_NAME[0]=pool
DEST_MODULE_LOCATION[0]=/updates
MAKE[0]="cp module pool.ko"
CLEAN=true
STRIP[0]=no
AUTOINSTALL=yes
"""
DKMS_SCRIPTS = {
    "postinst": "/usr/lib/dkms/common.postinst pool {version} /usr/share/pool '' \"$2\"",
    "prerm": "dkms remove -m pool -v {version} --all || true",
}


def without_headers(name: str) -> str:
    return " ".join(f"/debs/{name}/pibooster-{package}_*" for package in ("grub", "linux", "xen"))


def add_dkms_package(host: Chroot, version: int, more: str = "") -> str:
    """Return the command that installs it."""
    top = f"debs/pool-{version}"
    control = (
        f"Package: pool-dkms\nVersion: {version}\nArchitecture: all\nMaintainer: none\nDescription: none\n"
    )
    host.write(f"{top}/DEBIAN/control", control)
    for name, script in DKMS_SCRIPTS.items():
        host.program(f"{top}/DEBIAN/{name}", script.format(version=version))
    host.write(f"{top}/usr/src/pool-{version}/dkms.conf", DKMS_CONF.format(version=version) + more)
    source = f'char info[] __attribute__((section(".modinfo"))) = "version={version}";'
    host.write(f"{top}.c", source)
    capture(["gcc", "-c", f"{top}.c", "-o", f"{top}/usr/src/pool-{version}/module"], cwd=host.root)
    return f"dpkg-deb --build /{top} >/dev/null; dpkg -i /{top}.deb"


@pytest.fixture(scope="module")
def prepared(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Chroot]:
    host = small_host(tmp_path_factory.mktemp("a host"), xen_release)
    for name in ("one", "two"):
        host.add_stand_ins(name, xen_release)
    yield host
    shutil.rmtree(host.root)


@pytest.fixture
def host(prepared: Chroot, tmp_path) -> Iterator[Chroot]:
    """A copy. dpkg replaces files instead of changing them, so it shares those in /usr."""
    root = tmp_path / "root"
    root.mkdir()
    capture(["cp", "-al", prepared.root / "usr", root])
    capture(["cp", "-a", *(path for path in prepared.root.iterdir() if path.name != "usr"), root])
    host = Chroot(root)
    host.write("etc/default/pibooster", "PIBOOSTER_DEFAULT=yes\n")
    yield host
    shutil.rmtree(root)


def test_a_xen_host_boots_xen_from_the_moment_that_our_hypervisor_goes(host, xen_release):
    host.sh("dpkg -i /debs/one/*")
    assert host.loads() == OURS
    # apt leaves the triggers to the end of its run, which for an upgrade of Debian is long.
    for command in ("dpkg --no-triggers --remove pibooster-xen", "dpkg --triggers-only --pending"):
        printed = host.sh(command)
        assert host.loads() == host.loads("efi") == [f"xen-{xen_release}-amd64.gz", *DEBIANS_KERNEL]
        assert host.loads("xen") == host.loads("xen_pvh") == OURS[1:]
    assert "Install pibooster-xen" in printed
    host.sh("rm /boot/xen-*; update-grub")
    assert host.default() == "pibooster-linux"


@pytest.mark.parametrize("old", ["one", pytest.param("released", marks=pytest.mark.slow)])
def test_the_default_boots_at_each_stage_of_an_upgrade_and_a_removal(host, old, xen_release, tmp_path):
    if old == "released":
        host.add_stand_ins(old, xen_release, last_release.unpack(tmp_path))
    before = set(host.sh(INVENTORY).splitlines())
    host.sh(f"dpkg -i /debs/{old}/*")
    # The kernel first, while the menu is still the old package's.
    for debs in ("pibooster-linux_*", "*"):
        host.sh(f"dpkg --no-triggers --unpack /debs/two/{debs}")
        assert host.loads() == [OURS[0], *DEBIANS_KERNEL]
        assert "pibooster-linux {" not in host.read("boot/grub/grub.cfg")
    host.sh("dpkg --configure --pending")
    assert host.loads() == OURS
    assert host.state() == ("two", old, sorted([old, "two"]))

    host.sh("dpkg --no-triggers --remove pibooster-linux-headers pibooster-linux")
    assert host.loads() == [OURS[0], *DEBIANS_KERNEL]
    host.sh(f"dpkg --purge {PACKAGES}")
    assert host.default() == DEBIAN_XEN
    changed = set(host.sh(INVENTORY).splitlines()) ^ before
    assert [line for line in changed if not line.startswith("/etc/default/pibooster ")] == []


@pytest.mark.parametrize("command", ["--unpack /debs/two/pibooster-linux_*", "--remove pibooster-xen"])
def test_where_update_grub_fails_debians_entries_take_over_or_nothing_goes(host, command):
    host.sh(f"dpkg -i /debs/one/*; cp /boot/grub/grub.cfg /menu; mv /boot/vmlinuz-{DEBIAN_KERNEL} /kernel")
    host.sh("update-grub")
    host.program("etc/grub.d/50_broken", "false")
    assert "Mend `sudo update-grub`" in host.sh(f"! dpkg --no-triggers {command}")
    assert host.loads() == OURS
    assert (host.read("boot/pibooster/vmlinuz"), host.read(INITRD)) == ("one", "kernel/one.ko:\n")

    host.sh(f"mv /menu /boot/grub/grub.cfg; mv /kernel /boot/vmlinuz-{DEBIAN_KERNEL}")
    host.sh(f"dpkg --no-triggers {command}; grub-script-check /boot/grub/grub.cfg")
    assert (host.default(), host.loads()[1:]) == (DEBIAN_XEN, DEBIANS_KERNEL)


def test_an_interrupted_reinstallation_leaves_the_modules_loadable(host):
    host.sh("dpkg -i /debs/one/*; dpkg --no-triggers --unpack /debs/one/*")
    assert host.loads() == OURS
    assert host.state() == ("one", "", ["one"])


def test_our_initramfs_follows_update_initramfs_once(host):
    host.sh("dpkg -i /debs/one/*")
    host.reboot(into="one")
    in_a_script = "DPKG_MAINTSCRIPT_NAME=postinst DPKG_MAINTSCRIPT_PACKAGE=kmod DPKG_MAINTSCRIPT_ARCH=amd64"
    for path in ("boot/vmlinuz-0.8", "boot/initrd.img-0.8", "usr/lib/modules/0.8/modules.dep"):
        host.write(path)
    for command in (
        "update-initramfs -u",
        "update-initramfs -u -k all",
        f"{in_a_script} update-initramfs -u; dpkg --triggers-only --pending",
        f"{in_a_script} update-initramfs -u -k all; dpkg --triggers-only --pending",
    ):
        host.write("etc/crypttab", command)
        host.sh(f": >/var/log/mkinitramfs; {command}")
        assert host.read(INITRD).endswith(command)
        assert host.read("var/log/mkinitramfs").split().count("1.0-one") == 1
    for command in ('update-initramfs -u -k "$(uname -r)"', "rm /boot/*-0.*; update-initramfs -u"):
        host.write("etc/crypttab", command)
        host.sh(command)
        assert host.read(INITRD).endswith(command)
    assert [path.name for path in host.root.glob("boot/initrd*") if not path.is_symlink()] == []


def test_our_entries_load_the_early_images_that_debians_do(host):
    host.write("boot/intel-ucode.img")
    host.write("boot/acpi.cpio")
    host.write("etc/default/grub.d/early.cfg", 'GRUB_EARLY_INITRD_LINUX_CUSTOM="absent.img acpi.cpio"\n')
    host.sh("dpkg -i /debs/one/*")
    menu, early = host.read("boot/grub/grub.cfg"), ["intel-ucode.img", "acpi.cpio"]
    assert re.search(rf"initrd\t/boot/intel-ucode.img /boot/acpi.cpio /boot/initrd.img-{DEBIAN_KERNEL}", menu)
    assert host.loads() == [*OURS, *early]
    assert menu.count("\tmodule2 --nounzip /boot/acpi.cpio\n") == 3
    # The last is for pygrub.
    assert host.loads("xen") == [OURS[1], *early, OURS[2], OURS[2]]


def test_a_kernel_that_lacks_a_module_in_use_has_no_entry_until_its_headers_come(host):
    host.sh(add_dkms_package(host, 1))
    host.sh(f"dpkg -i {without_headers('one')}")
    assert host.loads() == OURS, "the module is not loaded"
    host.write("sys/module/pool/initstate", "live\n")
    printed = host.sh(f"dpkg -i {without_headers('two')}")
    assert "in use: pool. Install pibooster-linux-headers" in " ".join(printed.split())
    assert host.loads() == [OURS[0], *DEBIANS_KERNEL]
    host.sh("dpkg -i /debs/two/pibooster-linux-headers_*")
    assert host.loads() == OURS
    assert "pool.ko" in host.read(INITRD)


def test_a_modules_upgrade_reaches_both_kernels_or_takes_our_entry_away(host, xen_release):
    host.write("sys/module/pool/initstate", "live\n")
    host.sh(f"{add_dkms_package(host, 1)}; dpkg -i /debs/one/*")
    host.reboot(into="one")
    host.sh(f": >/{INITRD}; : >/boot/initrd.img-{DEBIAN_KERNEL}; {add_dkms_package(host, 2)}")
    for release in (DEBIAN_KERNEL, "1.0-one"):
        assert host.sh(f"modinfo -F version -k {release} pool") == "2\n"
    assert "pool.ko" in host.read(INITRD)
    if xen_release == "4.17":  # Debian 13's DKMS passes over no kernel, so there is nothing to make up for
        assert "pool.ko" in host.read(f"boot/initrd.img-{DEBIAN_KERNEL}")
    host.sh(add_dkms_package(host, 3, f'BUILD_EXCLUSIVE_KERNEL="^{DEBIAN_KERNEL}"\n'))
    assert host.loads() == [OURS[0], *DEBIANS_KERNEL]


def test_a_reboot_is_asked_for_only_when_what_runs_is_replaced_or_removed(host):
    both = ["pibooster-linux", "pibooster-xen"]
    for running, command, asking in (
        (None, "dpkg -i /debs/one/*", []),
        ("one", "dpkg -i /debs/one/*", []),
        ("one", "dpkg -i /debs/two/*; dpkg-reconfigure pibooster-xen", both),
        ("two", f"dpkg --remove {PACKAGES}", both),
    ):
        host.reboot(into=running)
        host.sh(command)
        assert sorted(host.read("run/reboot-required.pkgs").split()) == asking
        assert (host.root / "run/reboot-required").exists() == bool(asking)
        assert installation.reboot_required(Machine(host.root)) == dict.fromkeys(
            ("xen", "linux"), bool(asking)
        )

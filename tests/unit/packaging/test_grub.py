# SPDX-License-Identifier: GPL-2.0-only
"""The GRUB script offers only what can boot, names the root as Debian does, and leaves the default alone.

GRUB's tools are stand-ins here. The disk-image tests use the real ones.
"""

import os
import re
import subprocess

import hypothesis
import pytest

from pibooster.build import files
from pibooster.packaging.deb import TEMPLATES

from tests.unit.host import xen_options

#: Stands in for GRUB's library, on a machine whose /boot is a partition and whose / is the subvolume @.
LIBRARY = """
make_system_path_relative_to_its_root() { [ "$1" != / ] || echo /@; }
prepare_grub_to_access_device() { [ "$1" != /dev/unreadable ]; echo "search $1"; }
uses_abstraction() { [ "$1" = /dev/null ]; }
grub_add_tab() { cat; }
"""
DOM0 = "CONFIG_XEN_DOM0=y\n"


class Host:
    def __init__(self, root):
        self.root = root
        self.write("grub-mkconfig_lib", LIBRARY)
        self.program("grub-script-check", "! grep unbalanced")
        self.program("findmnt", "echo tank/ROOT/debian")
        self.program("xl", "echo placeholder")
        files.link(root / "dev/disk/by-uuid/1234", root)
        for release, config in (("6.1.0-9", DOM0), ("6.1.0-10", DOM0), ("6.9.0-cloud", "")):
            self.write(f"boot/config-{release}", config)
            self.write(f"boot/vmlinuz-{release}")
            self.write(f"boot/initrd.img-{release}")

    def write(self, path, text=""):
        files.write(self.root / path, text)

    def program(self, name, script):
        self.write(f"bin/{name}", f"#!/bin/sh\n{script}\n")
        (self.root / "bin" / name).chmod(0o755)

    def with_previous(self, *, xen=True, linux=True):
        if xen:
            self.write("boot/pibooster/previous/xen.gz")
            self.write("boot/pibooster/previous/xen.config", "#\n# Xen/x86 4.17.6-pre Configuration\n")
            self.write("usr/lib/xen-4.17/bin/xl")
        for name in ("vmlinuz", "initrd.img", "linux.config") * linux:
            self.write(f"boot/pibooster/previous/{name}", DOM0)
        return self

    def with_xen(self):
        self.write("boot/pibooster/xen.gz")
        return self

    def with_linux(self, suffix="", config=DOM0):
        self.write(f"boot/pibooster/vmlinuz{suffix}")
        self.write(f"boot/pibooster/initrd.img{suffix}")
        self.write(f"usr/share/pibooster/linux{suffix}.config", config)
        return self

    def run(self, stdout=subprocess.PIPE, **variables):
        env = {"PATH": f"{self.root}/bin:{os.defpath}"}
        env |= {"PIBOOSTER_ROOT": str(self.root), "pkgdatadir": str(self.root)}
        env |= {"GRUB_DEVICE": "/dev/root-disk", "GRUB_DEVICE_UUID": "1234", "GRUB_DEVICE_BOOT": "/dev/boot"}
        argv = ["sh", TEMPLATES / "grub/shipped/grub-entries"]
        return subprocess.run(
            argv, env=env | variables, stdout=stdout, stderr=subprocess.PIPE, text=True, check=True
        )

    def images(self):
        """Each entry's id, and the hypervisor and kernel that it loads."""
        entries = re.findall(r"--id (\S+) \{(.*?)^\}", self.run().stdout, re.DOTALL | re.MULTILINE)
        return {name: re.findall(r"(?:multiboot2|module2|linux) (/\S+)", body) for name, body in entries}


@pytest.fixture
def host(tmp_path):
    return Host(tmp_path)


def test_no_images_no_entries(host):
    assert host.run().stdout == ""


def test_the_baseline_takes_debians_newest_dom0_kernel_or_our_own(host):
    assert host.with_xen().with_linux().images() == {
        "pibooster": ["/pibooster/xen.gz", "/pibooster/vmlinuz"],
        "pibooster-baseline": ["/pibooster/xen-counters.gz", "/vmlinuz-6.1.0-10"],
        "pibooster-linux": ["/pibooster/vmlinuz"],
        "pibooster-trial": ["/pibooster/xen.gz", "/pibooster/vmlinuz"],
    }
    assert host.with_linux("-baseline").images()["pibooster-baseline"][1] == "/pibooster/vmlinuz-baseline"


def test_a_kernel_that_cannot_be_dom0_is_not_offered_as_one(host):
    assert host.with_xen().with_linux(config="").images()["pibooster"][1] == "/vmlinuz-6.1.0-10"
    assert "PiBooster (Xen only)" in host.run().stdout


@pytest.mark.parametrize(
    ("options", "pvh"),
    [
        ("dom0=pvh", True),
        ("dom0=pv,pvh,verbose dom0=shadow", True),
        ("dom0=pvh,pv", False),
        ("dom0=pvh=1 dom0_mem=pvh -- dom0=pvh", False),
    ],
)
def test_a_pvh_dom0_gets_a_kernel_that_can_be_one(host, options, pvh):
    host.write("etc/default/pibooster", f'PIBOOSTER_CMDLINE_XEN="{options}"')
    host.write("boot/config-6.1.0-9", f"{DOM0}CONFIG_XEN_PVH=y\n")
    host.with_xen().with_linux()
    assert host.images()["pibooster"][1] == ("/vmlinuz-6.1.0-9" if pvh else "/pibooster/vmlinuz")
    assert ("linux.config lacks CONFIG_XEN_PVH" in host.run().stderr) == pvh
    host.with_linux(config=f"{DOM0}CONFIG_XEN_PVH=y\n")
    assert host.images()["pibooster"][1] == "/pibooster/vmlinuz"
    assert host.run().stdout.count(options) == 3


def test_a_kernel_without_its_initramfs_is_not_offered(host):
    assert list(host.with_linux().images()) == ["pibooster-linux"]
    (host.root / "boot/pibooster/initrd.img").unlink()
    assert host.images() == {}


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "root=UUID=1234 ro"),
        ({"GRUB_DEVICE_UUID": ""}, "root=/dev/root-disk ro"),
        ({"GRUB_DISABLE_LINUX_UUID": "true", "GRUB_DEVICE_PARTUUID": "ab"}, "root=/dev/root-disk ro"),
        (
            {"GRUB_DEVICE_UUID": "", "GRUB_DISABLE_LINUX_PARTUUID": "false", "GRUB_DEVICE_PARTUUID": "ab"},
            "root=PARTUUID=ab ro",
        ),
        ({"GRUB_DEVICE": "/dev/null"}, "root=/dev/null ro"),  # on LVM
        ({"GRUB_FS": "btrfs"}, "root=UUID=1234 ro rootflags=subvol=@"),
        ({"GRUB_FS": "zfs", "GRUB_DEVICE": "/dev/a\n/dev/b"}, "root=ZFS=tank/ROOT/debian ro"),
        ({"GRUB_DEVICE_UUID": "", "GRUB_DEVICE": "/dev/a\n/dev/b"}, "root=/dev/a ro"),
    ],
)
def test_root_file_system(host, variables, expected):
    assert re.search(r"root=.*", host.with_linux().run(**variables).stdout)[0].strip() == expected


def test_our_options_follow_debians(host):
    host.with_xen().with_linux()
    host.write("etc/default/pibooster", 'PIBOOSTER_CMDLINE_XEN="x3"\nPIBOOSTER_CMDLINE_LINUX="l3"')
    printed = host.run(
        GRUB_CMDLINE_XEN="x1",
        GRUB_CMDLINE_XEN_DEFAULT="x2",
        GRUB_CMDLINE_LINUX="l1",
        GRUB_CMDLINE_LINUX_DEFAULT="native",
        GRUB_CMDLINE_LINUX_XEN_REPLACE_DEFAULT="l2",
    ).stdout
    assert [printed.count(words) for words in ("x1 x2 x3", "l1 l2 l3", "l1 native l3")] == [3, 3, 1]


@pytest.mark.parametrize("value", ["no", "yes", "maybe"])
def test_only_the_setting_changes_the_default(host, value):
    host.with_xen().with_linux().write("etc/default/pibooster", f"PIBOOSTER_DEFAULT={value}")
    done = host.run(GRUB_SAVEDEFAULT="true")
    assert "savedefault" not in done.stdout
    assert ("\tdefault=pibooster\n" in done.stdout) == (value == "yes")
    assert ("must be yes or no" in done.stderr) == (value == "maybe")


@pytest.mark.parametrize("debians_xen", [False, True])
def test_the_default_is_without_xen_only_in_a_guest_or_where_there_is_none(host, debians_xen):
    host.with_linux().write("etc/default/pibooster", "PIBOOSTER_DEFAULT=yes")
    if debians_xen:
        host.write("boot/xen-4.20-amd64.gz")
    conditions = re.findall(r'"\$boot_once"(.*) \]; then\n\tdefault=pibooster-linux', host.run().stdout)
    guests = [f' -a "$grub_platform" = {platform}' for platform in ("xen", "xen_pvh")]
    assert conditions == (guests if debians_xen else [""])


@pytest.mark.parametrize(
    ("settings", "variables"),
    [
        ("", {"GRUB_DEVICE_BOOT": "/dev/unreadable"}),
        ("", {"GRUB_DEVICE": "", "GRUB_DEVICE_UUID": ""}),
        ("", {"pkgdatadir": "/missing"}),
        ('PIBOOSTER_CMDLINE_XEN="open', {}),
        ("PIBOOSTER_DEFAULT = yes", {}),
        ("PIBOOSTER_CMDLINE_LINUX=unbalanced", {}),
    ],
)
def test_what_cannot_be_made_is_a_warning_and_no_entry(host, settings, variables):
    host.with_xen().with_linux().write("etc/default/pibooster", settings)
    done = host.run(**variables)
    assert done.stdout == ""
    assert "PiBooster's entries are left out" in done.stderr


def test_pygrub_gets_the_number_of_the_entry_without_xen(host):
    host.with_xen().with_linux().write("etc/default/pibooster", "PIBOOSTER_DEFAULT=yes")
    host.write("grub.cfg", "menuentry 'a' --id a {\n}\nsubmenu 'b' {\n\tmenuentry \"c\" {\n\t}\n}\n")
    with (host.root / "grub.cfg").open("a") as menu:
        host.run(stdout=menu)
    text = (host.root / "grub.cfg").read_text()
    (number,) = re.findall(r"set default=(.*)", text)
    assert re.findall(r"menuentry (.*)", text)[int(number)].endswith("--id pibooster-linux {")
    assert re.findall(r"^\s*set .*=.*=", text, re.MULTILINE) == [], "pygrub can't parse that"


def test_settings_saved_on_windows_mean_the_same(host):
    settings = '# A comment\nPIBOOSTER_CMDLINE_XEN="x"\nPIBOOSTER_DEFAULT=yes\n'
    host.with_xen().with_linux().write("etc/default/pibooster", settings)
    clean = host.run().stdout
    (host.root / "etc/default/pibooster").write_text(settings, encoding="utf-8-sig", newline="\r\n")
    assert host.run().stdout == clean != ""


@pytest.mark.parametrize(
    ("options", "running", "warned"),
    [
        ("", "", False),
        ("dom0-iommu=strict", "", True),
        ("x dom0-iommu=map-inclusive,strict=1 y", "", True),
        ("dom0-iommu=no-strict", "", False),
        ("dom0-iommu=strict=0", "", False),
        ("dom0-iommu=strict", "dom0-iommu=strict", False),
        ("iommu=dom0-strict", "", True),
        ("iommu=verbose,dom0-strict=yes", "", True),
        ("'dom0-iommu=strict'", "", True),
        ("dom0-iommu=strict iommu=no-dom0-strict", "", False),
        ("dom0-iommu=strict", "iommu=dom0-strict", False),
        ("dom0-iommu=strict", "dom0-iommu=strict,no-strict", True),
        ("dom0=pvh", "", True),
        ("dom0=pvh dom0-iommu=strict", "dom0=verbose,pvh", False),
        ("dom0=pvh dom0=pv", "", False),
    ],
)
def test_strict_mode_is_warned_of_until_it_has_booted(host, options, running, warned):
    host.with_xen().write("etc/default/pibooster", f'PIBOOSTER_CMDLINE_XEN="{options}"')
    host.with_linux(config=f"{DOM0}CONFIG_XEN_PVH=y\n").program("xl", f"echo placeholder {running}")
    assert ("grub-reboot pibooster-trial" in host.run().stderr) == warned


@hypothesis.settings(max_examples=40)
@hypothesis.given(xen_options.command_lines())
def test_strict_mode_is_warned_of_however_it_is_spelt(tmp_path_factory, drawn):
    line, mode = drawn
    host = Host(tmp_path_factory.mktemp("host")).with_xen()
    assert ("grub-reboot pibooster-trial" in host.run(GRUB_CMDLINE_XEN=line).stderr) == (mode == "strict")


@pytest.mark.parametrize(("xen", "linux"), [(True, True), (True, False), (False, True)])
def test_the_previous_entry_takes_what_was_kept_and_else_the_current(host, xen, linux):
    images = host.with_xen().with_linux().with_previous(xen=xen, linux=linux).images()
    assert images["pibooster-previous"] == [
        f"/pibooster/{'previous/' * xen}xen.gz",
        f"/pibooster/{'previous/' * linux}vmlinuz",
    ]
    assert ("pibooster-linux-previous" in images) == linux


def test_a_previous_xen_is_not_offered_without_its_toolstack(host):
    host.with_xen().with_linux().with_previous(linux=False)
    files.remove(host.root / "usr/lib/xen-4.17")
    assert "pibooster-previous" not in host.images()

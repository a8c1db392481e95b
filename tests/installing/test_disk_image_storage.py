# SPDX-License-Identifier: GPL-2.0-only
"""On any storage, grub-mkconfig succeeds, and our entries find /boot and the root as Debian's do.

Each layout is made on partitions of a spare disk, and GRUB's own tools run in a chroot there.
"""

import functools
import re
from collections.abc import Iterator

import pytest

from pibooster.packaging.deb import TEMPLATES

from tests.installing import disk_image
from tests.installing.disk_image import Host

pytestmark = pytest.mark.slow

#: Each mounts a root on $root, and has the partitions $a, $b and $c to itself.
_BOOT = "mkfs.ext4 -q $c; mkdir $root/boot; mount $c $root/boot"
_ZFS = "systemctl start zfs-fuse; zpool create -m none tank mirror $a $b"
LAYOUTS = {
    "separate-boot": f"mkfs.ext4 -q $a; mount $a $root; {_BOOT}",
    "btrfs-subvolume-on-two-disks": "mkfs.btrfs -q -d raid1 $a $b; mount $a $root; "
    "btrfs subvolume create $root/@; umount $root; mount -o subvol=@ $a $root",
    "lvm": "vgcreate vg $a $b; lvcreate -l 100%FREE -n root vg; mkfs.ext4 -q /dev/vg/root; "
    "mount /dev/vg/root $root",
    "raid": "mdadm --create /dev/md0 --run --assume-clean --metadata 1.2 --level 1 -n 2 $a $b; "
    "mkfs.ext4 -q /dev/md0; mount /dev/md0 $root",
    "luks": "echo key >/run/key; cryptsetup -q luksFormat --pbkdf pbkdf2 --pbkdf-force-iterations 1000 $a "
    "/run/key; cryptsetup open --key-file /run/key $a secret; mkfs.ext4 -q /dev/mapper/secret; "
    f"mount /dev/mapper/secret $root; {_BOOT}",
    "zfs-mirror": f"{_ZFS}; zfs create -o mountpoint=$root tank/debian",
}
_PREPARE = """
find /etc/grub.d -type f ! -name 20_linux_xen -delete
{{ echo label: gpt; for i in $(seq {partitions}); do echo size=200M; done; }} | sfdisk -q {disk}
udevadm settle
"""
#: Debian 13's grub-probe asks for full paths with -P, which zfs-fuse lacks. It also takes the short ones.
_ZPOOL = b"""#!/bin/sh
[ "$1 $2" != "status -P" ] || set -- status "$3"
exec /sbin/zpool "$@"
"""
#: The images are empty, but for the hypervisor's header.
_FILL = """
udevadm trigger --settle --subsystem-match=block
cd $root
for name in usr etc dev proc sys run var; do mkdir $name; mount --rbind /$name $name; done
for name in bin sbin lib lib64; do ln -s usr/$name .; done
mkdir -p tmp boot/pibooster boot/grub
cp $(ls /boot/xen-*.gz | head -n 1) boot/xen-4.gz
touch boot/vmlinuz-1 boot/initrd.img-1 boot/pibooster/xen.gz
echo CONFIG_XEN_DOM0=y >boot/config-1
"""


@pytest.fixture(scope="module")
def host(tmp_path_factory: pytest.TempPathFactory, xen_release: str) -> Iterator[Host]:
    folder = tmp_path_factory.mktemp("storage")
    disk_image.copy_to(folder, xen_release)
    with (folder / "blank.img").open("wb") as blank:
        blank.truncate(4 << 30)
    with disk_image.boot(folder, "storage", spare=folder / "blank.img") as host:
        host.sh(_PREPARE.format(partitions=3 * len(LAYOUTS), disk=disk_image.spare_disk(host)))
        host.put("/etc/grub.d/90_pibooster", (TEMPLATES / "grub/shipped/grub-entries").read_bytes(), 0o755)
        host.put("/usr/local/sbin/zpool", _ZPOOL, 0o755)
        yield host
    (folder / "disk.img").unlink()


@functools.cache
def root_of(host: Host, layout: str) -> str:
    """Make the layout when a test first asks for it, and return where it is mounted."""
    disk, first = disk_image.spare_disk(host), 3 * list(LAYOUTS).index(layout) + 1
    names = f"root=/mnt/{layout} a={disk}p{first} b={disk}p{first + 1} c={disk}p{first + 2}"
    host.sh(f"{names}; mkdir $root; {LAYOUTS[layout]}\n{_FILL}")
    return f"/mnt/{layout}"


def entry(menu: str, name: str) -> tuple[set[str], str, set[str]]:
    """An entry's commands that find /boot, its kernel's path, and the kernel's options."""
    body = re.search(rf"^menuentry [^\n]*{name}.*?^}}", menu, re.DOTALL | re.MULTILINE)[0]
    access = re.findall(r"^\s*((?:insmod (?!gzio)|search|set root|cryptomount).*)", body, re.MULTILINE)
    path, *options = re.search(r"module2\s+(/.*)", body)[1].split()
    return set(access), path, set(options)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_our_entries_match_debians(host, layout):
    menu = host.run(["chroot", root_of(host, layout), "grub-mkconfig"], timeout=disk_image.SLOW).stdout
    assert entry(menu, "--id pibooster ") == entry(menu, "xen-gnulinux-simple")
    assert ("root=ZFS=tank/debian " in menu) == (layout == "zfs-mirror")


def run_alone(host: Host, layout: str, **variables: str):
    """Run our script in a layout, with what grub-mkconfig would set."""
    settings = [f"{name}={value}" for name, value in variables.items()]
    command = ["env", "pkgdatadir=/usr/share/grub", *settings, "/etc/grub.d/90_pibooster"]
    return host.run(["chroot", root_of(host, layout), *command], timeout=disk_image.SLOW)


def test_a_pool_that_grub_cannot_read_is_still_named(host):
    root_of(host, "separate-boot")  # This uses its /boot and its blank partition.
    blank, boot = (f"{disk_image.spare_disk(host)}p{number}" for number in (2, 3))
    done = run_alone(host, "zfs-mirror", GRUB_FS="zfs", GRUB_DEVICE=blank, GRUB_DEVICE_BOOT=boot)
    assert "root=ZFS=tank/debian" in entry(done.stdout, "--id pibooster ")[2]


def test_a_boot_that_grub_cannot_read_is_a_warning(host):
    root, blank = (f"{disk_image.spare_disk(host)}p{number}" for number in (1, 2))
    done = run_alone(host, "separate-boot", GRUB_DEVICE=root, GRUB_DEVICE_BOOT=blank)
    assert done.stdout == ""
    assert "unknown filesystem" in done.stderr and "entries are left out" in done.stderr


def test_a_setting_that_breaks_grubs_syntax_spoils_only_our_entries(host):
    host.put("/etc/default/pibooster", b'PIBOOSTER_CMDLINE_LINUX="it\'s } wrong"\n')
    try:
        host.sh(f"chroot {root_of(host, 'separate-boot')} grub-mkconfig -o /run/grub.cfg")
    finally:
        host.sh("rm /etc/default/pibooster")
    menu = host.get("/run/grub.cfg").decode()
    assert "xen-gnulinux-simple" in menu and "PiBooster" not in menu

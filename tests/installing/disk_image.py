# SPDX-License-Identifier: GPL-2.0-only
"""An ordinary Debian Xen host on a disk, which firmware boots through GRUB.

It has Debian's kernel, Xen, systemd and initramfs-tools, and of the lab's only the agent, as a service.
"""

import contextlib
import os
import shutil
import socket
import struct
import subprocess
from collections.abc import Iterator
from pathlib import Path

from pibooster.build import apt, files, steps
from pibooster.build.releases import xen_suite
from pibooster.lab import LabConfig, LabEnvironmentError, guest_program, logs
from pibooster.lab.domain import Domain
from pibooster.lab.emulator import emulator
from pibooster.lab.hosttools import host_tool
from pibooster.lab.image import apt_options
from pibooster.lab.initramfs import GUEST_DIR
from pibooster.paths import cache_dir
from pibooster.resources import locked, require_space

SLOW = 1800.0
#: The disk that may be passed through.
SPARE_ADDRESS = "0000:00:0a.0"
#: Makes it safe to pull the plug. GRUB ignores the journal, so `sync` is not enough.
SETTLE = "fsfreeze --freeze /; fsfreeze --unfreeze /"

_OVMF = Path("/usr/share/OVMF")
_MIB = 1 << 20
#: Type, start and size in MiB. Both firmwares take an MBR, and GRUB for BIOS lives in the gap behind it.
_ESP, _ROOT = (0xEF, 1, 63), (0x83, 64, 3072)
_PACKAGES = (
    *("systemd-sysv", "udev", "linux-image-amd64", "initramfs-tools", "zstd", "xen-system-amd64"),
    *("grub2-common", "grub-pc-bin", "grub-efi-amd64-bin", "dosfstools"),
    # Guests' boot loaders, DKMS, and what a root can be on.
    *("grub-xen-bin", "grub-xen-host", "dkms", "gcc", "libc6-dev", "libelf1"),
    *("fdisk", "e2fsprogs", "lvm2", "mdadm", "cryptsetup-bin", "btrfs-progs", "zfs-fuse"),
    # What PiBooster's packages depend on, because the machine has no network.
    *("libxenhypfs1", "python3", "python3-tqdm", "python3-websocket"),
)
_LEFT_OUT = (
    *(f"/usr/share/{folder}/*" for folder in ("doc", "man", "locale")),
    # The machine's own root needs none of these.
    *(f"/usr/share/initramfs-tools/*/{name}*" for name in ("lvm2", "mdadm", "btrfs", "dmsetup", "fuse")),
    *(
        f"*/modules/*/kernel/{folder}/*"
        for folder in ("sound", "drivers/gpu", "drivers/media", "drivers/net/*", "drivers/scsi/*")
    ),
)
#: On a busy host, the check of the timer interrupt fails by chance.
_LINUX_OPTIONS = (
    "quiet mitigations=off noirqdebug fsck.mode=skip systemd.unit=agent.service no_timer_check panic=-1 "
    "init=/usr/local/sbin/init"
)
#: Whatever is not needed to reach the agent only makes the emulator faster.
_FILES = {
    "etc/fstab": "LABEL=host / ext4 defaults 0 0\n",
    "etc/hostname": "host\n",
    "etc/apt/apt.conf.d/offline": 'APT::Install-Recommends "false";\n',
    "etc/initramfs-tools/conf.d/small": "MODULES=list\nCOMPRESSLEVEL=1\nFSTYPE=ext4\nRESUME=none\n",
    "usr/share/initramfs-tools/modules.d/root": "nvme\next4\ncrc32c_generic\n",
    "etc/default/grub": f"""\
GRUB_DISTRIBUTOR=Debian
GRUB_TIMEOUT=0
GRUB_TERMINAL=console
GRUB_DISABLE_RECOVERY=true
GRUB_CMDLINE_LINUX="{_LINUX_OPTIONS}"
GRUB_CMDLINE_LINUX_DEFAULT="console=ttyS0"
GRUB_CMDLINE_LINUX_XEN_REPLACE_DEFAULT="console=hvc0"
GRUB_CMDLINE_XEN="console=com1 dom0_mem=768M,max:768M bootscrub=no spec-ctrl=no,eager-fpu xpti=no pv-l1tf=no"
""",
    # A guest that boots from a copy of this disk only says what it runs.
    "usr/local/sbin/init": """\
#!/bin/sh
[ -e /dev/xvda ] || exec /sbin/init
xenstore-write data/booted "$(uname -r) $(cat /sys/kernel/mm/xen_ptcache/enabled)"
exec sleep 10000
""",
    "etc/systemd/system/agent.service": """\
[Unit]
Wants=xen.service dev-virtio\\x2dports-agent.device
After=xen.service dev-virtio\\x2dports-agent.device
[Service]
Environment=HOME=/root LANG=C.UTF-8
ExecStart=/usr/local/sbin/agent /dev/virtio-ports/agent
""",
}
_PACK = f"""
mkdir root
tar -xf root.tar -C root --numeric-owner --exclude='./dev/*'
cp -L root/vmlinuz root/initrd.img .
"$0" -q -t ext4 -L host -E offset={_ROOT[1] * _MIB},lazy_itable_init=0,root_owner=0:0 \
    -d root disk.img {_ROOT[2]}M
"""
#: Runs in the machine, because GRUB's tools need the disk as a block device.
_INSTALL_GRUB = """
disk=/dev/nvme0n1
mkfs.vfat ${disk}p1
mount ${disk}p1 /mnt
grub-install --target=x86_64-efi --efi-directory=/mnt --removable --no-nvram
umount /mnt
grub-install --target=i386-pc $disk
grub-install --target=x86_64-xen
update-grub
grub-reboot 0
"""


class Host(Domain):
    """The machine's Dom0, or its Linux where it boots without Xen."""

    name = "the disk image's Linux"

    def __init__(self, process: subprocess.Popen[bytes], serial_log: Path) -> None:
        super().__init__()
        self._process = process
        self.serial_log = serial_log

    @property
    def domids(self) -> list[int]:
        return [0]

    def is_on(self) -> bool:
        return self._process.poll() is None

    def wait_for_reboot(self) -> None:
        """QEMU ends when the machine resets."""
        assert self._process.wait(SLOW / 4) == 0, self.console_tail()

    def check_alive(self) -> None:
        if self._process.poll() is not None:
            raise self.crash(f"stopped: QEMU ended with status {self._process.returncode}")

    def console_tail(self) -> str:
        return logs.log_tail("Serial log", self.serial_log)

    def _outside_counters(self) -> dict[str, int]:
        return {}

    def sh(self, script: str) -> str:
        """Run a script, and return what it printed on both streams."""
        return self.run(["sh", "-ec", f"exec 2>&1\n{script}"], timeout=SLOW).stdout


def _firmware(name: str) -> list[str]:
    if name == "bios":
        return []
    code, variables = _OVMF / "OVMF_CODE_4M.fd", _OVMF / "OVMF_VARS_4M.fd"
    if not code.exists():
        raise LabEnvironmentError("booting by UEFI needs OVMF. Run: sudo apt-get install ovmf")
    return [
        *("-drive", f"if=pflash,format=raw,readonly=on,file={code}"),
        *("-drive", f"if=pflash,format=raw,snapshot=on,file={variables}"),
    ]


@contextlib.contextmanager
def power_on(
    folder: Path,
    label: str,
    *,
    firmware: str = "bios",
    spare: Path | None = None,
    read_only: bool = False,
    more: tuple[str, ...] = (),
) -> Iterator[Host]:
    """Start from `folder`/disk.img, which keeps what is written. `spare` is the image of a second disk."""
    ours, theirs = socket.socketpair()
    argv = [host_tool("setpriv"), "--pdeathsig", "KILL", str(emulator().program)]
    argv += [*LabConfig().model.qemu_arguments(), "-accel", "tcg", "-m", "1536", "-vga", "std"]
    argv += [*_firmware(firmware), "-serial", f"file:{label}.log"]
    argv += ["-drive", f"if=none,id=root,format=raw,cache=unsafe,file=disk.img{',readonly=on' * read_only}"]
    argv += ["-device", "nvme,addr=8,serial=root,drive=root,bootindex=1"]
    argv += ["-device", "virtio-serial-pci,addr=9,max_ports=2,ioeventfd=off"]
    argv += ["-chardev", f"socket,id=agent,fd={theirs.fileno()}"]
    argv += ["-device", "virtserialport,nr=1,name=agent,chardev=agent"]
    if spare:
        (folder / "spare.img").symlink_to(spare)
        argv += ["-drive", "if=none,id=spare,format=raw,snapshot=on,file=spare.img"]
        argv += ["-device", f"nvme,addr={SPARE_ADDRESS[-4:]},serial=spare,drive=spare"]

    with theirs:
        process = subprocess.Popen(
            [*argv, *more], cwd=folder, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
        )
    host = Host(process, folder / f"{label}.log")
    try:
        host.channel.listen(ours.recv)
        host.channel.connect(ours.sendall)
        yield host
    finally:
        process.kill()
        process.wait()
        host.channel.disconnect()
        ours.close()
        (folder / "spare.img").unlink(missing_ok=True)


@contextlib.contextmanager
def boot(folder: Path, label: str, *, then: str | None = None, **options) -> Iterator[Host]:
    """Power on, and wait for the agent.

    `then` is the next boot's entry. It is chosen first, so the body may reboot the machine.
    """
    with power_on(folder, label, **options) as host:
        if not host.channel.wait_ready(SLOW / 2):
            raise host.crash("did not boot")
        if then:
            host.sh(f"grub-reboot {then}; {SETTLE}")
        yield host
        if host.is_on():
            host.sh(SETTLE)


def spare_disk(host: Host) -> str:
    return "/dev/" + host.sh(f"basename /sys/bus/pci/devices/{SPARE_ADDRESS}/nvme/*/nvme?n1").strip()


def _partition(disk: Path) -> None:
    entries = b"".join(
        struct.pack("<4xB3xII", kind, start * 2048, size * 2048) for kind, start, size in (_ESP, _ROOT)
    )
    with disk.open("r+b") as file:
        file.seek(446)
        file.write(entries.ljust(64, b"\0") + b"\x55\xaa")


def _install_debian(suite: str, agent: Path, work: Path) -> None:
    for name, text in _FILES.items():
        files.write(work / "files" / name, text)
    (work / "files/usr/local/sbin/init").chmod(0o755)
    shutil.copy(agent, work / "files/usr/local/sbin/agent")
    argv = [host_tool("mmdebstrap"), "--variant=apt", "--architectures=amd64", *apt_options()]
    argv += ["--dpkgopt=force-unsafe-io", *(f"--dpkgopt=path-exclude={path}" for path in _LEFT_OUT)]
    argv += ["--essential-hook=sync-in files /", f"--include={','.join(_PACKAGES)}"]
    argv += [suite, "root.tar", *apt.debian_sources(suite)]
    steps.run_step(f"Installing a Debian {suite} host", argv, log=work / "install.log", cwd=work)
    pack = [host_tool("fakeroot")] * (os.geteuid() != 0) + ["sh", "-ec", _PACK, host_tool("mke2fs")]
    steps.run_step("Packing its disk", pack, log=work / "pack.log", cwd=work)
    _partition(work / "disk.img")


def _install_grub(work: Path) -> None:
    line = f"root=LABEL=host console=ttyS0 {_LINUX_OPTIONS}"
    with boot(work, "grub", more=("-kernel", "vmlinuz", "-initrd", "initrd.img", "-append", line)) as host:
        host.sh(_INSTALL_GRUB)


@contextlib.contextmanager
def _cached(xen_release: str) -> Iterator[Path]:
    """The folder that holds the new host, as disk.img and as root.tar."""
    suite = xen_suite(xen_release)
    agent = guest_program(GUEST_DIR / "agent.c", "-static", "-s")
    key = files.digest(repr((_PACKAGES, _LEFT_OUT, _FILES, _PACK, _INSTALL_GRUB)), agent.read_bytes())
    home = cache_dir() / "disk-images" / suite
    with locked(home.with_suffix(".lock")):
        if not (home / key).is_dir():
            files.remove(home)
            require_space(home, 5)
            _install_debian(suite, agent, home / "work")
            _install_grub(home / "work")
            files.remove(home / "work/root")
            (home / "work").rename(home / key)
        yield home / key


def copy_to(folder: Path, xen_release: str) -> None:
    """Make `folder`/disk.img a new host. Its default entry is Xen, but its first boot is without."""
    with _cached(xen_release) as cached:
        steps.capture(["cp", "--sparse=always", cached / "disk.img", folder / "disk.img"])


@contextlib.contextmanager
def clone(source: Path, folder: Path) -> Iterator[Path]:
    """Give `folder` a copy of the disk in `source`, for one test to change. Its logs stay."""
    steps.capture(["cp", "--sparse=always", source / "disk.img", folder / "disk.img"])
    yield folder
    (folder / "disk.img").unlink()


def unpack_to(root: Path, xen_release: str) -> None:
    """Fill `root` with the same host's files, from before GRUB was set up, for use as a chroot."""
    with _cached(xen_release) as cached:
        steps.capture(["tar", "-xf", cached / "root.tar", "-C", root, "--no-same-owner", "--exclude=./dev/*"])

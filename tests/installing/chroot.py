# SPDX-License-Identifier: GPL-2.0-only
"""A Debian in a folder, in which the packages' scripts run under the real dpkg. It sees no disk."""

import os
import re
import subprocess
import sys
from pathlib import Path

from pibooster.build import apt, files, steps
from pibooster.build.releases import xen_suite
from pibooster.build.steps import capture
from pibooster.lab.hosttools import host_tool
from pibooster.lab.image import apt_options
from pibooster.paths import cache_dir
from pibooster.resources import locked

DEBIAN_KERNEL = "0.9-1-amd64"
#: The title that Debian's xen.cfg makes the default.
DEBIAN_XEN = "Debian GNU/Linux, with Xen hypervisor"

#: /proc/cmdline and /proc/version are the chroot's files /cmdline and /version.
_ENTER = """
for name in null zero urandom; do touch dev/$name; mount --bind /dev/$name dev/$name; done
ln -sfn /proc/self/fd dev/fd
mount -t proc proc proc
for name in cmdline version; do mount --bind $name proc/$name; done
exec env -i PATH=/usr/local/sbin:/usr/sbin:/usr/bin LANG=C.UTF-8 chroot . sh -ec "$0" 2>&1
"""
#: The real one is slow, and the disk-image tests run it. This one lists the modules that it could take.
_MKINITRAMFS = """
[ ! -e /boot-is-full ] && cat "/lib/modules/$3/modules.dep" >"$2"
[ ! -e /etc/crypttab ] || cat /etc/crypttab >>"$2"
echo "$3" >>/var/log/mkinitramfs
"""
_INSTALLED = ("grub2-common", "initramfs-tools", "kmod", "linux-base")
#: Only unpacked, because they depend on a compiler and on a hypervisor.
_UNPACKED = ("dkms", "xen-hypervisor-common")
_LEFT_OUT = ("doc", "man", "locale", "zoneinfo")
_GRUB_PROBE = """
case "$*" in
*=device*) echo /dev/sda1 ;;
*=fs_uuid*) echo 1234 ;;
*=fs*) echo ext2 ;;
esac
"""


class Chroot:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.program("usr/local/sbin/mkinitramfs", _MKINITRAMFS)
        self.program("usr/local/sbin/uname", '[ "$1" = -r ] && cat /release || exec /bin/uname "$@"')

    def write(self, path: str, text: str = "") -> None:
        files.write(self.root / path, text)

    def read(self, path: str) -> str:
        return files.read_if_present(self.root / path)

    def program(self, path: str, script: str) -> None:
        self.write(path, f"#!/bin/sh -e\n{script}\n")
        (self.root / path).chmod(0o755)

    def sh(self, script: str) -> str:
        unshare = ["unshare", "--map-root-user", "--mount", "--pid", "--fork"]
        return capture([*unshare, "sh", "-ec", _ENTER, script], cwd=self.root)

    def reboot(self, options: str = "", *, into: str | None = None) -> None:
        """Pretend to run as Dom0 on the stand-in images named `into`, or else on Debian's."""
        builder = "pibooster" if into else "debian"
        self.write("cmdline", f"ro {options}\n")
        self.write("version", f"Linux version 1 ({builder}@{builder})\n")
        self.write("release", f"1.0-{into}\n" if into else f"{DEBIAN_KERNEL}\n")
        self.write("sys/hypervisor/compilation/compiled_by", f"{builder}\n")
        self.write("sys/hypervisor/properties/features", "000028f0\n")
        self.write("sys/hypervisor/properties/buildid", into or "debian")
        self.sh("rm -f /run/pibooster* /run/reboot-required*")

    def add_stand_ins(self, name: str, xen_release: str, code: Path | None = None) -> None:
        """Put packages in /debs/NAME. `code` is another release's checkout, to make them with."""
        env = dict(os.environ)
        if code:
            env["PYTHONPATH"] = os.pathsep.join(
                str(code / part) for part in ("tools", "tools/stress", "bench")
            )
        program = Path(__file__).with_name("stand_ins.py")
        subprocess.run(
            [sys.executable, program, self.root / "debs" / name, name, xen_release], env=env, check=True
        )

    def state(self) -> tuple[str, str, list[str]]:
        """The current kernel, the previous one if any, and the kernels that have modules.

        Each image holds its name, and the hypervisors must match the kernels.
        """
        kernels = []
        for folder in (self.root / "boot/pibooster", self.root / "boot/pibooster/previous"):
            kernels.append(files.read_if_present(folder / "vmlinuz"))
            if kernels[-1]:
                assert capture(["zcat", folder / "xen.gz"]) == kernels[-1]
                assert (folder / "initrd.img").read_text() == f"kernel/{kernels[-1]}.ko:\n"
                self.sh(f"modprobe --dry-run --set-version 1.0-{kernels[-1]} {kernels[-1]}")
        names = [path.name for path in (self.root / "usr/lib/modules").iterdir()]
        return (
            kernels[0],
            kernels[1],
            sorted(name.removeprefix("1.0-") for name in names if "amd64" not in name),
        )

    def default(self, platform: str = "pc") -> str:
        """The entry that GRUB would boot. The conditions that choose it mean the same to the shell."""
        menu = self.read("boot/grub/grub.cfg")
        debians = re.findall(r'^ +set default="(.*)"$', menu, re.MULTILINE)[-1]
        ours = "".join(re.findall(r'^if \[ -z "\$boot_once".*\n.*\nfi\n', menu, re.MULTILINE))
        script = f'default=$0 grub_platform=$1\n{ours}echo "$default"'
        return capture(["sh", "-c", script, debians, platform]).strip()

    def loads(self, platform: str = "pc") -> list[str]:
        """The files that the default entry loads, all of which must exist."""
        name = re.escape(self.default(platform))
        pattern = rf"^menuentry (?:'{name}'|[^\n]*--id {name} ).*?^\}}"
        entry = re.search(pattern, self.read("boot/grub/grub.cfg"), re.MULTILINE | re.DOTALL)
        paths = re.findall(r"\s(/boot/\S+)", entry[0])
        assert [path for path in paths if not (self.root / path[1:]).is_file()] == []
        return [path.removeprefix("/boot/") for path in paths]


def _bootstrap(suite: str, work: Path) -> None:
    argv = [host_tool("mmdebstrap"), "--variant=essential", "--architectures=amd64", *apt_options()]
    argv += [f"--dpkgopt=path-exclude=/usr/share/{folder}/*" for folder in _LEFT_OUT]
    argv += ["--dpkgopt=force-unsafe-io", f"--include={','.join(_INSTALLED)}"]
    argv += [suite, "root.tar", *apt.debian_sources(suite)]
    steps.run_step(f"Installing a small Debian {suite}", argv, log=work / "log", cwd=work)
    for name in _UNPACKED:
        (work / f"{name}.deb").write_bytes(apt.Apt(suite).download_binary(name).path.read_bytes())


def small_host(root: Path, xen_release: str) -> Chroot:
    """Fill `root` with a Xen host whose Xen and kernel are empty files.

    The scripts of GRUB, initramfs-tools, DKMS and Xen are those of the release's Debian.
    """
    suite = xen_suite(xen_release)
    cached = cache_dir() / "chroots" / f"{suite}-{files.digest(repr((_INSTALLED, _UNPACKED, _LEFT_OUT)))}"
    with locked(cached.with_suffix(".lock")):
        if not cached.is_dir():
            with files.replacing(cached) as work:
                work.mkdir()
                _bootstrap(suite, work)
    capture(["tar", "-xf", cached / "root.tar", "-C", root, "--no-same-owner", "--exclude=./dev/*"])
    for name in _UNPACKED:
        script = 'dpkg-deb --fsys-tarfile "$0" | tar -x --keep-directory-symlink --no-same-owner'
        capture(["sh", "-c", script, cached / f"{name}.deb"], cwd=root)

    host = Chroot(root)
    host.program("usr/sbin/grub-probe", _GRUB_PROBE)
    host.program("usr/bin/grub-mkrelpath", 'echo "${1%/}"')
    host.write(
        "etc/default/grub", "GRUB_DISTRIBUTOR=Debian\nGRUB_TERMINAL=console\nGRUB_DISABLE_RECOVERY=true\n"
    )
    host.write(f"boot/config-{DEBIAN_KERNEL}", "CONFIG_XEN_DOM0=y\n")
    host.write(f"boot/xen-{xen_release}-amd64.gz")
    for name in ("vmlinuz", "initrd.img"):
        host.write(f"boot/{name}-{DEBIAN_KERNEL}")
        (root / name).symlink_to(f"boot/{name}-{DEBIAN_KERNEL}")
    for path in ("kernel/any.ko", "modules.dep", "build/include/empty.h"):
        host.write(f"usr/lib/modules/{DEBIAN_KERNEL}/{path}")
    host.write(f"usr/lib/xen-{xen_release}/bin/xl")
    fields = (
        "Status: install ok installed\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: none"
    )
    host.write(f"var/lib/dpkg/info/xen-utils-{xen_release}.list")
    with (root / "var/lib/dpkg/status").open("a") as status:
        status.write(f"Package: xen-utils-{xen_release}\n{fields}\n\n")
    host.reboot()
    host.sh("mkdir -p /boot/grub; grub-editenv - create; update-grub")
    return host

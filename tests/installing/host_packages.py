# SPDX-License-Identifier: GPL-2.0-only
"""Packages of the lab's kernel and Xen for these tests, as made today and by earlier releases."""

import dataclasses
import json
import os
import pickle
import re
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from pibooster import build, cli, packaging
from pibooster.build import LinuxBuild, XenBuild, files, kernel_make
from pibooster.lab import logs
from pibooster.packaging import grub, hypervisor, kernel, tools
from pibooster.packaging.deb import SourcePackage

from tests.installing.disk_image import SLOW, Host
from tests.support import last_release

PROVISION = Path(packaging.__file__).with_name("provision.sh")
#: The installed packages, and every file but logs and databases. GRUB's two are rewritten, so they
#: count by their content.
INVENTORY = r"""
dpkg-query --show --showformat '${db:Status-Abbrev} ${Package} ${Version}\n'
find /boot /etc /opt /usr /vmlinuz* /initrd.img* -name 'grub.cfg' -o -name grubenv \
    -o -type f -printf '%p %m %s %T@\n' -o -printf '%p %m %l\n'
find /var/lib -path '/var/lib/pibooster*'
[ ! -e /boot/grub/grub.cfg ] || { md5sum /boot/grub/grub.cfg; grub-editenv - list | grep -v '=$' || true; }
"""
#: A module that does nothing, as DKMS wants it in /usr/src/hello-1.
MODULE = {
    "hello.c": '#include <linux/module.h>\nMODULE_LICENSE("GPL");\nMODULE_DESCRIPTION("Nothing");\n',
    "Makefile": "obj-m := hello.o\n",
    "dkms.conf": "PACKAGE_NAME=hello\nPACKAGE_VERSION=1\nBUILT_MODULE_NAME[0]=hello\n"
    "DEST_MODULE_LOCATION[0]=/updates\nAUTOINSTALL=yes\n",
}
_FIRST_PACKAGER = """
import pickle, sys
from pathlib import Path
from pibooster.lab import logs
from pibooster.packaging import grub, hypervisor, kernel, tools

xen, release, linux, built_as, module, stage, out = pickle.load(sys.stdin.buffer)
version = "0.1.0+20000101.000000"
image, headers = kernel.packages(linux, "patched", version, stage)
(image.root / "lib/modules" / built_as / "build").unlink()
(image.root / "lib/modules" / built_as).rename(image.root / "lib/modules" / linux.kernel_release)
image.add(f"lib/modules/{linux.kernel_release}/kernel/hello.ko", module)
others = hypervisor.package(xen, xen, release, version, stage), grub.package(version, stage)
for package in (image, headers, *others, tools.package(version, stage)):
    package.write(out)
"""
_LAST_PACKAGER = """
import pickle, sys
from pibooster import cli
from pibooster.packaging import deb, grub, hypervisor, kernel, tools

xen, release, linux, _, module, stage, out = pickle.load(sys.stdin.buffer)
source = deb.SourcePackage(stage)
tools.add(source, cli.make_parser(*cli.COMMANDS))
hypervisor.add(source, xen, xen, release)
kernel.add(source, linux, "patched").add(f"usr/lib/modules/{linux.kernel_release}/kernel/hello.ko", module)
grub.add(source)
source.build(out)
"""
#: Each earlier release's commit, and a program that packs with its code.
EARLIER = {"0.1.0": ("dea7bce", _FIRST_PACKAGER), "0.2.0": (last_release.COMMIT, _LAST_PACKAGER)}


def _repacked(linux: LinuxBuild, release: str, path: Path) -> LinuxBuild:
    """The lab's kernel, compressed by Kbuild's own XZ command and named `release`, without compiling.

    A host's kernel is XZ, and the lab's LZ4. Xen and PV GRUB unpack the payload themselves, so they boot
    this image, though a bare machine would not.
    """
    image = bytearray(linux.image.read_bytes())
    offset, length = struct.unpack_from("<II", image, 0x248)
    start = (image[0x1F1] + 1) * 512 + offset
    elf = subprocess.check_output(["lz4", "-dc"], input=image[start : start + length - 4])
    elf = elf.replace(linux.kernel_release.encode(), release.encode())
    env = {"PATH": os.defpath, "XZ": "xz", "SRCARCH": "x86", "LZMA2OPTS": "preset=0"}
    payload = subprocess.check_output(["sh", "scripts/xz_wrap.sh"], input=elf, cwd=linux.tree, env=env)
    payload += struct.pack("<I", len(elf))
    assert len(payload) <= length
    image[start : start + len(payload)] = payload
    struct.pack_into("<I", image, 0x24C, len(payload))
    path.write_bytes(image)
    return dataclasses.replace(linux, image=path, kernel_release=release)


def earlier_kernel_release() -> str:
    """Of the same length as the lab's."""
    major, minor, rest = build.linux("patched").kernel_release.split(".", 2)
    return ".".join((major, minor, re.sub(r"\d", "0", rest)))


def current(out: Path, xen_release: str) -> None:
    """Fill `out` with all the packages."""
    linux = build.linux("patched")
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        source = SourcePackage(Path(scratch))
        tools.add(source, cli.make_parser(*cli.COMMANDS))
        xens = (build.xen(variant, xen_release) for variant in ("patched", "counters"))
        hypervisor.add(source, *xens, xen_release)
        kernel.add(source, _repacked(linux, linux.kernel_release, Path(scratch, "bzImage")), "patched")
        grub.add(source)
        source.build(out)


def earlier(version: str, out: Path, xen_release: str) -> None:
    """Fill `out` with what the packaging code of `version` makes, its own command included.

    To be told from the current ones, the hypervisor is the stock one, and the kernel has another release
    and the module `hello`.
    """
    commit, packager = EARLIER[version]
    linux, release = build.linux("patched"), earlier_kernel_release()
    xen: XenBuild = build.xen("stock", xen_release)
    out.mkdir(parents=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as folder:
        scratch = last_release.unpack(Path(folder), commit)
        for name, text in MODULE.items():
            files.write(scratch / "hello" / name, text)
        kernel_make(linux.tree, f"M={scratch / 'hello'}", "modules")
        module = (scratch / "hello/hello.ko").read_bytes()
        module = module.replace(linux.kernel_release.encode(), release.encode())
        renamed = _repacked(linux, release, scratch / "bzImage")
        inputs = (xen, xen_release, renamed, linux.kernel_release, module, scratch / "stage", out)
        path = os.pathsep.join(str(scratch / part) for part in ("tools", "tools/stress", "bench"))
        subprocess.run(
            [sys.executable, "-c", packager],
            input=pickle.dumps(inputs),
            env=os.environ | {"PYTHONPATH": path},
            check=True,
        )
    assert all(f"_{version}+" in deb.name for deb in out.glob("*.deb"))


def install(host: Host, folder: Path) -> str:
    """Install the packages in `folder` as Vagrant does: the next boot is a strict PiBooster."""
    for file in (PROVISION, *folder.glob("*.deb")):
        host.put(f"/var/tmp/{folder.name}/{file.name}", file.read_bytes())
    log = host.sh(f"sh /var/tmp/{folder.name}/provision.sh /var/tmp/{folder.name}")
    folder.with_suffix(".log").write_text(log)
    return log


def doctor(host: Host) -> dict:
    report = json.loads(host.run(["pibooster", "doctor", "--json"], timeout=SLOW).stdout)
    assert report["facts"]["unreadable"] == []
    assert logs.problem_lines(logs.read_log(host.serial_log)) == []
    return report

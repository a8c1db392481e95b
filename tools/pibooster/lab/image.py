# SPDX-License-Identifier: GPL-2.0-only
"""The guests' root file system: plain Debian in an ext4 image that no boot ever changes.

Nothing of PiBooster's is in it (see :mod:`pibooster.lab.initramfs`), so it is built once for each
set of packages.
"""

import hashlib
import os
import re
import shutil
from pathlib import Path

from pibooster.build import apt, steps
from pibooster.build.releases import xen_suite
from pibooster.errors import PiBoosterError
from pibooster.lab.errors import LabEnvironmentError
from pibooster.lab.hosttools import host_tool
from pibooster.paths import cache_dir
from pibooster.resources import locked, require_space

PACKAGE_LIST = Path(__file__).parent / "configs" / "packages.txt"
COMPONENTS = ("main", "non-free")

_GIB_NEEDED = 4
_BOOTSTRAP_OPTIONS = (
    "--variant=essential",
    "--architectures=amd64",
    "--dpkgopt=path-exclude=/usr/share/doc/*",
    "--dpkgopt=path-exclude=/usr/share/man/*",
    "--dpkgopt=path-exclude=/usr/share/locale/*",
)
# The image is sparse, and has room for saved guests. With a journal, a guest can boot from the disk
# of one that was destroyed. Lazy initialisation would keep a kernel thread busy in every boot.
_PACK = """
mkdir root
tar -xf root.tar -C root --numeric-owner --exclude='./dev/*'
rm root.tar
"$0" -q -t ext4 -b 4096 -N 131072 -J size=16 -E lazy_itable_init=0,root_owner=0:0 -d root root.img 8G
"""
_INHERITED_APT_OPTIONS = re.compile(r'Acquire::(Check-Valid-Until|Check-Date|https?::Proxy\S*) ".+";', re.I)


def packages(xen_release: str) -> list[str]:
    """Return the Debian packages that a guest for this Xen release has."""
    words = re.sub(r"#.*", "", PACKAGE_LIST.read_text()).split()
    return sorted({*words, f"xen-utils-{xen_release}", "libxenhypfs1"})


def image_path(xen_release: str) -> Path:
    """Return where the image is or will be. The name holds a hash of all that goes into it."""
    suite = xen_suite(xen_release)
    inputs = "\n".join((suite, *packages(xen_release), *_BOOTSTRAP_OPTIONS, _PACK))
    return cache_dir() / "images" / f"{suite}-{hashlib.sha256(inputs.encode()).hexdigest()[:12]}.img"


def guest_image(xen_release: str) -> Path:
    """Return the root image, and build it first if it isn't cached."""
    image = image_path(xen_release)
    if image.exists():
        return image
    suite = xen_suite(xen_release)
    with locked(image.parent / f"{suite}.lock"):
        if not image.exists():
            try:
                _build(suite, packages(xen_release), image)
            except PiBoosterError as error:
                raise LabEnvironmentError(str(error)) from error
    return image


def apt_options() -> list[str]:
    """mmdebstrap ignores the machine's apt configuration, so hand on how apt reaches its mirror."""
    lines = steps.capture(["apt-config", "dump"]).splitlines()
    return [f"--aptopt={line}" for line in lines if _INHERITED_APT_OPTIONS.fullmatch(line)]


def _build(suite: str, names: list[str], image: Path) -> None:
    work = image.parent / f"{suite}.tmp"
    log = image.parent / f"{suite}.log"
    shutil.rmtree(work, ignore_errors=True)
    require_space(work, _GIB_NEEDED)

    bootstrap = [host_tool("mmdebstrap"), *_BOOTSTRAP_OPTIONS, *apt_options()]
    bootstrap += [f"--include={','.join(names)}", suite, "root.tar"]
    bootstrap += apt.debian_sources(suite, COMPONENTS)
    pack = ["sh", "-ec", _PACK, host_tool("mke2fs")]
    if os.geteuid() != 0:
        host_tool("newuidmap")  # mmdebstrap installs in a user namespace
        pack.insert(0, host_tool("fakeroot"))

    work.mkdir()
    try:
        steps.run_step(f"Installing Debian {suite} for the lab's guests", bootstrap, log=log, cwd=work)
        steps.run_step("Packing the guest image", pack, log=log, cwd=work)
        (work / "root.img").rename(image)
    finally:
        shutil.rmtree(work, ignore_errors=True)
    for old in image.parent.glob(f"{suite}-*.img"):
        if old != image:
            old.unlink()

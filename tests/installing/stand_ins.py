# SPDX-License-Identifier: GPL-2.0-only
"""usage: stand_ins.py OUT NAME XEN_RELEASE

Makes packages with the real scripts, whose images hold NAME, and whose kernel has a module of that name.
It is a program, so that it can also run on the last release's code.
"""

import sys
import tempfile
from pathlib import Path

from pibooster.build import LinuxBuild, XenBuild, files
from pibooster.packaging import grub, hypervisor, kernel
from pibooster.packaging.deb import SourcePackage


def make(out: Path, name: str, xen_release: str, scratch: Path) -> None:
    release = f"1.0-{name}"
    image, config = scratch / "image", scratch / "config"
    files.write(image, name)
    files.write(config, f"# Xen/x86 {xen_release}.0 Configuration\nCONFIG_XEN_DOM0=y\n")
    source = SourcePackage(scratch)
    xen = XenBuild(image, image, "4.99", "", None, config, "4.99")
    hypervisor.add(source, xen, xen, xen_release)
    linux = LinuxBuild(image, image, scratch, "6.12", "", config, release, "")
    kernel.add(source, linux, "patched").add(f"usr/lib/modules/{release}/kernel/{name}.ko", "")
    headers = source.package("pibooster-linux-headers", "headers", RELEASE=release, SUFFIX="", WHAT="")
    headers.add(f"usr/src/linux-headers-{release}/include/empty.h", "")
    headers.link(f"usr/lib/modules/{release}/build", f"/usr/src/linux-headers-{release}")
    grub.add(source)
    out.mkdir(parents=True)
    source.build(out)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        make(Path(sys.argv[1]), sys.argv[2], sys.argv[3], Path(folder))

# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-xen: the patched hypervisor and the counters-only one."""

import gzip
from pathlib import Path

from pibooster.build import XenBuild
from pibooster.host import installation
from pibooster.packaging.deb import Package, template


def package(patched: XenBuild, counters: XenBuild, release: str, version: str, stage: Path) -> Package:
    deb = Package("pibooster-xen", version, stage)
    deb.describe(
        f"Xen {release} with PiBooster's patches",
        f"The hypervisor with semi-writable frames and fast paths, and a baseline that has only the "
        f"IOTLB flush counters. Both are built from Xen {patched.version}, use Debian's toolstack, "
        "and get no security updates from Debian.",
        # Debian's xl finds its tools by the hypervisor's major and minor version, which we leave alone.
        Depends=f"pibooster-grub, xen-utils-{release}",
        PiBooster_Source_Version=patched.version,
        PiBooster_Patches=patched.patch_hash,
    )
    for path, build in ((installation.XEN, patched), (installation.COUNTERS_XEN, counters)):
        deb.add(path, gzip.compress(build.image.read_bytes(), mtime=0))
    deb.add("usr/share/pibooster/xen.config", patched.config.read_bytes())
    values = {"RELEASE": release, "BUILT": patched.version, "NEWEST": patched.newest_version}
    deb.add(installation.XEN_CHECK, template("check-xen", values), 0o755)
    deb.add_scripts("xen", **values)
    return deb

# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-xen: the patched hypervisor and the counters-only one."""

import gzip

from pibooster.build import XenBuild
from pibooster.host import installation
from pibooster.packaging.deb import SourcePackage, sha256, template


def add(source: SourcePackage, patched: XenBuild, counters: XenBuild, release: str) -> None:
    image, baseline = (gzip.compress(build.image.read_bytes(), mtime=0) for build in (patched, counters))
    values = {"RELEASE": release, "BUILT": patched.version, "NEWEST": patched.newest_version}
    deb = source.package("pibooster-xen", "xen", PATCHES=patched.patch_hash, SHA=sha256(image), **values)
    deb.add(installation.XEN, image)
    deb.add(installation.COUNTERS_XEN, baseline)
    deb.add("usr/share/pibooster/xen.config", patched.config.read_bytes())
    deb.add(installation.XEN_CHECK, template("xen/shipped/check-xen", values), 0o755)

# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-grub: the boot entries and their settings."""

from pathlib import Path

from pibooster.host import installation
from pibooster.packaging.deb import Package, template

_SCRIPT = "usr/share/pibooster/grub-entries"


def package(version: str, stage: Path) -> Package:
    deb = Package("pibooster-grub", version, stage, architecture="all")
    deb.describe(
        "GRUB entries for PiBooster",
        "Adds entries for PiBooster's hypervisor and kernel, and for the baseline, to the end of GRUB's "
        "menu. The default entry stays as it is.",
        Suggests="grub2-common",
    )
    deb.add(_SCRIPT, template("grub-entries", {}), 0o755)
    # Last, so that no other entry's number changes. A link, so that it doesn't outlive removal.
    deb.link("etc/grub.d/90_pibooster", f"/{_SCRIPT}")
    deb.add(installation.SETTINGS, template("settings", {}))
    deb.add_scripts("grub")
    return deb

# SPDX-License-Identifier: GPL-2.0-only
"""pibooster-grub: the boot entries and their settings."""

from pibooster.packaging.deb import SourcePackage, template

_SCRIPT = "usr/share/pibooster/grub-entries"


def add(source: SourcePackage) -> None:
    deb = source.package("pibooster-grub", "grub")
    deb.add(_SCRIPT, template("grub/shipped/grub-entries", {}), 0o755)
    # Last, so that no other entry's number changes. A link, so that it doesn't outlive removal.
    deb.link("etc/grub.d/90_pibooster", f"/{_SCRIPT}")
    deb.add("usr/share/pibooster/settings", template("grub/shipped/settings", {}))
    # Not through dh_installsystemd, whose scripts would start them.
    for unit in ("pibooster-trial.timer", "pibooster-trial.service"):
        deb.add(f"usr/lib/systemd/system/{unit}", template(f"grub/shipped/{unit}", {}))

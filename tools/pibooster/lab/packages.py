# SPDX-License-Identifier: GPL-2.0-only
"""Debian packages beyond the guest image's. The host fetches them, and a guest installs them as it runs."""

import argparse
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from pibooster.build import files
from pibooster.build.apt import Apt
from pibooster.build.releases import xen_suite
from pibooster.build.steps import capture
from pibooster.console import note, progress
from pibooster.errors import PiBoosterError
from pibooster.lab.hosttools import host_tool
from pibooster.lab.image import COMPONENTS, guest_image
from pibooster.paths import cache_dir
from pibooster.resources import locked
from pibooster.target import Target

_GUEST_DIR = "/var/tmp/pibooster-packages"
# apt has checked the dependencies. dpkg alone would stumble over the order of those that must come first.
_INSTALL = f"""
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d  # no package starts its server
chmod +x /usr/sbin/policy-rc.d
export DEBIAN_FRONTEND=noninteractive
dpkg --install --force-unsafe-io --force-depends {_GUEST_DIR}/*.deb
rm -r {_GUEST_DIR}
"""


def _name(text: str) -> str:
    # To apt, a last hyphen would mean removal.
    if not re.fullmatch(r"[a-z0-9][a-z0-9+.-]*[a-z0-9+]", text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a Debian package's name; give one to each option")
    return text


def add_option(add: Callable[..., object]) -> None:
    add(
        "--package",
        type=_name,
        action="append",
        default=[],
        metavar="NAME",
        help="install this Debian package in the lab's guest first",
    )


def download(names: Sequence[str], xen_release: str) -> list[Path]:
    """Return the files that install `names` and their dependencies in a guest. They are fetched once."""
    if not names:
        return []
    image, wanted = guest_image(xen_release), sorted(set(names))
    folder = cache_dir() / "packages" / files.digest(image.name, *wanted)
    with locked(folder.parent / "lock"):
        if not folder.exists():
            with files.replacing(folder) as partial:
                status = partial / "status"
                files.write(status, capture([host_tool("debugfs"), "-R", "cat /var/lib/dpkg/status", image]))
                Apt(xen_suite(xen_release), COMPONENTS).download_missing(wanted, status, partial)
    return sorted(folder.glob("*.deb"))


def install(guest: Target, debs: Sequence[Path]) -> None:
    """Install what `download` returned."""
    if not debs:
        return
    note(f"Installing {', '.join(deb.name.partition('_')[0] for deb in debs)}")
    with progress(lambda: "installing"):
        for deb in debs:
            guest.put(f"{_GUEST_DIR}/{deb.name}", deb.read_bytes())
        result = guest.run(["sh", "-ec", _INSTALL], timeout=None, check=False)
    if result.status:
        raise PiBoosterError(f"the guest could not install the packages:\n{result.tail()}")

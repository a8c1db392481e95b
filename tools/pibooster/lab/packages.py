# SPDX-License-Identifier: GPL-2.0-only
"""Debian packages beyond the guest image's. The host fetches them, and one boot installs them for good."""

import argparse
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from pibooster.build import files
from pibooster.build.apt import Apt
from pibooster.build.releases import xen_suite
from pibooster.build.steps import capture
from pibooster.console import note, progress
from pibooster.errors import PiBoosterError
from pibooster.lab import machine
from pibooster.lab.config import LabConfig
from pibooster.lab.hosttools import host_tool
from pibooster.lab.image import COMPONENTS, guest_image
from pibooster.lab.lab import Lab
from pibooster.lab.qemu import Qemu
from pibooster.paths import cache_dir
from pibooster.resources import locked

_GUEST_DIR = "/var/tmp/pibooster-packages"
# apt has checked the dependencies. dpkg alone would stumble over the order of those that must come first.
_INSTALL = f"""
printf '#!/bin/sh\\nexit 101\\n' >/usr/sbin/policy-rc.d  # no package starts its server
chmod +x /usr/sbin/policy-rc.d
export DEBIAN_FRONTEND=noninteractive
dpkg --install --force-unsafe-io --force-depends {_GUEST_DIR}/*.deb
rm -r {_GUEST_DIR}
fsfreeze --freeze /  # the disk is now as if unmounted
"""
_POLL_SECONDS = 0.1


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


def installed(names: Sequence[str], like: LabConfig) -> Path | None:
    """Return a `LabConfig.root_overlay` that has `names`. It is made once, with the kernel of `like`."""
    if not names:
        return None
    image, wanted = guest_image(like.xen_release), sorted(set(names))
    overlay = cache_dir() / "packages" / f"{files.digest(image.name, *wanted)}.qcow2"
    with locked(overlay.with_suffix(".lock")):
        if not overlay.exists():
            with files.replacing(overlay) as partial, TemporaryDirectory(dir=overlay.parent) as folder:
                status = Path(folder, "status")
                files.write(status, capture([host_tool("debugfs"), "-R", "cat /var/lib/dpkg/status", image]))
                Apt(xen_suite(like.xen_release), COMPONENTS).download_missing(wanted, status, Path(folder))
                partial.touch()  # it stays empty if the image has them all
                if debs := sorted(Path(folder).glob("*.deb")):
                    _install(debs, like, partial)
    return overlay if overlay.stat().st_size else None


def _install(debs: Sequence[Path], like: LabConfig, overlay: Path) -> None:
    note(f"Installing {', '.join(deb.name.partition('_')[0] for deb in debs)}, once for all boots")
    # Without Xen, dpkg's many processes are cheaper, and nothing of a Dom0's is left on the disk.
    lab = Lab(
        LabConfig(
            xen="none",
            linux=like.linux,
            xen_release=like.xen_release,
            linux_release=like.linux_release,
            devices=(),
            boot_timeout=like.boot_timeout,
        )
    )
    with progress(lambda: "installing"), lab:
        for deb in debs:
            lab.dom0.put(f"{_GUEST_DIR}/{deb.name}", deb.read_bytes())
        result = lab.dom0.run(["sh", "-ec", _INSTALL], timeout=None, check=False)
        if result.status:
            raise PiBoosterError(f"the guest could not install the packages:\n{result.tail()}")
        _save_changes(lab.qemu, guest_image(like.xen_release), overlay)


def _save_changes(qemu: Qemu, image: Path, overlay: Path) -> None:
    """Have QEMU copy what this boot has written over `image` to an empty file, as qcow2."""

    def job(command: str, arguments: dict[str, object]) -> None:
        qemu.execute(command, **{"job-id": "save", **arguments})
        while (state := qemu.execute("query-jobs")[0])["status"] != "concluded":
            time.sleep(_POLL_SECONDS)
        if "error" in state:
            raise PiBoosterError(f"cannot save the installed packages in {overlay.parent}: {state['error']}")
        qemu.execute("job-dismiss", id="save")

    file = {"driver": "file", "filename": str(overlay)}
    backing = {"size": image.stat().st_size, "backing-file": str(image), "backing-fmt": "raw"}
    job("blockdev-create", {"options": {"driver": "qcow2", "file": file, **backing}})
    qemu.execute("blockdev-add", driver="qcow2", file=file, **{"node-name": "saved"})
    source = {"device": machine.DOM0_DRIVE, "sync": "top"}
    job("blockdev-backup", {**source, "target": "saved", "auto-dismiss": False})
    qemu.execute("blockdev-del", **{"node-name": "saved"})  # writes the file out, which QEMU's end would not

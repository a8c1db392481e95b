# SPDX-License-Identifier: GPL-2.0-only
"""From a configuration's choice of Xen or Linux to a file that QEMU can boot."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from pibooster import build
from pibooster.errors import PiBoosterError

_COMPRESSED = b"\x1f\x8b"


@dataclass(frozen=True)
class OwnImage:
    """A file that the user named, of which we know nothing more."""

    image: Path
    version: str = "unknown"
    patch_hash: str = "unknown"


def _own(path: Path, what: str) -> OwnImage:
    if not path.is_file():
        raise PiBoosterError(f"{path} is not a file; name a variant of {what} or the path of an image")
    return OwnImage(path.resolve())


def resolve_xen(choice: str | build.XenBuild | Path, release: str) -> build.XenBuild | OwnImage:
    """Return the chosen hypervisor, built if need be."""
    if isinstance(choice, str):
        return build.xen(choice, release)
    if not isinstance(choice, Path):
        return choice
    own = _own(choice, "Xen")
    with own.image.open("rb") as file:
        if file.read(len(_COMPRESSED)) == _COMPRESSED:
            raise PiBoosterError(f"QEMU can't boot a compressed Xen; unpack {choice} with gunzip")
    return own


def resolve_linux(choice: str | build.LinuxBuild | Path, release: str | None) -> build.LinuxBuild | OwnImage:
    """Return the chosen kernel, built if need be."""
    if isinstance(choice, str):
        return build.linux(choice, release=release)
    return _own(choice, "Linux") if isinstance(choice, Path) else choice

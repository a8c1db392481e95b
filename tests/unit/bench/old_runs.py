# SPDX-License-Identifier: GPL-2.0-only
"""The run folders that earlier releases stored."""

from pathlib import Path

from pibooster.build.steps import capture

_DATA = Path(__file__).with_name("data")


def of_release(release: str, scratch: Path) -> Path:
    """The folder of that release's runs. An archive of them is unpacked in `scratch`."""
    if (folder := _DATA / f"release-{release}").is_dir():
        return folder
    capture(["tar", "-xf", f"{folder}.tar.xz", "-C", scratch])
    return scratch

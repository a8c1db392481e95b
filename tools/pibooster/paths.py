# SPDX-License-Identifier: GPL-2.0-only
"""Where PiBooster's files are, in a checkout and when installed."""

import os
from pathlib import Path

PACKAGE_DIR = Path(__file__).resolve().parent
#: In shipped_dir(). All of the manual travels, so that the guide's links work.
MANUAL, GUIDE, CHANGELOG = "docs", "docs/guide", "CHANGELOG.md"


def cache_dir() -> Path:
    """The folder for downloads, build trees and images, created if need be. All of it can be made again."""
    if chosen := os.environ.get("PIBOOSTER_CACHE"):
        path = Path(chosen).expanduser().resolve()
    else:
        path = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").resolve() / "pibooster"
    path.mkdir(parents=True, exist_ok=True)
    return path


def checkout_dir() -> Path | None:
    """The checkout that this code runs from, or None if it is installed."""
    root = PACKAGE_DIR.parent.parent
    return root if PACKAGE_DIR.parent.name == "tools" and (root / "pyproject.toml").is_file() else None


def output_dir(name: str) -> Path:
    """A folder under build/, in the checkout or else in the working directory."""
    return (checkout_dir() or Path.cwd()) / "build" / name


def shipped_dir() -> Path:
    """The folder that holds the patches and the manual."""
    return checkout_dir() or PACKAGE_DIR


def patches_dir(project: str) -> Path:
    """Every patch series of "xen" or "linux"."""
    return shipped_dir() / f"{project}-patches"


def series_dir(project: str, release: str) -> Path:
    """The patch series for a release of "xen" or "linux"."""
    return patches_dir(project) / release

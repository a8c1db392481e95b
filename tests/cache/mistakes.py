# SPDX-License-Identifier: GPL-2.0-only
"""The kernel for the cache's negative controls."""

from pathlib import Path

from pibooster import build

PATCH = Path(__file__).with_name("patches") / "linux-cache-mistakes.patch"


def kernel() -> build.LinuxBuild:
    return build.linux("patched", extra_patches=(PATCH,))


def guest_with(mistake: str) -> dict:
    """The settings of a guest that makes one of the mistakes that the patch lists."""
    return {"linux": kernel(), "linux_args": (f"ptcache.{mistake}=1",)}

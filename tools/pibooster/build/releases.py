# SPDX-License-Identifier: GPL-2.0-only
"""The supported releases, and what every build and patch is stamped with."""

import re

from pibooster.errors import PiBoosterError

#: Each Xen release with a series, and the Debian suite that carries its source and toolstack.
XEN_SUITES = {"4.17": "bookworm", "4.20": "trixie"}
DEFAULT_XEN = "4.17"
#: Debian 12 and 13.
SUITES = ("bookworm", "trixie")
#: Each Linux release with a series, and the suites that carry its source.
LINUX_SUITES = {"6.12": SUITES, "7.3": ("trixie-backports",)}
DEFAULT_LINUX = "6.12"
DEFAULTS = {"xen": DEFAULT_XEN, "linux": DEFAULT_LINUX}
#: The releases of each project that have a series, oldest first.
SERIES = {"xen": tuple(XEN_SUITES), "linux": tuple(LINUX_SUITES)}

AUTHOR_NAME = "PiBooster developers"
AUTHOR_EMAIL = "pibooster@example.invalid"
AUTHOR = f"{AUTHOR_NAME} <{AUTHOR_EMAIL}>"
#: Stands in for the clock, so that equal inputs give equal files. As date(1) and as mail write it.
BUILD_DATE = "Thu Jan  1 00:00:00 UTC 2026"
PATCH_DATE = "Thu, 1 Jan 2026 00:00:00 +0000"


def nearest(project: str, release: str) -> str:
    """The release whose series is likeliest to fit a tree of `release`."""

    def position(name: str) -> int:
        major, minor, *_ = map(int, re.findall(r"\d+", f"{name}.0.0"))
        return 100 * major + minor

    return min(SERIES[project], key=lambda known: abs(position(known) - position(release)))


def xen_suite(release: str) -> str:
    if release not in XEN_SUITES:
        raise PiBoosterError(f"Xen {release} is not supported; choose {' or '.join(XEN_SUITES)}")
    return XEN_SUITES[release]


def linux_suites(release: str) -> tuple[str, ...]:
    if release not in LINUX_SUITES:
        raise PiBoosterError(f"Linux {release} is not supported; choose {' or '.join(LINUX_SUITES)}")
    return LINUX_SUITES[release]

# SPDX-License-Identifier: GPL-2.0-only
"""The kernel's page-table cache, through /sys/kernel/mm/xen_ptcache."""

import errno
import os

from pibooster.errors import PiBoosterError
from pibooster.host.machine import Machine

SYSFS = "sys/kernel/mm/xen_ptcache"
PAGE_BYTES = 4096
LEVELS = ("pte", "pmd", "pud", "pgd")
LEVEL_STATISTICS = ("in_use", "hits", "misses")
ATTRIBUTES = (
    "enabled",
    "supported",
    "cached_pages",
    "max_pages",
    "peak_cached_pages",
    "peak_in_use",
    "leaked_pages",
    "refills",
)

_REFUSALS = {
    errno.EACCES: "only root may switch it; run as root",
    errno.EPERM: "only root may switch it; run as root",
    errno.EOPNOTSUPP: "Xen is not patched, or this domain has no IOTLB flushes to save; "
    "`pibooster doctor` tells which",
}


def read(machine: Machine) -> dict[str, int]:
    """Return the cache's attributes, or nothing if this kernel has no cache.

    A level's statistics are named like "pte.hits"; plain "hits" is their sum.
    """
    if not (machine.root / SYSFS).is_dir():
        return {}
    values = {name: _number(machine, name) for name in ATTRIBUTES}
    for name in LEVEL_STATISTICS:
        levels = {f"{level}.{name}": _number(machine, f"{level}/{name}") for level in LEVELS}
        values |= levels | {name: sum(levels.values())}
    return values


def _number(machine: Machine, name: str) -> int:
    try:
        return int(machine.text(f"{SYSFS}/{name}"))
    except (OSError, ValueError) as error:
        raise PiBoosterError(
            f"cannot read a number from /{SYSFS}/{name}; "
            "use the kernel and the tools of one PiBooster release"
        ) from error


def absence(machine: Machine) -> str:
    """Say why this kernel has no cache."""
    if machine.platform().guest_type == "PV":
        return "this kernel is not patched"
    return "this is not a Xen PV domain"


def hit_rate(hits: int, misses: int) -> float | None:
    """Return the share of allocations served from the cache, if there were any."""
    return hits / (hits + misses) if hits + misses else None


def switch(machine: Machine, enabled: bool) -> None:
    """Switch the cache on or off."""
    failure = f"cannot switch the page-table cache {'on' if enabled else 'off'}"
    try:
        descriptor = os.open(machine.root / SYSFS / "enabled", os.O_WRONLY)
        try:
            os.write(descriptor, b"1\n" if enabled else b"0\n")
        finally:
            os.close(descriptor)
    except FileNotFoundError as error:
        raise PiBoosterError(
            f"{failure}: {absence(machine)}; `pibooster doctor` gives the next step"
        ) from error
    except OSError as error:
        reason = _REFUSALS.get(error.errno or 0, f"{error.strerror} from /{SYSFS}/enabled")
        raise PiBoosterError(f"{failure}: {reason}") from error

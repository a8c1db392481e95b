# SPDX-License-Identifier: GPL-2.0-only
"""Xen's IOTLB flush counters, under /iommu in hypfs."""

from typing import NamedTuple

from pibooster.errors import PiBoosterError
from pibooster.host.libraries.hypfs import Hypfs, HypfsError
from pibooster.host.machine import Machine

GRANULARITIES = ("global", "domain", "page")


class Flushes(NamedTuple):
    """What could be learnt from hypfs.

    `total` and each of `domains` hold hypfs's leaves and "flushes", the sum
    over the granularities. If `total` is empty, `problem` says why.
    """

    build: str  # patched, counters, stock or unknown
    total: dict[str, int]
    domains: dict[int, dict[str, int]]
    problem: str | None = None

    def of(self, domid: int | None) -> dict[str, int]:
        """Return one domain's counters, or the whole machine's for None."""
        if self.problem:
            raise PiBoosterError(f"no flush counters: {self.problem}")
        if domid is None:
            return self.total
        if domid not in self.domains:
            known = ", ".join(map(str, self.domains)) or "none"
            raise PiBoosterError(
                f"domain {domid} is not running or has no IOMMU context "
                f"(domains with one: {known}); see `xl list`"
            )
        return self.domains[domid]


def read(machine: Machine) -> Flushes:
    """Read all counters, without creating a process."""
    try:
        return _read(machine.hypfs())
    except HypfsError as error:
        return Flushes("unknown", {}, {}, str(error))


def growth(before: dict[str, int], after: dict[str, int]) -> dict[str, int]:
    """Return what each counter has gained. Those of a new domain have started from nothing."""
    return {leaf: value - before.get(leaf, 0) for leaf, value in after.items()}


def _read(hypfs: Hypfs) -> Flushes:
    try:
        total = _leaves(hypfs, "/iommu/total")
    except FileNotFoundError:
        return Flushes("stock", {}, {}, "stock Xen has none; boot a PiBooster hypervisor")
    domains = {}
    for domid in sorted(map(int, hypfs.names("/iommu/domain"))):
        try:
            domains[domid] = _leaves(hypfs, f"/iommu/domain/{domid}")
        except FileNotFoundError:
            continue  # destroyed since the listing
    return Flushes("patched" if "marks" in total else "counters", total, domains)


def _leaves(hypfs: Hypfs, path: str) -> dict[str, int]:
    values = {name: int(hypfs.read(f"{path}/{name}")) for name in hypfs.names(path)}
    return values | {"flushes": sum(values[f"flush-{size}"] for size in GRANULARITIES)}

# SPDX-License-Identifier: GPL-2.0-only
"""The groups, what each boots, and the conditions under which they are compared."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import Self

#: The IOMMU mode in which Dom0 has no DMA protection, and no flushes.
RELAXED = "relaxed"
#: Dom0's IOMMU mode, and whether Xen's speculation mitigations are on.
SCENARIOS = ("strict", "relaxed", "strict+mitigations", "relaxed+mitigations")
DOMAINS = ("dom0", "domu")
#: A detail of the set-up and its value, where `baseline` is the patched software with its cache off.
BASELINE_DETAIL, CACHE_OFF = "baseline-is", "the same boot with the cache off"

PVH_REMARK = "the cost of a PVH domain's nested page walks doesn't show in instructions"


class Cache(Enum):
    """The state of the page-table cache during a step."""

    ABSENT = "absent"
    OFF = "off"
    ON = "on"
    SWITCHED = "switched"  # off when the load starts, and on some time into it


@dataclass(frozen=True)
class GroupSpec:
    """The software of one group."""

    summary: str
    cache: Cache = Cache.ABSENT
    xen: bool = True
    fast_paths: bool = True
    #: Dom0 is relaxed whatever the scenario says.
    relaxed: bool = False
    #: Linux is patched although it has no cache, as when it runs without Xen.
    dormant_patches: bool = False
    #: Xen is patched although Linux isn't.
    xen_alone: bool = False
    #: Xen is stock although Linux isn't.
    stock_xen: bool = False
    #: The measured domain is PVH, not PV.
    pvh: bool = False

    @property
    def patched(self) -> bool:
        """Whether Linux is."""
        return self.cache is not Cache.ABSENT or self.dormant_patches

    @property
    def patched_xen(self) -> bool:
        return (self.patched and not self.stock_xen) or self.xen_alone


class Group(StrEnum):
    """The groups that can be booted, in the order in which they are shown. A step may name any other."""

    spec: GroupSpec

    NATIVE = "native", GroupSpec("stock Linux without Xen", xen=False)
    NATIVE_PATCHED = "native-patched", GroupSpec("patched Linux without Xen", xen=False, dormant_patches=True)
    PVH = "pvh", GroupSpec("stock Xen and Linux, with the measured domain as PVH", pvh=True)
    RELAXED = "relaxed", GroupSpec("stock Xen and Linux, with a relaxed Dom0 in any scenario", relaxed=True)
    BASELINE = "baseline", GroupSpec("stock Linux on stock or counters-only Xen")
    PATCHED_RELAXED = (
        "patched-relaxed",
        GroupSpec("everything on, with a relaxed Dom0 in any scenario", Cache.ON, relaxed=True),
    )
    XEN_ONLY = "xen-only", GroupSpec("stock Linux on the patched Xen", xen_alone=True)
    LINUX_ONLY = "linux-only", GroupSpec("patched Linux on stock Xen", dormant_patches=True, stock_xen=True)
    OFF = "off", GroupSpec("patched, with the cache off", Cache.OFF)
    PRE = "pre", GroupSpec("patched, with the cache on before the load starts", Cache.ON)
    DYN = "dyn", GroupSpec("patched, with the cache switched on during the load", Cache.SWITCHED)
    CACHE = "cache", GroupSpec("the cache alone: fast paths off", Cache.ON, fast_paths=False)
    FASTPATHS = "fastpaths", GroupSpec("the fast paths alone: cache off", Cache.OFF)
    PATCHED = "patched", GroupSpec("everything on, as shipped", Cache.ON)

    def __new__(cls, name: str, spec: GroupSpec) -> Self:
        group = str.__new__(cls, name)
        group._value_, group.spec = name, spec
        return group

    def __repr__(self) -> str:
        """Messages quote a group's name, which is as often plain text."""
        return repr(self.value)


#: For a name that may be any text.
GROUPS: dict[str, GroupSpec] = {group: group.spec for group in Group}


def iommu_mode(group: str, scenario: str) -> str:
    """Dom0's IOMMU mode: "strict" or "relaxed"."""
    return RELAXED if GROUPS[group].relaxed else scenario.partition("+")[0]


def has_mitigations(scenario: str) -> bool:
    return scenario.endswith("+mitigations")

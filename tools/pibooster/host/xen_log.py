# SPDX-License-Identifier: GPL-2.0-only
"""What Xen's log tells. It is a ring, so a message that is missing may have been there."""

import re
from collections import defaultdict
from dataclasses import dataclass
from enum import StrEnum

# Xen's own lines, with or without console_timestamps. What a guest prints starts with "(d1)".
_LINE = r"^\(XEN\) (?:\[[\d :.a-f-]+\] )?"
_DEVICE = r"(?P<device>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_ADDRESS = r"(?P<address>[0-9a-f]+)"
_MODE = re.compile(rf"{_LINE} - Dom0 mode: (Strict|Relaxed|Passthrough)\b", re.MULTILINE)
#: The messages of iommu_page_fault_do_one() and parse_event_log_entry(), the same in Xen 4.17 and 4.20.
_FAULTS = {
    "VT-d": (
        rf"{_LINE}\[VT-D\](?P<unit>DMAR|INTR-REMAP|UNKNOWN):(?:\[DMA \w+\])? Request device \[{_DEVICE}\] "
        rf"fault (?:addr|index) {_ADDRESS}(?:\s*{_LINE}\[VT-D\](?P=unit): reason (?P<reason>[0-9a-f]+))?"
    ),
    "AMD-Vi": (
        rf"{_LINE}AMD-Vi: IO_PAGE_FAULT: {_DEVICE} d\d+ addr {_ADDRESS}"
        r"(?: flags (?P<flags>0x[0-9a-f]+))?"
    ),
}
_VTD_NO_ACCESS = ("05", "06")  # no write and no read access in the PTE
_AMD_INTERRUPT, _AMD_RESERVED_BIT = 0x8, 0x80  # the flags I and RZ


class Kind(StrEnum):
    DMA = "dma"  # to a page that is not mapped for it
    INTERRUPT = "interrupt"
    OTHER = "other"  # the IOMMU doesn't know the device, or finds its own tables wrong


@dataclass
class Faults:
    """The requests of one kind that the IOMMU has refused one device."""

    device: str
    iommu: str  # VT-d or AMD-Vi
    kind: Kind
    count: int  # a lower bound: Xen limits the rate of its messages
    lowest_address: int  # for an interrupt on VT-d, its index
    highest_address: int
    passed_through: bool = False


def dom0_iommu_mode(log: str) -> str | None:
    """Return the mode that Xen settled on at boot: strict, relaxed or passthrough."""
    found = _MODE.search(log)
    return found[1].lower() if found else None


def faults(log: str) -> list[Faults]:
    addresses = defaultdict(list)
    for iommu, pattern in _FAULTS.items():
        for found in re.finditer(pattern, log, re.MULTILINE):
            addresses[found["device"], iommu, _kind(found.groupdict())].append(int(found["address"], 16))
    return [Faults(*source, len(seen), min(seen), max(seen)) for source, seen in sorted(addresses.items())]


def _kind(fields: dict[str, str | None]) -> Kind:
    flags = int(fields.get("flags") or "0", 16)
    if fields.get("unit") == "INTR-REMAP" or flags & _AMD_INTERRUPT:
        return Kind.INTERRUPT
    # The rate limit may have dropped the line with the reason.
    no_access = fields.get("unit") != "UNKNOWN" and fields.get("reason") in (None, *_VTD_NO_ACCESS)
    return Kind.DMA if no_access and not flags & _AMD_RESERVED_BIT else Kind.OTHER

# SPDX-License-Identifier: GPL-2.0-only
"""What Xen's log tells. It is a ring, so a message that is missing may have been there."""

import re
from collections import defaultdict
from dataclasses import dataclass

# Xen's own lines, with or without console_timestamps. What a guest prints starts with "(d1)".
_LINE = r"^\(XEN\) (?:\[[\d :.a-f-]+\] )?"
_DEVICE = r"(?P<device>[0-9a-f]{4}:[0-9a-f]{2}:[0-9a-f]{2}\.[0-7])"
_ADDRESS = r"(?P<address>[0-9a-f]+)"
_MODE = re.compile(rf"{_LINE} - Dom0 mode: (Strict|Relaxed|Passthrough)\b", re.MULTILINE)
_FAULTS = {
    "VT-d": rf"{_LINE}\[VT-D\]DMAR:\[DMA (?:Read|Write)\] Request device \[{_DEVICE}\] fault addr {_ADDRESS}",
    "AMD-Vi": rf"{_LINE}AMD-Vi: IO_PAGE_FAULT: {_DEVICE} d\d+ addr {_ADDRESS}",
}


@dataclass
class Faults:
    """The DMA that the IOMMU has refused one device."""

    device: str
    iommu: str  # VT-d or AMD-Vi
    count: int  # a lower bound: Xen limits the rate of its messages
    lowest_address: int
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
            addresses[found["device"], iommu].append(int(found["address"], 16))
    return [Faults(*source, len(seen), min(seen), max(seen)) for source, seen in sorted(addresses.items())]

# SPDX-License-Identifier: GPL-2.0-only
"""IOTLB flushes, IOTLB misses and DMA faults as the emulated IOMMU saw them, from QEMU's trace."""

import re
import threading
from collections import Counter
from pathlib import Path

_FLUSH_OR_WAIT = re.compile(
    rb"(?:vtd_inv_desc_iotlb_(?:pages|domain)|amdvi_pages_inval) [^\n]*?domain 0x([0-9a-f]+)"
    rb"|vtd_inv_desc_iotlb_global|amdvi_all_inval"
    rb"|(vtd_inv_desc_wait_sw|amdvi_completion_wait) "
)
_MISS = re.compile(rb"(?:vtd_iotlb_page_update [^\n]*?domain|amdvi_cache_update [^\n]*?domid) 0x([0-9a-f]+)")
_FAULT = re.compile(rb"(?:vtd_dmar_fault|amdvi_page_fault) [^\n]*")
_BLOCK = 16 << 20


class IommuTrace:
    """Follows the trace file, and reads each byte once.

    QEMU writes a flush's line before the guest sees the flush finish, so a count is never behind.
    """

    def __init__(self, path: Path, *, caching_mode: bool = False) -> None:
        self._path = path
        # In caching mode, VT-d reserves id 0, so Xen uses the complement of each domain's number.
        self._id_mask = 0xFFFF if caching_mode else 0
        self._offset = 0
        self._partial = b""
        self._flushes: Counter[bytes] = Counter()  # by id in hex; empty for a global flush
        self._waits: Counter[bytes] = Counter()
        self._misses: Counter[bytes] = Counter()
        self._unawaited: set[bytes] = set()
        self._faults: list[str] = []
        self._lock = threading.Lock()

    def update(self) -> None:
        """Take in what QEMU has written since the last call."""
        with self._lock:
            if not self._path.exists():
                return
            with self._path.open("rb") as file:
                file.seek(self._offset)
                while block := file.read(_BLOCK):
                    self._offset += len(block)
                    lines, _, self._partial = (self._partial + block).rpartition(b"\n")
                    self._count_flushes(lines)
                    self._misses.update(_MISS.findall(lines))
                    self._faults += map(bytes.decode, _FAULT.findall(lines))

    def _count_flushes(self, lines: bytes) -> None:
        # Xen also waits for invalidations of other caches. Those follow no flush, and aren't counted.
        for owner, wait in _FLUSH_OR_WAIT.findall(lines):
            if wait:
                self._waits.update(self._unawaited)
                self._unawaited.clear()
            else:
                self._flushes[owner] += 1
                self._unawaited.add(owner)

    def _count(self, counts: Counter[bytes], domid: int | None) -> int:
        self.update()
        with self._lock:
            return counts.total() if domid is None else counts[b"%x" % (domid ^ self._id_mask)]

    def flushes(self, domid: int | None = None) -> int:
        """Return the invalidations so far: of one Xen domain's context, or all of them."""
        return self._count(self._flushes, domid)

    def waits(self, domid: int | None = None) -> int:
        """Return the waits for those. Two CPUs that flush one context at the same moment may count once."""
        return self._count(self._waits, domid)

    def misses(self, domid: int | None = None) -> int:
        """Return the entries that the IOMMU has put into its IOTLB, while QEMU was tracing that."""
        return self._count(self._misses, domid)

    def faults(self) -> list[str]:
        """Return the trace's line for each DMA that the IOMMU has refused."""
        self.update()
        return list(self._faults)

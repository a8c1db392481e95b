# SPDX-License-Identifier: GPL-2.0-only
"""IOTLB flushes and DMA faults as the emulated IOMMU saw them, from QEMU's trace."""

import re
import threading
from collections import Counter
from pathlib import Path

_FLUSH = re.compile(
    rb"(?:vtd_inv_desc_iotlb_(?:pages|domain)|amdvi_pages_inval) [^\n]*?domain 0x([0-9a-f]+)"
    rb"|vtd_inv_desc_iotlb_global|amdvi_all_inval"
)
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
                    self._flushes.update(_FLUSH.findall(lines))
                    self._faults += map(bytes.decode, _FAULT.findall(lines))

    def flushes(self, domid: int | None = None) -> int:
        """Return the flushes so far: of one Xen domain's context, or all of them."""
        self.update()
        with self._lock:
            if domid is None:
                return self._flushes.total()
            return self._flushes[b"%x" % (domid ^ self._id_mask)]

    def faults(self) -> list[str]:
        """Return the trace's line for each DMA that the IOMMU has refused."""
        self.update()
        return list(self._faults)

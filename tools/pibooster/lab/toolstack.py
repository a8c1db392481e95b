# SPDX-License-Identifier: GPL-2.0-only
"""What Dom0 needs in order to run guests, set up when the first one starts."""

from __future__ import annotations

import hashlib
from pathlib import Path
from typing import Generic, TypeVar

from pibooster.errors import PiBoosterError
from pibooster.lab.config import BRIDGE, DOM0_ADDRESS, SCRATCH_DISK, LabConfig
from pibooster.lab.domain import Domain
from pibooster.lab.machine import MAX_DOMUS, pci_address

#: Dom0's directory for kernels, configurations and saved guests. It is on disk, not in memory.
FILES_DIR = "/var/lib/pibooster"
INITRAMFS = f"{FILES_DIR}/initramfs.cpio"
CONSOLE_DIR = "/run/xen/console"

# A bridge with an address of its own keeps it as guests come and go.
_SET_UP = f"""
mkdir -p {CONSOLE_DIR}
xenconsoled --log=guest --log-dir={CONSOLE_DIR}
ip -batch - <<END
link add {BRIDGE} address 02:00:00:77:00:01 type bridge mcast_snooping 0
address add {DOM0_ADDRESS}/24 dev {BRIDGE}
link set {BRIDGE} up
END
"""


class SlottedDomain(Domain):
    """A domain that the toolstack keeps track of. Its slot picks its disk and address."""

    slot: int


_G = TypeVar("_G", bound=SlottedDomain)


class Toolstack(Generic[_G]):
    """Dom0's daemons, bridge, files and assignable devices, and the list of its guests."""

    def __init__(self, config: LabConfig, dom0: Domain, initramfs: bytes) -> None:
        self._config = config
        self._dom0 = dom0
        self._initramfs = initramfs
        self._ready = False
        self._kernels: set[str] = set()
        self._last_slot = 0
        self.domus: list[_G] = []

    def prepare(self) -> None:
        """Start what every guest needs."""
        if self._config.native:
            raise PiBoosterError("a machine without Xen can't run a DomU; choose a Xen variant")
        if not self._ready:
            self._dom0.run(["sh", "-ec", _SET_UP])
            self._dom0.put(INITRAMFS, self._initramfs)
            self._ready = True

    def free_slot(self) -> int:
        """Return a guest's number, which picks its disk and address. Unused disks go first."""
        taken = {domu.slot for domu in self.domus}
        for step in range(MAX_DOMUS):
            slot = (self._last_slot + step) % MAX_DOMUS + 1
            if slot not in taken:
                self._last_slot = slot
                return slot
        raise PiBoosterError(f"the lab runs at most {MAX_DOMUS} guests at once; destroy one first")

    def add(self, domu: _G) -> None:
        """Take a guest into the list."""
        for other in self.domus:
            if other.name == domu.name or other.slot == domu.slot:
                raise PiBoosterError(f"{other.name} has this guest's name or address; destroy it first")
        self.domus.append(domu)

    def named(self, name: str) -> _G:
        """Return a running guest."""
        for domu in self.domus:
            if domu.name == name:
                return domu
        running = ", ".join(domu.name for domu in self.domus) or "none"
        raise PiBoosterError(f"no guest is called {name!r} (running: {running}); start it first")

    def kernel(self, image: Path) -> str:
        """Copy a kernel into Dom0, once, and return its path there."""
        data = image.read_bytes()
        path = f"{FILES_DIR}/linux-{hashlib.sha256(data).hexdigest()[:12]}"
        if path not in self._kernels:
            self._dom0.put(path, data)
            self._kernels.add(path)
        return path

    def assignable(self, device: str) -> str:
        """Take a device from Dom0's driver, unless that is done, and return its address."""
        address = pci_address(self._config, device)
        if address not in self._dom0.get("/sys/bus/pci/drivers/pciback/slots").decode():
            if device == "nvme":  # the link would come to name whichever disk appears next
                self._dom0.run(["rm", "-f", SCRATCH_DISK])
            self._dom0.run(["xl", "pci-assignable-add", address])
        return address

# SPDX-License-Identifier: GPL-2.0-only
"""The lab: Xen and Linux on an emulated machine with an IOMMU."""

from pibooster.lab.config import BRIDGE, DOM0_ADDRESS, NIC_INTERFACES, SCRATCH_DISK, DomuConfig, LabConfig
from pibooster.lab.domain import Domain, LabJob
from pibooster.lab.domu import Domu
from pibooster.lab.errors import LabCrashError, LabEnvironmentError
from pibooster.lab.lab import Lab
from pibooster.lab.logs import DMA_FAULT
from pibooster.lab.programs import guest_program

__all__ = [
    "BRIDGE",
    "DMA_FAULT",
    "DOM0_ADDRESS",
    "NIC_INTERFACES",
    "SCRATCH_DISK",
    "Domain",
    "Domu",
    "DomuConfig",
    "Lab",
    "LabConfig",
    "LabCrashError",
    "LabEnvironmentError",
    "LabJob",
    "guest_program",
]

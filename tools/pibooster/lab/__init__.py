# SPDX-License-Identifier: GPL-2.0-only
"""The lab: Xen and Linux on an emulated machine with an IOMMU."""

from pibooster.lab.config import DomuConfig, LabConfig

__all__ = ["DomuConfig", "LabConfig"]

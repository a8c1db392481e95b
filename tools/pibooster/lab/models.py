# SPDX-License-Identifier: GPL-2.0-only
"""The types of machine that the lab offers, each named after its IOMMU."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Model:
    """A CPU and an IOMMU, in QEMU's words."""

    cpu: str
    iommu: str
    #: Whether the CPU can run PVH and HVM domains. QEMU has SVM, and no VMX.
    runs_hvm: bool = False
    #: The least memory with which Xen boots there, whatever its domains need.
    least_mb: int = 0
    #: The trace events for IOTLB flushes, waits and refused DMA, which :mod:`pibooster.lab.trace` reads.
    events: tuple[str, ...]
    #: The one for IOTLB misses. It is off until someone asks, as it can log a line for each page of DMA.
    miss_event: str

    def qemu_arguments(self, *, caching_mode: bool = False) -> list[str]:
        """Return the arguments for the board, with no devices but the IOMMU."""
        return [
            *("-M", "q35,kernel-irqchip=split,sata=off,smbus=off", "-cpu", self.cpu),
            *("-nodefaults", "-no-user-config", "-display", "none", "-no-reboot"),
            *("-device", self.iommu + (",caching-mode=on" if caching_mode else "")),
        ]


MODELS = {
    "vtd": Model(
        cpu="Skylake-Client,-x2apic",
        iommu="intel-iommu,intremap=on",
        events=(
            "vtd_inv_desc_iotlb_global",
            "vtd_inv_desc_iotlb_domain",
            "vtd_inv_desc_iotlb_pages",
            "vtd_inv_desc_wait_sw",
            "vtd_dmar_fault",
        ),
        miss_event="vtd_iotlb_page_update",
    ),
    "amd": Model(
        # QEMU reports an intercepted rdtscp as rdtsc, for which Xen crashes the domain.
        cpu="EPYC,-monitor,-rdtscp",
        runs_hvm=True,
        # Xen sizes a PV domain's IOMMU table for the RAM. With 1 GiB or less, it can't map the devices.
        least_mb=1088,
        iommu="amd-iommu,intremap=on,dma-remap=on",
        events=("amdvi_all_inval", "amdvi_pages_inval", "amdvi_completion_wait", "amdvi_page_fault"),
        miss_event="amdvi_cache_update",
    ),
}

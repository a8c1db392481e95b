# SPDX-License-Identifier: GPL-2.0-only
"""What to do about the flushes that were measured, and about the faults in Xen's log."""

from pibooster.host.doctor import copying
from pibooster.host.doctor.measurement import FlushSource
from pibooster.host.facts import Facts
from pibooster.host.installation import SETTINGS
from pibooster.host.ptcache import PAGE_BYTES, SYSFS
from pibooster.host.xen_log import Faults, Kind

_RELAX = "boot Xen without dom0-iommu=strict, which lets Dom0's devices reach every domain's memory"
_MAX_RMRR_PAGES = 16  # Xen refuses a longer range
_MEANINGS = {
    "type": "page tables made and freed",
    "grant": "other domains' disk and network I/O",
    "mark": "the cache growing and shrinking",
    "other": "memory leaving a domain, or a device moving",
    "balloon": "memory ballooned in or out",
    "exchange": "buffers made for DMA",
    "domain": "a domain built or destroyed",
}


def meaning(cause: str) -> str:
    """Explain a cause. Those of a newer Xen have only their names."""
    return _MEANINGS.get(cause, "")


def owner(source: FlushSource) -> str:
    if source.domid is None:
        return "no running domain"
    if source.domid == 0:
        return "Dom0"
    return source.name if source.name and source.name.isprintable() else f"domain {source.domid}"


def for_flushes(source: FlushSource, facts: Facts) -> str:
    """Say what would remove one source's flushes."""
    rate = f"{source.flushes_per_second:,.1f}"
    return f'{rate} flushes a second of {owner(source)}, cause "{source.cause}": {_remedy(source, facts)}'


def _remedy(source: FlushSource, facts: Facts) -> str:
    if source.domid is None:
        return "a domain was destroyed or a device moved meanwhile. Run this again to see whether they last."
    if source.cause == "type":
        return _for_page_tables(source, facts)
    if source.cause == "mark":
        return (
            "the cache is changing its size, which ends once the load is steady. If it lasts, raise "
            f"/{SYSFS}/max_pages in that domain, or give the domain more memory."
        )
    if source.cause.partition("-")[0] == "grant":
        return _for_grants(source, facts)
    return (
        "the cache does not remove these. They come with ballooning, with buffers made for DMA, and with "
        "starting or stopping a guest, and end with it. If they last, keep the domain's memory fixed"
        + (
            ': dom0_mem=SIZE,max:SIZE for Xen, and autoballoon="off" in xl.conf.'
            if source.domid == 0
            else "."
        )
    )


def _for_page_tables(source: FlushSource, facts: Facts) -> str:
    if source.domid != 0:
        if source.domid not in facts.guests_with_cache:
            return "the cache removes these. It needs PiBooster's Xen, and its kernel in that guest."
        return "its cache is off or too small. Run `sudo pibooster doctor` in that guest."
    if not facts.cache_enabled or not facts.cache_supported:
        return "the cache removes these, once it is on."
    return (
        "these tables did not come from the cache. Those made before it was on, and the kernel's own, "
        f"never do. If `pibooster watch` shows misses, raise /{SYSFS}/max_pages or give Dom0 more memory."
    )


def _for_grants(source: FlushSource, facts: Facts) -> str:
    if source.domid != 0:
        return (
            "the back ends of this driver domain unmap the pages that guests send or store, and Dom0's mode "
            "plays no part. PiBooster's kernel copies those pages instead: run `pibooster doctor` in "
            f"{owner(source)}, which says what to change there. For disks, keep persistent grants on."
        )
    if copying.kinds(facts) and not copying.mapping(facts):
        remedy = (
            "its back ends are set to copy. If `pibooster watch` shows mapped traffic all the same, raise "
            "tx_copy_pages of xen_netback or max_copy_pages of xen_blkback. Otherwise these come from guests "
            "that connect, or from a program that maps their pages, as QEMU does for a qdisk."
        )
    else:
        remedy = (
            "its back ends unmap the pages that guests send or store, and the cache does not remove these. "
            "PiBooster's current kernel copies those pages instead, unless tx_copy of xen_netback, or "
            "copy_data or copy_descriptors of xen_blkback, is 0. For disks, keep persistent grants on."
        )
    return f"{remedy} To be rid of them all, {_RELAX}." if facts.platform.guest_type == "PV" else remedy


def for_faults(faults: Faults, facts: Facts) -> str:
    """Point at one device's faults, and say what ends them."""
    low, high = faults.lowest_address, faults.highest_address
    where = f"at {low:#x}" if low == high else f"from {low:#x} to {high:#x}"
    count = "an IOMMU fault" if faults.count == 1 else f"{faults.count:,} IOMMU faults"
    logged = f"Xen's log (`sudo xl dmesg`) has {count} of device {faults.device}"
    if faults.kind is Kind.INTERRUPT:
        return (
            f"{logged}: interrupt remapping refused its interrupt. Neither a reserved region nor Dom0's mode "
            "plays a part. One that was under way at boot, or while the device was reset or moved, does no "
            "harm. If they go on, update the firmware and look at the device's driver. Leave interrupt "
            "remapping on: without it, a device can forge any interrupt."
        )
    found = f"{logged}, {where}: its DMA was refused."
    if faults.kind is Kind.OTHER:
        return (
            f"{found} The cause is not an unmapped page, so no reserved region helps; the log gives the "
            "reason. A device that sends as a function which doesn't exist needs pci-phantom= in Xen's "
            "command line. Otherwise update the firmware, and see whether Debian's Xen has the fault too."
        )
    if faults.passed_through:
        return (
            f"{found} The device is set aside for a guest, so Dom0's mode plays no part. Look at the "
            "guest's driver, and boot a PV guest with iommu=soft."
        )
    first, last = low // PAGE_BYTES, high // PAGE_BYTES
    pages = f"{first:#x}" if first == last else f"{first:#x}-{last:#x}"
    if last - first >= _MAX_RMRR_PAGES:
        pages = "FIRST_PAGE-LAST_PAGE"
    option = f"{'rmrr' if faults.iommu == 'VT-d' else 'ivmd'}={pages}={faults.device}"
    remedy = (
        f'{found} If the addresses are the same at every boot, and not "usable" in the log\'s RAM map, the '
        f"firmware has left out a reserved region: update it, or add {option} to Xen's command line "
        f"(PIBOOSTER_CMDLINE_XEN in /{SETTINGS}) and try that for one boot. "
        "Otherwise suspect the device or its driver, and don't open those pages to it."
    )
    if facts.dom0_iommu == "strict":
        return f"{remedy} If the device fails only in strict mode, {_RELAX}."
    return remedy

# SPDX-License-Identifier: GPL-2.0-only
"""Whether a domain's back ends copy, whether they should, and which switches stand in the way."""

from pibooster.host import backends
from pibooster.host.facts import Facts


def kinds(facts: Facts) -> list[str]:
    """Return the kinds of back end to judge: those in use, or all in a PVH Dom0 that has no guest yet."""
    idle_pvh_dom0 = facts.platform.role == "dom0" and facts.platform.guest_type != "PV"
    return facts.backends.kinds() or list(backends.SWITCHES) * idle_pvh_dom0


def pays(facts: Facts) -> bool:
    """Whether unmapping a guest's page costs this domain a flush."""
    if facts.dom0_iommu == "strict":  # which stock Xen doesn't tell the kernel
        return True
    if facts.backends.unmap_is_costly is not None:
        return facts.backends.unmap_is_costly
    return facts.platform.guest_type != "PV" or bool(facts.pci_devices)


def mapping(facts: Facts) -> list[str]:
    """Return the kinds of back end that map although copying would pay."""
    return [kind for kind in kinds(facts) if pays(facts) and not facts.backends.copying[kind]]


def describe(facts: Facts) -> str:
    """Such as "network copies, disk maps"."""
    states = (f"{kind} {'copies' if facts.backends.copying[kind] else 'maps'}" for kind in kinds(facts))
    return ", ".join(states)


def sentence(facts: Facts) -> str:
    """Say what the back ends do, and what that costs."""
    if lagging := mapping(facts):
        one = len(lagging) == 1
        return (
            f"Its {' and '.join(lagging)} back end{' maps' if one else 's map'} guests' pages, and each "
            "unmap costs a flush that copying would save."
            + " Disks with persistent grants are spared that already."
            * ("disk" in lagging)
        )
    if pays(facts):
        return "Its back ends copy guests' pages, which saves the flushes of unmapping them."
    return "Its back ends need not copy: unmapping a guest's page costs no IOTLB flush here."


def switch_step(facts: Facts) -> str | None:
    """Say how to make the back ends copy, or return None if that takes another kernel."""
    found = facts.backends
    names = [name for kind in mapping(facts) for name in backends.SWITCHES[kind]]
    off = [name for name in names if found.switches.get(name) == 0]
    if found.unmap_is_costly is None:
        # Such a kernel lets a guest flood a link when it copies, so don't make it copy more than its default.
        value, names = -1, off if facts.cache_supported else []
    elif found.unmap_is_costly:
        value, names = -1, off
    else:
        value, names = 1, [name for name in names if found.switches.get(name, -1) <= 0]
    if not names:
        return None
    files = " ".join(f"/{backends.switch_file(name)}" for name in names)
    lasting = (
        f"Stock Xen can't tell the kernel that this pays, so add {' '.join(f'{name}=1' for name in names)} to"
        if value == 1
        else "To keep it so, take that setting of 0 out of /etc/modprobe.d and"
    )
    return f"Make the back ends copy: `echo {value} | sudo tee {files}`. {lasting} Linux's command line."

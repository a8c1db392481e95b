# SPDX-License-Identifier: GPL-2.0-only
"""Judge whether a machine gains from PiBooster, and what its operator should do next.

The cache helps where page tables cost IOTLB flushes: in a strict PV Dom0, and
in a PV DomU with a passed-through device. The fast paths help every PV domain.
Back ends that copy help in the first two, and in every PVH or HVM domain.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from pibooster.host.doctor import copying, remedies
from pibooster.host.doctor.measurement import Measurement
from pibooster.host.facts import Facts
from pibooster.host.installation import LINUX, SETTINGS

_BOOT = (
    'Boot the "PiBooster" entry once with `sudo grub-reboot pibooster && sudo reboot`. '
    f"To keep it, set PIBOOSTER_DEFAULT=yes in /{SETTINGS} and run `sudo update-grub`."
)
_INSTALL = (
    "In a clone of PiBooster run `./build.sh deb`, then `sudo apt install ./build/deb/*.deb`, "
    "which adds pibooster-xen and pibooster-linux beside Debian's Xen and kernel."
)
_GUEST_KERNEL = (
    "Install pibooster-linux and pibooster-grub from `./build.sh deb` in {}, and boot it with "
    f"Dom0's /{LINUX} or with its own GRUB's \"PiBooster (Linux only)\" entry."
)
_GO_STRICT = (
    "Optional, to keep devices out of Dom0's page tables: boot with dom0-iommu=strict. With some firmware "
    "that stops a disk or the network, so first try `sudo grub-reboot pibooster-trial && sudo reboot`, "
    "which falls back by itself. Then add it to "
    f"PIBOOSTER_CMDLINE_XEN in /{SETTINGS}, run `sudo update-grub` and boot PiBooster's entry. "
    "The cache then removes what strict mode costs process creation."
)
_MEASURE = "Run `sudo pibooster watch` beside your workload, or beside `pibooster stress fork`."
_STRICT_COST = (
    "A strict Dom0 also flushes the IOTLB when it unmaps a guest's grant, that is, for the guests' "
    "virtual disk and network I/O. PiBooster's back ends avoid most of those by copying; "
    '`pibooster status` counts the rest under "by grant". '
    "If this Dom0 serves guests, measure their I/O in both modes."
)
_SECURE_BOOT = (
    "Secure Boot is on and will refuse PiBooster's hypervisor and kernel, which are not signed. "
    "Switch it off in the firmware, or sign both with a key enrolled through `mokutil --import`."
)


class Verdict(StrEnum):
    GAINING = "gaining"
    PARTLY_GAINING = "partly-gaining"
    WOULD_GAIN = "would-gain"
    FAST_PATHS_ONLY = "fast-paths-only"
    NO_GAIN = "no-gain"
    UNKNOWN = "unknown"


@dataclass
class Diagnosis:
    verdict: Verdict
    reason: str
    next_steps: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def diagnose(facts: Facts, measured: Measurement | None = None) -> Diagnosis:
    judge = {"dom0": _dom0, "domu": _domu, None: _without_xen}[facts.platform.role]
    diagnosis = judge(facts)
    _judge_backends(diagnosis, facts)
    _judge_driver_domains(diagnosis, facts, measured)
    _weigh(diagnosis, facts, measured)
    diagnosis.warnings += [remedies.for_faults(faults, facts) for faults in facts.iommu_faults or ()]
    diagnosis.warnings += filter(None, (facts.security_warning, facts.kernel_warning))
    if facts.xen_fast_paths is False:
        diagnosis.next_steps.append(
            "Xen's fast paths are off: remove pv-fastpath=no, or its like, from Xen's options and reboot."
        )
    if facts.linux_fast_paths is False:
        diagnosis.next_steps.append(
            "Linux's fast paths are off: remove xen_pv_fastpath=off, or its like, from Linux's options "
            "and reboot."
        )
    if facts.cache_enabled and not facts.cache_supported:
        diagnosis.warnings.append(
            "The cache is forced on (xen_ptcache=on) although Xen marks no pages for this domain, "
            "so it holds memory and saves no flush. `sudo pibooster off` switches it off."
        )
    cost_is_shown = measured and any((s.domid, s.cause) == (0, "grant") for s in measured.notable())
    if (facts.dom0_iommu == "strict" or _GO_STRICT in diagnosis.next_steps) and not cost_is_shown:
        diagnosis.warnings.append(_STRICT_COST)
    if facts.secure_boot and not facts.xen == facts.linux == "patched":
        diagnosis.warnings.append(_SECURE_BOOT)
    return diagnosis


def _judge_backends(diagnosis: Diagnosis, facts: Facts) -> None:
    """Add this domain's own back ends to a verdict on page tables."""
    if not copying.kinds(facts) or diagnosis.verdict is Verdict.UNKNOWN:
        return
    diagnosis.reason += f" {copying.sentence(facts)}"
    lagging = copying.mapping(facts)
    if diagnosis.verdict is Verdict.NO_GAIN:
        diagnosis.verdict = Verdict.WOULD_GAIN if lagging == copying.kinds(facts) else Verdict.GAINING
    if not lagging:
        return
    if diagnosis.verdict is Verdict.GAINING:
        diagnosis.verdict = Verdict.PARTLY_GAINING
    if switch := copying.switch_step(facts):
        steps = [switch]
    elif facts.platform.role == "domu":
        steps = [_GUEST_KERNEL.format("this guest")]
    else:  # installed packages whose kernel runs already are too old
        steps = [_INSTALL, _BOOT] if facts.linux == "patched" else _into_pibooster(facts)
    diagnosis.next_steps = steps + [step for step in diagnosis.next_steps if step not in (*steps, _MEASURE)]


def _judge_driver_domains(diagnosis: Diagnosis, facts: Facts, measured: Measurement | None) -> None:
    """Name the guests that have back ends. Dom0 sees their flushes at most, and not their switches."""
    flushing = {
        source.domid: remedies.owner(source)
        for source in (measured.notable() if measured else ())
        if source.domid and source.cause == "grant"
    }
    others = [guest.name for guest in facts.driver_domains() if guest.domid not in flushing]
    if flushing:
        diagnosis.reason += f" Driver domains that flush for their guests: {', '.join(flushing.values())}."
        if diagnosis.verdict is Verdict.FAST_PATHS_ONLY:
            diagnosis.verdict = Verdict.WOULD_GAIN
    if others:
        diagnosis.reason += f" Copying also applies to these driver domains: {', '.join(others)}."
        diagnosis.next_steps.append(
            f"Run `pibooster doctor` in {', '.join(others)}: only there can it see whether back ends copy."
        )
    # A strict Dom0 would do nothing for them.
    if (flushing or others) and _GO_STRICT in diagnosis.next_steps:
        diagnosis.next_steps.remove(_GO_STRICT)


def _weigh(diagnosis: Diagnosis, facts: Facts, measured: Measurement | None) -> None:
    """Hold the verdict, which comes from the set-up alone, against the flushes that remain."""
    gaining = diagnosis.verdict is Verdict.GAINING
    if measured is None:
        if gaining:
            diagnosis.reason += (
                " What flushes remain was not measured: `sudo pibooster doctor` in Dom0 does that."
            )
        return
    if not (sources := measured.notable()):
        return
    steps = [step for step in diagnosis.next_steps if step != _MEASURE]
    diagnosis.next_steps = steps + [remedies.for_flushes(source, facts) for source in sources]
    if gaining or diagnosis.verdict is Verdict.PARTLY_GAINING:
        diagnosis.verdict = Verdict.PARTLY_GAINING
        diagnosis.reason += (
            f" But {measured.flushes_per_second:,.0f} flushes a second remain, with the largest share "
            f'for the cause "{sources[0].cause}" in {remedies.owner(sources[0])}.'
        )


def _into_pibooster(facts: Facts) -> list[str]:
    return [_BOOT] if {"pibooster-xen", "pibooster-linux"} <= set(facts.installed) else [_INSTALL, _BOOT]


def _without_xen(_facts: Facts) -> Diagnosis:
    return Diagnosis(
        Verdict.NO_GAIN,
        "This machine does not run Xen, and PiBooster speeds up only Xen's PV domains and back ends.",
        [
            "To see it work in an emulator, run `./build.sh run` in a clone of PiBooster.",
            "To make this a Xen host, run `sudo apt install xen-system-amd64`, reboot into Xen, "
            "and run `sudo pibooster doctor` again.",
        ],
    )


def _not_pv(facts: Facts, steps: list[str]) -> Diagnosis:
    return Diagnosis(
        Verdict.NO_GAIN,
        f"This domain is {facts.platform.guest_type}, not PV: Xen does not validate its page tables, "
        "so they cost neither hypercalls nor IOTLB flushes.",
        steps,
    )


def _with_flushes(facts: Facts, why: str, missing_steps: list[str]) -> Diagnosis:
    """Judge a domain whose page tables cost flushes unless the cache is at work."""
    cost = f"{why}, so making or freeing a page table costs an IOTLB flush"
    if not facts.cache_supported:
        return Diagnosis(Verdict.WOULD_GAIN, f"{cost}. PiBooster removes those flushes.", missing_steps)
    if not facts.cache_enabled:
        return Diagnosis(
            Verdict.WOULD_GAIN,
            f"{cost}. Xen and Linux are patched, but the cache is off.",
            ["Run `sudo pibooster on`; to keep it on, leave xen_ptcache=off out of Linux's command line."],
        )
    return Diagnosis(
        Verdict.GAINING, f"{why}, and the cache is saving the IOTLB flushes of its page tables.", [_MEASURE]
    )


def _without_flushes(why: str, steps: list[str]) -> Diagnosis:
    return Diagnosis(
        Verdict.FAST_PATHS_ONLY,
        f"{why}, so its page tables cost no IOTLB flush and the cache has none to save. "
        "PiBooster's fast paths make fork and exec cheaper in every PV domain.",
        steps,
    )


def _domu(facts: Facts) -> Diagnosis:
    if facts.platform.guest_type != "PV":
        idle = "If this is a driver domain, run this again while it serves a guest: its back ends can gain."
        return _not_pv(facts, [] if copying.kinds(facts) else [idle])
    steps = [] if facts.linux == "patched" else [_GUEST_KERNEL.format("this guest")]
    if facts.xen != "patched":
        steps.append("Run `sudo pibooster doctor` in Dom0: only there can it see whether Xen is patched.")
    if not facts.pci_devices:
        return _without_flushes("This PV guest has no passed-through PCI device", steps)
    return _with_flushes(facts, "This PV guest has a passed-through PCI device", steps)


def _dom0(facts: Facts) -> Diagnosis:
    diagnosis = _dom0_alone(facts)
    guests = facts.passthrough_guests() if facts.iommu else []
    if not guests:
        return diagnosis
    names = ", ".join(guest.name for guest in guests)
    diagnosis.reason += f" The cache also applies to PV guests with a passed-through device: {names}."
    waiting = [guest.name for guest in guests if guest.domid not in facts.guests_with_cache]
    if waiting:
        if facts.xen != "patched" and _BOOT not in diagnosis.next_steps:
            diagnosis.next_steps += _into_pibooster(facts)
        diagnosis.next_steps += [_GUEST_KERNEL.format(name) for name in waiting]
    if diagnosis.verdict in (Verdict.FAST_PATHS_ONLY, Verdict.NO_GAIN):
        diagnosis.verdict = Verdict.WOULD_GAIN if waiting else Verdict.GAINING
    return diagnosis


def _dom0_alone(facts: Facts) -> Diagnosis:
    if facts.platform.guest_type != "PV":
        return _not_pv(facts, [])
    if facts.iommu is None:
        return Diagnosis(
            Verdict.UNKNOWN,
            "This is a PV Dom0, so the fast paths apply. Whether the cache would help depends on "
            "Xen's IOMMU mode, which could not be read.",
            ["Resolve what is listed as unreadable, and run `sudo pibooster doctor` again."],
        )
    steps = [] if facts.xen == facts.linux == "patched" else _into_pibooster(facts)
    if facts.dom0_iommu == "strict":
        return _with_flushes(facts, "This PV Dom0 is strict", steps)
    if facts.iommu:
        mode = "relaxed" if facts.dom0_iommu == "relaxed" else f"booted with dom0-iommu={facts.dom0_iommu}"
        return _without_flushes(f"This PV Dom0 is {mode}", [*steps, _GO_STRICT])
    remedy = (
        f"The firmware offers {facts.firmware_iommu}: to use it, leave iommu=no out of Xen's command "
        "line, and look in `sudo xl dmesg` for why Xen does not."
        if facts.firmware_iommu
        else "For DMA protection or passthrough, enable VT-d or AMD-Vi in the firmware's setup."
    )
    return _without_flushes("This PV Dom0 runs on a Xen that uses no IOMMU", [*steps, remedy])

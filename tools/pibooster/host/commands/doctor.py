# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster doctor`."""

import argparse
import dataclasses
import json
import textwrap

from pibooster.arguments import non_negative_number
from pibooster.host.doctor import copying, remedies
from pibooster.host.doctor.diagnosis import Diagnosis, Verdict, diagnose
from pibooster.host.doctor.measurement import Measurement, measure
from pibooster.host.facts import Facts, gather
from pibooster.host.machine import Machine
from pibooster.host.status import FORMAT_VERSION

HEADLINES = {
    Verdict.GAINING: "This machine gains from PiBooster now.",
    Verdict.PARTLY_GAINING: "This machine gains only in part: it still flushes.",
    Verdict.WOULD_GAIN: "This machine would gain from PiBooster.",
    Verdict.FAST_PATHS_ONLY: "PiBooster's fast paths apply here; its cache does not.",
    Verdict.NO_GAIN: "This machine would not gain from PiBooster.",
    Verdict.UNKNOWN: "It is not known how much this machine would gain.",
}
_UNMEASURED = "PiBooster is at work here; how much this machine still flushes is not known."
_MOST_SOURCES = 10


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Changes nothing. Exits with 1 if too little could be read for a verdict."
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument(
        "--seconds",
        type=non_negative_number,
        default=3.0,
        help="how long to sample Xen's flush counters (default: 3; 0 measures nothing)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    machine = Machine()
    # First, because gathering runs programs, whose flushes are not the machine's.
    measured = measure(machine, args.seconds) if args.seconds else None
    facts = gather(machine)
    diagnosis = diagnose(facts, measured)
    print((_as_json if args.json else _as_text)(facts, measured, diagnosis))
    return 1 if diagnosis.verdict is Verdict.UNKNOWN else 0


def _as_json(facts: Facts, measured: Measurement | None, diagnosis: Diagnosis) -> str:
    fields = dataclasses.asdict(facts) | {
        "platform": facts.platform._asdict(),
        "guests": None if facts.guests is None else [guest._asdict() for guest in facts.guests],
    }
    report = {"format_version": FORMAT_VERSION, **dataclasses.asdict(diagnosis), "facts": fields}
    return json.dumps(report | {"measured": dataclasses.asdict(measured) if measured else None}, indent=2)


def _as_text(facts: Facts, measured: Measurement | None, diagnosis: Diagnosis) -> str:
    unmeasured = diagnosis.verdict is Verdict.GAINING and measured is None
    parts = [
        "\n".join(f"{label + ':':<14}{value}" for label, value in _findings(facts).items()),
        *([_flushes(measured)] if measured else []),
        f"{_UNMEASURED if unmeasured else HEADLINES[diagnosis.verdict]}\n{_wrap(diagnosis.reason, '')}",
    ]
    for title, items in (
        ("Could not read", facts.unreadable),
        ("Next", diagnosis.next_steps or ["Nothing to do."]),
        ("Be aware", diagnosis.warnings),
    ):
        if items:
            parts.append("\n".join((f"{title}:", *(_wrap(item, "  - ") for item in items))))
    return "\n\n".join(parts)


def _flushes(measured: Measurement) -> str:
    summary = f"Measured for {measured.seconds:.1f} s: "
    if measured.flushes:
        summary += f"{measured.flushes_per_second:,.1f} IOTLB flushes a second, which take "
        summary += f"{measured.cpu_share:.2%} of a CPU"
        summary += " (emulated time, not that of hardware)." if measured.emulated else "."
    else:
        summary += "no IOTLB flush."
    if measured.saved_per_second:
        summary += f" The cache saves about {measured.saved_per_second:,.1f} a second."
    elif not measured.flushes:
        summary += " If the machine was idle, run this again beside its workload."
    shown = measured.sources[:_MOST_SOURCES]
    owners = max((len(remedies.owner(source)) for source in shown), default=0)
    lines = [_wrap(summary, "")]
    for source in shown:
        cause = ": ".join(filter(None, (source.cause, remedies.meaning(source.cause))))
        lines.append(f"{source.flushes_per_second:>12,.1f}  {remedies.owner(source):<{owners}}  {cause}")
    if rest := measured.sources[_MOST_SOURCES:]:
        lines.append(f"{sum(source.flushes_per_second for source in rest):>12,.1f}  the rest; see --json")
    return "\n".join(lines)


def _wrap(text: str, bullet: str) -> str:
    # A command stays on one line, so that it can be copied.
    pieces = text.split("`")
    pieces[1::2] = [command.replace(" ", "\N{NO-BREAK SPACE}") for command in pieces[1::2]]
    return textwrap.fill(
        "`".join(pieces),
        width=79,
        initial_indent=bullet,
        subsequent_indent=" " * len(bullet),
        break_on_hyphens=False,
        break_long_words=False,
    ).replace("\N{NO-BREAK SPACE}", " ")


def _on_off(value: bool | None) -> str:
    return {True: "on", False: "off", None: "unknown"}[value]


def _findings(facts: Facts) -> dict[str, str]:
    role = facts.platform.role
    findings = {"System": facts.platform.describe()}
    if role:
        findings["Xen"] = "counters only" if facts.xen == "counters" else facts.xen or "unknown"
    if facts.linux:
        findings["Linux"] = facts.linux
    if facts.cache_enabled is not None:
        findings["Cache"] = _on_off(facts.cache_enabled)
    if role:
        findings["Back ends"] = copying.describe(facts) or "none in use"
    if role == "dom0":
        kind = f" ({facts.firmware_iommu})" if facts.firmware_iommu else ""
        findings["IOMMU"] = _on_off(facts.iommu) + kind
        if facts.dom0_iommu:
            findings["Dom0 mode"] = facts.dom0_iommu
        elif facts.platform.guest_type == "PVH":
            findings["Dom0 mode"] = "strict, as a PVH Dom0 always is"
        names = ", ".join(guest.name for guest in facts.passthrough_guests())
        findings["Passthrough"] = "unknown" if facts.guests is None else f"to {names or 'no PV guest'}"
    elif role == "domu":
        findings["PCI devices"] = str(facts.pci_devices)
    else:
        findings["IOMMU"] = facts.firmware_iommu or "none in the ACPI tables"
    if role != "domu":
        findings["Secure Boot"] = _on_off(facts.secure_boot)
    return findings

# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster doctor`."""

import argparse
import dataclasses
import json
import textwrap

from pibooster.host.diagnosis import Diagnosis, Verdict, diagnose
from pibooster.host.facts import Facts, gather
from pibooster.host.machine import Machine
from pibooster.host.status import FORMAT_VERSION

_HEADLINES = {
    Verdict.GAINING: "This machine gains from PiBooster now.",
    Verdict.WOULD_GAIN: "This machine would gain from PiBooster.",
    Verdict.FAST_PATHS_ONLY: "PiBooster's fast paths apply here; its cache does not.",
    Verdict.NO_GAIN: "This machine would not gain from PiBooster.",
    Verdict.UNKNOWN: "It is not known how much this machine would gain.",
}


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "Changes nothing. Exits with 1 if too little could be read for a verdict."
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    facts = gather(Machine())
    diagnosis = diagnose(facts)
    print(_as_json(facts, diagnosis) if args.json else _as_text(facts, diagnosis))
    return 1 if diagnosis.verdict is Verdict.UNKNOWN else 0


def _as_json(facts: Facts, diagnosis: Diagnosis) -> str:
    fields = dataclasses.asdict(facts) | {
        "platform": facts.platform._asdict(),
        "guests": None if facts.guests is None else [guest._asdict() for guest in facts.guests],
    }
    return json.dumps(
        {"format_version": FORMAT_VERSION, **dataclasses.asdict(diagnosis), "facts": fields}, indent=2
    )


def _as_text(facts: Facts, diagnosis: Diagnosis) -> str:
    parts = [
        "\n".join(f"{label + ':':<14}{value}" for label, value in _findings(facts).items()),
        f"{_HEADLINES[diagnosis.verdict]}\n{_wrap(diagnosis.reason, '')}",
    ]
    for title, items in (
        ("Could not read", facts.unreadable),
        ("Next", diagnosis.next_steps or ["Nothing to do."]),
        ("Be aware", diagnosis.warnings),
    ):
        if items:
            parts.append("\n".join((f"{title}:", *(_wrap(item, "  - ") for item in items))))
    return "\n\n".join(parts)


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
    if facts.linux == "patched":
        findings["Cache"] = _on_off(facts.cache_enabled)
    if role == "dom0":
        kind = f" ({facts.firmware_iommu})" if facts.firmware_iommu else ""
        findings["IOMMU"] = _on_off(facts.iommu) + kind
        if facts.dom0_iommu:
            findings["Dom0 mode"] = facts.dom0_iommu
        names = ", ".join(guest.name for guest in facts.passthrough_guests())
        findings["Passthrough"] = "unknown" if facts.guests is None else f"to {names or 'no PV guest'}"
    elif role == "domu":
        findings["PCI devices"] = str(facts.pci_devices)
    else:
        findings["IOMMU"] = facts.firmware_iommu or "none in the ACPI tables"
    if role != "domu":
        findings["Secure Boot"] = _on_off(facts.secure_boot)
    return findings

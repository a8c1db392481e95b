# SPDX-License-Identifier: GPL-2.0-only
"""Ask `xl` what sysfs and hypfs don't tell. This forks, so never while measuring."""

import json
import os
import shutil
import subprocess
from typing import NamedTuple

from pibooster.errors import PiBoosterError

_TIMEOUT_SECONDS = 60


class ToolstackError(PiBoosterError):
    """`xl` is missing or failed; the message says which, and what to do."""


class Guest(NamedTuple):
    domid: int
    name: str
    type: str  # pv, pvh or hvm
    pci_devices: int
    driver_domain: bool = False  # whether it serves another domain's network or disk


def _xl(*arguments: str) -> str:
    command = " ".join(("xl", *arguments))
    if os.geteuid() != 0:
        raise ToolstackError(f"`{command}` needs root; run as root")
    # cron and su leave sbin out of the path.
    search = os.pathsep.join((*os.get_exec_path(), "/usr/local/sbin", "/usr/sbin"))
    program = shutil.which("xl", path=search)
    if program is None:
        raise ToolstackError("`xl` is missing; install Xen's toolstack (xen-system-amd64 on Debian)")
    try:
        result = subprocess.run(
            (program, *arguments), capture_output=True, errors="replace", timeout=_TIMEOUT_SECONDS
        )
    except subprocess.TimeoutExpired as error:
        raise ToolstackError(f"`{command}` did not answer; check that xenstored runs") from error
    if result.returncode:
        reason = result.stderr.strip().rpartition("\n")[2] or f"exit status {result.returncode}"
        raise ToolstackError(f"`{command}` failed: {reason}")
    return result.stdout


def info() -> dict[str, str]:
    """Return the fields of `xl info`."""
    fields = (line.partition(":") for line in _xl("info").splitlines())
    return {name.strip(): value.strip() for name, _, value in fields}


def log() -> str:
    """Return Xen's log, and leave it as it is."""
    return _xl("dmesg")


def guests() -> list[Guest]:
    """Return the running domains other than Dom0."""
    try:
        domains = json.loads(_xl("list", "--long"))
        # A back end is given as the configuration had it: by name or by id.
        serving = {
            str(device.get("backend_domname") or device.get("backend_domid", 0))
            for domain in domains
            for kind in ("nics", "disks")
            for device in domain["config"].get(kind, ())
        }
        return [
            Guest(
                domain["domid"],
                domain["config"]["c_info"]["name"],
                domain["config"]["c_info"]["type"],
                len(domain["config"].get("pcidevs", ())),
                not serving.isdisjoint((str(domain["domid"]), domain["config"]["c_info"]["name"])),
            )
            for domain in domains
            if domain["domid"] != 0
        ]
    except (ValueError, KeyError, TypeError) as error:
        raise ToolstackError(
            '`xl list --long` did not print JSON as expected; set output_format="json" in xl.conf'
        ) from error


def domid(domain: str | None) -> int | None:
    """Resolve a domain's id or name. None, for the whole machine, stays None."""
    if domain is None:
        return None
    if domain.isdecimal():
        return int(domain)
    try:
        return int(_xl("domid", "--", domain))
    except ToolstackError as error:
        raise ToolstackError(f"cannot find domain {domain!r}: {error}; or give its id") from error

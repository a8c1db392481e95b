# SPDX-License-Identifier: GPL-2.0-only
"""Every counter of the machine in one flat dictionary."""

from pibooster.host import flushes, ptcache
from pibooster.host.machine import Machine


def snapshot(machine: Machine | None = None) -> dict[str, int]:
    """Read all counters, without creating a process.

    A key is its source and path, joined by dots: "xen.total.flush-page",
    "xen.domain.0.flushes", "ptcache.pte.hits", "linux.tasks_created" (threads
    included). A source that is missing or unreadable contributes no keys.
    """
    machine = machine or Machine()
    xen = flushes.read(machine)
    sources = {
        "xen.total": xen.total,
        **{f"xen.domain.{domid}": values for domid, values in xen.domains.items()},
        "ptcache": ptcache.read(machine),
        "linux": _linux(machine),
    }
    return {f"{source}.{name}": value for source, values in sources.items() for name, value in values.items()}


def _linux(machine: Machine) -> dict[str, int]:
    for line in machine.text("proc/stat").splitlines():
        if line.startswith("processes "):
            return {"tasks_created": int(line.split()[1])}
    return {}

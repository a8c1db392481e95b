# SPDX-License-Identifier: GPL-2.0-only
"""The machine's state at one moment, as text and as JSON."""

import dataclasses
from typing import NamedTuple

from pibooster.host import backends, causes, flushes, installation, ptcache
from pibooster.host.machine import Identity, Machine

FORMAT_VERSION = 1


class Status(NamedTuple):
    platform: Identity
    xen: flushes.Flushes
    domid: int | None  # the one domain asked for
    cache: dict[str, int]
    cache_absence: str | None
    names: dict[int, str]  # of the domains that have one
    reboot_required: dict[str, bool]  # by component
    backends: backends.Backends | None

    def domains(self) -> dict[int, dict[str, int]]:
        """Return the counters of the domain asked for, or else of each domain."""
        return self.xen.domains if self.domid is None else {self.domid: self.xen.of(self.domid)}

    def total(self) -> dict[str, int]:
        """Return the machine's counters, unless one domain was asked for."""
        return self.xen.total if self.domid is None else {}


def read_cache(machine: Machine, domid: int | None) -> dict[str, int]:
    """Read the cache, unless the subject is a guest, whose cache Dom0 can't see."""
    return {} if domid else ptcache.read(machine)


def read_backends(machine: Machine, domid: int | None) -> backends.Backends | None:
    """Read the back ends, unless there is no Xen or the subject is a guest, whose own Dom0 can't see."""
    return backends.read(machine) if machine.platform().role and not domid else None


def read(machine: Machine, domid: int | None = None) -> Status:
    xen = flushes.read(machine)
    if domid is not None:
        xen.of(domid)  # fails, with the reason, if there are no counters for it
    cache = read_cache(machine, domid)
    absence = "only the guest can see its own" if domid else ptcache.absence(machine)
    names = machine.domain_names(xen.domains if domid is None else [domid]) if xen.domains else {}
    reboot = installation.reboot_required(machine)
    served = read_backends(machine, domid)
    return Status(machine.platform(), xen, domid, cache, None if cache else absence, names, reboot, served)


def as_json(status: Status) -> dict[str, object]:
    return {
        "format_version": FORMAT_VERSION,
        "platform": status.platform._asdict(),
        "xen": {
            "build": status.xen.build if status.platform.role else None,
            "total": status.total() or None,
            "domains": {str(domid): values for domid, values in status.domains().items()},
            "names": {str(domid): name for domid, name in status.names.items()},
            "unavailable": status.xen.problem,
        },
        "cache": status.cache or None,
        "cache_unavailable": status.cache_absence,
        "reboot_required": status.reboot_required,
        "backends": dataclasses.asdict(status.backends) if status.backends else None,
    }


def as_text(status: Status) -> str:
    system = [status.platform.describe()]
    if any(status.reboot_required.values()):
        system.append("A reboot is required: PiBooster's packages have changed; see `pibooster doctor`.")
    parts = (system, _cache_lines(status), _flush_lines(status), _backend_lines(status.backends))
    return "\n\n".join("\n".join(lines) for lines in parts if lines) + "\n"


def percent(share: float | None) -> str:
    return "-" if share is None else f"{share:.2%}"


def _pages(count: int) -> str:
    return f"{count:,} pages ({count * ptcache.PAGE_BYTES / 2**20:.1f} MiB)"


def _cache_lines(status: Status) -> list[str]:
    cache = status.cache
    if not cache:
        return [f"Page-table cache: not available: {status.cache_absence}"]
    state = "on" if cache["enabled"] else "off"
    if not cache["supported"]:
        state += " (Xen does not mark pages for this domain; see `pibooster doctor`)"
    lines = [
        f"Page-table cache: {state}",
        f"  cached {_pages(cache['cached_pages'])}, peak {cache['peak_cached_pages']:,}, "
        f"limit {_pages(cache['max_pages'])}",
    ]
    if cache["leaked_pages"]:
        lines.append(f"  lost {_pages(cache['leaked_pages'])} that Xen failed to unmark; see `xl dmesg`")
    rows = [["level", "in use", "hits", "misses", "hit rate"]]
    for label, prefix in (*((level, f"{level}.") for level in ptcache.LEVELS), ("all", "")):
        in_use, hits, misses = (cache[prefix + name] for name in ptcache.LEVEL_STATISTICS)
        rows.append(
            [label, f"{in_use:,}", f"{hits:,}", f"{misses:,}", percent(ptcache.hit_rate(hits, misses))]
        )
    return lines + _table(rows)


def _flush_lines(status: Status) -> list[str]:
    if status.xen.problem:
        return [f"IOTLB flushes: not available: {status.xen.problem}"]
    subjects = {str(domid): values for domid, values in status.domains().items()}
    if status.total():
        subjects["all"] = status.total()
    known = causes.find(status.xen.total)
    columns = dict.fromkeys([*causes.FIRST_CAUSES, *(cause.name for cause in known)])
    rows = [["domain", "flushes", *(f"by {name}" for name in columns), "maps saved", "waited ms"]]
    for label, values in subjects.items():
        by_cause = causes.split(known, values)
        counts = (sum(by_cause.values()), *map(by_cause.get, columns), values.get("maps-saved"))
        cells = ("-" if count is None else f"{count:,}" for count in counts)
        rows.append([label, *cells, f"{values['flush-ns'] / 1e6:,.1f}"])
    build = "patched" if status.xen.build == "patched" else "counters-only"
    return [f"IOTLB flushes since boot ({build} Xen):", *_table(rows)]


def _backend_lines(found: backends.Backends | None) -> list[str]:
    if not found or not found.connections:
        return []
    rows = [["device", "guest", "set to", "copied", "mapped", "unit"]]
    for each in found.connections:
        counts = ("-" if count is None else f"{count:,}" for count in (each.copied, each.mapped))
        mode = "copy" if found.copying[each.kind] else "map"
        rows.append([each.device, str(each.frontend), mode, *counts, backends.UNITS[each.kind]])
    return ["Back ends, since each guest connected:", *_table(rows)]


def _table(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  " + "  ".join((label.ljust(widths[0]), *map(str.rjust, cells, widths[1:])))
        for label, *cells in rows
    ]

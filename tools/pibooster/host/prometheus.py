# SPDX-License-Identifier: GPL-2.0-only
"""The machine's state in Prometheus's text format."""

from collections.abc import Iterator, Mapping

from pibooster.host import backends, causes, flushes, ptcache
from pibooster.host.ptcache import PAGE_BYTES
from pibooster.host.status import Status

# One sample: the metric's name, its help, its labels and its value. Names ending in _total are counters.
_Sample = tuple[str, str, Mapping[str, str], float]

#: Leaves that not every Xen has.
_OPTIONAL_METRICS = (
    ("flush-waits", "iotlb_flush_waits_total", "Times that Xen waited for one or more IOTLB flushes."),
    ("marks", "semiwr_marks_total", "Frames made semi-writable."),
    ("unmarks", "semiwr_unmarks_total", "Frames that stopped being semi-writable."),
    ("maps-saved", "iommu_maps_saved_total", "IOMMU maps skipped because the frame was semi-writable."),
)
_CACHE_METRICS = (
    ("enabled", "enabled", 1, "Whether the page-table cache is on."),
    ("supported", "supported", 1, "Whether Xen marks pages for this domain."),
    ("cached_pages", "cached_bytes", PAGE_BYTES, "Memory held in the cache."),
    ("max_pages", "max_bytes", PAGE_BYTES, "Limit on the memory held in the cache."),
    ("peak_cached_pages", "peak_cached_bytes", PAGE_BYTES, "Most memory held in the cache."),
    ("leaked_pages", "leaked_bytes", PAGE_BYTES, "Memory lost because Xen failed to unmark it."),
    ("peak_in_use", "peak_tables_in_use", 1, "Most page tables from the cache in use at once."),
    ("refills", "refills_total", 1, "Batches of pages added to the cache."),
)
_LEVEL_METRICS = (
    ("in_use", "tables_in_use", "Page tables from the cache that are in use."),
    ("hits", "hits_total", "Page tables served from the cache."),
    ("misses", "misses_total", "Page-table allocations that found the cache empty."),
)


def as_prometheus(status: Status) -> str:
    families: dict[str, list[str]] = {}
    for short_name, description, labels, value in _samples(status):
        name = f"pibooster_{short_name}"
        kind = "counter" if name.endswith("_total") else "gauge"
        lines = families.setdefault(name, [f"# HELP {name} {description}", f"# TYPE {name} {kind}"])
        pairs = ",".join(f'{key}="{_escape(text)}"' for key, text in labels.items())
        lines.append(f"{name}{{{pairs}}} {value}" if pairs else f"{name} {value}")
    return "".join(f"{line}\n" for lines in families.values() for line in lines)


def _escape(text: str) -> str:
    return text.replace("\\", r"\\").replace('"', r"\"").replace("\n", r"\n")


def _samples(status: Status) -> Iterator[_Sample]:
    labels = {name: value or "" for name, value in status.platform._asdict().items()}
    yield "info", "The running kernel and hypervisor.", labels, 1
    yield "xen_counters_available", "Whether Xen's counters could be read.", {}, int(not status.xen.problem)
    for component, required in status.reboot_required.items():
        description = "Whether a build runs that its package has replaced or removed."
        yield "reboot_required", description, {"component": component}, int(required)
    known = causes.find(status.xen.total)
    # The machine's figures have names of their own, so that sum() over the domains counts nothing twice.
    if status.total():
        yield from _xen_samples("", {}, status.total(), known)
    for domid, values in status.domains().items():
        name = {"name": status.names[domid]} if domid in status.names else {}
        yield from _xen_samples("domain_", {"domid": str(domid)} | name, values, known)
    if status.cache:
        yield from _cache_samples(status.cache)
    if status.backends:
        yield from _backend_samples(status.backends)


def _backend_samples(found: backends.Backends) -> Iterator[_Sample]:
    for kind in found.kinds():
        description = "Whether a back end that serves a guest is set to copy rather than map."
        yield "backend_copying", description, {"kind": kind}, int(found.copying[kind])
    # A series for each connection: a sum would fall when a guest goes, which would be taken for a reset.
    for each in found.connections:
        unit = backends.UNITS[each.kind]
        for how, count in each.counts().items():
            labels = {"device": each.device, "frontend": str(each.frontend), "how": how}
            yield f"backend_{unit}_total", f"A guest's {each.kind} {unit}, copied or mapped.", labels, count


def _xen_samples(
    prefix: str, labels: dict[str, str], values: dict[str, int], known: list[causes.Cause]
) -> Iterator[_Sample]:
    for granularity in flushes.GRANULARITIES:
        yield (
            f"{prefix}iotlb_flushes_total",
            "IOTLB flushes, by granularity.",
            labels | {"granularity": granularity},
            values[f"flush-{granularity}"],
        )
    # Leaves go out as they are: a difference of two could step back, which would be taken for a reset.
    for cause in known:
        if cause.within:
            yield (
                f"{prefix}iotlb_flush_cause_parts_total",
                "Parts of a cause's IOTLB flushes, which that cause's count includes.",
                labels | {"cause": cause.within, "part": cause.name},
                values[cause.leaf],
            )
        else:
            yield (
                f"{prefix}iotlb_flush_causes_total",
                "The same IOTLB flushes, by cause.",
                labels | {"cause": cause.name},
                values[cause.leaf],
            )
    seconds = values["flush-ns"] / 1e9
    yield f"{prefix}iotlb_flush_wait_seconds_total", "Time spent waiting for IOTLB flushes.", labels, seconds
    for leaf, name, description in _OPTIONAL_METRICS:
        if leaf in values:
            yield prefix + name, description, labels, values[leaf]


def _cache_samples(cache: dict[str, int]) -> Iterator[_Sample]:
    for attribute, name, scale, description in _CACHE_METRICS:
        yield f"ptcache_{name}", description, {}, cache[attribute] * scale
    for statistic, name, description in _LEVEL_METRICS:
        for level in ptcache.LEVELS:
            yield f"ptcache_{name}", description, {"level": level}, cache[f"{level}.{statistic}"]

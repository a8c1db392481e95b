# SPDX-License-Identifier: GPL-2.0-only
"""Turn successive readings of the counters into rates."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from pibooster.errors import PiBoosterError
from pibooster.host import backends, causes, flushes, ptcache, status
from pibooster.host.machine import Machine


class Snapshot(NamedTuple):
    clock: float
    xen: dict[str, int]
    cache: dict[str, int]
    causes: list[causes.Cause]
    backends: backends.Backends


class Interval(NamedTuple):
    """What happened between two readings. A figure whose source is missing is None."""

    seconds: float
    flushes: int | None
    flushes_per_second: float | None
    flush_wait_ns: int | None
    cache_enabled: bool | None
    hits: int | None
    misses: int | None
    hit_rate: float | None
    cached_pages: int | None
    tables_in_use: int | None
    causes: dict[str, int] | None
    backends: backends.Traffic | None


def between(before: Snapshot, after: Snapshot) -> Interval:
    def growth(name: str, old: dict[str, int], new: dict[str, int]) -> int | None:
        return new[name] - old[name] if name in old and name in new else None

    seconds = after.clock - before.clock
    by_cause = flushed = None
    if before.xen and after.xen:
        by_cause = causes.split(after.causes, flushes.growth(before.xen, after.xen))
        flushed = sum(by_cause.values())
    hits = growth("hits", before.cache, after.cache)
    misses = growth("misses", before.cache, after.cache)
    return Interval(
        seconds=round(seconds, 6),
        flushes=flushed,
        flushes_per_second=None if flushed is None else round(flushed / seconds, 3),
        flush_wait_ns=growth("flush-ns", before.xen, after.xen),
        cache_enabled=bool(after.cache["enabled"]) if after.cache else None,
        hits=hits,
        misses=misses,
        hit_rate=ptcache.hit_rate(hits or 0, misses or 0),
        cached_pages=after.cache.get("cached_pages"),
        tables_in_use=after.cache.get("in_use"),
        causes=by_cause,
        backends=backends.growth(before.backends, after.backends),
    )


def _read(machine: Machine, domid: int | None, *, first: bool = False) -> Snapshot:
    xen = flushes.read(machine)
    clock = time.monotonic()
    values = xen.total if domid is None else xen.of(domid)
    cache = status.read_cache(machine, domid)
    served = status.read_backends(machine, domid) or backends.Backends()
    # Guests come and go, so a domain that serves none for a while is still worth watching.
    if first and not (values or cache or served.connections or served.patched()):
        raise PiBoosterError(
            f"nothing to watch: no page-table cache ({ptcache.absence(machine)}), no flush counters "
            f"({xen.problem}) and no back end in use; `pibooster doctor` gives the next step"
        )
    return Snapshot(clock, values, cache, causes.find(xen.total), served)


def follow(machine: Machine, domid: int | None, period: float) -> Iterator[Interval]:
    """Yield an interval every `period` seconds, for ever, without creating a process."""
    before = _read(machine, domid, first=True)
    start = before.clock
    while True:
        # Keep to the grid of the first reading, and skip the beats that were missed.
        time.sleep(period - (time.monotonic() - start) % period)
        after = _read(machine, domid)
        yield between(before, after)
        before = after

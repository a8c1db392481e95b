# SPDX-License-Identifier: GPL-2.0-only
"""Sample Xen's counters for a while: which flushes remain, whose they are, and what they cost."""

import time
from dataclasses import dataclass

from pibooster.host import causes, flushes
from pibooster.host.machine import Machine

#: Flushes a second below which a source isn't worth a remedy. Firefox on a stock strict Dom0 in the
#: lab causes three times as many, and a cache that follows a changing load far fewer.
NOTABLE_RATE = 10


@dataclass
class FlushSource:
    """The flushes of one domain for one cause."""

    domid: int | None  # None for those of no domain that is still there
    name: str | None
    cause: str
    flushes: int
    flushes_per_second: float


@dataclass
class Measurement:
    seconds: float
    flushes: int
    flushes_per_second: float
    cpu_share: float  # of one CPU, spent on these flushes
    saved_per_second: float  # by the caches of all domains
    emulated: bool
    sources: list[FlushSource]  # the largest first

    def notable(self) -> list[FlushSource]:
        """Return the sources to act on: the largest ones, until what is left doesn't matter."""
        chosen, left = [], self.flushes
        for source in self.sources:
            if left < NOTABLE_RATE * self.seconds:
                break
            chosen.append(source)
            left -= source.flushes
        return chosen


def measure(machine: Machine, seconds: float) -> Measurement | None:
    """Return None, at once, if there are no counters. Creates no process."""
    start, first = time.monotonic(), flushes.read(machine)
    if first.problem:
        return None
    # Counters are read one at a time. The host's are taken over a span inside that of the domains',
    # so that what they have in excess belongs to no domain, and isn't an effect of the reading.
    host_start, host_before = time.monotonic(), flushes.read(machine).of(None)
    time.sleep(seconds)
    host_elapsed, host_after = time.monotonic() - host_start, flushes.read(machine).of(None)
    elapsed, last = time.monotonic() - start, flushes.read(machine)

    known = causes.find(last.of(None))
    host = flushes.growth(host_before, host_after)
    counts: dict[int | None, dict[str, int]] = {
        domid: causes.split(known, flushes.growth(first.domains.get(domid, {}), values))
        for domid, values in last.domains.items()
    }
    counts[None] = {
        cause: count - sum(domain[cause] for domain in counts.values())
        for cause, count in causes.split(known, host).items()
    }
    names = machine.domain_names(last.domains)
    sources = [
        FlushSource(
            domid, None if domid is None else names.get(domid), cause, count, round(count / elapsed, 3)
        )
        for domid, by_cause in counts.items()
        for cause, count in by_cause.items()
        if count > 0
    ]
    flushed = sum(source.flushes for source in sources)
    return Measurement(
        seconds=round(elapsed, 6),
        flushes=flushed,
        flushes_per_second=round(flushed / elapsed, 3),
        cpu_share=round(host["flush-ns"] / 1e9 / host_elapsed, 6),
        # A frame that stays out of the IOMMU needs no unmap, and so no flush, to be a table again.
        saved_per_second=round(host.get("maps-saved", 0) / host_elapsed, 3),
        emulated=machine.is_emulated(),
        sources=sorted(sources, key=lambda source: -source.flushes),
    )

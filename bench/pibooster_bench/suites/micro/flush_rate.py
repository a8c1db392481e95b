# SPDX-License-Identifier: GPL-2.0-only
"""The flush rate and the cache over time: under the busy state, at the switch, and when idle.

The three suites share a boot, in this order, so that flush-rate sees a fresh system.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from pibooster.errors import PiBoosterError
from pibooster.host.ptcache import PAGE_BYTES
from pibooster_bench.machines.load import process_load, stress
from pibooster_bench.results import Better, Group, Kind, Sample, StepKey
from pibooster_bench.results.groups import GROUPS, Cache
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.series import Series, marker, require_flushes

_ONCE = Setting(1, 1, "boots per group")
#: The paper switches five minutes into thirty.
_SWITCH_FRACTION = 6
#: The rate has reached zero when this many seconds in a row see no flush.
_QUIET_SECONDS = 5
_IDLE_SAMPLES = 24
#: Enough processes at once to grow the cache to several MiB.
_BURST = ("burst", "--count", "96", "--width", "96")


def _flush_rate(context: Context) -> Iterator[Sample]:
    if context.busy.state == "none":
        raise PiBoosterError("flush-rate needs a load; give --busy-state firefox or process")
    system, intervals = context.system, context.number("samples")
    series = Series(context, context.number("seconds") / intervals)
    require_flushes(series.counters)
    yield from series.samples(series.advance())  # the idle state
    yield marker("load-start", series.time)
    with stress(system, context.busy.arguments(system)) as load:
        load.wait_for("start")
        started = series.now()
        for interval in range(intervals):
            if context.cache is Cache.SWITCHED and interval == intervals // _SWITCH_FRACTION:
                yield marker("switch-on", series.now())
                system.switch_cache(True)
            yield from series.samples(series.advance())
            load.check()
    for end in load.events("round_end"):
        if started + end["elapsed"] <= series.time:
            yield marker("round-end", started + end["elapsed"])
    if context.busy.state == "firefox":
        for summary in load.events("summary"):
            for metric, name in (("browser-memory", "peak"), ("browser-memory-mean", "mean")):
                yield Sample(metric, summary[f"memory_{name}_bytes"], "bytes", Kind.BYTES, Better.NEITHER)
    if context.cache in (Cache.ON, Cache.SWITCHED):
        for name in ("peak_cached_pages", "peak_in_use"):
            value = series.counters[f"ptcache.{name}"]
            yield Sample(name.replace("_", "-"), value, "pages", Kind.EVENTS, Better.NEITHER)
        if not system.lab:
            context.note("The peaks count from the boot, not from the start of this step.")


def seconds_to_zero(intervals: Sequence[tuple[float, int]]) -> float | None:
    """When the first quiet spell began, given each interval's end and flushes since the switch."""
    began = 0.0
    for end, flushes in intervals:
        if flushes:
            began = end
        elif end - began >= _QUIET_SECONDS:
            return began
    return None


def _switch(context: Context) -> Iterator[Sample]:
    system = context.system
    system.empty_cache()
    with stress(system, process_load(context.busy.process_rate)) as load:
        load.wait_for("start")
        series = Series(context, 1)
        require_flushes(series.counters)
        first = series.counters["flushes"]
        for _ in range(context.number("before")):
            yield from series.samples(series.advance())
        if series.counters["flushes"] == first:
            raise PiBoosterError(
                "the load caused no flushes with the cache off, so there is nothing to switch off; "
                "`pibooster doctor` says whether this domain has any"
            )
        switched = series.now()
        yield marker("switch-on", switched)
        system.switch_cache(True)
        intervals = []
        for _ in range(context.number("after")):
            grown = series.advance()
            yield from series.samples(grown)
            intervals.append((series.time - switched, grown["flushes"]))
    zero = seconds_to_zero(intervals)
    if zero is None:
        context.note("The flush rate did not reach zero; seconds-to-zero is the whole time watched.")
        zero = intervals[-1][0]
    yield Sample("seconds-to-zero", round(zero, 3), "s", Kind.WALL_TIME)
    later = sum(flushes for end, flushes in intervals if end > zero)
    yield Sample("flushes-after-zero", later, "flushes", Kind.EVENTS)


def _idle_shrink(context: Context) -> Iterator[Sample]:
    # Whatever ran before in this boot, the cache now has something to give back.
    context.target.run([*context.system.command, "stress", *_BURST])
    series = Series(context, context.number("idle-seconds") / _IDLE_SAMPLES)
    for tick in range(_IDLE_SAMPLES + 1):
        if tick:
            series.advance()
        size = series.counters["ptcache.cached_pages"] * PAGE_BYTES
        yield Sample("cached-bytes", size, "bytes", Kind.BYTES, time=series.time)


def _unless_switched(key: StepKey) -> str | None:
    return None if GROUPS[key.group].cache is Cache.SWITCHED else "only the dyn group switches the cache"


def _unless_on(key: StepKey) -> str | None:
    return None if GROUPS[key.group].cache is Cache.ON else "only for groups whose cache is on throughout"


SUITES = (
    Suite(
        "flush-rate",
        "flushes, cache size and misses over time, from idle into the busy state",
        _flush_rate,
        groups=(Group.BASELINE, Group.OFF, Group.PRE, Group.DYN),
        load=Load.OWN,
        repeats=_ONCE,
        settings={
            "seconds": Setting(18, 1800, "length of the busy state"),
            "samples": Setting(6, 30, "intervals in that time; one more, idle, comes first"),
        },
    ),
    Suite(
        "switch",
        "time from switching the cache on to zero flushes, under a steady process load",
        _switch,
        groups=(Group.DYN,),
        load=Load.OWN,
        repeats=_ONCE,
        settings={
            "before": Setting(3, 10, "seconds watched before the switch"),
            "after": Setting(16, 60, "seconds watched after it", minimum=16),
        },
        excludes=_unless_switched,
    ),
    Suite(
        "idle-shrink",
        "the cache's size while the machine idles after a burst of processes",
        _idle_shrink,
        groups=(Group.PRE,),
        repeats=Setting(0, 1, "boots per group"),
        settings={"idle-seconds": Setting(720, 720, "time watched")},
        excludes=_unless_on,
    ),
)

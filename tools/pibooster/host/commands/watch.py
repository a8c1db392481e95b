# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster watch`."""

import argparse
import itertools
import json
import time

from pibooster.arguments import positive_int, positive_number
from pibooster.host import rates, toolstack
from pibooster.host.machine import Machine
from pibooster.host.status import percent

_HEADINGS = ("time", "flushes/s", "waited ms", "cache", "hit rate", "misses", "cached pages", "tables in use")
_BACKEND_HEADINGS = ("copied/s", "mapped/s")  # only while the domain serves a guest
_ROWS_PER_HEADING = 20


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON object a line")
    parser.add_argument(
        "--interval", metavar="SECONDS", type=positive_number, default=1.0, help="time a line (default: 1)"
    )
    parser.add_argument(
        "--count", metavar="N", type=positive_int, help="stop after N lines (default: at Ctrl-C)"
    )
    parser.add_argument("--domain", metavar="ID|NAME", help="follow one domain's flushes (in Dom0, as root)")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    domid = toolstack.domid(args.domain)
    intervals = rates.follow(Machine(), domid, args.interval)
    shown: tuple[str, ...] = ()
    for index, interval in enumerate(itertools.islice(intervals, args.count)):
        if args.json:
            print(
                json.dumps({"time": round(time.time(), 3), "domain": domid, **interval._asdict()}), flush=True
            )
            continue
        headings = _HEADINGS + _BACKEND_HEADINGS * bool(interval.backends)
        if index % _ROWS_PER_HEADING == 0 or headings != shown:
            print(_row(headings, headings), "flushes/s by cause", sep="  ")
            shown = headings
        print(_row(_cells(interval), headings), _causes(interval), sep="  ", flush=True)
    return 0


def _cells(interval: rates.Interval) -> tuple[str, ...]:
    def number(value: float | None, decimals: int = 0) -> str:
        return "-" if value is None else f"{value:,.{decimals}f}"

    def traffic(how: str) -> str:
        counts = [count for kind in (interval.backends or {}).values() if (count := kind[how]) is not None]
        return number(sum(counts) / interval.seconds if counts else None, 1)

    return (
        time.strftime("%H:%M:%S"),
        number(None if interval.flushes is None else interval.flushes / interval.seconds, 1),
        number(None if interval.flush_wait_ns is None else interval.flush_wait_ns / 1e6, 2),
        {True: "on", False: "off", None: "-"}[interval.cache_enabled],
        percent(interval.hit_rate),
        number(interval.misses),
        number(interval.cached_pages),
        number(interval.tables_in_use),
        *((traffic("copied"), traffic("mapped")) if interval.backends else ()),
    )


def _causes(interval: rates.Interval) -> str:
    counts = sorted((interval.causes or {}).items(), key=lambda item: -item[1])
    return ", ".join(f"{cause} {count / interval.seconds:,.1f}" for cause, count in counts if count) or "-"


def _row(cells: tuple[str, ...], headings: tuple[str, ...]) -> str:
    return " ".join(cell.rjust(max(len(name) + 1, 8)) for cell, name in zip(cells, headings, strict=True))

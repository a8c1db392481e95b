# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster stress`."""

import argparse
import math

from pibooster.arguments import non_negative_number, positive_int, positive_number
from pibooster.errors import PiBoosterError, UsageError
from pibooster_stress.browserless import MmapLoad, ProcessLoad
from pibooster_stress.run import StressLoad, StressRun

_ROUND_SECONDS = 300.0
_TAB_INTERVAL = 1.0
_OPEN_TABS = 8
_TIMEOUT = 900.0
_WIDTH = 32
_MAX_WIDTH = 4096

_FIREFOX_OPTIONS = "rounds tabs round_seconds tab_interval open_tabs desktop no_sandbox firefox timeout"
_OPTIONS = {
    "firefox": set(_FIREFOX_OPTIONS.split()),
    "fork": {"count", "rate"},
    "exec": {"count", "rate"},
    "burst": {"count", "rate", "width"},
    "mmap": {"count", "rate", "width"},
}


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "With no limit, a load runs until Ctrl-C. Exit status: 0 a limit was reached, 1 failure, "
        "2 bad usage, 128+N stopped by signal N."
    )
    parser.add_argument(
        "load",
        nargs="?",
        choices=_OPTIONS,
        default="firefox",
        help="firefox (default): start the browser, open tabs, quit, repeat; fork: fork and exit; "
        "exec: fork and exec; burst: many processes at once; mmap: map, touch and unmap memory",
    )
    parser.add_argument("--duration", metavar="SECONDS", type=positive_number, help="stop after this time")
    parser.add_argument("--json", action="store_true", help="print events and the summary as JSON lines")

    add = parser.add_argument_group("firefox").add_argument
    add("--rounds", metavar="N", type=positive_int, help="stop after N rounds")
    add("--tabs", metavar="N", type=positive_int, help="end a round after N tabs")
    add(
        "--round-seconds",
        metavar="SECONDS",
        type=positive_number,
        help=f"end a round after this time (default: {_ROUND_SECONDS:g}, unless --tabs is given)",
    )
    add(
        "--tab-interval",
        metavar="SECONDS",
        type=non_negative_number,
        help=f"time from one tab to the next (default: {_TAB_INTERVAL:g})",
    )
    add(
        "--open-tabs",
        metavar="N",
        type=positive_int,
        help=f"close the oldest tab beyond N (default: {_OPEN_TABS})",
    )
    add("--desktop", action="store_true", default=None, help="show the window instead of running headless")
    add("--no-sandbox", action="store_true", default=None, help="switch Firefox's content sandbox off")
    add("--firefox", metavar="PATH", help="the browser to run (default: firefox-esr, else firefox)")
    add(
        "--timeout",
        metavar="SECONDS",
        type=positive_number,
        help=f"longest wait for the browser to start, answer or quit (default: {_TIMEOUT:g})",
    )

    add = parser.add_argument_group("fork, exec, burst and mmap").add_argument
    add("--count", metavar="N", type=positive_int, help="stop after N processes (mmap: mappings)")
    add(
        "--rate", metavar="N", type=positive_number, help="processes or mappings a second (default: flat out)"
    )
    add(
        "--width",
        metavar="N",
        type=positive_int,
        help=f"burst: processes alive at once; mmap: page tables a mapping (default: {_WIDTH})",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    for option in sorted(set().union(*_OPTIONS.values()) - _OPTIONS[args.load]):
        if getattr(args, option) is not None:
            loads = ", ".join(load for load, options in _OPTIONS.items() if option in options)
            raise UsageError(f"--{option.replace('_', '-')} does not apply to {args.load}, only to {loads}")
    load = _firefox(args) if args.load == "firefox" else _browserless(args)
    return StressRun(args.duration, as_json=args.json).execute(load)


def _browserless(args: argparse.Namespace) -> StressLoad:
    width = args.width or _WIDTH
    if width > _MAX_WIDTH:
        raise UsageError(f"--width can be {_MAX_WIDTH} at most")
    return (MmapLoad if args.load == "mmap" else ProcessLoad)(args.load, args.count, args.rate, width)


def _firefox(args: argparse.Namespace) -> StressLoad:
    # Imported here, so that the browserless loads start fast and need no websocket library.
    try:
        from pibooster_stress.firefox import FirefoxLoad, Pace
    except ModuleNotFoundError as error:
        if error.name != "websocket":
            raise
        raise PiBoosterError(
            "driving Firefox needs the package python3-websocket (websocket-client on PyPI); install it"
        ) from error
    pace = Pace(
        rounds=args.rounds or math.inf,
        tabs=args.tabs or math.inf,
        round_seconds=args.round_seconds or (math.inf if args.tabs else _ROUND_SECONDS),
        tab_interval=_TAB_INTERVAL if args.tab_interval is None else args.tab_interval,
        open_tabs=args.open_tabs or _OPEN_TABS,
    )
    return FirefoxLoad(
        pace,
        args.firefox,
        desktop=bool(args.desktop),
        sandbox=not args.no_sandbox,
        timeout=args.timeout or _TIMEOUT,
    )

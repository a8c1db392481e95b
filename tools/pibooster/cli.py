# SPDX-License-Identifier: GPL-2.0-only
"""The `pibooster` command.

Only the chosen command's module is imported, so that host control starts fast and needs none of the
lab's libraries. That module's `register(parser)` adds its arguments and sets `run`, which takes the
parsed arguments and returns the exit status.
"""

import argparse
import contextlib
import errno
import importlib
import io
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from pibooster import __version__, streams
from pibooster.errors import PiBoosterError
from pibooster.resources import more_space

COMMANDS = {
    "run": ("pibooster_bench.commands.run", "boot stock and patched in the lab and compare them"),
    "measure": ("pibooster_bench.commands.measure", "say what a command of yours gains"),
    "build": ("pibooster.build.commands", "build stock and patched Xen and Linux"),
    "lab": ("pibooster.lab.commands", "run a command or a shell in an emulated Xen host"),
    "doctor": ("pibooster.host.commands.doctor", "measure whether this machine gains, and say the next step"),
    "status": ("pibooster.host.commands.status", "show the flush counters and the page-table cache"),
    "watch": (
        "pibooster.host.commands.watch",
        "follow the flushes by cause, the hit rate and the cache's size",
    ),
    "on": ("pibooster.host.commands.on", "switch the page-table cache on"),
    "off": ("pibooster.host.commands.off", "switch the page-table cache off"),
    "stress": ("pibooster_stress.commands", "keep creating processes, with Firefox or without"),
    "bench": ("pibooster_bench.commands.bench", "run, import, compare and report benchmarks"),
    "deb": ("pibooster.packaging.commands", "make Debian packages for a real host"),
    "patches": ("pibooster.build.patch_commands", "list, check and edit the patch series"),
}

EXIT_STATUSES = "exit status: 0 success, 1 failure, 2 bad usage, 130 interrupted"


def make_parser(*chosen: str | None) -> argparse.ArgumentParser:
    """A parser that lists every command and knows the arguments of those `chosen`."""
    parser = argparse.ArgumentParser(
        prog="pibooster", description="Fast page-table management for Xen PV guests.", epilog=EXIT_STATUSES
    )
    parser.add_argument("--version", action="version", version=f"pibooster {__version__}")
    parser.set_defaults(whole_parser=lambda: make_parser(*COMMANDS))  # for the manual page
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if name in chosen:
            importlib.import_module(module).register(subparser)
    return parser


def _terminate(signum: int, _frame: object) -> None:
    # Unwind, so that `with` blocks stop their compilers, emulators and browsers.
    raise SystemExit(128 + signum)


def _fail(message: str, status: int = 1) -> int:
    with contextlib.suppress(OSError):
        print(f"pibooster: {message}", file=sys.stderr)
    return status


def _parse(arguments: list[str]) -> argparse.Namespace:
    # argparse would drop the error if its help can't be written.
    parser, printed = make_parser(arguments[0] if arguments else None), io.StringIO()
    try:
        with contextlib.redirect_stdout(printed):
            return parser.parse_args(arguments)
    finally:
        sys.stdout.writelines(printed.getvalue().splitlines(keepends=True))


def _run(arguments: list[str]) -> int:
    try:
        args = _parse(arguments)
        status: int = args.run(args)
        return status
    finally:
        try:
            streams.flush(sys.stdout)
        except BrokenPipeError:
            raise
        except OSError as error:
            reason = "it is closed" if error.errno == errno.EBADF else error.strerror
            raise PiBoosterError(f"cannot write to standard output: {reason}") from error


def main(argv: Sequence[str] | None = None) -> int:
    streams.fill_closed()
    for signum in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, _terminate)
    try:
        return _run(list(sys.argv[1:] if argv is None else argv))
    except PiBoosterError as error:
        return _fail(f"error: {error}", error.exit_status)
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        return _fail(
            f"error: this command needs the Python module {error.name}; install {library} and run it again"
        )
    except KeyboardInterrupt:
        return _fail("interrupted", 128 + signal.SIGINT)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE  # the reader has gone, as in `pibooster watch | head`
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            advice = more_space(Path(error.filename)) if isinstance(error.filename, str | Path) else ""
            return _fail(f"error: the disk is full ({error}). {advice or 'Free some space.'}")
        return _fail(f"error: {error}")
    finally:
        with contextlib.suppress(OSError):  # the exit status is the same without the message
            streams.flush(sys.stderr)

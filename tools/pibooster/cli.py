# SPDX-License-Identifier: GPL-2.0-only
"""The `pibooster` command.

Only the chosen command's module is imported, so that host control starts fast and needs none of the
lab's libraries. That module's `register(parser)` adds its arguments and sets `run`, which takes the
parsed arguments and returns the exit status.
"""

import argparse
import errno
import importlib
import os
import signal
import sys
from collections.abc import Sequence

from pibooster import __version__
from pibooster.errors import PiBoosterError

COMMANDS = {
    "run": ("pibooster_bench.mainjob", "boot stock and patched in the lab and compare them"),
    "build": ("pibooster.build.commands", "build stock and patched Xen and Linux"),
    "lab": ("pibooster.lab.commands", "run a command or a shell in an emulated Xen host"),
    "doctor": ("pibooster.host.commands.doctor", "say whether this machine would gain, and the next step"),
    "status": ("pibooster.host.commands.status", "show the flush counters and the page-table cache"),
    "watch": ("pibooster.host.commands.watch", "follow the flush rate, hit rate and cache size"),
    "on": ("pibooster.host.commands.on", "switch the page-table cache on"),
    "off": ("pibooster.host.commands.off", "switch the page-table cache off"),
    "stress": ("pibooster_stress.commands", "keep creating processes, with Firefox or without"),
    "bench": ("pibooster_bench.commands", "run, import, compare and report benchmarks"),
    "deb": ("pibooster.packaging.commands", "make Debian packages for a real host"),
    "patches": ("pibooster.build.patch_commands", "turn a patch series into a git tree, and back"),
}

EXIT_STATUSES = "exit status: 0 success, 1 failure, 2 bad usage, 130 interrupted"


def make_parser(chosen: str | None) -> argparse.ArgumentParser:
    """A parser that lists every command and knows the arguments of `chosen`."""
    parser = argparse.ArgumentParser(
        prog="pibooster", description="Fast page-table management for Xen PV guests.", epilog=EXIT_STATUSES
    )
    parser.add_argument("--version", action="version", version=f"pibooster {__version__}")
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (module, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        if name == chosen:
            importlib.import_module(module).register(subparser)
    return parser


def _terminate(signum: int, _frame: object) -> None:
    # Unwind, so that `with` blocks stop their compilers, emulators and browsers.
    raise SystemExit(128 + signum)


def _fail(message: str, status: int = 1) -> int:
    print(f"pibooster: error: {message}", file=sys.stderr)
    return status


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    for signum in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, _terminate)
    try:
        args = make_parser(arguments[0] if arguments else None).parse_args(arguments)
        status: int = args.run(args)
        sys.stdout.flush()
        return status
    except PiBoosterError as error:
        return _fail(str(error), error.exit_status)
    except ModuleNotFoundError as error:
        library = (error.name or "").partition(".")[0]
        return _fail(f"this command needs the Python module {error.name}; install {library} and run it again")
    except KeyboardInterrupt:
        print("pibooster: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    except BrokenPipeError:
        # The reader has gone, as in `pibooster watch | head`. Keep Python's last flush quiet too.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return _fail(
                f"the disk is full ({error}); free some space, or set PIBOOSTER_CACHE to a larger disk"
            )
        return _fail(str(error))

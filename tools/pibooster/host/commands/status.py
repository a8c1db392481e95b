# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster status`."""

import argparse
import json
import os
import sys
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.host import status, toolstack
from pibooster.host.machine import Machine
from pibooster.host.prometheus import as_prometheus


def register(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print one JSON object")
    formats.add_argument(
        "--prometheus", action="store_true", help="print metrics for node_exporter's textfile collector"
    )
    parser.add_argument("--domain", metavar="ID|NAME", help="show one domain's flushes (in Dom0, as root)")
    parser.add_argument(
        "--output", metavar="FILE", type=Path, help="replace FILE atomically instead of printing"
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    state = status.read(Machine(), toolstack.domid(args.domain))
    if args.json:
        text = json.dumps(status.as_json(state), indent=2) + "\n"
    else:
        text = as_prometheus(state) if args.prometheus else status.as_text(state)
    if args.output:
        _replace(args.output, text)
    else:
        sys.stdout.write(text)
    return 0


def _replace(path: Path, text: str) -> None:
    """Give `path` new content, so that a reader sees either all of the old or all of the new."""
    if path.exists() and not path.is_file():
        raise PiBoosterError(f"{path} is not a regular file; name one, or leave out --output to print")
    path = Path(os.path.realpath(path))
    # The textfile collector reads *.prom only, so it never sees this name.
    temporary = path.with_name(f".{path.name}.{os.urandom(4).hex()}")
    try:
        with temporary.open("x", encoding="utf-8") as file:
            try:
                file.write(text)
                file.flush()
                os.fchmod(file.fileno(), 0o644)  # node_exporter runs as a user of its own
                temporary.replace(path)
            finally:
                temporary.unlink(missing_ok=True)
    except OSError as error:
        raise PiBoosterError(
            f"cannot write {path}: {error.strerror}; its folder must exist, be writable and have room"
        ) from error

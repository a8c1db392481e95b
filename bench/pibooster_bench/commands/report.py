# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench report`: an HTML page and a Markdown summary from raw runs."""

import argparse
from collections.abc import Mapping
from pathlib import Path

from pibooster.errors import PiBoosterError, UsageError
from pibooster_bench.analysis.dataset import load_folders
from pibooster_bench.commands.shared import write_files
from pibooster_bench.report import HTML_FILE, MARK, MARKDOWN_FILE, PLOT_FOLDER


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", nargs="+", type=Path, metavar="RUN", help="a run's folder, or a folder of runs"
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help=f"where to write {HTML_FILE}, {MARKDOWN_FILE} and {PLOT_FOLDER}/ "
        "(default: RUN, if there is only one)",
    )
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    # These need the optional libraries, which --help doesn't.
    from pibooster_bench.report import render
    from pibooster_bench.report.contents import build_report

    if args.output is None and len(args.runs) > 1:
        raise UsageError("a report of several folders needs a place of its own; give --output")
    folder = args.output or args.runs[0]
    _replace(folder, render.files(build_report(load_folders(args.runs))))
    print(folder / HTML_FILE, folder / MARKDOWN_FILE, sep="\n")
    return 0


def _replace(folder: Path, files: Mapping[str, bytes]) -> None:
    """Put the files in place of an earlier report, and touch nothing that a report didn't write."""
    for path in (folder / name for name in files):
        if path.exists() and not _is_ours(path):
            raise PiBoosterError(
                f"{path} is not from an earlier report; move it away, or give another --output"
            )
    write_files(folder, files)
    for path in (folder / PLOT_FOLDER).glob("*.svg"):
        if str(path.relative_to(folder)) not in files and _is_ours(path):
            path.unlink()


def _is_ours(path: Path) -> bool:
    return path.is_file() and MARK.encode() in path.read_bytes()

# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench report`: an HTML page and a Markdown summary from raw runs and foreign result files."""

import argparse
from pathlib import Path

from pibooster.errors import PiBoosterError, UsageError
from pibooster_bench.analysis.dataset import group_names, load_folders
from pibooster_bench.analysis.tables import printable
from pibooster_bench.commands.bench import inputs
from pibooster_bench.commands.outputs import write_files
from pibooster_bench.report.outputs.earlier_report import earlier_files
from pibooster_bench.report.outputs.names import HTML_FILE, MARKDOWN_FILE, PLOT_FOLDER, TABLE_FOLDER

_EXAMPLES = """\
examples:
  pibooster bench report RUN                         write into the run's folder
  pibooster bench report RUN --csv --pdf             with tables and plots for a paper
  pibooster bench report old.csv new.rsf -o FOLDER   two SPEC results; the first is the baseline
"""


def register(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXAMPLES
    parser.formatter_class = argparse.RawDescriptionHelpFormatter
    inputs.add_options(parser)
    add = parser.add_argument
    add(
        "-o",
        "--output",
        type=Path,
        metavar="FOLDER",
        help=f"where to write {HTML_FILE}, {MARKDOWN_FILE} and {PLOT_FOLDER}/ "
        "(default: PATH, if it is the only one and a folder)",
    )
    add("--csv", action="store_true", help=f"also write the tables and all samples to {TABLE_FOLDER}/")
    add("--pdf", action="store_true", help=f"also write each plot to {PLOT_FOLDER}/ as PDF")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    # These need the optional libraries, which --help doesn't.
    from pibooster_bench.report.outputs.files import render
    from pibooster_bench.report.sections.common.data import Data
    from pibooster_bench.report.sections.outline import build_report

    given = [inputs.split(text) for text in args.inputs]
    if all(not group and path.is_dir() for group, path in given):
        runs = load_folders(path for _, path in given)  # their order changes nothing
    else:
        runs = inputs.load(args.inputs, by_command=True)
    folder = args.output or given[0][1]
    if args.output is None and (len(given) > 1 or not folder.is_dir()):
        what = "several inputs" if len(given) > 1 else "a file"
        raise UsageError(f"a report of {what} needs a place of its own; give --output")
    if args.baseline:
        inputs.require_known("group", [args.baseline], group_names(runs))

    report = build_report(Data(runs, args.baseline))
    _replace(folder, render(report, csv=args.csv, pdf=args.pdf))
    print(folder / HTML_FILE, folder / MARKDOWN_FILE, sep="\n")
    return 0


def _replace(folder: Path, files: dict[str, bytes]) -> None:
    """Put the files in place of an earlier report, and touch nothing that a report didn't write."""
    earlier = earlier_files(folder)
    for name in files:
        if name not in earlier and (folder / name).exists():
            raise PiBoosterError(
                printable(
                    f"{folder / name} is not from an earlier report; move it away, or give another --output"
                )
            )
    write_files(folder, files)
    for name in earlier - files.keys():
        (folder / name).unlink()

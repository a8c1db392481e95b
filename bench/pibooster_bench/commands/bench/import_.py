# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench import`: print the samples of a foreign result file."""

import argparse
import json
import sys
from pathlib import Path

from pibooster.console import warn
from pibooster_bench.analysis.tables import Table, as_text, printable
from pibooster_bench.readers import Imported, read_file
from pibooster_bench.results.folder import FORMAT_VERSION, sample_record


def register(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file",
        type=Path,
        metavar="FILE",
        help="lmbench's raw results, or a .csv, .rsf or .txt of SPEC CPU2006 or CPU2017",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.set_defaults(run=run)


def run(args: argparse.Namespace) -> int:
    imported = read_file(args.file)
    print(json.dumps(_as_json(imported), indent=2) if args.json else as_text(_as_table(imported)))
    if imported.skipped and not args.json:
        print(f"Skipped: {imported.skipped} figures of memory, files, sockets and the processor.")
    sys.stdout.flush()
    for warning in imported.warnings:
        warn(printable(warning))
    return 0


def _as_json(imported: Imported) -> dict[str, object]:
    return {
        "version": FORMAT_VERSION,
        "format": imported.format,
        "suite": imported.suite,
        "details": imported.details,
        "warnings": imported.warnings,
        "skipped": imported.skipped,
        "samples": [
            sample_record(sample) | ({"selected": True} if index in imported.selected else {})
            for index, sample in enumerate(imported.samples)
        ],
    }


def _as_table(imported: Imported) -> Table:
    rows = [
        (sample.metric, f"{sample.value:.12g}", sample.unit, "selected" if index in imported.selected else "")
        for index, sample in enumerate(imported.samples)
    ]
    caption = f"{imported.suite}: {len(rows)} samples, read as {imported.format}"
    return Table(caption, ("Measure", "Value", "Unit", ""), rows, (1,))

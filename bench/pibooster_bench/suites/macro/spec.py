# SPDX-License-Identifier: GPL-2.0-only
"""Drives the user's own installation of SPEC CPU2006 or CPU2017.

The project has no licence for either: this has only ever run against a stand-in.
"""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from pibooster.errors import PiBoosterError
from pibooster_bench.readers import read_bytes
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite

_ENTER = 'cd -- "$0" && . ./shrc && exec "$@"'
_REPORT = re.compile(r"^\s*format: CSV -> (.+\.csv)\s*$", re.MULTILINE | re.IGNORECASE)


def _run(context: Context, tool: str) -> Iterator[Sample]:
    root, config = str(context.settings["path"]), str(context.settings["config"])
    if context.target.run(
        ["test", "-x", f"{root}/bin/{tool}", "-a", "-r", f"{root}/shrc"], check=False
    ).status:
        raise PiBoosterError(f"{root} has no bin/{tool} or no shrc; give the top folder of the installation")
    command = [tool, f"--config={config}", "--tune=base", f"--size={context.settings['size']}"]
    command += [f"--iterations={context.number('iterations')}", "--noreportable", "--output_format=csv"]
    command += str(context.settings["benchmarks"]).split()
    result = context.target.run(["bash", "-c", _ENTER, root, *command], timeout=None)
    reports = _REPORT.findall(result.stdout)
    if not reports:
        raise PiBoosterError(f"`{shlex.join(command)}` named no CSV report\n{result.tail()}")
    for report in reports:
        imported = read_bytes(context.target.get(report), report)
        context.note(f"SPEC's report is {report}. The run is not reportable, so its scores are estimates.")
        for warning in imported.warnings:
            context.note(warning)
        yield from imported.samples


def _suite(year: int, tool: str, benchmarks: str) -> Suite:
    return Suite(
        f"spec-cpu{year}",
        f"your own SPEC CPU{year}, through {tool}",
        lambda context: _run(context, tool),
        load=Load.BUSY,
        repeats=Setting(1, 1, "boots per group"),
        uses=("installation",),
        settings={
            "path": Setting("", "", "the installation's top folder, on the measured domain"),
            "config": Setting("default", "default", "the SPEC configuration file"),
            "benchmarks": Setting(benchmarks, benchmarks, "what to run, separated by spaces"),
            "size": Setting("test", "ref", "the workload", choices=("test", "train", "ref")),
            "iterations": Setting(1, 3, "runs of each benchmark"),
        },
    )


SUITES = (_suite(2006, "runspec", "int"), _suite(2017, "runcpu", "intspeed"))

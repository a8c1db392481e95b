# SPDX-License-Identifier: GPL-2.0-only
"""Appel and Li's tests of the virtual-memory primitives that user programs build on."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, TIMEOUT, rounds, with_instruction_twin


def _appel_li(context: Context) -> Iterator[Sample]:
    program = context.program(Path(__file__).with_name("appel_li.c"))
    for recorded in rounds(context):
        output = context.target.run([program, str(context.number("passes"))], timeout=TIMEOUT).stdout
        if recorded:
            for metric, nanoseconds in map(str.split, output.splitlines()):
                yield context.duration(metric, float(nanoseconds))


SUITES = with_instruction_twin(
    Suite(
        "appel-li",
        "protect, trap and unprotect, a page at a time and a hundred at once",
        _appel_li,
        load=Load.BUSY,
        settings={"passes": Setting(5, 10_000, "passes over 100 pages"), **ROUNDS},
    )
)

# SPDX-License-Identifier: GPL-2.0-only
"""A DomU's virtual disk and network, as the guest sees them, and Dom0's flushes meanwhile."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pibooster_bench.results import Group, Sample
from pibooster_bench.suite import Context, Platform, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, run_cases, with_instruction_twin
from pibooster_bench.suites.macro import fio, netperf


def _virtual_io(context: Context) -> Iterator[Sample]:
    with context.system.disk() as disk, context.system.peer() as peer:
        cases = fio.cases(context, disk) + netperf.cases(context, peer)
        yield from run_cases(context, cases, count_flushes=True, does_dma=True)


_TIMED, _COUNTED = with_instruction_twin(
    Suite(
        "virtual-io",
        "a DomU's virtual disk and network under a relaxed, a strict and a patched strict Dom0",
        _virtual_io,
        groups=(Group.RELAXED, Group.BASELINE, Group.PATCHED),
        domains=("domu",),
        platform=Platform(virtual_io=True),
        settings={
            "seconds": Setting(1, 30, "length of each case"),
            **ROUNDS,
            # In a first round, QEMU translates the back ends' code, and they map their persistent grants.
            "warmups": replace(ROUNDS["warmups"], quick=1),
        },
        uses=("disk", "peer"),
        excludes=lambda key: None if key.domain == "domu" else "only a DomU has virtual devices",
    ),
    fio.FIXED_WORK | netperf.FIXED_WORK,
)
# Booting two domains under icount, three times over, is too slow for the quick profile.
SUITES = (_TIMED, replace(_COUNTED, repeats=replace(_COUNTED.repeats, quick=0)))

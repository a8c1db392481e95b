# SPDX-License-Identifier: GPL-2.0-only
"""TCP throughput and round trips, with netperf."""

from __future__ import annotations

from collections.abc import Iterator

from pibooster.target import Result
from pibooster_bench.results import Sample
from pibooster_bench.suite import Context, Load, Setting, Suite
from pibooster_bench.suites.cases import ROUNDS, Case, Reading, find_number, run_cases, with_instruction_twin

FIXED_WORK = {
    "mib": Setting(8, 32, "MiB sent"),
    "transactions": Setting(1000, 4000, "round trips"),
}


def _field(result: Result, name: str) -> float:
    return find_number(rf"^{name}=([\d.]+)$", result.stdout, "netperf")


def _stream(result: Result) -> Reading:
    return Reading(_field(result, "THROUGHPUT"), "Mbit/s", _field(result, "LOCAL_BYTES_SENT") / 2**20)


def _round_trips(result: Result) -> Reading:
    return Reading(_field(result, "THROUGHPUT"), "1/s", _field(result, "LOCAL_SEND_CALLS"))


def cases(context: Context, peer: str) -> list[Case]:
    program = context.require("netperf", "netperf")

    def command(test: str, work: str, factor: int = 1) -> list[str]:
        # A negative length is in bytes or transactions.
        length = -context.number(work) * factor if context.icount else context.number("seconds")
        fields = "THROUGHPUT,LOCAL_BYTES_SENT,LOCAL_SEND_CALLS"
        return [program, "-H", peer, "-t", test, "-l", str(length), "-P", "0", "--", "-k", fields]

    return [
        Case("tcp-stream", command("TCP_STREAM", "mib", 2**20), _stream, "MiB"),
        Case("tcp-rr", command("TCP_RR", "transactions"), _round_trips, "transaction"),
    ]


def _netperf(context: Context) -> Iterator[Sample]:
    with context.system.peer() as peer:
        yield from run_cases(context, cases(context, peer), does_dma=True)


SUITES = with_instruction_twin(
    Suite(
        "netperf",
        "TCP throughput and round trips over a network card that does DMA",
        _netperf,
        load=Load.BUSY,
        settings={"seconds": Setting(2, 60, "length of each case"), **ROUNDS},
        uses=("peer",),
    ),
    FIXED_WORK,
)

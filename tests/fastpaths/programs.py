# SPDX-License-Identifier: GPL-2.0-only
"""Installs and runs the programs in guest/. Each of them says what it puts at risk."""

from __future__ import annotations

import contextlib
import gzip
from collections.abc import Iterator
from pathlib import Path

from pibooster.lab import SCRATCH_DISK, Domain, guest_program

from tests.support.frametest import Access, Guest, status_name
from tests.support.life import PATIENCE
from tests.support.tracefs import prepare_tracing

SOURCES = Path(__file__).with_name("guest")
PROGRAMS = {source.stem.removeprefix("fastpath_"): source for source in SOURCES.rglob("fastpath_*.c")}
#: On the root disk, because the programs need files that are written back.
WORK = "/root"
LEVELS = (1, 2, 3, 4)
#: One short pass over each path that has a fallback.
BRIEFLY = (
    "threads 2",
    "cow 2",
    "bits lazyfree fork 2",
    "bits shmem zap 2",
    "bits lazyfree mremap 2",
    "holes 2",
    "tracked 2",
    "faultaround 4",
    "tables sparse 1",
    "reuse race 1",
    "populate race 2",
    "populate stale 1",
    "protect race 4",
)


def install(domain: Domain) -> Domain:
    for name, source in PROGRAMS.items():
        program = guest_program(source, "-static", "-s", "-pthread")
        domain.put(f"{WORK}/{name}", program.read_bytes(), 0o755)
    return domain


def check(domain: Domain, command: str) -> None:
    result = domain.run(f"cd {WORK} && exec ./{command}", timeout=PATIENCE, check=False)
    assert result.status == 0, f"{command}: {result.tail()}"


def spare_frames(guest: Guest) -> str:
    """Three frames that may become tables, as arguments for fastpath_validate."""
    frames = guest.alloc(3)
    assert [guest.map(frame, Access.READ_ONLY) for frame in frames] == ["OK"] * 3
    return " ".join(map(str, frames))


@contextlib.contextmanager
def swap(domain: Domain) -> Iterator[None]:
    domain.run(f"mkswap {SCRATCH_DISK} && swapon {SCRATCH_DISK}")
    yield
    domain.run(["swapoff", SCRATCH_DISK])


def frees_empty_tables(domain: Domain) -> bool:
    """Whether MADV_DONTNEED does. Linux 6.12's doesn't."""
    return b"\nCONFIG_PT_RECLAIM=y\n" in gzip.decompress(domain.get("/proc/config.gz"))


def lost_writes(domain: Domain, memory: str, forks: int, prefix: str = "") -> int:
    """Count the writes to clean pages that children saw and then lost."""
    with swap(domain) if memory == "swapcache" else contextlib.nullcontext():
        result = domain.run(f"{prefix} {WORK}/clean {memory} {forks}", timeout=3 * PATIENCE, check=False)
    assert result.status in (0, 1), result.tail()
    return int(result.stdout)


def separate_flushes(domain: Domain, notifier: str) -> int:
    """Count the copy-on-write faults, of 100, that flush apart from setting the new entry."""
    prepare_tracing(domain)
    return int(domain.run([f"{WORK}/notifier", notifier, "100"]).stdout)


def range_call_support(domain: Domain) -> set[str]:
    answers = domain.run(f"{WORK}/validate query && {WORK}/ranges query").stdout.split()
    return {status_name(int(answer)) for answer in answers}


def validation_skips_no_entry(guest: Guest, level: int) -> None:
    with guest.checked_for_leaks():
        check(guest.lab.dom0, f"validate {spare_frames(guest)} entries {level}")


def write_protecting_keeps_to_its_range_and_refuses_bad_ones(guest: Guest) -> None:
    with guest.checked_for_leaks():
        check(guest.lab.dom0, f"validate {spare_frames(guest)} wrprotect")


def a_range_call_keeps_references_right_and_refuses_bad_input(guest: Guest, call: str) -> None:
    with guest.checked_for_leaks():
        check(guest.lab.dom0, f"ranges {spare_frames(guest)} {call}")


def a_run_of_updates_stops_at_a_forbidden_one(guest: Guest) -> None:
    with guest.checked_for_leaks():
        check(guest.lab.dom0, f"validate {spare_frames(guest)} runs")

# SPDX-License-Identifier: GPL-2.0-only
"""Checked TCP traffic between the lab's domains, with tests/support/guest/life_traffic.c."""

from pathlib import Path

from pibooster.lab import DOM0_ADDRESS, Domain, guest_program
from pibooster.target import Job

from tests.support.life import PATIENCE, SPARED_BY_OOM, WORK, Subject, Worker
from tests.support.waiting import wait_until

TRAFFIC = f"{WORK}/life_traffic"


def install(domain: Domain) -> Domain:
    source = Path(__file__).with_name("guest") / "life_traffic.c"
    domain.put(TRAFFIC, guest_program(source, "-static", "-s", "-pthread").read_bytes(), 0o755)
    return domain


def serve(domain: Domain, *prefix: str) -> Job:
    job = domain.start([*prefix, TRAFFIC, "serve"])
    wait_until("the server listens", lambda: job.output() or not job.running())
    assert job.running(), job.wait().tail()
    return job


def send(guest: Domain, address: str, mib: int, streams: int = 1) -> None:
    guest.run([TRAFFIC, "send", address, str(mib), str(streams)], timeout=PATIENCE)


def round_trips(guest: Domain, address: str, count: int) -> None:
    guest.run([TRAFFIC, "trips", address, str(count)], timeout=PATIENCE)


def start_load(guest: Subject, pause_ms: int) -> Worker:
    """Have the guest send to Dom0, which must `serve`, until the worker is finished."""
    install(guest.target)
    return Worker.start(guest, f"{SPARED_BY_OOM} {TRAFFIC} loop {DOM0_ADDRESS} {{file}} {pause_ms * 1000}")

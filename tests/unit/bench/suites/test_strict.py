# SPDX-License-Identifier: GPL-2.0-only
"""The arithmetic of the suites about a strict Dom0, on a lab that only keeps count."""

from unittest.mock import Mock

import pytest

from pibooster.errors import PiBoosterError
from pibooster.lab import LabConfig
from pibooster.target import Result, argv_of
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.running.plan import Selection, make_plan
from pibooster_bench.suites.by_cause import flushes_by_cause
from pibooster_bench.suites.catalog import CATALOG, SETS

from tests.unit.bench.fake_bench import Clock, FakeJob, FakeTarget, context_of

MIB = 2**20
START, A_BYTE, A_TRIP, FIRST_USE = 5_000_000, 3, 70_000, 10**9


class CountingLab:
    """A byte costs a few instructions, twice that without TSO, and each page sent or stored a flush."""

    config = LabConfig()

    def __init__(self, persistent_works=True):
        self.instructions = self.flushes = 0
        self.tso, self.seen, self.guests = True, set(), []
        self.persistent_works = persistent_works
        self.dom0 = self.domain()

    def domain(self, **more):
        server = FakeJob(Result(0, "Starting netserver", ""), alive=True)
        return Mock(run=self.run, start=lambda _: server, get=lambda _: b"device/vbd/1\n", **more)

    def start_domu(self, config):
        self.guests.append(config)
        return self.domain(domid=len(self.guests), address=f"guest{len(self.guests)}")

    def traced_flushes(self):
        return self.flushes

    def traced_waits(self):
        return self.flushes // 4

    def traced_misses(self):
        return self.flushes * 2

    def run(self, command, **_):
        argv = argv_of(command)
        if argv[0] == "xenstore-read":
            return Result(0, f"{self.persistent_works and not self.guests[-1].linux_args:d}\n", "")
        if argv[0] == "ethtool":
            self.tso = argv[-1] == "on"
        elif argv[0] in ("netperf", "/run/diskload"):
            amount = -int(argv[argv.index("-l") + 1]) if "-l" in argv else int(argv[-2]) * int(argv[-1])
            self.instructions += START + FIRST_USE * (argv[0] not in self.seen)
            self.instructions += amount * (A_TRIP if "TCP_RR" in argv else A_BYTE * (2 - self.tso))
            self.flushes += amount if "TCP_RR" in argv else amount // 4096
            self.seen.add(argv[0])
        return Result(0, "", "")


def guest_io(lab):
    suite = CATALOG["guest-io-instructions"]
    context = context_of(suite, FakeTarget(Clock(), cache=None))
    context.system.lab, context.system.instructions = lab, lambda: lab.instructions
    return {sample.metric: (sample.value, sample.unit) for sample in suite.run(context)}


def test_guest_io_is_for_each_unit_of_work_without_the_start_or_the_first_use():
    found = guest_io(lab := CountingLab())
    for metric in ("send-to-dom0", "send-to-nic", "receive", "disk-write", "persistent-disk-read-4k"):
        assert found[metric] == (A_BYTE * MIB, "instructions/MiB")
        assert found[f"{metric}.flushes"] == (256, "flushes/MiB")
        assert found[f"{metric}.waits"] == (64, "waits/MiB")
        assert found[f"{metric}.misses"] == (512, "misses/MiB")
    assert found["send-to-guest-no-tso"] == (2 * A_BYTE * MIB, "instructions/MiB")
    assert found["round-trips-700"] == (1000 * A_TRIP, "instructions/1000 trips")
    assert found["round-trips-700.flushes"] == (1000, "flushes/1000 trips")
    assert found["small-packets"] == (1000 * 200 * 2 * A_BYTE, "instructions/1000 packets")
    assert [guest.linux for guest in lab.guests] == ["stock", "stock"]


def test_a_disk_that_is_not_as_named_gives_no_figure():
    with pytest.raises(PiBoosterError, match="feature-persistent=1"):
        guest_io(CountingLab(persistent_works=False))


def test_each_flush_has_one_cause():
    def reading(**leaves):
        return {f"xen.total.{leaf.replace('_', '-')}": count for leaf, count in leaves.items()}

    before = reading(flushes=15, cause_type=5, cause_grant=0, cause_other=10, other_balloon=10)
    after = reading(flushes=117, cause_type=7, cause_grant=0, cause_other=110, other_balloon=100)
    assert flushes_by_cause(before, after) == {"type": 2, "grant": 0, "mark": 0, "other": 10, "balloon": 90}
    assert flushes_by_cause(before, after, domid=3) == {}


def test_nothing_runs_before_a_boots_flushes_are_read():
    plan, _ = make_plan(Selection(profile="paper"), CATALOG, LabMachine())
    boots = [[key.suite for key in keys] for _, keys in plan.boots(CATALOG)]
    assert {tuple(suites) for suites in boots if {*suites} & {*SETS["strict"]}} == {
        (name,) for name in SETS["strict"]
    }

# SPDX-License-Identifier: GPL-2.0-only
"""The estimate of a run's length fits the recorded runs, follows the settings, and learns the pace."""

from datetime import datetime

import pytest

from pibooster.cli import main
from pibooster_bench.machines.lab import LabMachine
from pibooster_bench.results.folder import find_runs, load_run
from pibooster_bench.running import forecast
from pibooster_bench.running.forecast import Forecast
from pibooster_bench.running.plan import Plan, Selection, make_plan
from pibooster_bench.suites.catalog import CATALOG

from tests.unit.bench import old_runs
from tests.unit.bench.fake_bench import Clock


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    monkeypatch.setattr(forecast, "time", clock := Clock())
    return clock


def plan_of(**selection):
    return make_plan(Selection(**selection), CATALOG, LabMachine())[0]


def fresh(plan, lab=True):
    return Forecast(plan, CATALOG, lambda _: False, lab=lab)


def test_each_run_of_0_2_0_took_between_half_and_twice_its_estimate(tmp_path):
    """Those ran without a break. A resumed run's times include its pauses."""
    paces = {}
    for run in map(load_run, find_runs(old_runs.of_release("0.2.0", tmp_path))):
        took = datetime.fromisoformat(run.steps[-1].finished) - datetime.fromisoformat(run.created)
        if run.profile == "main":
            paces[run.name] = took.total_seconds() / forecast.side_by_side_seconds(2, 3)
        elif run.profile != "measure":
            plan = Plan(tuple(step.key for step in run.steps), run.plan["settings"])
            paces[run.name] = took.total_seconds() / fresh(plan).seconds
    assert len(paces) == 12
    assert {name: pace for name, pace in paces.items() if not 0.5 < pace < 2} == {}


@pytest.mark.parametrize("profile", ["quick", "paper"])
def test_every_suite_that_the_lab_runs_has_an_estimate(profile):
    assert fresh(plan_of(profile=profile, suites=list(CATALOG))).unknown == []


def test_waiting_takes_as_long_on_a_host_and_work_does_not():
    waits, works = (
        plan_of(profile="paper", suites=[name]) for name in ("flush-rate", "compile-instructions")
    )
    assert fresh(waits, lab=False).seconds == pytest.approx(4 * 31 * 60, abs=10)
    assert fresh(works, lab=False).seconds < fresh(works).seconds / 20


def test_a_resumed_run_counts_what_is_left():
    plan = plan_of(suites=["memcost"], repeats=4)
    resumed = Forecast(plan, CATALOG, lambda key: key.repeat > 0, lab=True)
    assert resumed.seconds == pytest.approx(fresh(plan).seconds / 4)


def test_the_time_left_follows_a_slow_machine_but_not_a_failure(clock):
    plan = plan_of(suites=["memcost"], groups=["patched"], scenarios=["strict"], repeats=20)
    left = fresh(plan)
    each = left.seconds / 20
    clock.sleep(100 * each)
    assert left.seconds == pytest.approx(19 * each)
    left.dropped(plan.steps[0])
    assert left.seconds == pytest.approx(19 * each)
    for key in plan.steps[1:15]:
        clock.sleep(3 * each)
        left.ended(key)
    assert left.seconds == pytest.approx(5 * 3 * each, rel=0.1)


def test_a_dry_run_says_how_long_after_its_boots(capsys):
    command = "bench run --on lab --dry-run --profile paper --suite flush-rate --group pre --duration"
    for duration, words in (("1800", "30 minutes"), ("36000", "10 hours")):
        assert main([*command.split(), duration]) == 0
        out, err = capsys.readouterr()
        assert out == "repeat 1, pre, dom0, strict: flush-rate\n"
        assert err == f"This takes roughly {words}, once Xen and Linux are built\n"

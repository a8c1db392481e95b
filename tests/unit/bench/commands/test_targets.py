# SPDX-License-Identifier: GPL-2.0-only
"""`bench targets` passes the release, fails a build that gains nothing, and takes a user's own limits."""

from dataclasses import replace
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.analysis.compare import compare
from pibooster_bench.analysis.dataset import experiments, load_folders
from pibooster_bench.results import Kind, Setup
from pibooster_bench.targets.judge import Status, judge
from pibooster_bench.targets.limits import RELEASE, read_limits

from tests.unit.bench.fake_runs import count, noisy, step, write

RESULTS = Path(__file__).parents[4] / "results"
OWN = '[[limits]]\nsuite = "compile"\n'


@pytest.fixture
def targets(tmp_path, capsys):
    """Check runs or steps against limits. Returns the exit status, and the output with single spaces."""

    def check(runs, *options, limits=None):
        if limits is not None:
            (tmp_path / "own.toml").write_text(limits)
            options = (*options, "--limits", str(tmp_path / "own.toml"))
        folder = runs if isinstance(runs, Path) else write(tmp_path / "run", runs)
        status = main(["bench", "targets", str(folder), *options])
        return status, " ".join("".join(capsys.readouterr()).split())

    return check


def builds(stock, patched, **key):
    return [
        step("compile", group, noisy("make", cost, "instructions", Kind.INSTRUCTIONS), **key)
        for group, cost in (("baseline", stock), ("patched", patched))
    ]


def test_the_release_meets_its_limits(targets):
    status, output = targets(RESULTS)
    assert status == 0
    assert f"Limits: {len(read_limits(RELEASE))} met. Measured in an emulator." in output


def test_control_stock_misses_every_limit_that_stands_for_a_gain():
    def as_stock(experiment):
        stock = experiment.groups["baseline"]
        return replace(experiment, groups={**experiment.groups, "patched": stock, "xen-only": stock})

    found = [each for each in experiments(load_folders([RESULTS])) if "baseline" in each.groups]
    comparisons = [compare(as_stock(each)) for each in found]
    limits = [limit for limit in read_limits(RELEASE) if limit.suite in {each.suite for each in found}]
    passed = [limit.metric for limit in limits if judge(limit, comparisons).status is not Status.MISSED]
    assert passed == ["syscall.instructions"]


def test_a_part_passes_only_when_it_is_asked_for(targets):
    status, output = targets(RESULTS / "runs/forkcost")
    assert status == 1
    assert "not measured patched mremap-8m.instructions" in output
    assert "missing: pibooster run To measure what is missing: pibooster bench run --suite switch," in output
    assert targets(RESULTS / "runs/forkcost", "--suite", "forkcost")[0] == 0
    assert targets(RESULTS / "runs/forkcost", "--suite", "fio")[0] == 2


@pytest.mark.parametrize(
    ("limit", "status", "line"),
    [
        ('over = "baseline"\nat-most.make = 0.51', 0, "met patched make at most 0.51× baseline 0.500×"),
        ('over = "baseline"\nat-most.make = 0.49', 1, "missed patched make at most 0.49× baseline 0.500×"),
        ("at-most.make = 100", 0, "met patched make at most 100 100"),
        ("at-least.make = 101", 1, "missed patched make at least 101 100"),
        ('group = "baseline"\nat-least.make = 101', 0, "met baseline make at least 101 200"),
        ('scenario = "relaxed"\nat-most.make = 999', 1, "--suite compile --domain dom0 --scenario relaxed"),
        ('domain = "domu"\nat-most.make = 999', 1, "not measured patched make"),
        ('over = "native"\nat-most.make = 999', 1, "not measured patched make"),
        ("at-most.link = 999", 1, "not measured patched link"),
    ],
)
def test_a_users_own_limit(targets, limit, status, line):
    found, output = targets(builds(200, 100), limits=OWN + limit)
    assert found == status and line in output


def test_every_point_of_a_sweep_is_judged(targets):
    sweep = step("compile", "patched", [count("make", load, load=load) for load in (1, 9)])
    status, output = targets([sweep], limits=OWN + "at-most.make = 5")
    assert status == 1 and "missed patched make at most 5 9 events" in output


def test_unlike_set_ups_are_named(targets):
    stock, patched = builds(200, 100)
    steps = [stock, replace(patched, setup=Setup(emulated=True, cpus=2))]
    assert "unlike set-ups, number of CPUs" in targets(steps, limits=OWN + "at-most.make = 100")[1]


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ("", "it must hold [[limits]] tables"),
        ("[[limits]]\nsuite = compile", "line 2"),
        (OWN, "table 1 needs a suite, and at-most or at-least"),
        (OWN + "at-most = 1", "must be a table"),
        (OWN + 'ovre = "baseline"\nat-most.make = 1', "table 1 has ovre"),
        (OWN + "at-most.make.flushes = 1", "put a metric with a dot in quotes"),
        (OWN + "at-most.make = nan", "'make' of table 1 needs a number"),
        ("#" * (1 << 20) + "\n", "over 1 MiB"),
    ],
    ids=range(8),
)
def test_a_bad_file_of_limits_is_refused_with_its_cause(targets, limits, cause):
    status, output = targets(builds(200, 100), limits=limits)
    assert status == 1 and "own.toml is no file of limits" in output and cause in output

# SPDX-License-Identifier: GPL-2.0-only
"""Planning and running: order, shared boots, resuming, failures and the cache's state."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster.errors import PiBoosterError, UsageError
from pibooster_bench.machines import load
from pibooster_bench.results import Kind, Run, Sample, StepKey
from pibooster_bench.results.folder import RunWriter, load_run
from pibooster_bench.running import runner
from pibooster_bench.running.plan import Plan, Selection, make_plan
from pibooster_bench.suite import Context, Load, Platform, Suite
from pibooster_bench.suites import series
from pibooster_bench.suites.catalog import CATALOG

from tests.unit.bench.fake_bench import FLUSHES_A_SECOND, Clock, FakeMachine

SAMPLE = Sample("metric", 1, "us", Kind.WALL_TIME)


@pytest.fixture
def machine(monkeypatch: pytest.MonkeyPatch) -> FakeMachine:
    clock = Clock()
    for module in (load, runner, series):
        monkeypatch.setattr(module, "time", clock)
    return FakeMachine(clock)


def suite(name: str, action: Callable[[Context], object] = lambda context: None, **fields) -> Suite:
    def run(context: Context) -> Iterator[Sample]:
        yield SAMPLE
        action(context)

    return Suite(name, name, run, **fields)


def carry_out(path: Path, machine: FakeMachine, suites: list[Suite], **selection) -> Run:
    """Start a run in `path`, or resume the one that is there."""
    catalog = {each.name: each for each in suites}
    if not path.joinpath("run.json").exists():
        plan, _ = make_plan(Selection(**selection), catalog, machine)
        RunWriter.create(path, profile="quick", plan=plan.to_json()).close()
    with RunWriter.resume(path) as writer:
        plan = Plan.from_json(writer.plan, catalog)
        unfinished = runner.Runner(plan, catalog, machine, writer, print).run()
    run = load_run(path)
    assert set(unfinished) == set(run.failures)
    return run


def values(run: Run, group: str, metric: str) -> list[float]:
    return [
        s.value for step in run.steps if step.key.group == group for s in step.samples if s.metric == metric
    ]


def test_repeats_are_interleaved_and_suites_share_boots(tmp_path, machine):
    run = carry_out(tmp_path, machine, [suite("a"), suite("b")], repeats=3)
    assert machine.booted == ["baseline", "dyn", "dyn", "baseline", "baseline", "dyn"]
    assert [step.key.repeat for step in run.steps] == [0] * 4 + [1] * 4 + [2] * 4


def test_unlike_platforms_do_not_share_a_boot(tmp_path, machine):
    carry_out(
        tmp_path, machine, [suite("a"), suite("b", platform=Platform(icount=True))], groups=["baseline"]
    )
    assert machine.booted == ["baseline", "baseline"]


def test_an_interrupted_run_keeps_its_steps_and_resumes_with_the_rest(tmp_path, machine):
    ran = []

    def interrupt_the_fourth(context: Context) -> None:
        ran.append(context.key)
        if len(ran) == 4:
            raise KeyboardInterrupt

    suites = [suite(name, interrupt_the_fourth, load=Load.BUSY) for name in "ab"]
    with pytest.raises(KeyboardInterrupt):
        carry_out(tmp_path, machine, suites, repeats=2)
    assert [step.key for step in load_run(tmp_path).steps] == ran[:3]
    assert not machine.targets[-1].loaded

    machine.booted.clear()
    run = carry_out(tmp_path, machine, suites)
    assert machine.booted == ["dyn", "dyn", "baseline"]
    assert [step.key for step in run.steps] == ran[:3] + ran[4:]
    assert len(run.steps) == 8


def test_a_failed_step_leaves_no_samples_and_the_next_gets_a_new_boot(tmp_path, machine):
    def fail(context: Context) -> None:
        raise PiBoosterError("no luck")

    run = carry_out(tmp_path, machine, [suite("a", fail), suite("b")], groups=["baseline"])
    assert run.failures == {StepKey("a", "baseline"): "no luck"}
    assert [step.key.suite for step in run.steps] == ["b"]
    assert machine.booted == ["baseline", "baseline"]

    run = carry_out(tmp_path, machine, [suite("a"), suite("b")])
    assert [step.key.suite for step in run.steps] == ["b", "a"]


def test_a_failed_boot_fails_its_steps_only(tmp_path, machine):
    machine.unbootable = {"baseline"}
    run = carry_out(tmp_path, machine, [suite("a"), suite("b")])
    assert set(run.failures) == {StepKey("a", "baseline"), StepKey("b", "baseline")}
    assert [step.key.group for step in run.steps] == ["dyn", "dyn"]


def test_a_failure_to_stop_a_system_hides_no_failure_and_no_interrupt(tmp_path, machine, monkeypatch, capsys):
    boot = machine.boot

    @contextlib.contextmanager
    def stuck(wanted):
        try:
            with boot(wanted) as system:
                yield system
        finally:
            raise PiBoosterError("it would not stop")

    def raising(error: BaseException) -> Suite:
        def action(_context: Context) -> None:
            raise error

        return suite("a", action)

    monkeypatch.setattr(machine, "boot", stuck)
    run = carry_out(tmp_path / "a", machine, [raising(PiBoosterError("no luck"))], groups=["baseline"])
    assert list(run.failures.values()) == ["no luck"]
    assert "it would not stop" in capsys.readouterr().out
    with pytest.raises(KeyboardInterrupt):
        carry_out(tmp_path / "b", machine, [raising(KeyboardInterrupt())])


def test_a_step_whose_busy_state_died_is_no_result(tmp_path, machine):
    crash = suite("a", lambda context: context.target.loads[0].signal(9), load=Load.BUSY)
    run = carry_out(tmp_path, machine, [crash], groups=["baseline"])
    assert not run.steps
    assert "the load ended early" in run.failures[StepKey("a", "baseline")]


def test_each_suite_finds_the_load_and_the_cache_that_its_group_calls_for(tmp_path, machine):
    seen = {}

    def look(context: Context) -> None:
        seen[context.key.suite, context.key.group] = (context.target.loaded, context.target.cache)

    suites = [suite(kind.name, look, load=kind) for kind in (Load.BUSY, Load.OWN, Load.NONE)]
    carry_out(tmp_path, machine, suites, groups=["off", "pre", "dyn"], overrides={"busy.lead-in": "7"})
    assert seen == {
        **{("BUSY", group): (True, group != "off") for group in ("off", "pre", "dyn")},
        **{("OWN", group): (False, group == "pre") for group in ("off", "pre", "dyn")},
        **{("NONE", group): (False, group != "off") for group in ("off", "pre", "dyn")},
    }
    # dyn's cache stayed off for the lead-in.
    assert [target.flushes for target in machine.targets[1:]] == [0, 7 * FLUSHES_A_SECOND]


def test_the_paper_profile_follows_the_papers_timetable(tmp_path, machine):
    names = ["flush-rate", "switch", "idle-shrink"]
    run = carry_out(tmp_path, machine, [CATALOG[name] for name in names], profile="paper")
    assert machine.booted == ["baseline", "off", "pre", "dyn"]
    rate = Run("", steps=tuple(step for step in run.steps if step.key.suite == "flush-rate"))
    minute = 60 * FLUSHES_A_SECOND
    assert values(rate, "baseline", "flushes") == values(rate, "off", "flushes") == [0] + [minute] * 30
    assert values(rate, "pre", "flushes") == [0] * 31
    assert values(rate, "dyn", "flushes") == [0] + [minute] * 5 + [0] * 25
    assert [values(rate, "dyn", name) for name in ("load-start", "switch-on", "round-end")] == [
        [60],
        [360],
        [360],
    ]
    assert values(run, "dyn", "seconds-to-zero") == [0]
    (idle,) = (step for step in run.steps if step.key.suite == "idle-shrink")
    assert idle.samples[-1].time == 12 * 60


def test_overrides_win_over_the_profile_and_the_duration(machine):
    selection = Selection("paper", duration=7, overrides={"fio.seconds": "9", "all.rounds": "4"})
    settings = make_plan(selection, CATALOG, machine)[0].settings
    assert (settings["netperf"]["seconds"], settings["fio"]["seconds"]) == (7, 9)
    assert settings["web"]["rounds"] == settings["fio-instructions"]["rounds"] == 4
    assert settings["busy"]["state"] == "firefox"


@pytest.mark.parametrize(
    "override",
    ["fio.nothing=1", "nothing=1", "fio.seconds=0", "fio.seconds=-1", "fio.seconds=x", "busy.state=x"],
)
def test_bad_settings_are_refused(machine, override):
    name, value = override.split("=")
    with pytest.raises(UsageError, match=name):
        make_plan(Selection(overrides={name: value}), CATALOG, machine)


def test_the_command_never_overwrites_a_folder(tmp_path, capsys):
    (tmp_path / "precious").write_text("data")
    assert main(["bench", "run", "--on", "lab", "-o", str(tmp_path)]) == 1
    assert "never overwrites" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["precious"]


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["--resume", "x", "--repeats", "2"], 2, "drop --repeats"),
        (["--on", "lab", "--peer", "x"], 2, "--peer has no meaning"),
        (["--on", "lab", "--suite", "spec-cpu2017"], 1, "needs --set spec-cpu2017.path"),
        (["--on", "lab", "--suite", "switch", "--group", "pre"], 1, "only the dyn group"),
        (["--on", "lab", "--cpus", "99"], 2, "1 to 64 CPUs"),
        (["--on", "lab", "--xen-release", "9"], 2, "unknown Xen release"),
    ],
)
def test_the_command_explains_what_it_cannot_do(tmp_path, monkeypatch, capsys, arguments, status, message):
    monkeypatch.chdir(tmp_path)
    assert main(["bench", "run", *arguments]) == status
    assert message in capsys.readouterr().err
    assert not any(tmp_path.iterdir())


def test_a_damaged_plan_is_not_resumed(tmp_path, machine, capsys):
    plan = json.loads(json.dumps(make_plan(Selection(), CATALOG, machine)[0].to_json()))
    del plan["settings"]["fio"]["seconds"]
    RunWriter.create(tmp_path, profile="quick", plan=plan).close()
    assert main(["bench", "run", "--resume", str(tmp_path)]) == 1
    assert "plan is damaged" in capsys.readouterr().err

# SPDX-License-Identifier: GPL-2.0-only
"""The project's targets are judged from the data, and too little data meets none."""

from dataclasses import replace

import pytest
from fake_runs import good_steps, write

from pibooster.cli import main
from pibooster_bench.report import targets
from pibooster_bench.report.data import Data
from pibooster_bench.results import Run, Setup

TARGETS = [goal for _, goals, _ in targets.LISTS for goal in goals]


def changed(suite, group, metric, change):
    def sample(old):
        return replace(old, value=change(old.value)) if old.metric == metric else old

    return [
        replace(s, samples=tuple(map(sample, s.samples)))
        if (s.key.suite, s.key.group) == (suite, group)
        else s
        for s in good_steps()
    ]


def targets_with(status, steps):
    data = Data([Run("run", steps=tuple(steps))], "baseline")
    return [t.text for t in TARGETS if any(finding.status == status for finding in t.findings(data))]


def test_good_results_meet_every_target():
    assert targets_with("missed", good_steps()) == targets_with("not measured", good_steps()) == []


def test_no_results_meet_no_target():
    assert targets_with("not measured", []) == [target.text for target in TARGETS]


@pytest.mark.parametrize(
    ("suite", "group", "metric", "change", "target"),
    [
        ("flush-rate", "pre", "flushes", lambda v: v + 91, "99 % fewer"),
        ("flush-rate", "dyn", "flushes", lambda v: v + 91, "pre's level"),
        ("flush-rate", "pre", "misses", lambda v: v + 6, "Misses"),
        ("flush-rate", "pre", "peak-cached-pages", lambda v: v + 1, "peak"),
        ("flush-rate", "off", "load-start", lambda v: v + 60, "thirty minutes"),
        ("switch", "dyn", "seconds-to-zero", lambda v: 10.1, "within 10 s"),
        ("idle-shrink", "pre", "cached-bytes", lambda v: v + 4096, "idle"),
        ("debian-cpu-instructions", "patched", "xz", lambda v: v * 1.1, "No suite"),
        ("forkcost", "patched", "fork+exit.hypercalls", lambda v: v * 1.1, "hypercalls at most 0.15×"),
        ("forkcost", "baseline", "fork+exit.instructions", lambda v: v / 4, "instructions at most 0.5×"),
        ("forkcost", "native", "fork+sh.instructions", lambda v: v / 3, "at most 1.5× native"),
        ("forkcost", "patched", "fork-640m.instructions", lambda v: v * 1.1, "doesn't grow"),
        ("forkcost", "patched", "dense.instructions", lambda v: v * 8, "Dense"),
        ("forkcost", "native-patched", "fork+exit.instructions", lambda v: v * 1.2, "Native"),
    ],
)
def test_each_target_can_be_missed(suite, group, metric, change, target):
    assert any(target in text for text in targets_with("missed", changed(suite, group, metric, change)))


def test_too_little_data_is_not_a_pass():
    def unmeasured(change):
        return " ".join(targets_with("not measured", filter(None, map(change, good_steps()))))

    assert "at most 0.5× stock" in unmeasured(lambda s: s if s.key.scenario == "strict" else None)
    assert "No suite" in unmeasured(lambda s: replace(s, samples=s.samples[:1]))
    assert "No suite" in unmeasured(lambda s: None if s.key.suite == "fio-instructions" else s)
    assert "idle minutes" in unmeasured(lambda s: replace(s, samples=s.samples[:-1]))
    assert "under Firefox" in unmeasured(lambda s: replace(s, setup=Setup(emulated=True)))


@pytest.mark.parametrize(
    ("steps", "status", "line"),
    [
        (good_steps(), 0, "met At least 99 % fewer flushes"),
        (changed("forkcost", "patched", "fork+exit.hypercalls", lambda v: v * 1.1), 0, "missed fork+exit"),
        (changed("switch", "dyn", "seconds-to-zero", lambda v: 11), 1, "missed No flushes within 10 s"),
        (good_steps()[1:], 1, "not measured At least 99 %"),
    ],
    ids=["met", "an aim missed", "missed", "not measured"],
)
def test_the_command_fails_unless_the_required_ones_are_met(tmp_path, capsys, steps, status, line):
    assert main(["bench", "targets", str(write(tmp_path, steps))]) == status
    assert line in " ".join(capsys.readouterr().out.split())

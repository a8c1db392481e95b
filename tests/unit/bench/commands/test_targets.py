# SPDX-License-Identifier: GPL-2.0-only
"""The project's targets are judged from the data, and too little data meets none."""

from dataclasses import replace

import pytest

from pibooster.cli import main
from pibooster_bench.report import targets
from pibooster_bench.report.data import Data
from pibooster_bench.results import Kind, Run, Setup

from tests.unit.bench import fake_runs
from tests.unit.bench.fake_runs import noisy, step, write

TARGETS = [goal for _, goals, _ in targets.LISTS for goal in goals]
RANGES = ("mremap", "mprotect", "munmap", "dontneed", "touch", "rewrite")
IO = [
    *(f"send-to-{place}{tso}" for place in ("dom0", "guest", "nic") for tso in ("", "-no-tso")),
    *(f"round-trips-{size}" for size in (100, 700, 1400)),
    *(
        f"{kind}disk-{how}"
        for kind in ("", "persistent-")
        for how in ("write", "read", "write-4k", "read-4k")
    ),
    "receive",
    "small-packets",
]
#: Each suite's metrics with their sizes, and the factor by which each group multiplies them.
LATER_SUITES = {
    "forkcost": (
        {"spawn.instructions": 1, "fork+exec.hypercalls": 10, "fork+exec.tlb-flushes": 0.5},
        fake_runs.FORK_COSTS,
    ),
    "memcost": (
        {f"{op}-{mib}m.instructions": mib - 1 if mib > 8 else mib for op in RANGES for mib in (8, 80)}
        | {f"{case}.instructions": 1 for case in ("switch", "pipe", "syscall")},
        fake_runs.FORK_COSTS,
    ),
    "guest-io-instructions": (
        {f"{case}{part}": 1 for case in IO for part in ("", ".flushes")},
        {"relaxed": 1, "baseline": 260, "xen-only": 19, "patched": 0.8},
    ),
    "domains": (
        {"boot.flushes": 200, "balloon-out.flushes": 1, "start-stock-guest.flushes": 70},
        {"baseline": 256, "patched": 4},
    ),
    "cache-scaling": (
        {f"vcpus-{n}.{what}": 100 for n in (8, 32) for what in ("cache", "pool-locks")}
        | {f"restore-{mib}m.hook": 2 for mib in (512, 5120)},
        {"patched": 1},
    ),
}


def good_steps():
    steps = {s.key: s for s in fake_runs.good_steps()}
    for suite, (sizes, factors) in LATER_SUITES.items():
        for group, factor in factors.items():
            both_modes = suite.endswith("cost") and group in ("baseline", "patched")
            for scenario in ("strict", "relaxed")[: 1 + both_modes]:
                samples = [
                    sample
                    for metric, size in sizes.items()
                    for kind in [Kind.EVENTS if metric.endswith(("flushes", "calls")) else Kind.INSTRUCTIONS]
                    for sample in noisy(metric, size * factor, kind, kind)
                ]
                new = step(suite, group, samples, scenario=scenario)
                old = steps.get(new.key, replace(new, samples=()))
                steps[new.key] = replace(new, samples=old.samples + new.samples)
    return list(steps.values())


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
        ("forkcost", "baseline", "fork+exit.instructions", lambda v: v / 4, "instructions at most 0.42×"),
        ("forkcost", "native", "fork+sh.instructions", lambda v: v / 3, "at most 1.5× native"),
        ("forkcost", "patched", "fork-640m.instructions", lambda v: v * 1.1, "at most 10× fork-64m"),
        ("forkcost", "patched", "dense.instructions", lambda v: v * 8, "Dense"),
        ("forkcost", "native-patched", "fork+exit.instructions", lambda v: v * 1.2, "Native"),
        ("forkcost", "patched", "fork+exec.hypercalls", lambda v: v + 31, "hypercalls at most 170"),
        ("memcost", "patched", "mremap-8m.instructions", lambda v: v * 1.5, "at most 0.2× stock"),
        ("guest-io-instructions", "patched", "send-to-nic", lambda v: v * 1.1, "0.85× relaxed"),
        ("guest-io-instructions", "xen-only", "send-to-dom0.flushes", lambda v: v + 2, "xen-only"),
        ("domains", "patched", "balloon-out.flushes", lambda v: v + 2, "balloon-out"),
        ("cache-scaling", "patched", "vcpus-32.pool-locks", lambda v: v * 1.11, "pool-locks"),
    ],
)
def test_each_target_can_be_missed(suite, group, metric, change, target):
    assert any(target in text for text in targets_with("missed", changed(suite, group, metric, change)))


def test_too_little_data_is_not_a_pass():
    def unmeasured(change):
        return " ".join(targets_with("not measured", filter(None, map(change, good_steps()))))

    assert "at most 0.42× stock" in unmeasured(lambda s: s if s.key.scenario == "strict" else None)
    assert "No suite" in unmeasured(lambda s: replace(s, samples=s.samples[:1]))
    assert "No suite" in unmeasured(lambda s: None if s.key.suite == "fio-instructions" else s)
    assert "idle minutes" in unmeasured(lambda s: replace(s, samples=s.samples[:-1]))
    assert "under Firefox" in unmeasured(lambda s: replace(s, setup=Setup(emulated=True)))


@pytest.mark.parametrize(
    ("steps", "status", "line"),
    [
        (good_steps(), 0, "met At least 99 % fewer flushes"),
        (
            changed("forkcost", "patched", "fork+exit.hypercalls", lambda v: v * 1.1),
            0,
            "missed patched fork+exit",
        ),
        (changed("switch", "dyn", "seconds-to-zero", lambda v: 11), 1, "missed No flushes within 10 s"),
        (good_steps()[1:], 1, "not measured At least 99 %"),
    ],
    ids=["met", "an aim missed", "missed", "not measured"],
)
def test_the_command_fails_unless_the_required_ones_are_met(tmp_path, capsys, steps, status, line):
    assert main(["bench", "targets", str(write(tmp_path, steps))]) == status
    assert line in " ".join(capsys.readouterr().out.split())

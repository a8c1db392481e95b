# SPDX-License-Identifier: GPL-2.0-only
"""The report judges targets from the data, admits gaps, keeps text as text, and regenerates exactly."""

import shutil
from dataclasses import replace
from html.parser import HTMLParser
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pibooster.cli import main
from pibooster_bench.analysis.tables import Table
from pibooster_bench.report import forks, targets
from pibooster_bench.report.data import Data
from pibooster_bench.results import Better, Kind, Run, Sample, Setup, Step, StepKey
from pibooster_bench.results.folder import RunWriter
from pibooster_bench.suites.catalog import SETS

FORMAT_1 = Path(__file__).parent / "data" / "bench" / "format-1"
SETUP = Setup(emulated=True, cpus=1, details={"busy-state": "firefox"})
TARGETS = (*targets.CACHE_TARGETS, *targets.FORK_TARGETS, *targets.FORK_AIMS)
FORK_COSTS = {
    "native": 20,
    "native-patched": 20,
    "baseline": 100,
    "cache": 97,
    "fastpaths": 16,
    "patched": 14,
}
FORK_METRICS = {
    **{f"{case}.instructions": 1 for case in ("fork+exit", "fork+exec", "fork+sh", "dense")},
    "fork-64m.instructions": 64,
    "fork-640m.instructions": 640,
    "fork+exit.hypercalls": 1,
    "fork+exit.tlb-flushes": 1,
}


def step(suite, group, samples, **key):
    return Step(StepKey(suite, group, **key), SETUP, tuple(samples))


def marker(metric, seconds):
    return Sample(metric, seconds, "s", Kind.WALL_TIME, Better.NEITHER)


def count(metric, value, **position):
    return Sample(metric, value, "events", Kind.EVENTS, **position)


def noisy(metric, value, unit, kind, better=Better.LOWER):
    return [Sample(metric, value * factor, unit, kind, better) for factor in (0.99, 1, 1.01)]


def flush_rate(group):
    """One idle minute, then thirty of load. The cache's first minute is a cold one."""
    cache_from = {"pre": 1, "dyn": 6}.get(group, 99)
    samples = [marker("load-start", 60), *(marker("round-end", 60 + 290 * n) for n in range(1, 7))]
    for minute in range(31):
        cold, warm = minute == cache_from, minute > cache_from
        values = {
            "flushes": 0 if warm or not minute else 100 if cold else 9000,
            "processes": 500 if minute else 0,
            "misses": 100 * cold,
            "hits": 5000 * warm,
            "cached-pages": 300 * warm,
            "in-use.pte": 900 * warm,
        }
        samples += [count(metric, value, time=60 * (minute + 1)) for metric, value in values.items()]
    if cache_from < 99:
        samples += [count("peak-cached-pages", 1314), count("peak-in-use", 1000)]
        samples += [Sample("browser-memory-mean", 3e8, "bytes", Kind.BYTES)]
    return step("flush-rate", group, samples + [marker("switch-on", 360.01)] * (group == "dyn"))


def fork_cost(group, scenario):
    samples = [
        sample
        for metric, size in FORK_METRICS.items()
        for kind in [Kind.INSTRUCTIONS if metric.endswith("instructions") else Kind.EVENTS]
        for sample in noisy(metric, FORK_COSTS[group] * size, kind, kind)
    ]
    return step("forkcost", group, samples, scenario=scenario)


def good_steps():
    """Made-up results that meet every target."""
    steps = [flush_rate(group) for group in ("baseline", "off", "pre", "dyn")]
    switch = [count("flushes", 200 * (second < 5), time=second) for second in range(1, 20)]
    steps.append(step("switch", "dyn", [*switch, marker("switch-on", 3), marker("seconds-to-zero", 1)]))
    sizes = [
        Sample("cached-bytes", 2**20 * (4 - t // 240), "bytes", Kind.BYTES, time=t) for t in range(0, 721, 30)
    ]
    steps.append(step("idle-shrink", "pre", sizes))
    steps += [fork_cost(group, "strict") for group in FORK_COSTS]
    steps += [fork_cost(group, "relaxed") for group in ("baseline", "patched")]
    for group, cost in (("baseline", 400), ("patched", 200)):
        sweep = [
            count(metric, load * cost, load=load)
            for metric in ("processes", "flushes")
            for load in (0, 4, 16)
        ]
        steps += [
            step("lmbench", group, noisy("fork+exit", cost, "us", Kind.WALL_TIME)),
            step("alloc", group, noisy("pte.alloc", cost, "ns", Kind.WALL_TIME)),
            *(
                step(suite, group, noisy("xz", 1e9, "instructions/run", Kind.INSTRUCTIONS))
                for suite in SETS["instructions"]
                if suite != "forkcost"
            ),
            step("virtual-io", group, noisy("read", cost, "MiB/s", Kind.WALL_TIME, Better.HIGHER)),
            step("saturation", group, sweep),
        ]
    return steps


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
    data = Data([Run("run", steps=tuple(steps))])
    return [t.text for t in TARGETS if any(finding.status == status for finding in t.findings(data))]


def write(path, steps):
    with RunWriter.create(path, profile="paper") as writer:
        for each in steps:
            writer.add(each.key, each.setup, each.samples, each.notes)
    return path


def report(*runs, output):
    assert main(["bench", "report", *map(str, runs), "--output", str(output)]) == 0
    return {str(path.relative_to(output)): path.read_text() for path in output.rglob("*") if path.is_file()}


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


def test_the_shares_are_apart():
    blocks = forks.fork_cost(Data([Run("run", steps=tuple(good_steps()))]))
    shares = {
        b.caption: b.rows[0][-2:] for b in blocks if isinstance(b, Table) and "Instruction" in b.caption
    }
    assert list(shares.values()) == [("-", "86.0 %"), ("2.0 %", "84.0 %")]  # relaxed, strict


def test_regenerates_byte_for_byte_wherever_the_runs_are(tmp_path):
    steps = good_steps()
    runs = [write(tmp_path / "results" / "a", steps[:5]), write(tmp_path / "results" / "b", steps[5:])]
    first = report(*reversed(runs), output=tmp_path / "first")
    assert first == report(
        shutil.copytree(tmp_path / "results", tmp_path / "moved"), output=tmp_path / "second"
    )
    summary = first["report.md"]
    assert "388, 345 us" in summary  # the paper's figure beside ours
    assert "emulated: not hardware time" in summary
    plots = [name for name in first if name.startswith("plots/")]
    assert len(plots) == summary.count("](plots/") == first["report.html"].count("<img ") > 5


def test_gaps_failures_and_unknown_suites_are_shown(tmp_path):
    summary = report(FORMAT_1, output=tmp_path)["report.md"]
    assert "Not measured in these runs: flush-rate, switch" in summary
    assert "repeat 2 failed: the guest hung" in summary
    assert "| cost | instructions | 100 | 50 | 0.500× | too few samples to tell |" in summary
    assert "| met |" not in summary


def test_text_stays_text(tmp_path):
    text = "<script>x</script> | [a](b) ![c](d) $\\frac$ {{7*7}} ../\n# e\x00\ud800"
    samples = [Sample(text, 1, text, Kind.EVENTS, time=1), Sample(text, 1, text, Kind.WALL_TIME)]
    setup = Setup(emulated=False, machine=text, details={text: text})
    steps = [
        Step(StepKey(suite, group, text, 0, text), setup, tuple(samples), (text,))
        for suite in (text, "lmbench", "flush-rate", "forkcost")
        for group in ("baseline", text)
    ]
    files = report(write(tmp_path / "<b>", steps), output=tmp_path / "out")

    class Page(HTMLParser):
        def handle_starttag(self, tag, attributes):
            assert tag not in ("script", "b")
            assert all(
                value.startswith(("#", "data:")) for name, value in attributes if name in ("href", "src")
            )

    Page().feed(files.pop("report.html"))
    summary = files.pop("report.md")
    assert (
        "&lt;script&gt;x&lt;/script&gt; \\| \\[a\\](b) !\\[c\\](d) \\$\\\\frac\\$ {{7\\*7}} ../ \\# e"
        in summary
    )
    assert "<script" not in summary
    assert files
    for svg in files.values():
        assert not any(element.tag.endswith("script") for element in ElementTree.fromstring(svg).iter())


def test_replaces_only_its_own_files(tmp_path, capsys):
    output = tmp_path / "out"
    assert any(name.startswith("plots/") for name in report(FORMAT_1, output=output))
    (output / "plots" / "mine.svg").write_text("mine")
    empty = write(tmp_path / "empty", [])
    assert sorted(report(empty, output=output)) == ["plots/mine.svg", "report.html", "report.md"]

    (output / "report.md").write_text("my notes")
    assert main(["bench", "report", str(empty), "-o", str(output)]) == 1
    assert "not from an earlier report" in capsys.readouterr().err
    assert (output / "report.md").read_text() == "my notes"


def test_flushes_are_given_for_each_task(tmp_path):
    files = report(write(tmp_path / "run", [flush_rate("baseline")]), output=tmp_path / "out")
    assert "| baseline | 30 | 500 | 0 | 9,000 | 9,000 | 18 | 9,050 |" in files["report.md"]


def test_markers_are_not_compared():
    [comparison] = Data([Run("run", steps=(flush_rate("baseline"), flush_rate("dyn")))]).comparisons
    assert comparison.row("flushes")
    assert not comparison.rows_of(Kind.WALL_TIME)

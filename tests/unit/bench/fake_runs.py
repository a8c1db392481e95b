# SPDX-License-Identifier: GPL-2.0-only
"""Made-up steps and runs for the report."""

from pibooster.cli import main
from pibooster_bench.report.outputs import files
from pibooster_bench.results import Better, Kind, Sample, Setup, Step, StepKey
from pibooster_bench.results.folder import RunWriter
from pibooster_bench.suites.catalog import SETS

SETUP = Setup(emulated=True, cpus=1, details={"busy-state": "firefox"})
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
    """Made-up results of most suites."""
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


def write(path, steps):
    with RunWriter.create(path, profile="paper") as writer:
        for each in steps:
            writer.add(each.key, each.setup, each.samples, each.notes)
    return path


def report(*arguments, output):
    """The text of each file that `bench report` leaves in `output`."""
    assert main(["bench", "report", *map(str, arguments), "--output", str(output)]) == 0
    paths = (path for path in output.rglob("*") if path.is_file())
    return {
        str(p.relative_to(output)): p.read_text("latin-1" if p.suffix == ".pdf" else "utf-8") for p in paths
    }


def skip_drawing(monkeypatch):
    """Drawing takes nearly all of a report's time, and few tests look at the result."""
    monkeypatch.setattr(files, "draw", lambda *panels, **options: f"<svg/>{files.MARK}".encode())

# SPDX-License-Identifier: GPL-2.0-only
"""Runs that release 0.1.0 stored open whole. What is expected is read from their JSON, not by our reader."""

import csv
import html
import io
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import fmean

import pytest

from pibooster.cli import main
from pibooster_bench.results.folder import load_run, sample_record

from tests.unit.bench.fake_runs import report

RUNS = Path(__file__).parents[1] / "data" / "release-0.1.0"
STORED = {
    path.parent.name: [json.loads(line) for line in path.read_text().splitlines()]
    for path in sorted(RUNS.glob("*/steps.jsonl"))
}
STEPS = [step for steps in STORED.values() for step in steps]
#: What 0.1.0's `bench report` wrote for them.
PLOTS = (
    "flush-rate-dom0-strict flush-rate-dom0-strict-cache idle-shrink-dom0-strict main-dom0-strict-1 "
    "main-domu-strict-1 lmbench-instructions-dom0-strict saturation-domu-strict"
)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return report(RUNS, "--csv", output=tmp_path_factory.mktemp("report"))


def test_every_field_is_read():
    assert (len(STEPS), sum(len(step["samples"]) for step in STEPS)) == (19, 909)
    for name, stored in STORED.items():
        run, header = load_run(RUNS / name), json.loads((RUNS / name / "run.json").read_text())
        assert (run.created, run.profile, run.plan) == (header["created"], header["profile"], header["plan"])
        for step, record in zip(run.steps, stored, strict=True):
            assert record["setup"].items() <= asdict(step.setup).items()
            read = {"finished": step.finished, "notes": [*step.notes], "setup": record["setup"]}
            read |= asdict(step.key) | {"samples": [*map(sample_record, step.samples)]}
            assert record.items() <= read.items()


def test_compare_takes_in_every_sample(capsys):
    readings = defaultdict(lambda: defaultdict(list))
    for step in STEPS:
        for sample in step["samples"]:
            if (sample["kind"], sample["better"]) != ("wall-time", "neither"):  # a moment is not compared
                key = step["suite"], step["domain"], step["group"], sample["metric"], sample.get("load")
                readings[key][step["repeat"]].append(sample)

    assert main(["bench", "compare", "--json", str(RUNS)]) == 0
    output = capsys.readouterr()
    means = {
        (comparison["suite"], comparison["domain"], group, measure["metric"], measure["load"]): figures[
            "mean"
        ]
        for comparison in json.loads(output.out)["comparisons"]
        for measure in comparison["measures"]
        for group, figures in measure["groups"].items()
    }
    assert means.keys() == readings.keys()
    for key, repeats in readings.items():
        if "time" not in next(iter(repeats.values()))[0]:
            expected = fmean(fmean(sample["value"] for sample in samples) for samples in repeats.values())
            assert means[key] == pytest.approx(expected)
    assert means["flush-rate", "dom0", "baseline", "flushes", None] == pytest.approx(1674, abs=0.5)
    assert all(note in output.err for step in STEPS for note in step["notes"])


def test_the_report_has_every_sample(files):
    fields = ("metric", "value", "unit", "kind", "better", "time", "load")
    expected = [
        (
            run,
            *(step[name] for name in ("suite", "domain", "group", "repeat")),
            *(s.get(f, "") for f in fields),
        )
        for run, steps in STORED.items()
        for step in steps
        for s in step["samples"]
    ]
    exported = csv.DictReader(io.StringIO(files["tables/samples.csv"]), quoting=csv.QUOTE_NONNUMERIC)
    found = [
        tuple(row[name] for name in ("run", "suite", "domain", "group", "repeat", *fields))
        for row in exported
    ]
    assert sorted(found, key=lambda row: row[0]) == expected


def test_the_page_has_every_measure_note_and_detail(files):
    page = html.unescape(files["report.html"])
    for step in STEPS:
        title = f"{step['suite']} ({step['domain'].capitalize().replace('mu', 'mU')}, strict)"
        record = page.partition(f"<summary>{title}: every measure")[2].partition("</details>")[0]
        setup = dict(step["setup"])
        for name, value in (setup.pop("details") | setup).items():
            assert value == "" or (f">{name}</td>" in record and f">{value}</td>" in record)
        compared = (s for s in step["samples"] if (s["kind"], s["better"]) != ("wall-time", "neither"))
        assert all(f">{sample['metric']}" in record for sample in compared)
        assert all(note in page for note in step["notes"])


def test_the_report_keeps_its_files_and_its_figures(files):
    assert files.keys() >= {"report.html", "report.md", *(f"plots/{name}.svg" for name in PLOTS.split())}
    assert "from 1,722 a minute on stock Xen and Linux to 0.46 with PiBooster" in files["report.md"]
    assert "| baseline | 30.00 | 183.2 | 0 | 1,674 | 1,722 | 9.138 | 9,050 |" in files["report.md"]

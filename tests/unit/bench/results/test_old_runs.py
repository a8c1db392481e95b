# SPDX-License-Identifier: GPL-2.0-only
"""Earlier releases' runs open whole. What is expected is read from their JSON, not by our reader."""

import csv
import html
import io
import json
from collections import defaultdict
from dataclasses import asdict
from pathlib import Path
from statistics import fmean
from typing import Any, NamedTuple

import pytest

from pibooster.cli import main
from pibooster_bench.results.folder import load_run, sample_record

from tests.unit.bench import old_runs
from tests.unit.bench.fake_runs import report, skip_drawing

PLACE = ("suite", "domain", "scenario")


class Known(NamedTuple):
    """What a release stored, and what its own `bench compare` and `bench report` made of that."""

    steps: int
    samples: int
    stock_flushes: int
    plots: str
    lines: tuple[str, ...]


KNOWN = {
    "0.1.0": Known(
        19,
        909,
        1674,
        "flush-rate-dom0-strict flush-rate-dom0-strict-cache idle-shrink-dom0-strict main-dom0-strict-1 "
        "main-domu-strict-1 lmbench-instructions-dom0-strict saturation-domu-strict",
        (
            "from 1,722 a minute on stock Xen and Linux to 0.46 with PiBooster",
            "| baseline | 30.00 | 183.2 | 0 | 1,674 | 1,722 | 9.138 | 9,050 |",
        ),
    ),
    "0.2.0": Known(
        104,
        7880,
        425,
        "flush-rate-dom0-strict switch-dom0-strict idle-shrink-dom0-strict main-dom0-strict-1 "
        "forkcost-dom0-relaxed-mitigations memcost-dom0-strict cache-scaling-dom0-strict domains-dom0-strict "
        "guest-io-instructions-dom0-strict alloc-instructions-dom0-strict saturation-domu-strict",
        (
            "99 % fewer IOTLB flushes (1 against 100)",
            "| baseline | 30.00 | 43.73 | 0 | 424.8 | 444.4 | 9.713 | 9,050 |",
        ),
    ),
}


class Release(NamedTuple):
    folder: Path
    stored: dict[str, list[dict[str, Any]]]
    known: Known

    @property
    def steps(self) -> list[dict[str, Any]]:
        return [step for steps in self.stored.values() for step in steps]


@pytest.fixture(scope="module", params=KNOWN)
def release(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Release:
    folder = old_runs.of_release(request.param, tmp_path_factory.mktemp("runs"))
    stored = {
        path.parent.name: [json.loads(line) for line in path.read_text().splitlines()]
        for path in sorted(folder.glob("*/steps.jsonl"))
    }
    return Release(folder, stored, KNOWN[request.param])


@pytest.fixture(scope="module")
def files(release, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        if release.known is not KNOWN["0.1.0"]:  # too many plots for a quick test
            skip_drawing(patch)
        return report(release.folder, "--csv", output=tmp_path_factory.mktemp("report"))


def test_every_field_is_read(release):
    assert (len(release.steps), sum(len(step["samples"]) for step in release.steps)) == release.known[:2]
    for name, stored in release.stored.items():
        run, header = (
            load_run(release.folder / name),
            json.loads((release.folder / name / "run.json").read_text()),
        )
        assert (run.created, run.profile, run.plan) == (header["created"], header["profile"], header["plan"])
        for step, record in zip(run.steps, stored, strict=True):
            assert record["setup"].items() <= asdict(step.setup).items()
            read = {"finished": step.finished, "notes": [*step.notes], "setup": record["setup"]}
            read |= asdict(step.key) | {"samples": [*map(sample_record, step.samples)]}
            assert record.items() <= read.items()


def test_compare_takes_in_every_sample(release, capsys):
    readings = defaultdict(lambda: defaultdict(list))
    for step in release.steps:
        for sample in step["samples"]:
            if (sample["kind"], sample["better"]) != ("wall-time", "neither"):  # a moment is not compared
                key = *(step[name] for name in PLACE), step["group"], sample["metric"], sample.get("load")
                readings[key][step["repeat"]].append(sample)

    assert main(["bench", "compare", "--json", str(release.folder)]) == 0
    output = capsys.readouterr()
    means = {
        (*(comparison[name] for name in PLACE), group, measure["metric"], measure["load"]): figures["mean"]
        for comparison in json.loads(output.out)["comparisons"]
        for measure in comparison["measures"]
        for group, figures in measure["groups"].items()
        # Native Linux is measured once, and joins every scenario.
        if comparison["scenario"] == "strict" or not group.startswith("native")
    }
    assert means.keys() == readings.keys()
    for key, repeats in readings.items():
        if "time" not in next(iter(repeats.values()))[0]:
            expected = fmean(fmean(sample["value"] for sample in samples) for samples in repeats.values())
            assert means[key] == pytest.approx(expected)
    assert means["flush-rate", "dom0", "strict", "baseline", "flushes", None] == pytest.approx(
        release.known.stock_flushes, abs=0.5
    )
    assert all(note in output.err for step in release.steps for note in step["notes"])


def test_the_report_has_every_sample(release, files):
    fields = ("metric", "value", "unit", "kind", "better", "time", "load")
    expected = [
        (
            run,
            *(step[name] for name in ("suite", "domain", "group", "repeat")),
            *(s.get(f, "") for f in fields),
        )
        for run, steps in release.stored.items()
        for step in steps
        for s in step["samples"]
    ]
    exported = csv.DictReader(io.StringIO(files["tables/samples.csv"]), quoting=csv.QUOTE_NONNUMERIC)
    found = [
        tuple(row[name] for name in ("run", "suite", "domain", "group", "repeat", *fields))
        for row in exported
    ]
    assert sorted(found, key=lambda row: row[0]) == expected


def test_the_page_has_every_measure_note_and_detail(release, files):
    page = html.unescape(files["report.html"])
    for step in release.steps:
        domain = step["domain"].capitalize().replace("mu", "mU")
        title = f"{step['suite']} ({domain}, {step['scenario'].replace('+', ', ')})"
        record = page.partition(f"<summary>{title}: every measure")[2].partition("</details>")[0]
        setup = dict(step["setup"])
        for name, value in (setup.pop("details") | setup).items():
            assert value == "" or (f">{name}</td>" in record and f">{value}</td>" in record)
        compared = (s for s in step["samples"] if (s["kind"], s["better"]) != ("wall-time", "neither"))
        assert all(f">{sample['metric']}" in record for sample in compared)
        assert all(note in page for note in step["notes"])


def test_the_report_keeps_its_files_and_its_figures(release, files):
    assert files.keys() >= {
        "report.html",
        "report.md",
        *(f"plots/{name}.svg" for name in release.known.plots.split()),
    }
    assert [line for line in release.known.lines if line not in files["report.md"]] == []

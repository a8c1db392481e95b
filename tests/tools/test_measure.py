# SPDX-License-Identifier: GPL-2.0-only
"""A user's own files and command in the lab: `measure`, and the same options of `lab run`."""

import json

import pytest

from pibooster.cli import main
from pibooster.lab import LabConfig, packages
from pibooster_bench.results import Kind
from pibooster_bench.results.folder import load_run

pytestmark = pytest.mark.slow

SCRIPT = """#!/bin/sh -e
for i in $(seq 50); do /bin/true; done
sleep "$1"
cat project/input >result
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "project").mkdir()
    (tmp_path / "project/input").write_text('{"answer": 42}')
    (tmp_path / "project/job.sh").write_text(SCRIPT)
    (tmp_path / "project/job.sh").chmod(0o755)


@pytest.fixture
def measure(tmp_path, xen_release):
    """Run once a side, and return each group's figures."""

    def run(name, *arguments):
        options = ["--on", "lab", "--xen-release", xen_release, "--repeats", "1", "--copy", "project"]
        assert main(["measure", *options, "-o", name, *arguments]) == 0
        steps = load_run(tmp_path / name).steps
        assert [(step.key.group, step.notes) for step in steps] == [("baseline", ()), ("patched", ())]
        assert {sample.kind for sample in steps[0].samples} == {Kind.EVENTS, Kind.INSTRUCTIONS, Kind.BYTES}
        return [{sample.metric: sample.value for sample in step.samples} for step in steps]

    return run


def test_sleeping_changes_no_ratio(measure, tmp_path):
    stock, patched = measure("busy", "--fetch", "result", "--", "project/job.sh", "0")
    assert stock["flushes.type"] == pytest.approx(stock["flushes"], rel=0.02)
    assert stock["flushes"] > 500
    assert patched["flushes"] < 0.02 * stock["flushes"]
    assert (ratio := patched["instructions"] / stock["instructions"]) < 0.8
    assert json.loads((tmp_path / "busy/files/patched-1/result").read_text()) == {"answer": 42}

    stock, patched = measure("sleepy", "--", "project/job.sh", "2")
    assert patched["instructions"] / stock["instructions"] == pytest.approx(ratio, abs=0.02)


def test_a_domu_under_a_relaxed_dom0_gains_too(measure):
    stock, patched = measure("run", "--domu", "--dom0-iommu", "relaxed", "--", "project/job.sh", "0")
    assert stock["flushes.type"] > 500
    assert patched["flushes"] < 0.02 * stock["flushes"]
    assert patched["instructions"] < 0.8 * stock["instructions"]


def test_pvh_native_and_the_cache_are_further_sides(tmp_path, xen_release):
    """The job only forks: each new program's CPUIDs would take PVH into Xen a ninth as often as PV."""
    options = ["--on", "lab", "--xen-release", xen_release, "--repeats", "1", "--domu", "-o", "run"]
    job = "for i in $(seq 200); do (:); done"
    assert main(["measure", *options, "--against", "pvh,native,cache", "--", job]) == 0
    sides = {s.key.group: {x.metric: x.value for x in s.samples} for s in load_run(tmp_path / "run").steps}
    for side in sides.values():
        assert (
            sum(side[f"instructions.{layer}"] for layer in ("xen", "linux", "user")) == side["instructions"]
        )
    assert sides["native"]["instructions.xen"] == 0
    assert sides["pvh"]["xen-entries"] < sides["patched"]["xen-entries"] / 10
    assert sides["patched"]["xen-entries"] < sides["baseline"]["xen-entries"]
    assert sides["cache"]["flushes"] < 0.02 * sides["baseline"]["flushes"]
    assert sides["cache"]["instructions"] > 1.1 * sides["patched"]["instructions"]
    assert sides["baseline"]["held"] == 0 < sides["patched"]["held"]


def test_lab_run_takes_a_folder_and_a_package_and_returns_files_after_a_failure(tmp_path, xen_release):
    options = ["--xen-release", xen_release, "--copy", "project", "--package", "jq", "--fetch", "out:back"]
    assert main(["lab", "run", *options, "--", "mkdir out; jq .answer project/input >out/n; exit 3"]) == 3
    assert (tmp_path / "back/n").read_text() == "42\n"


def test_a_package_is_installed_once_for_every_boot_and_domain(measure, tmp_path, xen_release, capsys):
    packages.installed(["jo"], LabConfig(linux="stock", xen_release=xen_release)).unlink()
    capsys.readouterr()
    measure("run", "--domu", "--warmups", "0", "--package", "jo", "--", "jo answer=42")
    assert capsys.readouterr().err.count("Installing") == 1
    assert [path.read_text() for path in (tmp_path / "run/output").iterdir()] == ['{"answer":42}\n'] * 2

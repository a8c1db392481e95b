# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench run` end to end: every suite runs, and what a group records is that group's."""

import json
import math
from pathlib import Path

import pytest

from pibooster.cli import main
from pibooster_bench.results.folder import load_run
from pibooster_bench.suites.catalog import CATALOG

#: These drive the user's own installation. The unit tests run them against a stand-in.
INSTALLED = [name for name, suite in CATALOG.items() if "path" in suite.settings]
#: Settings whose least value makes no shorter run.
NOT_SIZES = ("port", "first-rate", "factor", "iops")


def test_a_short_run_shows_the_flushes_and_their_absence(tmp_path, xen_release):
    options = ["--on", "lab", "--xen-release", xen_release, "--suite", "flush-rate,alloc"]
    options += ["--group", "baseline,pre", "--duration", "6", "--set", "busy.lead-in=0"]
    assert main(["bench", "run", *options, "-o", str(tmp_path)]) == 0

    steps = {(step.key.suite, step.key.group): step for step in load_run(tmp_path).steps}

    def total(group: str, metric: str) -> float:
        return sum(sample.value for sample in steps["flush-rate", group].samples if sample.metric == metric)

    assert total("pre", "processes") > 0
    assert total("baseline", "flushes") > 10 * total("pre", "flushes")
    assert total("pre", "hits") > 0
    assert len(steps["alloc", "baseline"].samples) == len(steps["alloc", "pre"].samples) == 16
    stock, patched = (steps["alloc", group].setup for group in ("baseline", "pre"))
    assert stock.emulated and stock.iommu_mode == "strict"
    assert f": {stock.details['emulator-host']}\n" in Path("/proc/cpuinfo").read_text()
    assert stock.details["emulator-host"]
    assert stock.xen_patch_hash != patched.xen_patch_hash

    before = (tmp_path / "steps.jsonl").read_bytes()
    assert main(["bench", "run", "--resume", str(tmp_path)]) == 0
    assert (tmp_path / "steps.jsonl").read_bytes() == before


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in CATALOG if name not in INSTALLED])
def test_a_suite_runs_at_its_smallest_size(tmp_path, xen_release, iommu, name):
    suite = CATALOG[name]
    options = ["--on", "lab", "--xen-release", xen_release, "--iommu", iommu, "--suite", name]
    # A suite's last group has the patches.
    options += ["--group", suite.groups[-1], "--scenario", suite.scenarios[0], "--domain", suite.domains[0]]
    options += ["--repeats", "1", "--set", "busy.lead-in=0"]
    for key, setting in suite.settings.items():
        if isinstance(setting.quick, int) and key not in NOT_SIZES:
            options += ["--set", f"{name}.{key}={setting.minimum}"]
    assert main(["bench", "run", *options, "-o", str(tmp_path)]) == 0

    (step,) = map(json.loads, (tmp_path / "steps.jsonl").read_text().splitlines())
    assert (step["suite"], step["group"]) == (name, suite.groups[-1])
    values = [sample["value"] for sample in step["samples"]]
    assert all(map(math.isfinite, values))
    assert any(value > 0 for value in values)


@pytest.mark.slow
def test_a_tables_cost_includes_what_is_prepared_in_batches(tmp_path, xen_release):
    """With Xen's part, most tables were cleared ahead of time. Without it, each is cleared as it is made."""
    options = ["--on", "lab", "--xen-release", xen_release, "--suite", "alloc-instructions"]
    assert main(["bench", "run", *options, "--group", "patched", "-o", str(tmp_path)]) == 0

    (step,) = load_run(tmp_path).steps
    costs = {sample.metric: sample.value for sample in step.samples}
    for level in ("pud", "pmd", "pte"):
        assert costs[f"{level}.alloc.with-xen"] > costs[f"{level}.alloc"]


@pytest.mark.slow
def test_a_pvh_dom0_saves_both_kinds_of_flush_and_instructions(tmp_path, xen_release):
    options = ["--on", "lab", "--xen-release", xen_release, "--iommu", "amd", "--dom0-type", "pvh"]
    options += ["--suite", "back-ends-instructions", "--group", "baseline,patched"]
    assert main(["bench", "run", *options, "-o", str(tmp_path)]) == 0

    stock, ours = ({x.metric: x.value for x in step.samples} for step in load_run(tmp_path).steps)
    for case, most in {"bulk": 0.8, "disk-write": 0.7, "disk-read": 0.7}.items():
        for flushes in (f"{case}.flushes", f"{case}.nested-flushes"):
            assert ours[flushes] <= 1 < stock[flushes], flushes
        assert ours[case] <= most * stock[case], case


@pytest.mark.parametrize("name", INSTALLED)
def test_a_suite_that_needs_an_installation_says_so(tmp_path, capsys, name):
    command = ["bench", "run", "--on", "lab", "--suite", name, "-o", str(tmp_path / "run")]
    assert main(command) == 1
    assert f"needs --set {name}.path=" in capsys.readouterr().err
    assert main([*command, "--set", f"{name}.path=/opt/spec"]) == 1
    assert "run this on the host" in capsys.readouterr().err
    assert not (tmp_path / "run").exists()

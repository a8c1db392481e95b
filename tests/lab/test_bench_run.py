# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster bench run` end to end: what it records under a group's name must be that group's."""

from pathlib import Path

from pibooster.cli import main
from pibooster_bench.run_folder import load_run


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

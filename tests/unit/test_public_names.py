# SPDX-License-Identifier: GPL-2.0-only
"""The names that the manual shows are importable, and the stored runs open whole."""

import importlib
import json
from pathlib import Path

import pytest

from pibooster_bench.results.folder import find_runs, load_run

#: What the manual shows, itself or in the suite that it gives as an example.
PUBLIC = {
    "pibooster.build": "linux xen",
    "pibooster.cli": "main",
    "pibooster.errors": "PiBoosterError UsageError",
    "pibooster.lab": "DMA_FAULT DomuConfig Lab LabConfig guest_program",
    "pibooster.target": "Command Job LocalTarget Result Target",
    "pibooster_bench.results": "Sample",
    "pibooster_bench.suite": "Context Load Setting Suite",
    "pibooster_bench.suites.cases": "ROUNDS TIMEOUT Case Reading run_cases with_instruction_twin",
    "pibooster_bench.suites.catalog": "CATALOG SETS",
}
TWINNED = "alloc lmbench appel-li debian-cpu netperf fio web compile virtual-io"
SINGLE = "flush-rate switch idle-shrink saturation spec-cpu2006 spec-cpu2017 forkcost"


@pytest.mark.parametrize("module", PUBLIC)
def test_names_stay_where_they_were(module):
    found = importlib.import_module(module)
    assert [name for name in PUBLIC[module].split() if not hasattr(found, name)] == []


def test_the_catalogue_keeps_its_suites():
    from pibooster_bench.suites.catalog import CATALOG, SETS

    twins = [f"{name}-instructions" for name in TWINNED.split()]
    assert CATALOG.keys() >= {*TWINNED.split(), *twins, *SINGLE.split()}
    assert SETS.keys() >= {"micro", "macro", "instructions"}


@pytest.mark.parametrize("folder", find_runs(Path(__file__).parents[2] / "results"), ids=lambda p: p.name)
def test_stored_runs_open_whole(folder):
    stored = [json.loads(line) for line in (folder / "steps.jsonl").read_text().splitlines()]
    expected = [[sample["value"] for sample in step["samples"]] for step in stored if "samples" in step]
    assert [[sample.value for sample in step.samples] for step in load_run(folder).steps] == expected

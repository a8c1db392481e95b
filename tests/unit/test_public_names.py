# SPDX-License-Identifier: GPL-2.0-only
"""What release 0.1.0 documented or exported is importable where it was, and its stored runs open whole."""

import importlib
import json
from pathlib import Path

import pytest

from pibooster_bench.results import Kind, Sample
from pibooster_bench.results.folder import find_runs, load_run

# Names are only ever added.
PUBLIC = {
    "pibooster": "__version__",
    "pibooster.build": "LinuxBuild XenBuild kernel_make linux may_build xen",
    "pibooster.cli": "main",
    "pibooster.errors": "PiBoosterError UsageError",
    "pibooster.lab": "BRIDGE DOM0_ADDRESS NIC_INTERFACES SCRATCH_DISK Domain Domu DomuConfig Lab LabConfig "
    "LabCrashError LabEnvironmentError LabJob guest_program",
    "pibooster.target": "Command CommandError CommandTimeoutError DEFAULT_TIMEOUT Job LocalTarget Result "
    "STOP_GRACE Target argv_of describe",
    "pibooster_bench.readers": "MAX_BYTES Imported ReadError read_bytes read_file",
    "pibooster_bench.results": "Better Group Kind Run Sample Setup Step StepKey",
    "pibooster_bench.suite": "PROFILES Context Load Platform Setting Suite Value",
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


def test_a_suite_is_still_declared_by_position():
    from pibooster_bench.suite import Load, Platform, Suite

    sample = Sample("metric", 1, "us", Kind.WALL_TIME)
    suite = Suite("a", "b", lambda _: [sample], ("off",), ("domu",), ("strict",), Platform(True), Load.OWN)
    assert (suite.groups, suite.platform.icount, suite.load) == (("off",), True, Load.OWN)


@pytest.mark.parametrize("folder", find_runs(Path(__file__).parents[2] / "results"), ids=lambda p: p.name)
def test_stored_runs_open_whole(folder):
    stored = [json.loads(line) for line in (folder / "steps.jsonl").read_text().splitlines()]
    expected = [[sample["value"] for sample in step["samples"]] for step in stored if "samples" in step]
    assert [[sample.value for sample in step.samples] for step in load_run(folder).steps] == expected

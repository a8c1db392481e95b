# SPDX-License-Identifier: GPL-2.0-only
"""Each figure in the README's table is the stored results', from enough boots to have an interval."""

import re
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import pytest

from pibooster_bench.analysis.compare import compare
from pibooster_bench.analysis.dataset import experiments, load_folders
from pibooster_bench.analysis.timeline import Timeline

ROOT = Path(__file__).resolve().parents[2]
BOOTS = 3
WARM = "flushes a minute, warm"


class Source(NamedTuple):
    """Where a row comes from. With `over`, its figures are ratios to that group."""

    experiment: str
    metric: str
    over: str | None = None
    patched: str = "patched"


ROWS = {
    "A strict Dom0's IOTLB flushes a minute under Firefox, once warm": Source(
        "flush-rate (Dom0, strict)", WARM, patched="pre"
    ),
    "Its flushes for each MiB that a guest sends": Source(
        "guest-io-instructions (Dom0, strict)", "send-to-dom0.flushes"
    ),
    "Its instructions for that, against a stock Dom0 without DMA protection": Source(
        "guest-io-instructions (Dom0, strict)", "send-to-dom0", over="relaxed"
    ),
    "A PVH Dom0's flushes for each MiB that a guest sends": Source(
        "back-ends-instructions (PVH Dom0, strict)", "bulk.flushes"
    ),
    "CPU TLB shootdowns for a fork+exec, on two CPUs": Source(
        "shootdowns (Dom0, strict)", "fork+exec.tlb-shootdowns"
    ),
    "Instructions for a fork+exit": Source(
        "forkcost (Dom0, relaxed)", "fork+exit.instructions", over="baseline"
    ),
    "Instructions for an `mremap` of 8 MiB": Source(
        "memcost (Dom0, relaxed)", "mremap-8m.instructions", over="baseline"
    ),
}


def shown() -> dict[str, tuple[str, ...]]:
    """The stock and the patched cell of each row."""
    section = (ROOT / "README.md").read_text().partition("\n## Results\n")[2].partition("\n## ")[0]
    return {
        label: tuple(cells) for label, *cells in re.findall(r"(?m)^\| (.+) \| (.+) \| (.+) \|$", section)[2:]
    }


@pytest.fixture(scope="module")
def stored():
    return {each.title: each for each in experiments(load_folders([ROOT / "results/runs"]))}


def mean(experiment, metric: str, group: str) -> float:
    if metric == WARM:
        timelines = map(Timeline, experiment.groups[group])
        return fmean(timeline.per_minute("flushes", timeline.warm) for timeline in timelines)
    return compare(experiment, intervals=False).row(metric).summaries[group].mean


def written_like(cell: str, value: float) -> str:
    """With as many decimals as `cell`. A bare 0 or 1 claims to be exact."""
    if cell in ("0", "1"):
        return f"{value:g}"
    return f"{value:,.{len(cell.partition('.')[2])}f}"


def test_every_row_has_a_source():
    assert list(shown()) == list(ROWS)


@pytest.mark.parametrize("label", ROWS)
def test_a_row_is_what_the_stored_runs_measured(stored, label):
    source, cells = ROWS[label], shown()[label]
    experiment = stored[source.experiment]
    unit = mean(experiment, source.metric, source.over) if source.over else 1
    values = [mean(experiment, source.metric, group) / unit for group in ("baseline", source.patched)]
    assert cells == tuple(map(written_like, cells, values))


@pytest.mark.parametrize("source", ROWS.values(), ids=ROWS)
def test_a_row_has_enough_boots_for_an_interval(stored, source):
    for group in {"baseline", source.patched, source.over or "baseline"}:
        assert len(stored[source.experiment].groups[group]) >= BOOTS, group


@pytest.mark.parametrize(
    ("cell", "value", "agrees"),
    [("0.49", 0.494, True), ("0.49", 0.496, False), ("1,444", 1443.6, True), ("0", 0.3, False)],
)
def test_control_a_figure_may_only_be_rounded(cell, value, agrees):
    assert (written_like(cell, value) == cell) is agrees

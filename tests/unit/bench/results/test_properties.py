# SPDX-License-Identifier: GPL-2.0-only
"""A run folder gives back what was written, also after a crash, and no content ends in a traceback."""

import contextlib
import io
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from pibooster.cli import main
from pibooster.errors import PiBoosterError
from pibooster_bench.results import Better, Kind, Sample, Setup, Step, StepKey
from pibooster_bench.results.folder import STEPS_FILE, RunWriter, load_run
from pibooster_bench.results.model import LARGEST

from tests.unit.bench.fake_runs import count, skip_drawing, step, write

text = st.text(max_size=5)
sizes = st.floats(1 / LARGEST, LARGEST) | st.integers(0, 10**18)
numbers = sizes | sizes.map(lambda size: -size)
places = st.none() | sizes
samples = st.builds(
    Sample, text, numbers, text, st.sampled_from(Kind), st.sampled_from(Better), places, places
)
steps = st.lists(
    st.builds(
        Step,
        st.builds(StepKey, text, text, text, st.integers(0, 999), text),
        st.builds(Setup, st.booleans(), text, details=st.dictionaries(text, text, max_size=2)),
        st.lists(samples, max_size=3).map(tuple),
        st.lists(text, max_size=2).map(tuple),
    ),
    max_size=3,
    unique_by=lambda step: step.key,
)
scalars = st.none() | st.booleans() | st.floats() | text | st.sampled_from([10**400, -1, 1e308, 5e-324])
values = scalars | st.lists(scalars, max_size=2) | st.dictionaries(text, scalars, max_size=2)
FIELDS = [
    *((name,) for name in ("suite", "group", "repeat", "finished", "notes", "setup", "samples", "error")),
    *(("setup", name) for name in ("emulated", "cpus", "xen_cmdline", "details")),
    *(("samples", 0, name) for name in ("metric", "value", "kind", "better", "time", "load")),
]


@pytest.fixture(scope="module", autouse=True)
def no_drawing():
    with pytest.MonkeyPatch.context() as monkeypatch:
        skip_drawing(monkeypatch)
        yield


@contextlib.contextmanager
def run_of(steps):
    with tempfile.TemporaryDirectory() as folder:
        yield write(Path(folder), steps)


def content(steps):
    return [(each.key, each.setup, each.samples, each.notes) for each in steps]


def shown(path):
    """Compare the run and write its report. Returns the comparison as JSON, if there is one."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        status = main(["bench", "compare", "--json", str(path)])
    assert main(["bench", "report", "--csv", str(path)]) == 0
    return None if status else json.loads(output.getvalue(), parse_constant=pytest.fail)


@given(steps)
def test_what_is_written_is_read(steps):
    with run_of(steps) as path:
        assert content(load_run(path).steps) == content(steps)


@given(steps, st.data())
def test_a_crash_at_any_byte_loses_only_the_step_in_progress(steps, data):
    with run_of(steps) as path:
        whole = (path / STEPS_FILE).read_bytes()
        length = data.draw(st.integers(0, len(whole)))
        (path / STEPS_FILE).write_bytes(whole[:length])
        kept = whole[: length + 1].count(b"\n")  # a line that lacks only its newline is whole
        assert content(load_run(path).steps) == content(steps[:kept])
        with RunWriter.resume(path) as writer:
            for each in steps[kept:]:
                writer.add(each.key, each.setup, each.samples, each.notes)
        assert content(load_run(path).steps) == content(steps)


@given(st.sampled_from(FIELDS), values)
@example(("samples", 0, "value"), 1e308)
@example(("samples", 0, "value"), 5e-324)
@example(("repeat",), 10**400)
def test_any_value_in_any_field_is_shown_or_refused_by_its_line(field, value):
    with run_of(
        [step("x", group, [count("a", 1), count("a", 2)]) for group in ("baseline", "patched")]
    ) as path:
        first, second = (path / STEPS_FILE).read_text().splitlines()
        holder = record = json.loads(first)
        for name in field[:-1]:
            holder = holder[name]
        holder[field[-1]] = value
        (path / STEPS_FILE).write_text(f"{json.dumps(record)}\n{second}\n")
        try:
            load_run(path)
        except PiBoosterError as error:
            assert "line 1 is damaged" in str(error)
        else:
            shown(path)


readings = st.lists(numbers, min_size=1, max_size=3)


@given(readings, readings)
@example([LARGEST, 1 / LARGEST], [1 / LARGEST] * 2)
@example([-1000, 1000.001], [1, 2])
def test_any_readings_in_range_give_finite_figures(old, new):
    sides = [
        step("x", group, [Sample(metric, value, "s", Kind.WALL_TIME) for metric in "ab" for value in values])
        for group, values in (("baseline", old), ("patched", new))
    ]
    with run_of(sides) as path:
        [comparison] = shown(path)["comparisons"]
        assert comparison["measures"][0]["groups"]["patched"]["n"] == len(new)

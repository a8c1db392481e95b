# SPDX-License-Identifier: GPL-2.0-only
"""A run keeps what it finished, overwrites nothing, and opens in every later release."""

import errno
import json
import os
from pathlib import Path

import pytest

from pibooster.errors import PiBoosterError
from pibooster_bench.results import Better, Kind, Sample, Setup, StepKey
from pibooster_bench.results.folder import (
    HEADER_FILE,
    STEPS_FILE,
    RunWriter,
    find_runs,
    load_run,
    new_run_path,
)

FIRST, SECOND = StepKey("suite", "baseline"), StepKey("suite", "patched")
SETUP = Setup(emulated=True)
SAMPLES = (Sample("cost", 1.5, "us", Kind.WALL_TIME),)


@pytest.fixture
def run(tmp_path):
    with RunWriter.create(tmp_path / "run", profile="quick", plan={"repeats": 2}) as writer:
        writer.add(FIRST, SETUP, SAMPLES)
    return writer.path


def keys(path):
    return [step.key for step in load_run(path).steps]


def test_format_1_opens():
    run = load_run(Path(__file__).parents[1] / "data" / "format-1")
    assert (run.profile, run.plan) == ("quick", {"suites": ["example"]})
    assert run.failures == {StepKey("example", "patched", "dom0", 1, "strict"): "the guest hung"}
    _, step = run.steps
    assert (step.key, step.notes) == (StepKey("example", "patched", "dom0", 0, "strict"), ("a note",))
    assert step.setup == Setup(
        emulated=True,
        machine="QEMU",
        cpus=1,
        xen_version="4.17.5",
        xen_patch_hash="patched",
        xen_cmdline="dom0-iommu=strict",
        linux_version="6.12.0",
        linux_patch_hash="patched",
        linux_cmdline="console=hvc0",
        iommu="vtd",
        iommu_mode="strict",
        details={"memory": "1024"},
    )
    assert step.samples == (
        Sample("cost", 50, "instructions", Kind.INSTRUCTIONS),
        Sample("flushes", 5, "flushes", Kind.EVENTS, time=60),
        Sample("rate", 20, "MB/s", Kind.WALL_TIME, Better.HIGHER, load=5),
        Sample("cache", 4096, "bytes", Kind.BYTES, Better.NEITHER),
        Sample("misses", 0.5, "%", Kind.RATIO),
    )


def test_a_crash_at_any_byte_loses_only_the_step_being_written(run):
    log = run / STEPS_FILE
    first = log.read_bytes()
    for length in range(len(first) + 1):
        log.write_bytes(first + first.replace(b"baseline", b"patched")[:length])
        with RunWriter.resume(run) as writer:
            assert writer.is_done(FIRST)
            if not writer.is_done(SECOND):
                writer.add(SECOND, SETUP, SAMPLES)
        assert keys(run) == [FIRST, SECOND]
        assert log.read_bytes().startswith(first)
        assert log.read_bytes().endswith(b"}\n")


def test_a_full_disk_leaves_the_run_whole(run, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with RunWriter.resume(run) as writer:
        monkeypatch.setattr(os, "fsync", full)
        with pytest.raises(PiBoosterError, match=r"No space.*finished steps are kept"):
            writer.add(SECOND, SETUP, SAMPLES)
        assert not writer.is_done(SECOND)
    assert keys(run) == [FIRST]


def test_nothing_is_overwritten(run):
    with pytest.raises(PiBoosterError, match="never overwrites"):
        RunWriter.create(run, profile="paper")
    with RunWriter.resume(run) as writer, pytest.raises(PiBoosterError, match="already holds"):
        writer.add(FIRST, SETUP, ())
    assert load_run(run).steps[0].samples == SAMPLES
    taken = new_run_path(run.parent, "quick")
    taken.mkdir()
    assert not new_run_path(run.parent, "quick").exists()


def test_one_writer_at_a_time(run):
    with RunWriter.resume(run), pytest.raises(PiBoosterError, match="another process"):
        RunWriter.resume(run)


def test_a_failed_step_is_tried_again(run):
    with RunWriter.resume(run) as writer:
        writer.add_failure(SECOND, "hung")
    assert load_run(run).failures == {SECOND: "hung"}
    with RunWriter.resume(run) as writer:
        assert not writer.is_done(SECOND)
        writer.add(SECOND, SETUP, SAMPLES)
    assert not load_run(run).failures


def test_a_newer_format_is_refused_untouched(run):
    header = json.loads((run / HEADER_FILE).read_text())
    (run / HEADER_FILE).write_text(json.dumps(header | {"version": 99}))
    (run / STEPS_FILE).write_text("not for us")
    for action in (load_run, RunWriter.resume):
        with pytest.raises(PiBoosterError, match=r"format 99.*upgrade"):
            action(run)
    assert (run / STEPS_FILE).read_text() == "not for us"


def test_unknown_fields_are_ignored(run):
    log = run / STEPS_FILE
    log.write_text(log.read_text().replace('{"', '{"added":"1","'))
    assert load_run(run).steps[0].samples == SAMPLES


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("1.5", "NaN"),
        ("1.5", '"1.5"'),
        ("wall-time", "luck"),
        ('"setup"', '"s"'),
        ("{", "["),
        ('"cost"', "7"),
    ],
)
def test_damage_names_the_line(run, old, new):
    log = run / STEPS_FILE
    log.write_text(log.read_text().replace(old, new))
    with pytest.raises(PiBoosterError, match="line 1 is damaged"):
        load_run(run)


def test_finding_runs(run, tmp_path):
    assert find_runs(run) == find_runs(tmp_path) == [run]
    (tmp_path / "empty").mkdir()
    with pytest.raises(PiBoosterError, match="holds no run"):
        find_runs(tmp_path / "empty")


@pytest.mark.parametrize("name", [HEADER_FILE, STEPS_FILE])
def test_a_huge_file_is_refused_unread(run, name):
    os.truncate(run / name, 1 << 40)  # sparse; no memory could hold it
    for open_run in (load_run, RunWriter.resume):
        with pytest.raises(PiBoosterError, match=f"{name} is too large: .* 128 MiB"):
            open_run(run)


def test_an_endless_file_is_refused(run):
    (run / STEPS_FILE).unlink()
    os.mkfifo(run / STEPS_FILE)
    with pytest.raises(PiBoosterError, match="not a regular file"):
        load_run(run)


def test_a_run_never_grows_past_what_can_be_read(run, monkeypatch):
    monkeypatch.setattr("pibooster_bench.results.folder.MAX_BYTES", (run / STEPS_FILE).stat().st_size + 10)
    with RunWriter.resume(run) as writer, pytest.raises(PiBoosterError, match="has reached its limit"):
        writer.add(SECOND, SETUP, SAMPLES)
    assert keys(run) == [FIRST]


@pytest.mark.parametrize("value", ["1e308", "-1e308", "1e-308"])
def test_a_value_that_would_overflow_is_refused_by_its_line(run, value):
    (run / STEPS_FILE).write_text((run / STEPS_FILE).read_text().replace("1.5", value))
    with pytest.raises(PiBoosterError, match=r"line 1 is damaged \(cost: .* is outside 1e-30 to 1e\+30"):
        load_run(run)

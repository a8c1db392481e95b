# SPDX-License-Identifier: GPL-2.0-only
"""The result format: a run folder, its writer and its reader.

A run is `run.json`, written once, and `steps.jsonl`, which only grows. Each line of the latter
is one finished step with its set-up and all its samples, so a crash can tear only the last line
and a step is either wholly there or wholly absent. docs/guide/result-format.md is the specification.
"""

from __future__ import annotations

import errno
import fcntl
import json
import os
from collections.abc import Iterable, Mapping
from dataclasses import asdict, fields
from datetime import UTC, datetime
from pathlib import Path
from types import TracebackType
from typing import Any, BinaryIO, Self

from pibooster.errors import PiBoosterError
from pibooster_bench.results.model import Run, Sample, Setup, Step, StepKey

FORMAT_NAME = "pibooster-run"
FORMAT_VERSION = 1
HEADER_FILE = "run.json"
STEPS_FILE = "steps.jsonl"
#: For each of the two. A run of every suite in the paper profile makes a few MiB.
MAX_BYTES = 128 << 20
#: Where runs go unless the user names a place.
RUNS_DIR = Path("bench-runs")


class RunWriter:
    """Appends steps to a run folder, which it holds locked. Use `create` or `resume`."""

    def __init__(self, path: Path, log: BinaryIO, run: Run) -> None:
        self.path = path
        self.profile = run.profile
        self.plan = run.plan
        self._log = log
        self._done = {step.key for step in run.steps}

    @classmethod
    def create(cls, path: Path, *, profile: str, plan: Mapping[str, Any] | None = None) -> Self:
        """Start a run in a new or empty folder. `plan` is whatever `resume` needs to go on."""
        header = {
            "format": FORMAT_NAME,
            "version": FORMAT_VERSION,
            "created": _now(),
            "profile": profile,
            "plan": dict(plan or {}),
        }
        text = json.dumps(header, indent=2, allow_nan=False) + "\n"
        try:
            path.mkdir(parents=True, exist_ok=True)
            if any(path.iterdir()):
                raise PiBoosterError(
                    f"{path} is not empty, and a run never overwrites anything; "
                    "choose another folder, or if `bench run` began this one, finish it with --resume"
                )
            with (path / HEADER_FILE).open("xb", buffering=0) as file:
                try:
                    _write_durably(file, text.encode())
                except BaseException:
                    (path / HEADER_FILE).unlink()  # half a header would pass for a damaged run
                    raise
        except OSError as error:
            raise write_error(f"cannot start a run in {path}", error) from error
        return cls.resume(path)

    @classmethod
    def resume(cls, path: Path) -> Self:
        """Go on with the run in `path`. Only a torn last line is discarded."""
        _read_header(path)
        try:
            log = (path / STEPS_FILE).open("a+b", buffering=0)
        except OSError as error:
            raise write_error(f"cannot write to the run in {path}", error) from error
        try:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise PiBoosterError(
                    f"another process is writing the run in {path}; wait for it to end"
                ) from None
            run = load_run(path)
            log.seek(0)
            data = log.read()
            whole = _without_torn_line(data)
            if len(whole) < len(data):
                log.truncate(len(whole))
            elif data and not data.endswith(b"\n"):
                _write_durably(log, b"\n")
            _sync_folder(path)
        except BaseException:
            log.close()
            raise
        return cls(path, log, run)

    def is_done(self, key: StepKey) -> bool:
        return key in self._done

    def add(self, key: StepKey, setup: Setup, samples: Iterable[Sample], notes: Iterable[str] = ()) -> None:
        """Record a finished step. It is on the disk when this returns."""
        if key in self._done:
            raise PiBoosterError(f"{self.path} already holds {key}, and keeps it")
        self._append(
            key,
            setup=asdict(setup),
            notes=list(notes),
            samples=[sample_record(sample) for sample in samples],
        )
        self._done.add(key)

    def add_failure(self, key: StepKey, reason: str) -> None:
        """Record why a step failed. It is not done, so a resumed run tries it again."""
        self._append(key, error=reason)

    def close(self) -> None:
        self._log.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self.close()

    def _append(self, key: StepKey, **body: object) -> None:
        record = {**asdict(key), "finished": _now(), **body}
        line = json.dumps(record, separators=(",", ":"), allow_nan=False) + "\n"
        size = self._log.seek(0, os.SEEK_END)
        if size + len(line) > MAX_BYTES:
            raise PiBoosterError(
                f"the run in {self.path} has reached its limit of {MAX_BYTES >> 20} MiB; "
                "the finished steps are kept, so start a new run for the rest"
            )
        try:
            _write_durably(self._log, line.encode())
        except OSError as error:
            self._log.truncate(size)
            failure = write_error(f"cannot write to {self.path / STEPS_FILE}", error)
            raise PiBoosterError(f"{failure}; the finished steps are kept") from error


def write_error(what: str, error: OSError) -> PiBoosterError:
    """Results go where the user sends them, so a full disk here is not the cache's."""
    full = error.errno in (errno.ENOSPC, errno.EDQUOT)
    return PiBoosterError(f"{what}: {error.strerror}{'; free some space on that disk' if full else ''}")


def sample_record(sample: Sample) -> dict[str, Any]:
    """A sample as it is stored."""
    return {name: value for name, value in asdict(sample).items() if value is not None}


def new_run_path(parent: Path, label: str) -> Path:
    """A folder under `parent` that does not exist yet, named after the time and `label`."""
    stem = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{label}"
    path, number = parent / stem, 1
    while path.exists():
        number += 1
        path = parent / f"{stem}-{number}"
    return path


def is_run(path: Path) -> bool:
    return (path / HEADER_FILE).is_file()


def find_runs(path: Path) -> list[Path]:
    """`path` if it is a run folder, else the run folders below it, in order of name."""
    if is_run(path):
        return [path]
    if not path.is_dir():
        raise PiBoosterError(f"{path} is not a folder; give a run's folder, or a folder of runs")
    found = sorted(header.parent for header in path.rglob(HEADER_FILE))
    if not found:
        raise PiBoosterError(f"{path} holds no run (no {HEADER_FILE}); `pibooster bench run` makes one")
    return found


def load_run(path: Path) -> Run:
    """Read a run folder, finished or not."""
    header = _read_header(path)
    log = path / STEPS_FILE
    steps: dict[StepKey, Step] = {}
    failures: dict[StepKey, str] = {}
    data = _without_torn_line(_read(log)) if log.exists() else b""
    for number, line in enumerate(data.splitlines(), 1):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
            key = StepKey(**_known(StepKey, record))
            if key in steps:
                raise ValueError("the step is recorded twice")
            if "error" in record:
                failures[key] = str(record["error"])
            else:
                steps[key] = _step(key, record)
                failures.pop(key, None)
        except (ValueError, TypeError, KeyError, OverflowError, RecursionError) as error:
            cause = f"no {error} field" if isinstance(error, KeyError) else error
            raise PiBoosterError(
                f"{log}, line {number} is damaged ({cause}); restore the file, "
                "or delete that line and resume the run to repeat its step"
            ) from error
    return Run(
        name=path.resolve().name,
        created=str(header.get("created", "")),
        profile=str(header.get("profile", "")),
        plan=header.get("plan", {}),
        steps=tuple(steps.values()),
        failures=failures,
    )


def _step(key: StepKey, record: Mapping[str, Any]) -> Step:
    return Step(
        key,
        Setup(**_known(Setup, record["setup"])),
        tuple(Sample(**_known(Sample, sample)) for sample in record["samples"]),
        tuple(str(note) for note in record.get("notes", ())),
        str(record.get("finished", "")),
    )


def _known(cls: type[StepKey | Setup | Sample], record: object) -> dict[str, Any]:
    """The fields of `cls` in `record`. Fields added within a format version are ignored."""
    if not isinstance(record, dict):
        raise TypeError("expected a JSON object")
    return {f.name: record[f.name] for f in fields(cls) if f.name in record}


def _read_header(path: Path) -> dict[str, Any]:
    file = path / HEADER_FILE
    if not file.is_file():
        raise PiBoosterError(f"{path} is not a run folder: it has no {HEADER_FILE}")
    try:
        header = json.loads(_read(file))
    except (ValueError, RecursionError) as error:
        raise PiBoosterError(f"{file} is damaged ({error}); restore it from a copy") from error
    if not isinstance(header, dict) or header.get("format") != FORMAT_NAME:
        raise PiBoosterError(f"{file} was not written by `pibooster bench run`")
    version = header.get("version")
    if type(version) is not int or version < 1 or not isinstance(header.get("plan", {}), dict):
        raise PiBoosterError(f"{file} is damaged (bad version or plan); restore it from a copy")
    if version > FORMAT_VERSION:
        raise PiBoosterError(
            f"{path} has result format {version}, and this PiBooster reads up to "
            f"{FORMAT_VERSION}; upgrade PiBooster to open it"
        )
    return header


def _without_torn_line(data: bytes) -> bytes:
    """Drop a last line that a crash cut short. One that only lacks its newline is whole."""
    start = data.rfind(b"\n") + 1
    try:
        json.loads(data[start:])
    except (ValueError, RecursionError):
        return data[:start]
    return data


def _read(file: Path) -> bytes:
    try:
        if not file.is_file():
            raise PiBoosterError(f"{file} is not a regular file; restore it from a copy")
        if file.stat().st_size > MAX_BYTES:
            raise PiBoosterError(f"{file} is too large: a run's files have {MAX_BYTES >> 20} MiB at most")
        return file.read_bytes()
    except OSError as error:
        raise PiBoosterError(f"cannot read {file}: {error.strerror}") from error


def _write_durably(file: BinaryIO, data: bytes) -> None:
    while data:
        data = data[file.write(data) :]
    os.fsync(file.fileno())


def _sync_folder(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")

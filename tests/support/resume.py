# SPDX-License-Identifier: GPL-2.0-only
"""The pytest plugin behind --resume: skip the slow tests that have passed on the same inputs.

Only the main process reads and writes the record. It tells xdist's workers what to skip.
"""

import functools
import os
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from pathlib import Path
from typing import Any

import pytest

from pibooster.build.builder import may_build
from pibooster.errors import PiBoosterError

from tests.support.record import Record

PASSED_BEFORE = "passed before"


def add_options(parser: pytest.Parser) -> None:
    parser.addoption("--resume", action="store_true", help="skip slow tests that passed on the same inputs")
    parser.addoption("--afresh", action="store_true", help="forget that the chosen slow tests have passed")


def _file(test: str) -> str:
    return test.partition("::")[0]


def _duration(seconds: float) -> str:
    hours, minutes = divmod(max(round(seconds / 60), 1), 60)
    return f"{hours} h {minutes} min" if hours else f"{minutes} min"


def forecast(tests: Collection[str], times: Mapping[str, float], workers: int, queue: Callable) -> list[str]:
    """Say what is left. Tests with the same `queue` run one after another.

    A test that has never been timed counts as the mean of its file, or else of all.
    """
    subjects = Counter(Path(_file(test)).parts[1] for test in tests)
    lines = [f"{len(tests)} left: " + ", ".join(f"{count} in {name}" for name, count in subjects.items())]
    if not times:
        return [*lines, "None has been timed on this machine yet. All the slow tests take several hours."]
    by_file = defaultdict(list)
    for test, seconds in times.items():
        by_file[_file(test)].append(seconds)
    queues: dict[str, float] = defaultdict(float)
    for test in tests:
        queues[queue(test)] += times.get(test, statistics.fmean(by_file[_file(test)] or times.values()))
    total = max(sum(queues.values()) / workers, *queues.values())
    untimed = sum(test not in times for test in tests)
    guess = f"; {untimed} of them have never been timed, and are guessed" if untimed else ""
    return [*lines, f"They take about {_duration(total)}, by earlier runs{guess}."]


class Skipper:
    """Runs wherever tests do."""

    def __init__(self, passed: Collection[str]) -> None:
        self._passed = passed

    def _skips(self, item: pytest.Item) -> bool:
        return item.nodeid in self._passed and item.get_closest_marker("slow") is not None

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        for item in filter(self._skips, items):
            item.add_marker(pytest.mark.skip(PASSED_BEFORE))

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(self, item: pytest.Item) -> Generator[None, Any, Any]:
        report = yield
        report.is_slow = item.get_closest_marker("slow") is not None
        report.passed_before = report.skipped and self._skips(item)
        return report


class Recorder:
    """Runs in the main process. Without --resume it only times slow tests, and forgets those that fail."""

    def __init__(self, config: pytest.Config, record: Record, digest: Callable, queue: Callable) -> None:
        self._config, self._record, self._digest, self._queue = config, record, digest, queue
        self._digest_at_start = functools.cache(self._checked_digest)
        self._afresh = config.getoption("afresh")
        self._resuming = config.getoption("resume") or self._afresh
        self._refusal = _why_not_resume() if self._resuming else None
        self._resuming &= not self._refusal
        self._reports: dict[str, list[pytest.TestReport]] = defaultdict(list)
        self._left: dict[str, None] | None = None
        self.passed: set[str] = set()
        if self._resuming and not self._afresh:
            self.passed = {
                test
                for test, inputs in record.passes()
                if (config.rootpath / _file(test)).exists() and inputs == self._digest_at_start(_file(test))
            }

    def _checked_digest(self, file: str) -> str:
        try:
            return self._digest(file)
        except PiBoosterError as error:
            raise pytest.UsageError(f"can't tell what {file} runs on: {error}") from error

    def _say(self, lines: Iterable[str]) -> None:
        terminal = self._config.pluginmanager.get_plugin("terminalreporter")
        terminal.ensure_newline()
        for line in lines:
            terminal.write_line(line)

    def _forecast(self) -> list[str]:
        if not self._left:
            return ["Nothing is left to run. --afresh runs them all again."]
        workers = len(self._config.getoption("tx", None) or [None])
        return forecast(self._left, self._record.times(), workers, self._queue)

    def _begin(self, tests: list[str]) -> None:
        if self._left is not None:  # Each worker reports the same list.
            return
        self._left = dict.fromkeys(test for test in tests if test not in self.passed)
        if self._afresh and not self._config.getoption("collectonly"):
            self._record.forget(tests)
        if self._refusal:
            self._say([f"Running every test, because {self._refusal}."])
        elif self._resuming and tests:
            for test in self._left:
                self._digest_at_start(_file(test))
            done = len(tests) - len(self._left)
            self._say([f"{done} of {len(tests)} tests have passed on these inputs.", *self._forecast()])

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        self._begin([item.nodeid for item in session.items])

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, ids: list[str]) -> None:
        self._begin(ids)

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput["passed_before"] = sorted(self.passed)

    @pytest.hookimpl(tryfirst=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> tuple[str, str, str] | None:
        return (PASSED_BEFORE, "-", "PASSED BEFORE") if getattr(report, "passed_before", False) else None

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        test = report.nodeid
        self._reports[test].append(report)
        if report.failed:
            # A shared machine is checked once more as it stops, and any of its tests may be to blame.
            shared = report.when == "teardown"
            suspects = [t for t in self._reports if _file(t) == _file(test)] if shared else [test]
            suspects = [t for t in suspects if t == test or t not in self.passed]
            self._record.forget(suspects)
            self._left |= dict.fromkeys(suspects)
        elif report.when == "teardown" and not any(phase.failed for phase in self._reports[test]):
            self._finished(test, self._reports[test])

    def _finished(self, test: str, phases: list[Any]) -> None:
        self._left.pop(test, None)
        # An interrupted test has no report of its call.
        if not (phases[0].is_slow and [phase.outcome for phase in phases] == ["passed"] * 3):
            return
        self._record.add_time(test, sum(phase.duration for phase in phases))
        if self._resuming:
            inputs = self._digest_at_start(_file(test))
            if inputs == self._digest(_file(test)):
                self._record.add_pass(test, inputs)
            else:  # Nobody knows whether it saw the old files or the new.
                self._left[test] = None

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        if self._resuming and self._left and self._reports:
            terminalreporter.section("to do on the next run")
            self._say(self._forecast())


def _why_not_resume() -> str | None:
    if os.environ.get("CI"):
        return "CI is set"
    if not may_build():
        return "under PIBOOSTER_NO_BUILD the builds may be older than the patches"
    return None


def register(config: pytest.Config, record: Path, digest: Callable, queue: Callable) -> None:
    """`digest` maps a test file to its inputs. `queue` maps a test to the group that one worker takes."""
    if hasattr(config, "workerinput"):
        passed = set(config.workerinput["passed_before"])
    else:
        recorder = Recorder(config, Record(record), digest, queue)
        config.pluginmanager.register(recorder)
        passed = recorder.passed
    config.pluginmanager.register(Skipper(passed))

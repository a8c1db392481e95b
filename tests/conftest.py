# SPDX-License-Identifier: GPL-2.0-only
"""Fixtures that boot the lab, and the outcomes that pytest doesn't tell apart by itself.

FAILED   an assertion is false, or a log holds a warning, a bug or an IOMMU fault
CRASHED  Xen, Linux or QEMU crashed or hung
BROKEN   the host lacks something; this says nothing about the code under test
SKIPPED  the test doesn't apply
"""

import contextlib
import os
import re
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import hypothesis.configuration
import pytest
from xdist.scheduler import LoadFileScheduling

from pibooster.build import sources
from pibooster.build.releases import DEFAULT_XEN, LINUX_SUITES, XEN_SUITES
from pibooster.lab import Lab, LabConfig, LabCrashError, LabEnvironmentError
from pibooster.lab.config import IOMMUS
from pibooster.paths import cache_dir

from tests.support import resume
from tests.support.inputs import Inputs

TESTS = Path(__file__).parent
#: The subjects whose tests boot the lab.
LAB_SUBJECTS = ("backends", "cache", "dma", "fastpaths", "hypercalls", "installing", "tools")
OUTCOMES = {LabCrashError: "CRASHED", LabEnvironmentError: "BROKEN"}
#: The files whose machines have two CPUs.
TWO_CPUS = re.compile(
    r"tests/(dma/|fastpaths/|cache/(?!test_flushes)|hypercalls/test_(race|full_xen)|backends/test_(?!refusals))"
)

#: The labs whose fixture is active, each with the problems in its logs that were already reported.
_watched: dict[Lab, Counter[str]] = {}

pytest_plugins = ["pytester"]

# Property tests draw the same examples in every run, and leave nothing in the checkout.
hypothesis.configuration.set_hypothesis_home_dir(cache_dir() / "hypothesis")
hypothesis.settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    max_examples=100,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--xen-release", choices=XEN_SUITES, default=DEFAULT_XEN, help="the Xen that lab tests boot"
    )
    parser.addoption("--linux-release", choices=LINUX_SUITES, help="the Linux that lab tests boot")
    parser.addoption(
        "--iommu", choices=IOMMUS, default=LabConfig.iommu, help="the machine that lab tests boot"
    )
    resume.add_options(parser)


def pytest_configure(config: pytest.Config) -> None:
    # So it also reaches the kernels, modules and commands that tests build and run for themselves.
    if release := config.getoption("linux_release"):
        os.environ[sources.LINUX_RELEASE_VARIABLE] = release
    inputs = Inputs(TESTS.parent, LAB_SUBJECTS, config.getoption("xen_release"), config.getoption("iommu"))
    resume.register(config, cache_dir() / "slow-tests.sqlite", inputs.digest, partial(_queue, config))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    for item in items:
        if item.path.parent in (TESTS / subject for subject in LAB_SUBJECTS):
            item.add_marker(pytest.mark.lab)


def _queue(config: pytest.Config, nodeid: str) -> str:
    """Name the tests that one worker takes together: a file, or all files with two-CPU machines.

    An emulated CPU spins while it waits for the other, so two such machines on two cores crawl, and
    their CPUs seldom run at the same time.
    """
    file = nodeid.partition("::")[0]
    few_cores = len(os.sched_getaffinity(0)) < 2 * len(config.getoption("tx"))
    return "two CPUs" if few_cores and TWO_CPUS.search(file) else file


class _OneParallelMachine(LoadFileScheduling):
    def _split_scope(self, nodeid: str) -> str:
        return _queue(self.config, nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config: pytest.Config, log: Any) -> LoadFileScheduling | None:
    return _OneParallelMachine(config, log) if config.getoption("dist") == "loadfile" else None


def _check_logs(labs: list[Lab]) -> None:
    reports = []
    for lab in labs:
        if new := Counter(lab.log_problems()) - _watched[lab]:
            _watched[lab] += new
            reports += [f"unexpected in the logs in {lab.directory}:", *list(new)[:20]]
    if reports:
        pytest.fail("\n".join(reports), pytrace=False)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call() -> Iterator[None]:
    """Check the logs after each test, so that a shared lab's warning fails the test that caused it."""
    yield
    _check_logs(list(_watched))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, Any]:
    report = yield
    if report.failed:
        for error, outcome in OUTCOMES.items():
            if call.excinfo and call.excinfo.errisinstance(error):
                report.lab_outcome = outcome
        report.sections += [("lab logs", str(lab.directory)) for lab in _watched]
    return report


def pytest_report_teststatus(report: pytest.TestReport) -> tuple[str, str, str] | None:
    if outcome := getattr(report, "lab_outcome", None):
        return "failed" if report.when == "call" else "error", outcome[0], outcome
    return None


@contextlib.contextmanager
def _booter(xen_release: str, iommu: str) -> Iterator[Callable[..., Lab]]:
    labs: list[Lab] = []

    def boot(**settings: Any) -> Lab:
        lab = Lab(LabConfig(**{"xen_release": xen_release, "iommu": iommu, **settings}))
        labs.append(lab)
        _watched[lab] = Counter()
        return stack.enter_context(lab)

    try:
        with contextlib.ExitStack() as stack:
            yield boot
        _check_logs(labs)
    finally:
        for lab in labs:
            del _watched[lab]


@pytest.fixture(scope="session")
def xen_release(request: pytest.FixtureRequest) -> str:
    """The release chosen with --xen-release."""
    return str(request.config.getoption("xen_release"))


@pytest.fixture(scope="session")
def iommu(request: pytest.FixtureRequest) -> str:
    """The type of machine chosen with --iommu."""
    return str(request.config.getoption("iommu"))


@pytest.fixture
def boot(xen_release: str, iommu: str) -> Iterator[Callable[..., Lab]]:
    """`boot(**LabConfig fields)` returns a lab that runs until the test ends."""
    with _booter(xen_release, iommu) as function:
        yield function


@pytest.fixture(scope="class")
def class_boot(xen_release: str, iommu: str) -> Iterator[Callable[..., Lab]]:
    """As `boot`, for a lab that a class's tests share."""
    with _booter(xen_release, iommu) as function:
        yield function


@pytest.fixture(scope="module")
def module_boot(xen_release: str, iommu: str) -> Iterator[Callable[..., Lab]]:
    """As `boot`, for a lab that a module's tests share."""
    with _booter(xen_release, iommu) as function:
        yield function

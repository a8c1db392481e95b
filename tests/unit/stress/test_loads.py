# SPDX-License-Identifier: GPL-2.0-only
"""`pibooster stress`, run for real on this machine: what it counts, and what it leaves behind."""

import contextlib
import http.client
import json
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from pibooster_stress import profile
from pibooster_stress.sites import ADDRESS, Sites

STRESS = (sys.executable, "-m", "pibooster", "stress", "--json")
needs_firefox = pytest.mark.skipif(not shutil.which("firefox-esr"), reason="needs firefox-esr")
needs_strace = pytest.mark.skipif(not shutil.which("strace"), reason="needs strace")


class Stress:
    """A running `pibooster stress`, whose processes are known by their TMPDIR."""

    def __init__(self, folder, arguments, wrapper):
        self.folder = folder
        self.events = []
        self.process = subprocess.Popen(
            (*wrapper, *STRESS, *map(str, arguments)),
            env=os.environ | {"TMPDIR": str(folder)},
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def until(self, name):
        for line in self.process.stdout:
            self.events.append(json.loads(line))
            if self.events[-1]["event"] == name:
                return self.events[-1]
        pytest.fail(f"no {name} event: {self.process.stderr.read()}")

    def pids(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if f"TMPDIR={self.folder}".encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def child(self):
        """Wait for the load's first process."""
        while self.process.poll() is None:
            for pid in sorted(self.pids()):
                with contextlib.suppress(OSError):
                    if f"\nPPid:\t{self.process.pid}\n" in Path(f"/proc/{pid}/status").read_text():
                        return pid
        pytest.fail("the load made no process")

    def finish(self, status=0):
        """Return the summary, having checked that no process and no file is left."""
        summary = self.until("summary")
        self.error = self.process.stderr.read()
        assert self.process.wait() == status, self.error
        assert self.pids() == []
        assert list(self.folder.iterdir()) == []
        return summary


@pytest.fixture
def stress(tmp_path):
    started = []

    def start(*arguments, wrapper=()):
        (tmp_path / "tmp").mkdir()
        started.append(Stress(tmp_path / "tmp", arguments, wrapper))
        return started[0]

    yield start
    for run in started:
        run.process.terminate()
        run.process.communicate()


@pytest.fixture
def fake_browser(tmp_path):
    def make(script):
        path = tmp_path / "browser"
        path.write_text(f"#!/bin/sh\n{script}\n")
        path.chmod(0o755)
        return path

    return make


def traced(log, calls):
    return ("strace", "-f", "--seccomp-bpf", "-o", log, "-e", f"trace={calls}")


def forks(log):
    calls = re.findall(r"^\d+ +(?:clone3?|v?fork)\(.*", log.read_text(), re.MULTILINE)
    return sum("CLONE_THREAD" not in call for call in calls)


@needs_strace
@pytest.mark.parametrize(("load", "programs"), [("fork", 0), ("exec", 50), ("burst", 0)])
def test_reported_processes_are_the_ones_really_made(stress, tmp_path, load, programs):
    log = tmp_path / "trace"
    summary = stress(load, "--count", 50, wrapper=traced(log, "%process")).finish()
    assert summary["processes_created"] == summary["processes_exited"] == 50
    assert forks(log) == 50 + 1  # and the shell
    assert log.read_text().count('execve("/bin/true"') == programs


def test_mmap_makes_no_process(stress):
    summary = stress("mmap", "--count", 20).finish()
    assert (summary["operations"], summary["processes_created"]) == (20, 0)
    assert summary["memory_peak_bytes"] > 0


def test_rate_holds_the_load_back_and_duration_ends_it(stress):
    summary = stress("fork", "--rate", 0.001, "--duration", 0.3).finish()
    assert (summary["stopped_by"], summary["operations"]) == ("limit", 0)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_signal_stops_a_burst_with_a_summary(stress, number):
    run = stress("burst", "--width", 200)
    run.child()
    run.process.send_signal(number)
    assert run.finish(128 + number)["stopped_by"] == "signal"


def test_killed_shell_is_an_error_not_a_hang(stress):
    run = stress("burst", "--width", 200)
    os.kill(run.child(), signal.SIGKILL)
    assert run.finish(1)["stopped_by"] == "error"
    assert "the shell that makes the processes failed" in run.error


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("fork --tabs 3", 2, "--tabs does not apply to fork"),
        ("--rate 3", 2, "--rate does not apply to firefox"),
        ("fork --rate -1", 2, "not a number"),
        ("fork --count 0", 2, "not a whole number"),
        ("burst --width 5000", 2, "at most"),
        ("--firefox /nonexistent", 1, "not an executable file"),
    ],
)
def test_bad_arguments(arguments, status, message):
    result = subprocess.run((*STRESS, *arguments.split()), capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_browser_that_fails_to_start_is_quoted_and_its_daemon_killed(stress, fake_browser):
    run = stress("--firefox", fake_browser("setsid sleep 600 &\necho no libxul >&2; exit 7"))
    assert run.finish(1)["stopped_by"] == "error"
    assert "exited with status 7" in run.error
    assert "no libxul" in run.error


def test_hung_browser_times_out(stress, fake_browser):
    run = stress("--firefox", fake_browser("trap '' TERM; sleep 600"), "--timeout", 0.5)
    run.finish(1)
    assert "did not start within 0.5 s" in run.error


def test_sandbox_is_off_only_on_request(tmp_path, monkeypatch):
    switch = "MOZ_DISABLE_CONTENT_SANDBOX"
    monkeypatch.setenv(switch, "1")
    assert switch not in profile.environment(tmp_path, desktop=False, sandbox=True)
    assert switch in profile.environment(tmp_path, desktop=False, sandbox=False)


@pytest.mark.parametrize(
    ("method", "host", "status"),
    [("GET", "site-7.localhost:1", 200), ("GET", "other.invalid", 403), ("CONNECT", "other.invalid", 501)],
)
def test_server_serves_its_sites_and_forwards_nothing(method, host, status):
    with Sites() as sites, contextlib.closing(http.client.HTTPConnection(ADDRESS, sites.port)) as connection:
        connection.request(method, "/", headers={"Host": host})
        assert connection.getresponse().status == status


@needs_firefox
@needs_strace
def test_firefox_rounds_stay_on_loopback_and_count_processes_not_threads(stress, tmp_path):
    log = tmp_path / "trace"
    wrapper = traced(log, "%process,connect,sendto,sendmmsg")
    run = stress("--rounds", 2, "--tabs", 3, "--open-tabs", 2, "--tab-interval", 0, wrapper=wrapper)
    summary = run.finish()
    one_round = ["round_start", "browser_ready", "tab", "tab", "tab", "round_end"]
    assert [event["event"] for event in run.events] == ["start", *one_round, *one_round, "summary"]
    assert summary["tabs"] < summary["processes_created"] == summary["processes_exited"] <= forks(log)
    assert summary["memory_peak_bytes"] > 50 * 2**20
    assert set(re.findall(r'inet_(?:addr\(|pton\(AF_INET6, )"([^"]+)"', log.read_text())) == {ADDRESS}


@needs_firefox
def test_ctrl_c_removes_firefox_and_its_profile(stress):
    run = stress()
    run.until("tab")
    run.process.send_signal(signal.SIGINT)
    assert run.finish(130)["stopped_by"] == "signal"


@needs_firefox
def test_firefox_crash_is_reported_and_cleaned_up(stress):
    run = stress()
    browser = run.child()
    run.until("tab")
    os.kill(browser, signal.SIGKILL)
    assert run.finish(1)["stopped_by"] == "error"
    assert "killed by signal 9" in run.error

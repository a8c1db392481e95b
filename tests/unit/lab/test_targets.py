# SPDX-License-Identifier: GPL-2.0-only
"""Both kinds of target behave alike. The guest's agent runs on the host here, behind a terminal."""

import os
import pty
import random
import signal
import subprocess
import tty

import pytest

from pibooster.errors import PiBoosterError
from pibooster.lab import Domain, guest_program
from pibooster.lab.channel import Message
from pibooster.lab.initramfs import GUEST_DIR
from pibooster.target import CommandError, CommandTimeoutError, LocalTarget, Result

PATIENCE = 60


class HostAgent(Domain):
    name = "the test agent"
    domids = (0,)

    def check_alive(self):
        pass

    def console_tail(self):
        return ""

    def _outside_counters(self):
        return {}


@pytest.fixture
def agent():
    ours, theirs = pty.openpty()
    tty.setraw(theirs)
    domain = HostAgent()

    def write(data):
        while data:
            data = data[os.write(ours, data) :]

    program = guest_program(GUEST_DIR / "agent.c", "-static", "-s")
    with subprocess.Popen([program, os.ttyname(theirs)]) as process:
        try:
            listener = domain.channel.listen(lambda size: os.read(ours, size))
            domain.channel.connect(write)
            assert domain.channel.wait_ready(PATIENCE)
            yield domain
        finally:
            process.kill()
            os.close(theirs)
    domain.channel.disconnect()
    listener.join()
    os.close(ours)


@pytest.fixture(params=["local", "agent"])
def target(request):
    return LocalTarget() if request.param == "local" else request.getfixturevalue("agent")


def test_result(target):
    assert target.run("echo out; echo err >&2; exit 3", check=False) == Result(3, "out\n", "err\n")


def test_arguments_reach_the_program_untouched(target):
    assert target.run(["printf", "[%s]", "a b", "", "$HOME", "é"]).stdout == "[a b][][$HOME][é]"


def test_failure_quotes_the_output(target):
    with pytest.raises(CommandError, match=r"status 3\nwhy") as caught:
        target.run("echo why >&2; exit 3")
    assert caught.value.result.status == 3


@pytest.mark.parametrize(("program", "status"), [("/no/such/program", 127), ("/dev/null", 126)])
def test_program_that_cannot_run(target, program, status):
    result = target.run([program], check=False)
    assert result.status == status
    assert program in result.stderr


def test_empty_command(target):
    with pytest.raises(PiBoosterError, match="empty"):
        target.run([])


def test_more_input_and_output_than_a_pipe_holds(target):
    text = random.Random(1).randbytes(400_000).hex()
    assert target.run(["cat"], stdin=text.encode()).stdout == text
    assert target.run(["true"], stdin=text.encode()).status == 0
    assert target.run(["cat"]).stdout == ""


def test_jobs_run_at_once(target, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    reader = target.start(["cat", str(tmp_path / "pipe")])
    assert reader.running()
    target.run(f"echo hello >{tmp_path}/pipe")
    assert reader.wait(PATIENCE).stdout == "hello\n"
    assert not reader.running()


def test_timeout_leaves_a_job_to_stop(target):
    job = target.start(["sleep", "1000"])
    with pytest.raises(CommandTimeoutError, match="sleep 1000"):
        job.wait(0.05)
    assert job.stop().status == 128 + signal.SIGTERM


def test_stop_kills_a_stubborn_group(target, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    job = target.start(f"trap '' TERM; sleep 1000 >{tmp_path}/pipe & wait")
    with (tmp_path / "pipe").open() as pipe:
        assert job.stop(grace=0.1).status == 128 + signal.SIGKILL
        assert pipe.read() == ""  # so the child is gone too


def test_background_process_outlives_its_job(target, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    target.run(f"(read -r word <{tmp_path}/pipe; echo unheard; echo $word >{tmp_path}/pipe) &")
    (tmp_path / "pipe").write_text("alive\n")
    assert (tmp_path / "pipe").read_text() == "alive\n"


@pytest.mark.parametrize("size", [0, 1, 700_000])
def test_files(target, tmp_path, size):
    path, data = tmp_path / "new" / "file", random.Random(size).randbytes(size)
    target.put(str(path), b"something longer than one byte", 0o700)
    target.put(str(path), data, 0o700)
    assert path.read_bytes() == target.get(str(path)) == data
    assert path.stat().st_mode & 0o777 == 0o700


def test_file_errors(target, tmp_path):
    with pytest.raises(PiBoosterError, match=r"cannot read .*No such file"):
        target.get(str(tmp_path / "missing"))
    with pytest.raises(PiBoosterError, match=r"cannot write .*Is a directory"):
        target.put(str(tmp_path), b"x")


def test_agent_forgets_ended_jobs(agent):
    assert all(agent.run(["true"]).status == 0 for _ in range(300))


def test_paused_agent_holds_output_back(agent, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    job = agent.start(["cat", str(tmp_path / "pipe")])
    agent.call(Message.PAUSE)
    (tmp_path / "pipe").write_text("kept")
    with pytest.raises(CommandTimeoutError):
        job.wait(0.3)
    agent.call(Message.PING)
    assert job.wait(PATIENCE).stdout == "kept"


def test_agent_refuses_what_no_command_line_can_hold(agent):
    with pytest.raises(PiBoosterError, match="NUL"):
        agent.run(["echo", "a\0b"])
    with pytest.raises(PiBoosterError, match="over 256 KiB"):
        agent.run(["echo", "a" * 300_000])

# SPDX-License-Identifier: GPL-2.0-only
"""Every command copes with standard streams that are closed, full or no longer read."""

import errno
import os
import subprocess
import sys

import pytest

from pibooster import cli

REASONS = {">&-": "it is closed", ">/dev/full": "No space left on device"}


def pibooster(line, unbuffered="", **options):
    options["env"] = os.environ | {"PYTHONUNBUFFERED": unbuffered}
    command = ["sh", "-c", f'exec "$0" -m pibooster {line}', sys.executable]
    done = subprocess.run(command, stderr=subprocess.PIPE, text=True, **options)
    return done.returncode, done.stderr


@pytest.mark.parametrize("redirection", REASONS)
@pytest.mark.parametrize(
    "command", ["status", "doctor --seconds 0", "--version", "watch --help", "stress fork --count 1"]
)
def test_lost_output_is_an_error_that_names_its_cause(command, redirection):
    message = f"pibooster: error: cannot write to standard output: {REASONS[redirection]}\n"
    assert pibooster(f"{command} {redirection}") == (1, message)


def test_unbuffered_output_fails_alike():
    status, message = pibooster("--help >/dev/full", unbuffered="1")
    assert (status, message.count("\n")) == (1, 1)


def test_a_command_that_prints_nothing_needs_no_streams(tmp_path):
    assert pibooster("status --prometheus --output metrics <&- >&- 2>&-", cwd=tmp_path) == (0, "")
    assert (tmp_path / "metrics").read_text().startswith("# HELP")


@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full"])
def test_the_status_survives_a_lost_message(tmp_path, redirection):
    assert pibooster(f"status --output . >printed {redirection}", cwd=tmp_path) == (1, "")
    assert (tmp_path / "printed").read_text() == ""
    assert pibooster(f"nonsense {redirection}") == (2, "")


@pytest.mark.parametrize("command", ["status", "--help"])
def test_a_reader_that_has_gone_is_no_news(command):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer) as pipe:
        assert pibooster(command, stdout=pipe) == (141, "")


@pytest.mark.parametrize(
    ("file", "advice"),
    [("cache/a", "to a folder on a larger disk."), ("runs/a", "/runs/a."), (None, "Free some space.")],
)
def test_a_full_disk_gets_advice_about_that_disk(tmp_path, monkeypatch, capsys, file, advice):
    def fail(_args):
        raise OSError(errno.ENOSPC, "No space left on device", file and str(tmp_path / file))

    monkeypatch.setenv("PIBOOSTER_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("pibooster.host.commands.status.run", fail)
    assert cli.main(["status"]) == 1
    assert capsys.readouterr().err.endswith(f"{advice}\n")

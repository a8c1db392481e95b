# SPDX-License-Identifier: GPL-2.0-only
"""The command line as a whole."""

import subprocess
import sys

import pytest

from pibooster import cli


@pytest.mark.parametrize("command", cli.COMMANDS)
def test_every_command_has_help(command: str, capsys: pytest.CaptureFixture[str]) -> None:
    with pytest.raises(SystemExit, match=r"^0$"):
        cli.main([command, "--help"])
    assert capsys.readouterr().out.startswith(f"usage: pibooster {command}")


@pytest.mark.parametrize("arguments", [[], ["nonsense"], ["build", "--xen-release", "3.0"]])
def test_bad_usage_exits_with_2(arguments: list[str]) -> None:
    with pytest.raises(SystemExit, match=r"^2$"):
        cli.main(arguments)


@pytest.mark.parametrize("command", ["status", "watch", "on", "off", "doctor", "stress"])
def test_host_commands_load_none_of_the_labs_libraries(command: str) -> None:
    script = f"import sys, pibooster.cli as cli; cli.make_parser({command!r}); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    heavy = {"jinja2", "matplotlib", "numpy", "scipy", "tqdm", "pibooster.build", "pibooster.lab"}
    assert heavy.isdisjoint(loaded)

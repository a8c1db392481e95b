# SPDX-License-Identifier: GPL-2.0-only
"""Join this process's standard streams to a command in the lab."""

import os
import select
import signal
import termios
import tty
from collections.abc import Iterator

from pibooster.lab.domain import Domain
from pibooster.target import Command


def _show(stream: int, data: bytes) -> None:
    view = memoryview(data)
    while view:
        select.select([], [stream], [])
        view = view[os.write(stream, view) :]


def _input() -> Iterator[bytes]:
    while select.select([0], [], []) and (data := os.read(0, 1 << 16)):
        yield data


def _size() -> os.terminal_size:
    size = os.get_terminal_size(0)
    return size if size.lines and size.columns else os.terminal_size((80, 24))


def run_piped(domain: Domain, command: Command, timeout: float | None) -> int:
    """Run a command with its output streamed, and with our input unless that is a terminal."""
    job = domain.spawn(command, sink=_show)
    job.feed(() if os.isatty(0) else _input())
    return job.wait(timeout).status


def run_interactive(domain: Domain, argv: list[str]) -> int:
    """Run a command on a terminal that mirrors ours. Keys such as Ctrl-C go to the guest."""
    term = os.environ.get("TERM", "vt100")
    saved = termios.tcgetattr(0)
    try:
        tty.setraw(0, termios.TCSADRAIN)
        job = domain.spawn(["env", f"TERM={term}", *argv], sink=_show, terminal=_size())
        signal.signal(signal.SIGWINCH, lambda *_: job.resize(_size()))
        job.feed(_input())
        return job.wait().status
    finally:
        signal.signal(signal.SIGWINCH, signal.SIG_DFL)
        termios.tcsetattr(0, termios.TCSADRAIN, saved)

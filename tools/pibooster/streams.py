# SPDX-License-Identifier: GPL-2.0-only
"""Standard streams that are closed, full or no longer read."""

import contextlib
import errno
import os
import sys
from collections.abc import Iterator
from typing import Any, TextIO


class OutputError(Exception):
    """Standard output can't be written.

    It is no OSError or PiBoosterError, which argparse would drop and commands would take for their own.
    """

    def __init__(self, cause: OSError) -> None:
        reason = "it is closed" if cause.errno == errno.EBADF else cause.strerror
        super().__init__(f"cannot write to standard output: {reason}")


class _Output:
    """Tells the errors of standard output from those of other files."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        with self._checked():
            return self._stream.write(text)

    def flush(self) -> None:
        with self._checked():
            self._stream.flush()

    @contextlib.contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            _discard(self._stream)
            if isinstance(error, BrokenPipeError):
                raise
            raise OutputError(error) from error


@contextlib.contextmanager
def guarded() -> Iterator[None]:
    """Run a command. If what it prints is lost, raise OutputError, or BrokenPipeError if no one reads it."""
    was_closed = sys.stdout is None
    # The next file opened would take a closed stream's number, and with it that stream's data. Standard
    # output gets a stand-in that refuses writes, so that only a command that prints fails.
    for name, mode, flags in (
        ("stdin", "r", os.O_RDONLY),
        ("stdout", "w", os.O_RDONLY),
        ("stderr", "w", os.O_WRONLY),
    ):
        if getattr(sys, name) is None:
            descriptor = os.open(os.devnull, flags)
            os.set_inheritable(descriptor, True)
            setattr(sys, name, os.fdopen(descriptor, mode, errors="backslashreplace"))
    output = _Output(sys.stdout)
    try:
        with contextlib.redirect_stdout(output):
            yield
    except BaseException as error:
        if isinstance(error, SystemExit) and not error.code:  # after --help
            output.flush()
        with contextlib.suppress(OutputError, BrokenPipeError):  # the first error is the one to report
            output.flush()
        if was_closed and isinstance(error, OSError) and error.errno == errno.EBADF:
            raise OutputError(error) from error  # from a command that writes to the descriptor itself
        raise
    finally:
        complain("", end="")  # argparse leaves behind what it failed to write
    output.flush()


def complain(message: str, end: str = "\n") -> None:
    """Print to standard error if that can be done. The exit status is the same either way."""
    try:
        print(message, end=end, file=sys.stderr, flush=True)
    except OSError:
        _discard(sys.stderr)


def _discard(stream: TextIO) -> None:
    # Python flushes once more as it exits, and would report the error again, with the status 120.
    with open(os.devnull, "wb") as null:
        os.dup2(null.fileno(), stream.fileno())

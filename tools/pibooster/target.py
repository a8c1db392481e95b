# SPDX-License-Identifier: GPL-2.0-only
"""A machine that runs commands and reads counters: this host, or a domain in the lab.

Benchmarks and tests are written against :class:`Target` and don't know which one they have.
"""

from __future__ import annotations

import contextlib
import os
import selectors
import shlex
import signal
import subprocess
import tempfile
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from pibooster.errors import PiBoosterError

#: A string is run by ``/bin/sh``; a sequence is an argument vector and needs no shell.
Command = str | Sequence[str]

DEFAULT_TIMEOUT = 300.0
STOP_GRACE = 30.0
_QUOTED_LINES = 20
_LONGEST_WAIT = 2e6  # epoll takes milliseconds in an int


@dataclass(frozen=True)
class Result:
    """How a command ended. As in a shell, death by signal N is status 128 + N."""

    status: int
    stdout: str
    stderr: str

    def tail(self) -> str:
        """Return the last lines of both streams, for an error message."""
        streams = (self.stdout, self.stderr)
        return "\n".join(line for s in streams for line in s.splitlines()[-_QUOTED_LINES:])


class CommandError(PiBoosterError):
    """A command ended with a status other than 0."""

    def __init__(self, message: str, result: Result) -> None:
        super().__init__(message)
        self.result = result


class CommandTimeoutError(PiBoosterError):
    """A command was still running when its time was up."""


def argv_of(cmd: Command) -> list[str]:
    """Return the argument vector that runs `cmd`."""
    argv = ["/bin/sh", "-c", cmd] if isinstance(cmd, str) else [str(word) for word in cmd]
    if not argv:
        raise PiBoosterError("the command is empty; name a program to run")
    return argv


def describe(cmd: Command) -> str:
    """Return `cmd` as one would type it."""
    return cmd if isinstance(cmd, str) else shlex.join(argv_of(cmd))


class Job(ABC):
    """A running command, in a process group of its own."""

    @abstractmethod
    def running(self) -> bool:
        """Tell whether the command has yet to end."""

    @abstractmethod
    def wait(self, timeout: float | None = None) -> Result:
        """Wait for the end, whatever the status. On a timeout, raise and leave the job running."""

    @abstractmethod
    def signal(self, number: int) -> None:
        """Send a signal to the job's process group, unless the job has ended."""

    @abstractmethod
    def output(self) -> str:
        """Return the standard output so far."""

    def stop(self, grace: float = STOP_GRACE) -> Result:
        """End the job with SIGTERM, or with SIGKILL after `grace` seconds."""
        self.signal(signal.SIGTERM)
        try:
            return self.wait(grace)
        except CommandTimeoutError:
            self.signal(signal.SIGKILL)
            return self.wait(STOP_GRACE)


class Target(ABC):
    """A machine to run commands on. Several jobs may run at once, from several threads."""

    @abstractmethod
    def start(self, cmd: Command, *, stdin: bytes = b"") -> Job:
        """Start a command. One that can't be executed ends with status 126 or 127."""

    @abstractmethod
    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        """Write a file, and create its parent directories."""

    @abstractmethod
    def get(self, path: str) -> bytes:
        """Read a file."""

    @abstractmethod
    def counters(self) -> dict[str, int]:
        """Read every counter that exists here; :mod:`pibooster.host.counters` lists the keys."""

    def run(
        self,
        cmd: Command,
        *,
        timeout: float | None = DEFAULT_TIMEOUT,
        check: bool = True,
        stdin: bytes = b"",
    ) -> Result:
        """Run a command to its end. It is killed if it is late or the caller is interrupted."""
        job = self.start(cmd, stdin=stdin)
        try:
            result = job.wait(timeout)
        except BaseException:
            with contextlib.suppress(PiBoosterError):
                job.signal(signal.SIGKILL)
            raise
        if check and result.status != 0:
            message = f"`{describe(cmd)}` ended with status {result.status}\n{result.tail()}"
            raise CommandError(message.rstrip(), result)
        return result


class _LocalJob(Job):
    """Its streams are files, so a job that nobody waits for never blocks on a full pipe."""

    def __init__(self, cmd: Command, stdin: bytes) -> None:
        self._cmd = cmd
        self._result: Result | None = None
        self._files = contextlib.ExitStack()
        source, self._stdout, self._stderr = (
            self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            for _ in range(3)
        )
        source.write(stdin)
        source.seek(0)
        argv = argv_of(cmd)
        try:
            self._process = subprocess.Popen(
                argv, stdin=source, stdout=self._stdout, stderr=self._stderr, start_new_session=True
            )
        except OSError as error:
            status = 127 if isinstance(error, FileNotFoundError) else 126
            self._result = Result(status, "", f"{argv[0]}: {error.strerror}\n")
            self._files.close()

    @staticmethod
    def _text(fd: int) -> str:
        return os.pread(fd, os.fstat(fd).st_size, 0).decode(errors="replace")

    def running(self) -> bool:
        return self._result is None and self._process.poll() is None

    def _ends_within(self, seconds: float) -> bool:
        """Popen.wait() polls when it has a timeout, which would add up to 50 ms to a timed command."""
        if self.running():
            with selectors.DefaultSelector() as selector, open(os.pidfd_open(self._process.pid)) as process:
                selector.register(process, selectors.EVENT_READ)
                selector.select(min(seconds, _LONGEST_WAIT))
        return not self.running()

    def wait(self, timeout: float | None = None) -> Result:
        if self._result is None:
            if timeout is not None and not self._ends_within(timeout):
                raise CommandTimeoutError(f"`{describe(self._cmd)}` did not end within {timeout:g} s")
            code = self._process.wait()
            status = code if code >= 0 else 128 - code
            self._result = Result(status, self.output(), self._text(self._stderr.fileno()))
            self._files.close()
        return self._result

    def signal(self, number: int) -> None:
        if self.running():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, number)

    def output(self) -> str:
        return self._result.stdout if self._result else self._text(self._stdout.fileno())


class LocalTarget(Target):
    """The machine that this program runs on."""

    def start(self, cmd: Command, *, stdin: bytes = b"") -> Job:
        return _LocalJob(cmd, stdin)

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        file = Path(path)
        try:
            file.parent.mkdir(parents=True, exist_ok=True)
            with open(os.open(file, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as stream:
                stream.write(data)
        except OSError as error:
            raise PiBoosterError(f"cannot write {path}: {error.strerror}") from error

    def get(self, path: str) -> bytes:
        try:
            return Path(path).read_bytes()
        except OSError as error:
            raise PiBoosterError(f"cannot read {path}: {error.strerror}") from error

    def counters(self) -> dict[str, int]:
        from pibooster.host.counters import snapshot

        return snapshot()

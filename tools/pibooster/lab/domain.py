# SPDX-License-Identifier: GPL-2.0-only
"""A lab domain as a target: commands, files and counters through its agent."""

from __future__ import annotations

import contextlib
import json
import os
import struct
import threading
from abc import abstractmethod
from collections.abc import Callable, Iterable

from pibooster.errors import PiBoosterError
from pibooster.lab.channel import MAX_PAYLOAD, Channel, HangError, Message, Request, Sink
from pibooster.lab.errors import LabCrashError
from pibooster.lab.initramfs import GUEST_LAB_DIR
from pibooster.target import Command, CommandTimeoutError, Job, Result, Target, argv_of, describe

_CHUNK = MAX_PAYLOAD // 2  # leaves room for a path


def _window(size: os.terminal_size | None) -> bytes:
    return struct.pack("<4H", size.lines, size.columns, 0, 0) if size else bytes(8)


class LabJob(Job):
    """A command in a lab domain."""

    def __init__(self, domain: Domain, cmd: Command, request: Request) -> None:
        self._domain = domain
        self._cmd = cmd
        self._request = request
        self._id = struct.pack("<I", request.id)
        self._lines_read = 0

    def running(self) -> bool:
        return not self._domain.wait_until(lambda: self._request.status is not None, 0)

    def wait(self, timeout: float | None = None) -> Result:
        request = self._request
        self._domain.wait_until(lambda: request.status is not None or bool(request.sink_error), timeout)
        if request.sink_error:
            raise request.sink_error
        if request.status is None:
            raise CommandTimeoutError(
                f"`{describe(self._cmd)}` did not end within {timeout:g} s\n{self._domain.console_tail()}"
            )
        return Result(request.status, self.output(), request.stderr.decode(errors="replace"))

    def signal(self, number: int) -> None:
        self._domain.channel.send(Message.SIGNAL, self._id + struct.pack("<I", number))

    def output(self) -> str:
        return self._request.stdout.decode(errors="replace")

    def resize(self, size: os.terminal_size) -> None:
        """Change the size of the job's terminal."""
        self._domain.channel.send(Message.RESIZE, self._id + _window(size))

    def write(self, data: bytes) -> None:
        """Write to the standard input, and wait until the job has room for it all."""
        for start in range(0, len(data), _CHUNK):
            if error := self._domain.call(Message.INPUT, self._id + data[start : start + _CHUNK]).status:
                raise OSError(error, os.strerror(error))

    def close_input(self) -> None:
        """Let the job read the end of its standard input."""
        self._domain.channel.send(Message.INPUT, self._id)

    def feed(self, pieces: Iterable[bytes]) -> None:
        """Write to the standard input in the background, and then close it."""

        def pump() -> None:
            # A job needn't read its input, and whoever waits for it hears of a crash.
            with contextlib.suppress(OSError, PiBoosterError):
                for piece in pieces:
                    self.write(piece)
            self.close_input()

        threading.Thread(target=pump, daemon=True).start()

    def read_line(self, timeout: float | None = None) -> str:
        """Wait for the next line of standard output."""
        request, start = self._request, self._lines_read
        self._domain.wait_until(
            lambda: request.stdout.find(b"\n", start) >= 0 or request.status is not None, timeout
        )
        if (end := request.stdout.find(b"\n", start)) < 0:
            result = self.wait(0)
            raise PiBoosterError(
                f"`{describe(self._cmd)}` ended with status {result.status}\n{result.tail()}"
            )
        self._lines_read = end + 1
        return request.stdout[start:end].decode(errors="replace")


class Domain(Target):
    """What Dom0 and a DomU have in common. Any call raises `LabCrashError` once the domain is dead."""

    name: str

    def __init__(self) -> None:
        self.channel = Channel(self.check_alive)
        self._counter_job: LabJob | None = None
        self._counter_lock = threading.Lock()

    @property
    @abstractmethod
    def domids(self) -> list[int]:
        """Every number that the domain has had on this machine. Each restore gives it a new one."""

    @abstractmethod
    def check_alive(self) -> None:
        """Raise if the domain is known to have crashed or ended."""

    @abstractmethod
    def console_tail(self) -> str:
        """Return the console's last lines and the path of its log."""

    @abstractmethod
    def _outside_counters(self) -> dict[str, int]:
        """Return the counters that the domain can't read itself."""

    @property
    def domid(self) -> int:
        """The domain's number in Xen."""
        return self.domids[-1]

    def crash(self, what: str) -> LabCrashError:
        """Return the error that says `what` became of this domain."""
        return LabCrashError(f"{self.name} {what}\n{self.console_tail()}")

    def wait_until(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Wait for a condition on what the agent has sent. Return False on a timeout."""
        try:
            return self.channel.wait(condition, timeout)
        except HangError as error:
            raise self.crash(f"hangs: it {error}") from None

    def call(self, kind: Message, payload: bytes = b"") -> Request:
        """Send a request and wait for its answer."""
        request = self.channel.send(kind, payload)
        self.wait_until(lambda: request.status is not None, None)
        return request

    def spawn(
        self, cmd: Command, *, sink: Sink | None = None, terminal: os.terminal_size | None = None
    ) -> LabJob:
        """Start a command with its input open. Output goes to `sink`, if given, and is then not kept."""
        words = [os.fsencode(word) for word in argv_of(cmd)]
        if any(b"\0" in word for word in words):
            raise PiBoosterError("a command can't contain a NUL byte; pass the data as a file")
        payload = _window(terminal) + b"".join(word + b"\0" for word in words)
        return LabJob(self, cmd, self.channel.send(Message.START, payload, sink))

    def start(self, cmd: Command, *, stdin: bytes = b"") -> LabJob:
        job = self.spawn(cmd)
        if stdin:
            job.feed([stdin])
        else:
            job.close_input()
        return job

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        for start in range(0, max(len(data), 1), _CHUNK):
            head = struct.pack("<II", mode, start > 0) + os.fsencode(path) + b"\0"
            if error := self.call(Message.PUT, head + data[start : start + _CHUNK]).status:
                raise PiBoosterError(f"cannot write {path} in {self.name}: {os.strerror(error)}")

    def get(self, path: str) -> bytes:
        request = self.call(Message.GET, os.fsencode(path))
        if request.status:
            raise PiBoosterError(f"cannot read {path} in {self.name}: {os.strerror(request.status)}")
        return bytes(request.stdout)

    def own_counters(self) -> dict[str, int]:
        """Return the counters that the domain reads itself. Only the first call starts a process."""
        with self._counter_lock:
            if self._counter_job is None or not self._counter_job.running():
                self._counter_job = self.spawn(["python3", f"{GUEST_LAB_DIR}/serve_counters.py"])
            with contextlib.suppress(OSError):  # it has ended, and read_line() says why
                self._counter_job.write(b"\n")
            counters: dict[str, int] = json.loads(self._counter_job.read_line())
            return counters

    def counters(self) -> dict[str, int]:
        """Add the trace's ``qemu.flushes`` and ``qemu.waits``, and ``qemu.total.*``, to a host's counters."""
        return self.own_counters() | self._outside_counters()

    def kernel_log(self) -> str:
        """Return Linux's whole log. The console shows only its warnings and worse."""
        return self.run(["dmesg"]).stdout

    def name_device(self, device: str) -> None:
        """Wait for a device that has just arrived, and give it its fixed name."""
        self.run([f"{GUEST_LAB_DIR}/name-device.sh", device])

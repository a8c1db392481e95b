# SPDX-License-Identifier: GPL-2.0-only
"""The host's end of the link to a domain's agent. guest/agent.c describes the messages."""

from __future__ import annotations

import contextlib
import enum
import itertools
import queue
import struct
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from pibooster.errors import PiBoosterError

MAX_PAYLOAD = 256 << 10
#: A wait pings an agent that has been silent this long, and gives up after as long again.
SILENCE_SECONDS = 60.0

_HEADER = struct.Struct("<III")
_WATCH_SECONDS = 0.5


class Message(enum.IntEnum):
    PING = 0
    PAUSE = enum.auto()
    START = enum.auto()
    INPUT = enum.auto()
    SIGNAL = enum.auto()
    RESIZE = enum.auto()
    PUT = enum.auto()
    GET = enum.auto()
    READY = enum.auto()
    STDOUT = enum.auto()
    STDERR = enum.auto()
    DONE = enum.auto()


#: Takes a piece of output as it comes: the stream (1 or 2) and the bytes. It may block.
Sink = Callable[[int, bytes], None]


@dataclass
class Request:
    """A message that was sent, and what has come back for it."""

    id: int
    sink: Sink | None = None
    stdout: bytearray = field(default_factory=bytearray)
    stderr: bytearray = field(default_factory=bytearray)
    status: int | None = None
    sink_error: OSError | None = None


class HangError(Exception):
    """The agent doesn't answer."""


class Channel:
    """Runs many requests at once over one byte stream, which may be replaced while paused.

    `watch` is called now and then by whoever waits, and raises if the domain is known to be dead.
    """

    def __init__(self, watch: Callable[[], None]) -> None:
        self._watch = watch
        self._changed = threading.Condition()
        self._ids = itertools.count(1)
        self._pending: dict[int, Request] = {}
        self._outbox: queue.SimpleQueue[bytes | None] = queue.SimpleQueue()
        self._received = bytearray()
        self._ready = False
        self._delivering = False
        self._heard = time.monotonic()
        self._pinged: float | None = None

    def connect(self, write: Callable[[bytes], None]) -> None:
        """Send through `write` from now on. It runs in a thread, so a hung guest blocks no caller."""

        def pump(outbox: queue.SimpleQueue[bytes | None]) -> None:
            # A broken stream is for `watch` to report.
            with contextlib.suppress(OSError, PiBoosterError):
                while (message := outbox.get()) is not None:
                    write(message)

        threading.Thread(target=pump, args=(self._outbox,), daemon=True).start()

    def disconnect(self) -> None:
        """Stop sending. Later requests wait for the next `connect`."""
        with self._changed:
            self._outbox.put(None)
            self._outbox = queue.SimpleQueue()
            self._ready = False
            self._changed.notify_all()

    def wait_ready(self, timeout: float) -> bool:
        """Wait for the agent's greeting."""
        return self.wait(lambda: self._ready, timeout)

    def send(self, kind: Message, payload: bytes = b"", sink: Sink | None = None) -> Request:
        """Queue a request."""
        if len(payload) > MAX_PAYLOAD:
            raise PiBoosterError(f"the command is over {MAX_PAYLOAD >> 10} KiB; pass the data as a file")
        with self._changed:
            request = Request(next(self._ids), sink)
            self._pending[request.id] = request
            self._outbox.put(_HEADER.pack(kind, request.id, len(payload)) + payload)
        return request

    def listen(self, read: Callable[[int], bytes]) -> threading.Thread:
        """Receive in the background whatever `read` returns, until the stream ends."""

        def pump() -> None:
            with contextlib.suppress(OSError):
                while data := read(1 << 20):
                    self.receive(data)

        thread = threading.Thread(target=pump, daemon=True)
        thread.start()
        return thread

    def receive(self, data: bytes) -> None:
        """Take bytes from the agent. Only one thread calls this."""
        self._received += data
        while len(self._received) >= _HEADER.size:
            kind, request_id, size = _HEADER.unpack_from(self._received)
            end = _HEADER.size + size
            if len(self._received) < end:
                break
            payload = bytes(self._received[_HEADER.size : end])
            del self._received[:end]
            self._dispatch(kind, self._pending.get(request_id), payload)

    def _dispatch(self, kind: int, request: Request | None, payload: bytes) -> None:
        if request and request.sink and kind != Message.DONE:
            self._delivering = True
            try:
                request.sink(1 if kind == Message.STDOUT else 2, payload)
            except OSError as error:
                request.sink_error = error
            payload = b""
        with self._changed:
            self._heard, self._pinged, self._delivering = time.monotonic(), None, False
            if kind == Message.READY:
                self._ready = True
            elif request and kind == Message.DONE:
                request.status = int.from_bytes(payload, "little")
                del self._pending[request.id]
            elif request:
                (request.stdout if kind == Message.STDOUT else request.stderr).extend(payload)
            self._changed.notify_all()

    def wait(self, condition: Callable[[], bool], timeout: float | None) -> bool:
        """Wait until `condition` holds. Return False on a timeout; raise if the domain is dead."""
        start = time.monotonic()
        deadline = float("inf") if timeout is None else start + timeout
        while True:
            with self._changed:
                left = deadline - time.monotonic()
                if self._changed.wait_for(condition, max(0, min(left, _WATCH_SECONDS))):
                    return True
            self._watch()
            self._check_silence(start)
            if time.monotonic() >= deadline:
                return False

    def _check_silence(self, since: float) -> None:
        now = time.monotonic()
        with self._changed:
            if not self._ready or self._delivering:
                self._pinged = None
            elif self._pinged is None:
                if now - max(self._heard, since) > SILENCE_SECONDS:
                    self._pinged = now
                    self.send(Message.PING)
            elif now - self._pinged > SILENCE_SECONDS:
                raise HangError(f"has not answered for {now - self._heard:.0f} s")

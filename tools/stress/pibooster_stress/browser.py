# SPDX-License-Identifier: GPL-2.0-only
"""One Firefox, from its start to its exit."""

import contextlib
import json
import math
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pibooster.errors import PiBoosterError
from pibooster_stress.bidi import BidiError, Connection, DisconnectedError
from pibooster_stress.run import KILL_SECONDS, StressRun
from pibooster_stress.throttle import Throttle

_LOOK_SECONDS = 0.1
_LOG_LINES = 8
_GRACE_SECONDS = 2.0


class Browser:
    """A started Firefox. close() kills whatever is left of it."""

    def __init__(
        self,
        run: StressRun,
        command: Sequence[str],
        environment: Mapping[str, str],
        profile: Path,
        timeout: float,
    ) -> None:
        self._run = run
        self._timeout = timeout
        self._looks = Throttle(_LOOK_SECONDS)
        self._connection: Connection | None = None
        self._log = profile.parent / "firefox.log"
        self._port_file = profile / "WebDriverBiDiServer.json"
        self._port_file.unlink(missing_ok=True)
        with self._log.open("wb") as log:
            try:
                self._process = subprocess.Popen(
                    (*command, "--no-remote", "--profile", profile, "--remote-debugging-port", "0"),
                    env=environment,
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    start_new_session=True,  # Ctrl-C is ours to handle
                )
            except OSError as error:
                raise PiBoosterError(
                    f"cannot run {command[0]}: {error.strerror}; name Firefox with --firefox"
                ) from error

    def connect(self) -> str:
        """Wait until the browser takes commands, and return its version."""
        for _ in self._polls("start"):
            if port := self._port():
                break
            self.pause(max(_LOOK_SECONDS, self._looks.remaining()))
        with self._explained():
            self._connection = Connection(port, self._timeout, self._await_reply)
        return str(self._call("session.new", capabilities={})["capabilities"]["browserVersion"])

    def open_tab(self, url: str) -> str:
        """Load a page in a new tab, and return the tab's id."""
        tab: str = self._call("browsingContext.create", type="tab")["context"]
        self._call("browsingContext.navigate", context=tab, url=url, wait="complete")
        return tab

    def close_tab(self, tab: str) -> None:
        self._call("browsingContext.close", context=tab)

    def pause(self, seconds: float) -> None:
        """Let the browser run."""
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._poll(left)
            if self._process.poll() is not None:
                raise self._failure()

    def quit(self) -> None:
        """Quit as the menu does, and wait for the exit."""
        assert self._connection
        # The connection may go before the answer comes; the exit status tells how it went.
        with self._explained(), contextlib.suppress(DisconnectedError):
            self._connection.call("browser.close")
        for _ in self._polls("quit"):
            if self._process.poll() is not None:
                break
            self._poll()
        if self._process.returncode:
            raise self._failure()
        end = time.monotonic() + _GRACE_SECONDS
        while self._run.census.members and time.monotonic() < end:
            self._poll()

    def close(self) -> None:
        self._run.census.kill(KILL_SECONDS)
        self._process.poll()
        if self._connection:
            self._connection.close()

    def _port(self) -> int:
        try:
            return int(json.loads(self._port_file.read_text())["ws_port"])
        except (FileNotFoundError, ValueError):  # not written yet, or only in part
            return 0

    def _call(self, method: str, **parameters: object) -> dict[str, Any]:
        assert self._connection
        with self._explained():
            return self._connection.call(method, **parameters)

    def _await_reply(self, descriptor: int) -> None:
        for _ in self._polls("answer"):
            if self._poll(descriptor=descriptor):
                return
            if self._process.poll() is not None:
                raise DisconnectedError("it has exited")

    def _poll(self, seconds: float = math.inf, descriptor: int | None = None) -> bool:
        """Wait a moment, and take the measurements."""
        run = self._run
        readable = run.wait(min(seconds, self._looks.remaining()), descriptor)
        if self._looks.due():
            with self._looks.turn():
                run.census.reap(spare=self._process.pid)
                run.census.update()
        if run.memory.due():
            run.memory.sample(run.census.members)
        return readable

    def _polls(self, goal: str) -> Iterator[None]:
        """Yield until the timeout, and then fail."""
        deadline = time.monotonic() + self._timeout
        while time.monotonic() < deadline:
            yield
        raise PiBoosterError(
            f"Firefox did not {goal} within {self._timeout:g} s; on a slow machine raise --timeout"
            + self._log_tail()
        )

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except BidiError as error:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(_GRACE_SECONDS)  # a crash closes the connection first
            raise self._failure(str(error)) from error

    def _failure(self, detail: str = "") -> PiBoosterError:
        status = self._process.poll()
        if status is None:
            what = f"failed ({detail})"
        elif status < 0:
            what = f"was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            what = f"exited with status {status}"
        return PiBoosterError(
            f"Firefox {what}; if memory ran out, lower --open-tabs; "
            "if its sandbox can't start on this kernel, pass --no-sandbox" + self._log_tail()
        )

    def _log_tail(self) -> str:
        lines = self._log.read_text(errors="replace").splitlines()[-_LOG_LINES:]
        return "".join(f"\n  firefox: {line}" for line in lines)

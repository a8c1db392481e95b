# SPDX-License-Identifier: GPL-2.0-only
"""The QEMU process, which never outlives this one, and its monitor."""

import contextlib
import json
import os
import socket
import subprocess
import threading
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from pibooster.errors import PiBoosterError
from pibooster.lab.config import LabConfig
from pibooster.lab.emulator import emulator
from pibooster.lab.hosttools import host_tool
from pibooster.lab.machine import qemu_arguments

_MONITOR_SECONDS = 120


class Qemu:
    """One machine, with its files in `directory`."""

    def __init__(self, config: LabConfig, directory: Path) -> None:
        installed = emulator()
        self.version = installed.version
        self._guard = [host_tool("setpriv"), "--pdeathsig", "KILL"]
        self._directory = directory
        self.log = directory / "qemu.log"
        self.agent, agent_end = socket.socketpair()
        self._monitor, monitor_end = socket.socketpair()
        self._monitor.settimeout(_MONITOR_SECONDS)
        self._replies = self._monitor.makefile("rb")
        self._monitor_lock = threading.RLock()
        self._greeted = False
        self._ends = (agent_end, monitor_end)
        self._process: Future[subprocess.Popen[bytes]] = Future()
        self._parent = threading.Thread(target=self._run, daemon=True)
        self.argv = [
            str(installed.program),
            *qemu_arguments(config, agent_fd=agent_end.fileno(), monitor_fd=monitor_end.fileno()),
        ]

    def start(self) -> None:
        """Start the machine."""
        self._parent.start()
        self._process.result()

    def _run(self) -> None:
        # The kernel kills QEMU when the *thread* that started it ends, so that thread is this one.
        try:
            with self.log.open("wb") as log, self._ends[0], self._ends[1]:
                process = subprocess.Popen(
                    [*self._guard, *self.argv],
                    cwd=self._directory,
                    env=os.environ | {"TMPDIR": str(self._directory)},
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    pass_fds=[end.fileno() for end in self._ends],
                    start_new_session=True,
                )
        except (OSError, ValueError) as error:
            self._process.set_exception(PiBoosterError(f"cannot start QEMU: {error}"))
        else:
            self._process.set_result(process)
            process.wait()

    @property
    def pid(self) -> int:
        """QEMU's process id."""
        return self._process.result().pid

    @property
    def status(self) -> int | None:
        """QEMU's exit status, negative for a signal, or None while it runs."""
        return self._process.result().returncode

    def execute(self, command: str, **arguments: Any) -> Any:
        """Run a QMP command. Raise `OSError` if QEMU doesn't answer."""
        with self._monitor_lock:
            if not self._greeted:
                self._greeted = True
                self.execute("qmp_capabilities")
            self._monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            for line in self._replies:
                reply = json.loads(line)
                if "error" in reply:
                    raise PiBoosterError(f"QEMU refused {command}: {reply['error']['desc']}")
                if "return" in reply:
                    return reply["return"]
            raise ConnectionResetError("QEMU closed its monitor")

    def stop(self) -> None:
        """Pull the plug. No disk of the machine's outlives it, so nothing needs flushing."""
        if self._parent.ident is not None:
            if self._process.exception() is None:
                self._process.result().kill()
            self._parent.join()
        with contextlib.suppress(OSError):
            self.agent.shutdown(socket.SHUT_RDWR)
        for end in (self._replies, self._monitor, self.agent, *self._ends):
            end.close()

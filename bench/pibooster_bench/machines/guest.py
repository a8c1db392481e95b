# SPDX-License-Identifier: GPL-2.0-only
"""A real DomU as a target, reached from Dom0 through a command such as ssh."""

from __future__ import annotations

import contextlib
import json
import secrets
import shlex
import signal
import subprocess
from collections.abc import Sequence

from pibooster.errors import PiBoosterError
from pibooster.target import Command, Job, LocalTarget, Result, Target, argv_of

# Signals don't cross ssh, so a job leaves the id of its process group where `signal` finds it.
_JOB = """
file=${{XDG_RUNTIME_DIR:-$HOME}}/.pibooster-job-{token}
setsid -w sh -c 'echo $$ >"$0" && exec "$@"' "$file" {command}
status=$?
rm -f "$file"
exit $status
"""
_SIGNAL = 'kill -{number} -"$(cat "${{XDG_RUNTIME_DIR:-$HOME}}/.pibooster-job-{token}")"'
_COUNTERS = """
import json, sys
from pibooster.host.counters import snapshot
for _ in sys.stdin:
    print(json.dumps(snapshot()), flush=True)
"""


class _GuestJob(Job):
    def __init__(self, guest: GuestTarget, cmd: Command, stdin: bytes) -> None:
        self._guest = guest
        self._token = secrets.token_hex(8)
        script = _JOB.format(token=self._token, command=shlex.join(argv_of(cmd)))
        self._link = LocalTarget().start(guest.wrap(script), stdin=stdin)

    def running(self) -> bool:
        return self._link.running()

    def wait(self, timeout: float | None = None) -> Result:
        return self._link.wait(timeout)

    def output(self) -> str:
        return self._link.output()

    def signal(self, number: int) -> None:
        if self.running():
            script = _SIGNAL.format(number=int(number), token=self._token)
            LocalTarget().run(self._guest.wrap(script), check=False)
            if number == signal.SIGKILL:
                self._link.signal(number)


class GuestTarget(Target):
    """`shell` takes one more argument, a script for the guest's shell, as ssh does. Close it after use."""

    def __init__(self, shell: Sequence[str]) -> None:
        self._shell = shell
        self._reader: subprocess.Popen[bytes] | None = None

    def wrap(self, script: str) -> list[str]:
        return [*self._shell, script]

    def start(self, cmd: Command, *, stdin: bytes = b"") -> Job:
        return _GuestJob(self, cmd, stdin)

    def put(self, path: str, data: bytes, mode: int = 0o644) -> None:
        # As with open(), the mode is for a new file only.
        script = 'mkdir -p "${0%/*}/" && { [ -e "$0" ] || install -m "$1" /dev/null "$0"; } && cat >"$0"'
        self._transfer(f"write {path}", ["sh", "-c", script, path, f"{mode:o}"], data)

    def get(self, path: str) -> bytes:
        return self._transfer(f"read {path}", ["cat", "--", path], b"")

    def _transfer(self, what: str, argv: Sequence[str], data: bytes) -> bytes:
        done = subprocess.run(self.wrap(shlex.join(argv)), input=data, capture_output=True, check=False)
        if done.returncode != 0:
            raise PiBoosterError(
                f"cannot {what} in the guest: {done.stderr.decode(errors='replace').strip()}"
            )
        return done.stdout

    def counters(self) -> dict[str, int]:
        # One process answers every reading: a login for each would cause flushes of its own.
        if self._reader is None:
            argv = self.wrap(shlex.join(["python3", "-c", _COUNTERS]))
            self._reader = subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)
        assert self._reader.stdin and self._reader.stdout
        try:
            self._reader.stdin.write(b"\n")
            counters: dict[str, int] = json.loads(self._reader.stdout.readline())
        except (OSError, ValueError) as error:
            self.close()
            raise PiBoosterError(
                "cannot read the guest's counters; install PiBooster's tools in it"
            ) from error
        return counters

    def close(self) -> None:
        reader, self._reader = self._reader, None
        if reader is not None:
            with contextlib.suppress(OSError), reader:
                reader.terminate()

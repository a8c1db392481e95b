# SPDX-License-Identifier: GPL-2.0-only
"""Long external steps: progress, logs, and failures that name their remedy."""

import re
import shlex
import subprocess
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TextIO

from pibooster.console import note, progress
from pibooster.errors import PiBoosterError
from pibooster.resources import more_space, require_space, require_tools

Argv = Sequence[str | Path]

_TAIL_LINES = 20
_DISK_FULL = re.compile("No space left on device|Disk quota exceeded")
_DIAGNOSTIC = re.compile(r"\berror\b:|undefined reference|^E: ", re.IGNORECASE)
_MISSING = re.compile(r"([\w.+-]+): (?:command )?not found|fatal error: (\S+\.h): No such file")
#: The Debian package of each program and header that Xen's and Linux's makefiles can find missing.
_PACKAGES = {
    "bc": "bc",
    "bison": "bison",
    "cpio": "cpio",
    "flex": "flex",
    "gelf.h": "libelf-dev",
    "libelf.h": "libelf-dev",
    "lz4": "lz4",
    "openssl/bio.h": "libssl-dev",
    "openssl/opensslv.h": "libssl-dev",
    "pahole": "dwarves",
    "zstd": "zstd",
}


class StepError(PiBoosterError):
    """A command failed, for a reason other than a full disk."""

    def __init__(self, message: str, output: str) -> None:
        super().__init__(message)
        self.output = output


def _failure(title: str, output: str, remedy: str, cwd: Path | None) -> PiBoosterError:
    if _DISK_FULL.search(output):
        return PiBoosterError(f"{title} failed: the disk is full. {more_space(cwd)} Finished work is kept.")
    lines = output.splitlines()
    # A parallel make runs on after an error, so the cause may be far above the end.
    causes = [line for line in lines[:-_TAIL_LINES] if _DIAGNOSTIC.search(line)][:5]
    shown = "".join(f"    {line}\n" for line in [*causes, *lines[-_TAIL_LINES:]])
    names = {program or header for program, header in _MISSING.findall(output)}
    if packages := sorted({_PACKAGES[name] for name in names & _PACKAGES.keys()}):
        remedy = f"A package is missing. Run: sudo apt-get install {' '.join(packages)}\n{remedy}"
    return StepError(f"{title} failed:\n{shown}{remedy}".rstrip(), output)


def capture(argv: Argv, *, cwd: Path | None = None, env: Mapping[str, str] | None = None) -> str:
    """Run a short command and return its output."""
    require_tools({str(argv[0]): str(argv[0])})
    done = subprocess.run(
        argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace"
    )
    if done.returncode:
        raise _failure(f"`{shlex.join(map(str, argv))}`", done.stdout + done.stderr, "", cwd)
    return done.stdout


def run_step(
    title: str,
    argv: Argv,
    *,
    log: Path,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
) -> None:
    """Run a long command with its output in `log`, showing progress. `env` is its whole environment."""
    require_tools({str(argv[0]): str(argv[0])})
    log.parent.mkdir(parents=True, exist_ok=True)
    note(title)
    with log.open("wb") as sink:
        process = subprocess.Popen(argv, cwd=cwd, env=env, stdin=subprocess.DEVNULL, stdout=sink, stderr=sink)
    try:
        with log.open(errors="replace") as source, progress(_latest(source)):
            process.wait()
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait()
    if process.returncode:
        require_space(log, 0.01)  # On a full disk, the complaint can't reach the log.
        raise _failure(title, log.read_text(errors="replace"), f"The whole log is {log}", cwd or log)


def _latest(source: TextIO) -> Callable[[], str]:
    """Follows a growing log: how many lines it has, and the last."""
    count, last = 0, ""

    def state() -> str:
        nonlocal count, last
        if lines := source.read().strip().splitlines():
            count, last = count + len(lines), " ".join(lines[-1].split())[:100]
        return f"{count} lines: {last}"

    return state

# SPDX-License-Identifier: GPL-2.0-only
"""Long external steps: progress, logs, locks, and failures that name their remedy."""

import contextlib
import fcntl
import re
import shlex
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from tqdm import tqdm

from pibooster.errors import PiBoosterError

Argv = Sequence[str | Path]

_HEARTBEAT_SECONDS = 30
_TAIL_LINES = 20
_MORE_SPACE = "Free some space, or set PIBOOSTER_CACHE to a folder on a larger disk."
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


def note(message: str) -> None:
    print(f"==> {message}", file=sys.stderr, flush=True)


def warn(message: str) -> None:
    print(f"pibooster: warning: {message}", file=sys.stderr, flush=True)


def require_tools(packages: Mapping[str, str]) -> None:
    """Fail unless each program is on PATH. `packages` maps programs to their Debian packages."""
    if missing := [program for program in packages if not shutil.which(program)]:
        wanted = " ".join(sorted({packages[program] for program in missing}))
        raise PiBoosterError(f"not installed: {', '.join(missing)}. Run: sudo apt-get install {wanted}")


def require_space(path: Path, gib: float) -> None:
    """Fail unless the disk that holds, or will hold, `path` has `gib` GiB free."""
    path = path.absolute()
    existing = next(folder for folder in (path, *path.parents) if folder.exists())
    free = shutil.disk_usage(existing).free / 2**30
    if free < gib:
        raise PiBoosterError(f"{path} needs {gib:g} GiB, and its disk has {free:.1f} GiB free. {_MORE_SPACE}")


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold the lock file `path`, waiting for whoever has it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            note(f"Waiting for another pibooster, which holds {path}")
            fcntl.flock(file, fcntl.LOCK_EX)
        yield


def _failure(title: str, output: str, remedy: str) -> PiBoosterError:
    if _DISK_FULL.search(output):
        return PiBoosterError(f"{title} failed: the disk is full. {_MORE_SPACE} Finished work is kept.")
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
        raise _failure(f"`{shlex.join(map(str, argv))}`", done.stdout + done.stderr, "")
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
        _follow(process, log)
    finally:
        if process.poll() is None:
            process.terminate()
            process.wait()
    if process.returncode:
        require_space(log, 0.01)  # On a full disk, the complaint can't reach the log.
        raise _failure(title, log.read_text(errors="replace"), f"The whole log is {log}")


def _follow(process: subprocess.Popen[bytes], log: Path) -> None:
    """Show the log's last line until the process ends: live on a terminal, otherwise now and then."""
    terminal = sys.stderr.isatty()
    started = time.monotonic()
    count, last = 0, ""
    layout = "    {elapsed}, {n} lines: {desc}"
    with (
        log.open(errors="replace") as source,
        tqdm(bar_format=layout, leave=False, dynamic_ncols=True, disable=not terminal) as bar,
    ):
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(0.5 if terminal else _HEARTBEAT_SECONDS)
                return
            if lines := source.read().strip().splitlines():
                count, last = count + len(lines), " ".join(lines[-1].split())[:100]
            if terminal:
                bar.n = count
                bar.set_description_str(last)
            else:
                elapsed = tqdm.format_interval(time.monotonic() - started)
                print(layout.format(elapsed=elapsed, n=count, desc=last), file=sys.stderr, flush=True)

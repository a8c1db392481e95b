# SPDX-License-Identifier: GPL-2.0-only
"""C programs for the guests, compiled on the host because that is many times faster."""

import hashlib
import os
import subprocess
import tempfile
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.lab.hosttools import host_tool
from pibooster.paths import cache_dir


def guest_program(source: Path | str, *cflags: str) -> Path:
    """Compile one C file, and return the cached program.

    Pass ``-static`` unless dynamic linking is the point: the guest's C library may be older than
    the host's. Headers beside the source count as part of it.
    """
    source = Path(source)
    compiler = host_tool("gcc")
    key = hashlib.sha256(repr((os.stat(compiler).st_mtime_ns, cflags)).encode())
    for file in (source, *sorted(source.parent.glob("*.h"))):
        key.update(file.read_bytes())
    program = cache_dir() / "programs" / key.hexdigest()[:16] / source.stem
    if not program.exists():
        program.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=program.parent) as work:
            output = Path(work, program.name)
            argv = [compiler, "-O2", "-Wall", "-o", str(output), str(source), *cflags]
            result = subprocess.run(argv, capture_output=True, text=True, check=False)
            if result.returncode != 0:
                raise PiBoosterError(f"cannot compile {source}:\n{result.stderr.rstrip()}")
            output.rename(program)
    return program

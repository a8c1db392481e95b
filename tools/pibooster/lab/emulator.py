# SPDX-License-Identifier: GPL-2.0-only
"""The lab's own QEMU: Debian 13's backport, unpacked into the cache with every library it uses.

The releases' own won't do. Debian 12's runs stale code when one CPU patches what another executes,
and the AMD-Vi of both lets all DMA through.
"""

import re
from dataclasses import dataclass
from pathlib import Path

from pibooster.build import files, steps
from pibooster.build.apt import Apt
from pibooster.errors import PiBoosterError
from pibooster.lab.errors import LabEnvironmentError
from pibooster.paths import cache_dir
from pibooster.resources import locked, require_space

#: The oldest that the lab's machines have been tried on.
OLDEST = (11, 1)

_SUITE = "trixie"
_PROGRAM = "qemu-system-x86_64"
_GIB_NEEDED = 0.5
_LAUNCHER = f"""\
#!/bin/sh
tree=${{0%/*}}
lib=$tree/usr/lib/x86_64-linux-gnu
QEMU_MODULE_DIR=$lib/qemu exec "$lib/ld-linux-x86-64.so.2" --library-path "$lib" \\
	"$tree/usr/bin/{_PROGRAM}" -L "$tree/usr/share/qemu" -L "$tree/usr/share/seabios" "$@"
"""


@dataclass(frozen=True)
class Emulator:
    """A QEMU that is ready to run."""

    program: Path
    #: The first line that ``--version`` prints.
    version: str


def emulator() -> Emulator:
    """Return the lab's QEMU, and fetch it first if it isn't cached."""
    tree = cache_dir() / "qemu" / files.digest(_SUITE, repr(OLDEST), _LAUNCHER)
    if not tree.exists():
        with locked(tree.parent / "lock"):
            if not tree.exists():
                try:
                    _fetch(tree)
                except PiBoosterError as error:
                    raise LabEnvironmentError(f"the lab has no QEMU to run: {error}") from error
    return Emulator(tree / _PROGRAM, (tree / "version").read_text())


def _fetch(tree: Path) -> None:
    require_space(tree, _GIB_NEEDED)
    with files.replacing(tree) as partial:
        partial.mkdir()
        Apt(_SUITE).unpack_backport("qemu-system-x86", partial)
        program = partial / _PROGRAM
        program.write_text(_LAUNCHER)
        program.chmod(0o755)
        version = steps.capture([program, "--version"]).partition("\n")[0]
        found = re.search(r"version (\d+)\.(\d+)", version)
        if not found or (int(found[1]), int(found[2])) < OLDEST:
            raise PiBoosterError(
                f"it needs {OLDEST[0]}.{OLDEST[1]} or later, and your mirror offers {version!r}. "
                f"Put a mirror with an up-to-date {_SUITE}-backports first in apt's configuration."
            )
        (partial / "version").write_text(version)

# SPDX-License-Identifier: GPL-2.0-only
"""The counting plugin: building it, loading it into the lab, and reading what it has counted."""

from __future__ import annotations

import re
import subprocess
from dataclasses import replace
from pathlib import Path

from pibooster.lab import LabConfig, LabEnvironmentError, guest_program
from pibooster.lab.hosttools import host_tool
from pibooster_bench.profile.counts import Counts, read_counts
from pibooster_bench.profile.symbols import Symbols

_SOURCE = Path(__file__).with_name("plugin.c")
_OUTPUT = "instruction-counts"


def plugin_api(qemu_version: str) -> int:
    """The version of the plugin interface to build for, given what `qemu --version` prints."""
    match = re.search(r"version (\d+)\.(\d+)", qemu_version)
    if not match:
        raise LabEnvironmentError(f"cannot tell QEMU's version from {qemu_version!r}; use Debian's QEMU")
    release = int(match[1]), int(match[2])
    return 1 if release < (9, 0) else 2 if release == (9, 0) else 3


def with_probe(config: LabConfig, directory: Path) -> LabConfig:
    """The same machine with the plugin loaded, which writes to a file in `directory`."""
    qemu = [host_tool("qemu-system-x86_64"), "--version"]
    api = plugin_api(subprocess.run(qemu, capture_output=True, text=True, check=False).stdout)
    plugin = guest_program(_SOURCE, "-shared", "-fPIC", f"-DPLUGIN_API={api}")
    options = (f"file={plugin}", f"out={directory / _OUTPUT}")
    argument = ",".join(option.replace(",", ",,") for option in options)
    return replace(
        config,
        qemu_args=(*config.qemu_args, "-plugin", argument),
        # A native kernel must be where its symbols say. A PV one always is.
        linux_args=(*config.linux_args, "nokaslr"),
    )


def take_counts(directory: Path, symbols: Symbols) -> Counts:
    """Return what the plugin has counted since the last call. No workload may be running."""
    with (directory / _OUTPUT).open("r+") as output:
        counts = read_counts(output, symbols)
        output.truncate(0)
    return counts

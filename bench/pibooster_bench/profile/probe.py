# SPDX-License-Identifier: GPL-2.0-only
"""The counting plugin: building it, loading it into the lab, and reading what it has counted."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster.lab import LabConfig, guest_program
from pibooster_bench.profile.counts import Counts, read_counts
from pibooster_bench.profile.symbols import Symbols

_SOURCE = Path(__file__).with_name("plugin.c")
_OUTPUT = "instruction-counts"


def with_plugin(config: LabConfig, source: Path, *options: str) -> LabConfig:
    plugin = guest_program(source, "-shared", "-fPIC")
    argument = ",".join(option.replace(",", ",,") for option in (f"file={plugin}", *options))
    return replace(config, qemu_args=(*config.qemu_args, "-plugin", argument))


def with_probe(config: LabConfig, directory: Path) -> LabConfig:
    """The same machine with the plugin loaded, which writes to a file in `directory`."""
    if config.cpus > 1 and not config.icount:
        raise PiBoosterError("the counting plugin needs CPUs that take turns; boot the lab with icount")
    probed = with_plugin(config, _SOURCE, f"out={directory / _OUTPUT}")
    # A native kernel must be where its symbols say. A PV one always is.
    return replace(probed, linux_args=(*config.linux_args, "nokaslr"))


def take_counts(directory: Path, symbols: Symbols, *, translated: bool = False) -> Counts:
    """Return what the plugin has counted since the last call. No workload may be running."""
    with (directory / _OUTPUT).open("r+") as output:
        counts = read_counts(output, symbols, translated=translated)
        output.truncate(0)
    return counts

# SPDX-License-Identifier: GPL-2.0-only
"""The counting plugin: building it, loading it into the lab, and reading what it has counted."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pibooster import build
from pibooster.errors import PiBoosterError
from pibooster.lab import LabConfig, guest_program
from pibooster_bench.profile.counts import Counts, read_counts
from pibooster_bench.profile.symbols import Symbols, address_of

_SOURCE = Path(__file__).with_name("plugin.c")
_OUTPUT = "instruction-counts"
#: See plugin.c.
_DECODER = "svm_get_insn_len"


def with_plugin(config: LabConfig, source: Path, *options: str) -> LabConfig:
    plugin = guest_program(source, "-shared", "-fPIC")
    argument = ",".join(option.replace(",", ",,") for option in (f"file={plugin}", *options))
    return replace(config, qemu_args=(*config.qemu_args, "-plugin", argument))


def with_probe(config: LabConfig, directory: Path, xen_syms: Path | None = None) -> LabConfig:
    """The same machine with the plugin loaded, which writes to a file in `directory`.

    A Xen that is given by path needs its `xen_syms`, if it is to run a PVH domain.
    """
    if config.cpus > 1 and not config.icount:
        raise PiBoosterError("the counting plugin needs CPUs that take turns; boot the lab with icount")
    options = [f"out={directory / _OUTPUT}"]
    if config.model.runs_hvm and not config.native:
        if not xen_syms and isinstance(config.xen, str):
            config = replace(config, xen=(xen := build.xen(config.xen, config.xen_release)))
            xen_syms = xen.symbols
        options += [f"skip={address_of(_DECODER, xen_syms):x}"] if xen_syms else []
    probed = with_plugin(config, _SOURCE, *options)
    # A native kernel must be where its symbols say. A PV one always is.
    return replace(probed, linux_args=(*config.linux_args, "nokaslr"))


def take_counts(directory: Path, symbols: Symbols, *, translated: bool = False) -> Counts:
    """Return what the plugin has counted since the last call. No workload may be running."""
    with (directory / _OUTPUT).open("r+") as output:
        counts = read_counts(output, symbols, translated=translated)
        output.truncate(0)
    return counts

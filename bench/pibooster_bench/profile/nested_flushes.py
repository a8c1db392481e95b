# SPDX-License-Identifier: GPL-2.0-only
"""How often Xen flushes a PVH or HVM domain's nested TLBs, counted from outside so that stock Xen has it too.

Xen calls one function after each change to a present entry of such a domain's p2m. On hardware that
interrupts every CPU on which the domain has run.
"""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from pibooster import build
from pibooster.lab import LabConfig
from pibooster_bench.profile.probe import with_plugin
from pibooster_bench.profile.symbols import address_of

_SOURCE = Path(__file__).with_name("calls.c")
_FUNCTION = "guest_flush_tlb_mask"
_OUTPUT = "nested-flushes"


def with_counter(config: LabConfig, directory: Path) -> LabConfig:
    """The same machine, with its count in a file in `directory`."""
    if config.native:
        return config
    xen = build.xen(str(config.xen), config.xen_release)
    output = directory / _OUTPUT
    output.write_bytes(bytes(8))
    counting = with_plugin(
        config, _SOURCE, f"address={address_of(_FUNCTION, xen.symbols):x}", f"out={output}"
    )
    return replace(counting, xen=xen)


def count(directory: Path) -> int:
    return int.from_bytes((directory / _OUTPUT).read_bytes(), "little")

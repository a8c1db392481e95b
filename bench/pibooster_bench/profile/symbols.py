# SPDX-License-Identifier: GPL-2.0-only
"""Turn addresses in Xen and Linux into function names."""

from __future__ import annotations

import subprocess
from bisect import bisect_right
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pibooster.errors import PiBoosterError

#: The part of every PV address space that belongs to the hypervisor.
_XEN_ADDRESSES = range(0xFFFF_8000_0000_0000, 0xFFFF_8800_0000_0000)

#: Code outside the image: Xen's entry and emulation stubs, Linux's modules.
UNKNOWN = "(no symbol)"


class Function(NamedTuple):
    layer: str
    name: str

    def __str__(self) -> str:
        return f"{self.layer}:{self.name}"


class Symbols:
    """The text symbols of a kernel and, unless it runs natively, of its hypervisor."""

    def __init__(self, linux: Iterable[tuple[int, str]], xen: Iterable[tuple[int, str]] = ()):
        self._names = {"linux": dict(linux), "xen": dict(xen)}
        self._starts = {layer: sorted(names) for layer, names in self._names.items()}

    @classmethod
    def load(cls, vmlinux: Path, xen_syms: Path | None) -> Symbols:
        return cls(_text_symbols(vmlinux), _text_symbols(xen_syms) if xen_syms else ())

    @property
    def has_xen(self) -> bool:
        return bool(self._names["xen"])

    def resolve(self, address: int) -> tuple[Function, bool]:
        """The function that holds `address`, and whether that is its first instruction."""
        layer = "xen" if address in _XEN_ADDRESSES else "linux"
        starts = self._starts[layer]
        index = bisect_right(starts, address)
        # The last symbol of an image marks the end of its text.
        if index in (0, len(starts)):
            return Function(layer, UNKNOWN), False
        start = starts[index - 1]
        # GCC splits and clones functions as NAME.cold, NAME.part.0, NAME.isra.0 and so on.
        name, *suffixes = self._names[layer][start].split(".")
        is_entry = address == start and not {"cold", "part"}.intersection(suffixes)
        return Function(layer, name), is_entry


def address_of(function: str, elf: Path) -> int:
    for address, name in _text_symbols(elf):
        if name == function:
            return address
    raise PiBoosterError(f"{elf} has no function {function}(); this count needs Xen 4.17 or 4.20")


def functions_of(elf: Path, source: str, prefixes: tuple[str, ...]) -> set[str]:
    """The static functions of a source file, and the global ones with these prefixes.

    The symbol table has each file's name before its static symbols, and no file for the global ones.
    """
    names, current = set(), None
    for line in _nm(elf, "--debug-syms", "--no-sort").stdout.splitlines():
        kind, _, name = line.partition(" ")[2].partition(" ")
        if kind == "a":
            current = name
        elif (kind == "t" and current == source) or (kind == "T" and name.startswith(prefixes)):
            names.add(name.partition(".")[0])
    return names


def _nm(elf: Path, *options: str) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(
            ["nm", "--defined-only", *options, str(elf)], capture_output=True, text=True, check=False
        )
    except FileNotFoundError:
        raise PiBoosterError("nm is missing: install the binutils package") from None


def _text_symbols(elf: Path) -> list[tuple[int, str]]:
    result = _nm(elf)
    symbols = [
        (int(fields[0], 16), fields[2])
        for fields in map(str.split, result.stdout.splitlines())
        if len(fields) == 3 and fields[1] in "tTW" and not fields[2].startswith(".")
    ]
    if not symbols:
        raise PiBoosterError(
            f"{elf} has no symbols ({result.stderr.strip()}): "
            "give the unstripped xen-syms or vmlinux of the same build"
        )
    # Where an address has several names the last wins: make that the plainest.
    return sorted(symbols, key=lambda symbol: (symbol[1].startswith("_"), symbol[1]), reverse=True)

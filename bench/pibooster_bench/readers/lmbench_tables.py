# SPDX-License-Identifier: GPL-2.0-only
"""lmbench's tables. A row is two bare numbers, which the title or the command line above it explains."""

from __future__ import annotations

import math
import re
from collections.abc import Callable
from typing import NamedTuple


class Layout(NamedTuple):
    """What the rows of a table measure."""

    #: From a row's first number to its metric.
    metric: Callable[[float], str]
    unit: str
    #: Whether it involves page tables, and is therefore read from a whole run too.
    central: bool = False


_MEMORY_TESTS = "rd|wr|rdwr|cp|fwr|frd|fcp|bzero|bcopy"
_PROGRAM = re.compile(r"(?:^|[\s/$#>%;])(lat_mmap|bw_mem|bw_file_rd|bw_mmap_rd|par_mem)\s(.*)")
_BARE_MMAP = re.compile(r"\d+[.,]\d{6}\s+\d+([.,]\d{3})?")
_BARE_BANDWIDTH = re.compile(r"\d+[.,]\d\d\s+\d+[.,]\d\d")


def slug(label: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", label.lower().replace("'", "")).strip("-")


def by_size(name: str, unit: str, *, central: bool = False) -> Layout:
    """Rows that begin with millions of bytes, sometimes rounded. Metrics name the size in MiB."""

    def metric(megabytes: float) -> str:
        mib = megabytes * 1e6 / 2**20
        power = 2.0 ** round(math.log2(mib)) if mib else 0
        return f"{name}-{power if math.isclose(mib, power, rel_tol=0.005) else mib:.4g}m"

    return Layout(metric, unit, central)


MMAP = by_size("mmap", "microseconds", central=True)
BANDWIDTH = by_size("bandwidth", "MB/sec")


def under(title: str, *, random: bool = False) -> Layout | None:
    """The table that follows a title, or the command line of a program that prints none."""
    if command := _PROGRAM.search(title):
        return _printed_by(command[1], command[2])
    title = title.strip('"')
    if title == "mappings":
        return MMAP
    if context := re.fullmatch(r"size=(\d+k) ovr=.*", title):
        return Layout(lambda count: f"context-switch-{count:g}p-{context[1]}", "microseconds", central=True)
    if stride := re.fullmatch(r"stride=(\d+)", title):
        name = f"{'random' if random else 'memory'}-load-stride-{stride[1]}"
        return Layout(lambda mib: f"{name}-{mib:.4g}m", "nanoseconds")
    if jobs := re.fullmatch(r"pmake jobs=(\d+)", title):
        return Layout(lambda work: f"pmake-{jobs[1]}-jobs-{work:.0f}us", "microseconds")
    if title == "Memory load parallelism":
        return _printed_by("par_mem", "")
    if disk := re.match(r"(Seek times|Zone bandwidth) for ", title):
        unit = "milliseconds" if disk[1] == "Seek times" else "MB/sec"
        return Layout(lambda megabytes: f"{slug(disk[1])}-{megabytes:g}mb", unit)
    if re.fullmatch(r"[\w /]+( bandwidth| bcopy (un)?aligned)", title):
        return by_size(slug(title), "MB/sec")
    return None


def _printed_by(program: str, arguments: str) -> Layout:
    if program == "lat_mmap":
        return MMAP
    if program == "par_mem":
        return by_size("memory-load-parallelism", "parallelism")
    words = re.findall(rf"(?<![\w/])(?:{_MEMORY_TESTS}|conflict|io_only|mmap_only|open2close)\b", arguments)
    return by_size(slug(" ".join([program, *words])), "MB/sec")


def by_digits(row: str) -> Layout | None:
    """What a row with nothing above it is, where only one kind of program prints such digits."""
    return MMAP if _BARE_MMAP.fullmatch(row) else BANDWIDTH if _BARE_BANDWIDTH.fullmatch(row) else None

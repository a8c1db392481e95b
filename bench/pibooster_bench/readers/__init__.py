# SPDX-License-Identifier: GPL-2.0-only
"""Readers of other benchmarks' result files. The format is recognised from the content."""

from __future__ import annotations

from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import replace
from pathlib import Path

from pibooster_bench.readers import lmbench, lmbench_lines, spec, spec_csv, spec_rsf, spec_txt
from pibooster_bench.readers.base import Imported, ReadError
from pibooster_bench.readers.text import read_text

__all__ = ["MAX_BYTES", "Imported", "ReadError", "read_bytes", "read_file"]

MAX_BYTES = 8 << 20  # the largest real files, raw SPEC results with their flags, stay near 1 MiB

# A raw SPEC file quotes arbitrary text in its notes, so it is tried first.
_SPEC_READERS = (
    (spec_rsf.recognises, spec_rsf.read),
    (spec_csv.recognises, spec_csv.read),
    (spec_txt.recognises, spec_txt.read),
)
_TAR_MARK = slice(257, 262)
_NOT_TEXT = "this is not a text file; unpack an archive first, or save a spreadsheet as CSV"


def read_file(path: Path) -> Imported:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise ReadError(f"cannot read {path}: {error.strerror}") from error
    return read_bytes(data, str(path))


def read_bytes(data: bytes, name: str) -> Imported:
    """Read a result file's content. Errors begin with `name`."""
    try:
        imported = _read(data)
        if not imported.samples:
            raise ReadError("; ".join(["the file holds no usable measurement", *imported.warnings[:1]]))
    except ReadError as error:
        raise ReadError(f"{name}: {error}") from error
    return imported


def _read(data: bytes) -> Imported:
    if len(data) > MAX_BYTES:
        raise ReadError(f"the file is too large: no lmbench or SPEC result exceeds {MAX_BYTES >> 20} MiB")
    if data[_TAR_MARK] == b"ustar":  # its files' text would be read as one
        raise ReadError(_NOT_TEXT)
    text = read_text(data)
    lines = text.lines
    if not any(lines):
        raise ReadError("the file is empty")
    distinct = list(dict.fromkeys(lines))
    if year := spec.unsupported_version(distinct):
        raise ReadError(f"SPEC CPU{year} is not supported; PiBooster reads results of CPU2006 and CPU2017")
    for recognises, read in _SPEC_READERS:
        if recognises(distinct):
            imported = read(lines)
            if others := [number for number, line in enumerate(lines, 1) if lmbench_lines.is_named(line)]:
                left_out = (
                    f"lmbench's results from line {others[0]} on are left out; give them a file of their own"
                )
                return replace(imported, warnings=(*imported.warnings, left_out))
            return imported
    if lmbench.recognises(distinct):
        return lmbench.read(text)
    if b"\0" in data and not data.startswith((BOM_UTF16_LE, BOM_UTF16_BE)):
        raise ReadError(_NOT_TEXT)
    raise ReadError(
        "unknown format; expected lmbench's raw results, or the .csv, .rsf or .txt of SPEC CPU2006 or CPU2017"
    )

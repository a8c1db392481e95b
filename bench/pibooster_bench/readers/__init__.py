# SPDX-License-Identifier: GPL-2.0-only
"""Readers of other benchmarks' result files. The format is recognised from the content."""

from __future__ import annotations

from pathlib import Path

from pibooster_bench.readers import lmbench, spec, spec_csv, spec_rsf, spec_txt
from pibooster_bench.readers.base import Imported, ReadError, decode_lines

__all__ = ["MAX_BYTES", "Imported", "ReadError", "read_bytes", "read_file"]

MAX_BYTES = 8 << 20  # the largest real files, raw SPEC results with their flags, stay near 1 MiB

# A raw SPEC file quotes arbitrary text in its notes, so it is tried first.
_READERS = (
    (spec_rsf.recognises, spec_rsf.read),
    (spec_csv.recognises, spec_csv.read),
    (spec_txt.recognises, spec_txt.read),
    (lmbench.recognises, lmbench.read),
)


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
        return _read(data)
    except ReadError as error:
        raise ReadError(f"{name}: {error}") from error


def _read(data: bytes) -> Imported:
    if len(data) > MAX_BYTES:
        raise ReadError(f"the file is too large: no lmbench or SPEC result exceeds {MAX_BYTES >> 20} MiB")
    lines = decode_lines(data)
    if not any(lines):
        raise ReadError("the file is empty")
    distinct = list(dict.fromkeys(lines))
    if year := spec.unsupported_version(distinct):
        raise ReadError(f"SPEC CPU{year} is not supported; PiBooster reads results of CPU2006 and CPU2017")
    for recognises, read in _READERS:
        if recognises(distinct):
            imported = read(lines)
            if not imported.samples:
                raise ReadError("the file holds no usable measurement")
            return imported
    raise ReadError(
        "unknown format; expected lmbench's raw results, or the .csv, .rsf or .txt of SPEC CPU2006 or CPU2017"
    )

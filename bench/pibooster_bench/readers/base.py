# SPDX-License-Identifier: GPL-2.0-only
"""What all readers share: their result, and numbers in either decimal convention."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from pibooster.errors import PiBoosterError
from pibooster_bench.results import Sample
from pibooster_bench.results.model import in_range


class ReadError(PiBoosterError):
    """A file that cannot be read as a result. The caller puts the file's name in front."""


@dataclass(frozen=True)
class Imported:
    """The samples of one foreign result file."""

    format: str
    suite: str
    samples: tuple[Sample, ...]
    warnings: tuple[str, ...] = ()
    details: Mapping[str, str] = field(default_factory=dict)  # what the file says of its set-up
    selected: frozenset[int] = frozenset()  # indices of the samples that SPEC chose for its score
    skipped: int = 0  # figures of a whole lmbench run that have nothing to do with page tables


def truncated(evidence: str) -> ReadError:
    return ReadError(f"the file is truncated: {evidence}; copy it again, or repeat the run")


class Numbers:
    """Parses the numbers of one file, which has either decimal points or decimal commas."""

    # Where "1,234" could be either, only numbers that cannot be a group of thousands have a say.
    _DECIMAL_COMMA = re.compile(r"(?!\d{1,3},\d{3}$)[\d. ']+,\d+(?:[eE][-+]?\d+)?|0,\d+")

    def __init__(self, all_numbers: Iterable[str]) -> None:
        comma = any(self._DECIMAL_COMMA.fullmatch(text) for text in all_numbers)
        self._mark, self._mark_name = (",", "commas") if comma else (".", "points")
        mark, other = re.escape(self._mark), "." if comma else ","
        # The other mark groups thousands only beside a decimal mark: alone, it could be a decimal too.
        whole = rf"\d+|\d{{1,3}}(?:[ ']\d{{3}})+|\d{{1,3}}(?:[{other}]\d{{3}})+(?={mark})"
        self._pattern = re.compile(rf"(-?(?:{whole}))(?:{mark}(\d+))?([eE][-+]?\d{{1,3}})?")

    def parse(self, text: str, line: int) -> float:
        if match := self._pattern.fullmatch(text):
            whole, fraction, exponent = match.groups(default="")
            value = float(re.sub("[ ',.]", "", whole) + f".{fraction}{exponent}")
            if not in_range(value):
                raise ReadError(f"line {line}: {text[:40]} is out of any measurement's range")
            return value
        raise ReadError(
            f"line {line}: {text[:40]!r} is not a number with decimal {self._mark_name}, as the file's "
            "others are; use the file as the benchmark wrote it"
        )

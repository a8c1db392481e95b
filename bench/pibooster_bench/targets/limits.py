# SPDX-License-Identifier: GPL-2.0-only
"""A file of limits. docs/guide/benchmarks.md is the specification."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from pibooster.errors import PiBoosterError
from pibooster_bench.results import Group
from pibooster_bench.results.model import LARGEST

RELEASE = Path(__file__).with_name("release.toml")
AT_MOST, AT_LEAST = "at-most", "at-least"

_MOST_BYTES = 1 << 20
_NAMES = ("suite", "domain", "scenario", "group", "over")


@dataclass(frozen=True)
class Limit:
    """A bound on a group's mean or, with `over`, on its ratio to that other group's."""

    metric: str
    side: str
    bound: float
    suite: str
    domain: str = "dom0"
    scenario: str = "strict"
    group: str = Group.PATCHED
    over: str = ""

    def allows(self, value: float) -> bool:
        return value <= self.bound if self.side == AT_MOST else value >= self.bound

    @property
    def text(self) -> str:
        scale = f"× {self.over}" if self.over else ""
        return f"{self.group} {self.metric} {self.side.replace('-', ' ')} {self.bound:g}{scale}"


def read_limits(path: Path) -> list[Limit]:
    try:
        with path.open("rb") as file:
            data = file.read(_MOST_BYTES + 1)
        if len(data) > _MOST_BYTES:
            raise ValueError(f"it is over {_MOST_BYTES >> 20} MiB")
        document = tomllib.loads(data.decode("utf-8-sig"))
        tables = document.pop("limits", None)
        if document or not tables or not isinstance(tables, list):
            raise ValueError("it must hold [[limits]] tables, and nothing else")
        return [limit for number, table in enumerate(tables, 1) for limit in _limits(number, table)]
    except OSError as error:
        raise PiBoosterError(f"cannot read {path}: {error.strerror}") from error
    except (ValueError, RecursionError) as error:
        raise PiBoosterError(f"{path} is no file of limits: {error}; {RELEASE} is an example") from error


def _limits(number: int, table: object) -> Iterator[Limit]:
    if not isinstance(table, dict) or "suite" not in table or not (table.get(AT_MOST) or table.get(AT_LEAST)):
        raise ValueError(f"table {number} needs a suite, and {AT_MOST} or {AT_LEAST}")
    names = {key: value for key, value in table.items() if key not in (AT_MOST, AT_LEAST)}
    for key, value in names.items():
        if key not in _NAMES or not isinstance(value, str):
            raise ValueError(f"table {number} has {key} = {value!r}; it takes text for {', '.join(_NAMES)}")
    for side in (AT_MOST, AT_LEAST):
        if not isinstance(bounds := table.get(side, {}), dict):
            raise ValueError(f"{side} of table {number} must be a table, from metrics to numbers")
        for metric, bound in bounds.items():
            if type(bound) not in (int, float) or not abs(bound) <= LARGEST:
                advice = " (put a metric with a dot in quotes)" if isinstance(bound, dict) else ""
                raise ValueError(f"{metric!r} of table {number} needs a number{advice}")
            yield Limit(metric, side, bound, **names)

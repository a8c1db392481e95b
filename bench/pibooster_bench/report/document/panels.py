# SPDX-License-Identifier: GPL-2.0-only
"""What a plot shows, apart from how it is drawn."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

Point = tuple[float, float]
Interval = tuple[float, float]


@dataclass(frozen=True)
class Bar:
    value: float
    interval: Interval | None = None


@dataclass(frozen=True)
class Lines:
    """Curves by label. `marks` are labelled vertical lines, and `intervals` has one for each point."""

    title: str
    x_label: str
    y_label: str
    curves: Mapping[str, Sequence[Point]]
    marks: Mapping[str, float] = field(default_factory=dict)
    intervals: Mapping[str, Sequence[Interval | None]] = field(default_factory=dict)
    #: The points lie at a few chosen values, such as 1, 8 and 32, which get the axis's ticks.
    sweep: bool = False

    @classmethod
    def through(
        cls, title: str, x_label: str, y_label: str, means: Mapping[str, Sequence[tuple[float, Bar]]]
    ) -> Lines:
        """Curves through means, with their intervals."""
        curves = {label: [(x, mean.value) for x, mean in points] for label, points in means.items()}
        intervals = {label: [mean.interval for _, mean in points] for label, points in means.items()}
        return cls(title, x_label, y_label, curves, intervals=intervals)

    @property
    def labels(self) -> list[str]:
        return [label for label, points in self.curves.items() if points]

    @property
    def has_intervals(self) -> bool:
        return any(any(intervals) for intervals in self.intervals.values())


@dataclass(frozen=True)
class Bars:
    """A row for each category, with a bar for each label. `bars` is by label, and then by category.

    `ratios` are drawn as dots about a line at 1, which shows a change of 1 % as well as one of 50 %.
    """

    title: str
    unit: str
    bars: Mapping[str, Mapping[str, Bar]]
    ratios: bool = False

    @property
    def labels(self) -> list[str]:
        return [label for label, bars in self.bars.items() if bars]

    @property
    def has_intervals(self) -> bool:
        return any(bar.interval for bars in self.bars.values() for bar in bars.values())

    @property
    def categories(self) -> list[str]:
        fullest_first = sorted(self.bars.values(), key=len, reverse=True)
        return list(dict.fromkeys(category for bars in fullest_first for category in bars))


Panel = Lines | Bars

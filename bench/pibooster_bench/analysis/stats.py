# SPDX-License-Identifier: GPL-2.0-only
"""Ratios with confidence intervals, and what they allow one to claim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from statistics import fmean, variance

from pibooster_bench.results import Better
from pibooster_bench.results.model import LARGEST

CONFIDENCE = 0.95


class Significance(StrEnum):
    BETTER = "better"
    WORSE = "worse"
    DIFFERENT = "different"  # significantly, in a measure that has no good direction
    NO_DIFFERENCE = "no significant difference"
    UNTESTED = "too few samples to tell"


@dataclass(frozen=True)
class Summary:
    """The mean of independent samples. One sample says nothing of its error."""

    count: int
    mean: float
    squared_error: float | None  # the variance of the mean

    @property
    def margin(self) -> float | None:
        """Half the width of the mean's confidence interval."""
        if self.squared_error is None:
            return None
        return _critical_value([(self.squared_error, self.count - 1)]) * math.sqrt(self.squared_error)


@dataclass(frozen=True)
class Ratio:
    """New over baseline. `value` is None if the baseline is zero, `interval` if unknown or unbounded."""

    value: float | None
    interval: tuple[float, float] | None
    verdict: Significance


def summarise(values: Sequence[float]) -> Summary:
    count = len(values)
    return Summary(count, fmean(values), variance(values) / count if count > 1 else None)


def ratio(baseline: Summary, new: Summary, better: Better) -> Ratio:
    """The ratio of means with Fieller's interval, and the verdict of Welch's test.

    Both use one critical value, so the interval excludes 1 exactly when the test finds a difference.
    Unlike an interval on logarithms, this one copes with counts that fall to zero.
    """
    value = new.mean / baseline.mean if baseline.mean else None
    if baseline.squared_error is None or new.squared_error is None:
        return Ratio(value, None, Significance.UNTESTED)
    t2 = (
        _critical_value([(baseline.squared_error, baseline.count - 1), (new.squared_error, new.count - 1)])
        ** 2
    )
    significant = (new.mean - baseline.mean) ** 2 > t2 * (baseline.squared_error + new.squared_error)
    interval = None
    if (scale := baseline.mean**2 - t2 * baseline.squared_error) > 0:
        centre = new.mean * baseline.mean
        spread = math.sqrt(t2 * (baseline.squared_error * new.mean**2 + new.squared_error * scale))
        low = (centre - spread) / scale
        interval = (max(low, 0.0) if centre >= 0 else low, (centre + spread) / scale)
    return Ratio(value, interval, _verdict(significant, new.mean < baseline.mean, better))


def one_part(baseline: Summary, without: Summary, with_it: Summary, better: Better) -> Ratio:
    """The baseline's ratio to itself, if it changed by as much as switching one part on changes the whole.

    The interval is that of the change. The baseline's own error, which only scales it, is left out.
    """
    verdict = ratio(without, with_it, better).verdict
    if not baseline.mean:
        return Ratio(None, None, verdict)
    value = 1 + (with_it.mean - without.mean) / baseline.mean
    if without.squared_error is None or with_it.squared_error is None:
        return Ratio(value, None, verdict)
    terms = [(without.squared_error, without.count - 1), (with_it.squared_error, with_it.count - 1)]
    margin = _critical_value(terms) * math.sqrt(sum(error for error, _ in terms)) / abs(baseline.mean)
    return Ratio(value, (value - margin, value + margin), verdict)


def geometric_mean_cost(pairs: Sequence[tuple[Summary, Summary, Better]], *, rounded: bool = False) -> Ratio:
    """The geometric mean of new over baseline, for positive means; below 1 is better.

    Ratios of measures in which higher is better are inverted. A suite's measures share their boots and
    err together, so averaging them removes no noise: the margin is the mean of theirs, on logarithms.
    With `rounded`, a measure that repeats exactly is known only to its last digit.
    """
    log = fmean(
        math.log(new.mean / baseline.mean) * (-1 if better is Better.HIGHER else 1)
        for baseline, new, better in pairs
    )
    margins = []
    for baseline, new, _ in pairs:
        terms = []
        for summary in (baseline, new):
            if summary.squared_error is None:
                return Ratio(math.exp(log), None, Significance.UNTESTED)
            terms.append((summary.squared_error / summary.mean**2, summary.count - 1))
        error = sum(error for error, _ in terms)
        if rounded and not error:
            margins.append(_rounding(baseline.mean) + _rounding(new.mean))
        else:
            margins.append(_critical_value(terms) * math.sqrt(error))
    margin = fmean(margins)
    bounded = margin < math.log(LARGEST)  # readings of both signs can leave a mean far below its error
    interval = (math.exp(log - margin), math.exp(log + margin)) if bounded else None
    return Ratio(math.exp(log), interval, _verdict(abs(log) > margin, log < 0, Better.LOWER))


def _rounding(value: float) -> float:
    """Half a unit of the last digit, over the value. Benchmarks print units, and two digits at least."""
    digits = Decimal(f"{value:.12g}")
    last = min(int(digits.as_tuple().exponent), digits.adjusted() - 1)
    return 10.0**last / 2 / value


def _verdict(significant: bool, fell: bool, better: Better) -> Significance:
    if not significant:
        return Significance.NO_DIFFERENCE
    if better is Better.NEITHER:
        return Significance.DIFFERENT
    return Significance.BETTER if fell == (better is Better.LOWER) else Significance.WORSE


def _critical_value(terms: Sequence[tuple[float, int]]) -> float:
    """Student's t for a sum of (variance, degrees of freedom) terms, after Welch and Satterthwaite."""
    from scipy.special import stdtrit  # slow to import, and commands that test nothing do without

    total = sum(error for error, _ in terms)
    if not total:
        return 0.0
    freedom = 1 / sum((error / total) ** 2 / degrees for error, degrees in terms)
    return float(stdtrit(freedom, (1 + CONFIDENCE) / 2))

# SPDX-License-Identifier: GPL-2.0-only
"""The statistics agree with SciPy's, and their intervals hold what they promise."""

import random

import pytest
from scipy.stats import ttest_ind

from pibooster_bench.analysis.stats import Ratio, Significance, geometric_mean_cost, ratio, summarise
from pibooster_bench.results import Better

TRIALS = 2000


def compare(baseline, new, better=Better.LOWER):
    return ratio(summarise(baseline), summarise(new), better)


def draw(generator, mean, count=5):
    return [generator.gauss(mean, mean * 0.05) for _ in range(count)]


def holds(result, truth):
    return result.interval[0] <= truth <= result.interval[1]


def test_margin_of_a_mean():
    assert summarise([1, 2, 3]).margin == pytest.approx(4.303 / 3**0.5, rel=1e-3)  # t for two degrees


def test_verdict_is_welchs_and_agrees_with_the_interval():
    generator = random.Random(1)
    for _ in range(200):
        baseline, new = draw(generator, 100, 4), draw(generator, 107, 7)
        result = compare(baseline, new)
        different = ttest_ind(baseline, new, equal_var=False).pvalue < 0.05
        assert (result.verdict is not Significance.NO_DIFFERENCE) == different == (not holds(result, 1))


def test_interval_holds_the_true_ratio_95_times_in_100():
    generator = random.Random(2)
    hits = sum(holds(compare(draw(generator, 100), draw(generator, 60)), 0.6) for _ in range(TRIALS))
    assert hits / TRIALS == pytest.approx(0.95, abs=0.02)


def test_geometric_mean_holds_the_truth_and_inverts_throughput():
    generator = random.Random(3)

    def pair(baseline, new, better):
        return summarise(draw(generator, baseline)), summarise(draw(generator, new)), better

    hits = sum(
        holds(geometric_mean_cost([pair(10, 5, Better.LOWER), pair(100, 800, Better.HIGHER)]), 0.25)
        for _ in range(TRIALS)
    )
    assert hits / TRIALS >= 0.95  # for independent measures the interval is wider than it need be


def test_geometric_mean_holds_the_truth_when_a_slow_boot_slows_every_measure():
    generator = random.Random(3)

    def trial():
        baseline, new = draw(generator, 1), draw(generator, 1)
        time = summarise([10 * x for x in baseline]), summarise([5 * x for x in new]), Better.LOWER
        rate = summarise([100 / x for x in baseline]), summarise([800 / x for x in new]), Better.HIGHER
        return geometric_mean_cost([time, rate] * 4)

    hits = sum(holds(trial(), 0.25) for _ in range(TRIALS))
    assert hits / TRIALS == pytest.approx(0.95, abs=0.02)


@pytest.mark.parametrize(("baseline", "new"), [([100], [1]), ([100, 100, 100], [1]), ([100], [1, 1, 1])])
def test_one_sample_claims_nothing(baseline, new):
    nothing = Ratio(pytest.approx(0.01), None, Significance.UNTESTED)
    assert compare(baseline, new) == nothing
    assert geometric_mean_cost([(summarise(baseline), summarise(new), Better.LOWER)]) == nothing


@pytest.mark.parametrize(
    ("better", "verdict"),
    [
        (Better.LOWER, Significance.BETTER),
        (Better.HIGHER, Significance.WORSE),
        (Better.NEITHER, Significance.DIFFERENT),
    ],
)
def test_direction(better, verdict):
    assert compare([100, 101, 102], [50, 51, 52], better).verdict is verdict


def test_counts_of_zero():
    assert compare([900, 910, 905], [0, 0, 0]) == Ratio(0, (0, 0), Significance.BETTER)
    assert compare([0, 0], [0, 0]) == Ratio(None, None, Significance.NO_DIFFERENCE)
    assert compare([0, 0], [7, 7]) == Ratio(None, None, Significance.WORSE)


def test_a_ratio_of_positive_means_is_not_negative():
    assert compare([100, 101, 102], [10, 50, 200]).interval[0] == 0


def test_a_baseline_lost_in_noise_bounds_no_ratio():
    assert compare([1, 100], [50, 51]).interval is None

import numpy as np
import pytest
from scipy import stats

from bellmark.runner.analysis.paired_intervals import (
    Influence,
    IntervalEstimate,
    estimate_difference,
)


def estimate_mean(sample, *, group_count=None, low_bias=0.0, seed=0):
    """Return the mean of `sample` with Student's 95% interval, lowered by `low_bias`."""
    low, high = stats.ttest_1samp(sample, 0).confidence_interval()
    terms = ((sample - sample.mean()) / sample.size).reshape(group_count or sample.size, -1)
    influence = Influence(terms.sum(axis=1), sample.size, seed)
    return IntervalEstimate(sample.mean(), low - low_bias, high, 0.05, influence)


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    baseline = rng.normal(size=1000)
    return baseline + rng.normal(0.1, 0.2, 1000), baseline


@pytest.mark.parametrize("delta", [0.2, 0.05, 0.001])
def test_difference_of_means_is_the_paired_t_interval(samples, delta):
    difference = estimate_difference(*map(estimate_mean, samples), delta)
    expected = stats.ttest_rel(*samples).confidence_interval(1 - delta)
    assert (difference.low, difference.high) == pytest.approx(expected, abs=1e-4)
    assert difference.is_paired


@pytest.mark.parametrize("bias", [0.5, np.inf])
def test_allowance_for_bias_widens_only_its_own_side(samples, bias):
    candidate, baseline = map(estimate_mean, samples)
    unbiased = estimate_difference(candidate, baseline, 0.05)
    biased = estimate_difference(estimate_mean(samples[0], low_bias=bias), baseline, 0.05)
    assert biased.low <= unbiased.low - 0.99 * bias
    assert biased.high == pytest.approx(unbiased.high)
    biased = estimate_difference(candidate, estimate_mean(samples[1], low_bias=bias), 0.05)
    assert biased.high >= unbiased.high + 0.99 * bias
    assert biased.low == pytest.approx(unbiased.low)


def test_nested_groups_are_paired_in_the_coarser_ones(samples):
    candidate = estimate_mean(samples[0], group_count=20)
    difference = estimate_difference(candidate, estimate_mean(samples[1], group_count=100), 0.05)
    group_means = (sample.reshape(20, -1).mean(axis=1) for sample in samples)
    low, high = stats.ttest_rel(*group_means).confidence_interval()
    assert difference.is_paired
    assert difference.low <= low
    assert high <= difference.high < candidate.high - samples[1].mean()


@pytest.mark.parametrize("options", [{"seed": 1}, {"group_count": 50}])
def test_unmatched_groups_allow_for_any_correlation(samples, options):
    candidate = estimate_mean(samples[0], group_count=20)
    baseline = estimate_mean(samples[1], **options)
    difference = estimate_difference(candidate, baseline, 0.05)
    expected = (candidate.low - baseline.high, candidate.high - baseline.low)
    assert (difference.low, difference.high) == pytest.approx(expected)
    assert not difference.is_paired

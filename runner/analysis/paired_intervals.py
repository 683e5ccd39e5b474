"""The confidence interval of the difference between two estimates from one log.

The groups of episodes in tables/influence.csv are independent, so the differences of two estimates'
terms give the standard error of their difference. An estimate's own interval also allows for bias,
uncovered pairs and rare events. Those allowances need not cancel, so both are added.
"""

from typing import NamedTuple

import numpy as np
lazy from scipy.special import ndtri, stdtrit

from bellmark.envs.arrays import Floats

_RELATIVE_ROUND_OFF = 1e-9


class Influence(NamedTuple):
    """One run's rows of tables/influence.csv."""

    terms: Floats  # [groups], summing to 0
    unit_count: int  # the clusters or episodes in all groups
    seed: int  # of the assignment of units to groups


class IntervalEstimate(NamedTuple):
    """An estimate with its own interval at level 1 - `delta`. An absent number is NaN."""

    value: float
    low: float
    high: float
    delta: float
    influence: Influence | None

    @property
    def margins(self) -> Floats:
        """The distances from `value` to `low` and to `high`."""
        return np.array([self.value - self.low, self.high - self.value])


class Difference(NamedTuple):
    value: float
    low: float
    high: float
    is_paired: bool


def estimate_difference(
    candidate: IntervalEstimate, baseline: IntervalEstimate, delta: float
) -> Difference:
    """Return `candidate` - `baseline`, with an interval at level 1 - `delta`.

    Without terms for the same groups, the interval allows for any correlation of the two errors.
    """
    terms = _subtract_terms(candidate.influence, baseline.influence)
    if terms is None:
        margins = _scale_margins(candidate, delta) + _scale_margins(baseline, delta)[::-1]
    else:
        half_width = _compute_half_width(terms, delta)
        candidate_bias, candidate_noise = _compute_allowances(candidate, delta)
        baseline_bias, baseline_noise = _compute_allowances(baseline, delta)
        # An allowance may be a bias or independent noise. The larger result covers any mixture.
        margins = np.maximum(
            half_width + candidate_bias + baseline_bias[::-1],
            np.hypot(half_width, np.hypot(candidate_noise, baseline_noise[::-1])),
        )
    value = candidate.value - baseline.value
    # Equal values must not differ significantly by their round-off.
    margins = np.maximum(margins, _RELATIVE_ROUND_OFF * abs(baseline.value))
    return Difference(
        value=value,
        low=value - float(margins[0]),
        high=value + float(margins[1]),
        is_paired=terms is not None,
    )


def _subtract_terms(left: Influence | None, right: Influence | None) -> Floats | None:
    """Return the differences in the coarser groups, or None if the groups are not nested."""
    if left is None or right is None or left.seed != right.seed:
        return None
    coarse_count, fine_count = sorted((left.terms.size, right.terms.size))
    if coarse_count < 2 or (fine_count % coarse_count and fine_count != left.unit_count):
        return None

    def merge_groups(terms: Floats) -> Floats:
        group = np.arange(terms.size) * coarse_count // terms.size
        return np.asarray(np.bincount(group, terms), float)

    return merge_groups(left.terms) - merge_groups(right.terms)


def _compute_half_width(terms: Floats, delta: float) -> float:
    """Return Student's half-width for the sum of `terms`, at Satterthwaite's degrees of freedom."""
    squares = terms**2 * (terms.size / (terms.size - 1))
    if (variance := float(squares.sum())) == 0:
        return 0.0
    degrees_of_freedom = min(2 / float(np.sum((squares / variance) ** 2)), terms.size - 1)
    return float(stdtrit(degrees_of_freedom, 1 - delta / 2) * np.sqrt(variance))


def _compute_allowances(estimate: IntervalEstimate, delta: float) -> tuple[Floats, Floats]:
    """Return the margins' excess over the sampling error: as a bias, and as noise at `delta`."""
    assert estimate.influence is not None
    half_width = _compute_half_width(estimate.influence.terms, estimate.delta)
    bias = np.maximum(estimate.margins - half_width, 0.0)
    noise = np.sqrt(bias * (bias + 2 * half_width))
    return bias, noise * _compute_quantile_ratio(delta, estimate.delta)


def _scale_margins(estimate: IntervalEstimate, delta: float) -> Floats:
    """Return the margins at `delta`. They never shrink, since they may be a bound on a bias."""
    return estimate.margins * max(_compute_quantile_ratio(delta, estimate.delta), 1.0)


def _compute_quantile_ratio(delta: float, reference_delta: float) -> float:
    return float(ndtri(delta / 2) / ndtri(reference_delta / 2))

"""The debiased estimate for continuous states, and the interval that it gives to fitted ones."""

from dataclasses import replace

import numpy as np

from bellmark.algorithms.offline.approximation.params import ModelParams
from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.inference.intervals import Interval
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.algorithms.offline.solvers.cross_fitting import CrossFit, cross_fit
from bellmark.envs.support.cache import ThreadSafeLruCache

DEFAULT_FOLDS = 5
_STATE_RATIO_REMAINDER = 0.25
_ESTIMATED_PROPENSITY_REMAINDER = 0.75
_CACHE = ThreadSafeLruCache(4)


def get_cross_fit(data: Data, params: ModelParams, fold_count: int, *, pool: bool) -> CrossFit:
    """Return the held-out terms. Estimators on one log and target share them."""
    model = ModelParams(ridge=params.ridge, landmarks=params.landmarks, bandwidth=params.bandwidth)
    pool = pool and data.horizon is not None
    # Pooled steps read a step-dependent target policy at more steps than the hash covers.
    pooled_target = data.target if pool and not data.target.stationary else None
    key = (data.content_hash, model, fold_count, pool, pooled_target)
    return _CACHE.get_or_compute(key, lambda: cross_fit(data, model, fold_count, pool=pool))


def estimate_debiasing_seconds(row_count: int) -> float:
    """Return the approximate CPU time of validating the kernel and cross-fitting."""
    return 0.5 + 3e-5 * row_count


def assess_cross_fit(data: Data, fit: CrossFit) -> Estimate:
    """Return the debiased value, with its interval and diagnostics."""
    weight_sums, squared_sums, terminal_sums, uncovered = fit.step_sums.T
    uncovered = data.gamma ** np.arange(uncovered.size) * uncovered
    correction = float(fit.errors.sum())
    value = float(fit.start_values.mean()) + correction
    # Each fold is in the others' fits, so the noise of the fits enters the variance a second time.
    half_width = intervals.compute_half_width(data, fit.errors, fit.fit_std, fit.start_values)
    error_ranges = [
        intervals.compute_uncovered_return_bounds(data, step, None)
        for step in range(uncovered.size)
    ]
    interval = Interval.from_half_width(value, half_width)
    interval = interval.shift_limits(*uncovered @ np.array(error_ranges))
    remainder = _get_remainder_fraction(data) * correction
    interval = interval.shift_limits(min(remainder, 0.0), max(remainder, 0.0))
    row_weight = intervals.compute_size_biased_mean(fit.weights)
    return intervals.build_estimate(
        data,
        intervals.widen_for_rare_events(data, interval, row_weight),
        ess=intervals.compute_min_ess(
            weight_sums, squared_sums, terminal_sums, data.logs.episode_count
        ),
        uncovered=min(float(uncovered.sum()), 1.0),
        episode_terms=intervals.compute_episode_terms(data, fit.errors, fit.start_values),
    )


def _get_remainder_fraction(data: Data) -> float:
    """Return the bias that may remain, as a fraction of the correction.

    Fitted weights are smoother than the true ones, so they correct only part of the error of q.
    """
    if data.logs.propensity is None:
        return _ESTIMATED_PROPENSITY_REMAINDER
    return 0.0 if data.horizon == 1 else _STATE_RATIO_REMAINDER


def include_debiased_interval(
    data: Data, params: ModelParams, estimate: Estimate, *, pool: bool
) -> Estimate:
    """Return `estimate` with the same value, and an interval that contains the debiased one."""
    if np.isnan(estimate.value):
        return estimate
    debiased = assess_cross_fit(data, get_cross_fit(data, params, DEFAULT_FOLDS, pool=pool))
    estimate = intervals.include_estimate(data, estimate, debiased)
    return replace(estimate, influence=debiased.influence)

"""The default confidence interval: asymptotic, then widened for uncovered target occupancy.

The error of an estimate is approximately a sum of one term, weight × residual, per transition,
plus the sampling error of the mean over initial states. A fit absorbs the fraction h (the
leverage) of a row's noise, so each row adds weight² × h × the mean squared residual to the
variance. A pair that was logged once then does not appear noiseless.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Bools, Floats

#: With fewer episodes, transitions are treated as uncorrelated, as they are under a correct fit.
_MIN_CLUSTERED_EPISODES = 30
#: With fewer terminations, the sample variance is unreliable for their rate.
_MIN_TERMINATIONS = 30
#: An unobserved outcome may exceed the observed ones by the rewards of this many steps.
_UNOBSERVED_STEP_COUNT = 20
#: In a heavy tail, an unobserved reward may be this many times as far from the mean as any other.
_HEAVY_TAIL_FACTOR = 2
_MAX_HEAVY_TAIL_ROWS = 10
_UNCOVERED_WARNING_THRESHOLD = 0.01
_UNCOVERED_SEVERE_THRESHOLD = 0.5


class Interval(NamedTuple):
    """A point estimate and its confidence limits."""

    value: float
    low: float
    high: float

    @classmethod
    def from_half_width(cls, value: float, half_width: float) -> Interval:
        return cls(value=value, low=value - half_width, high=value + half_width)

    def shift_limits(self, low_offset: float, high_offset: float) -> Interval:
        return self._replace(low=self.low + low_offset, high=self.high + high_offset)

    def include(self, low: float, high: float) -> Interval:
        """Return the interval extended to contain [`low`, `high`]. NaN limits stay NaN."""
        return self._replace(
            low=float(np.minimum(self.low, low)), high=float(np.maximum(self.high, high))
        )


def build_estimate(
    data: Data,
    interval: Interval,
    *,
    ess: float,
    uncovered: float,
    notes: Sequence[str] = (),
    coverage_advice: str = "",
    episode_terms: Floats | None = None,
) -> Estimate:
    """Return the estimate with `interval` clipped to the possible returns, if they are known.

    `episode_terms` [episodes] is its `influence`, up to a constant.
    If `uncovered` exceeds 1%, a warning that ends in `coverage_advice` follows `notes`.
    """
    value, low, high = _clip_to_possible_returns(data, interval).include(
        interval.value, interval.value
    )
    # The warnings omit the value, so that those of different seeds are counted together.
    if uncovered > _UNCOVERED_SEVERE_THRESHOLD:
        warning = (
            f"uncovered > {_UNCOVERED_SEVERE_THRESHOLD}: most of the target policy's occupancy is "
            "on state-action pairs that are absent from the log. The estimate is unreliable."
        )
        notes = [*notes, warning + coverage_advice]
    elif uncovered > _UNCOVERED_WARNING_THRESHOLD:
        warning = (
            f"uncovered > {_UNCOVERED_WARNING_THRESHOLD}: the target policy visits state-action "
            "pairs that are absent from the log. The estimate extrapolates their values, and the "
            "interval allows for the worst case."
        )
        notes = [*notes, warning + coverage_advice]
    influence = None if episode_terms is None else episode_terms - episode_terms.mean()
    return Estimate(value, low, high, ess, uncovered, notes=notes, influence=influence)


def include_estimate(data: Data, estimate: Estimate, other: Estimate) -> Estimate:
    """Return `estimate` with the union of both intervals, and the larger `uncovered`."""
    _, low, high = _clip_to_possible_returns(data, Interval(other.value, other.low, other.high))
    _, low, high = Interval(estimate.value, estimate.low, estimate.high).include(low, high)
    warnings = other.notes if other.uncovered > estimate.uncovered else ()
    return replace(
        estimate,
        low=low,
        high=high,
        uncovered=max(estimate.uncovered, other.uncovered),
        notes=tuple(dict.fromkeys((*estimate.notes, *warnings))),
    )


def _clip_to_possible_returns(data: Data, interval: Interval) -> Interval:
    if not data.bounds.known_reward_range:
        return interval
    low, high = np.clip([interval.low, interval.high], *data.bounds.get_possible_return_range())
    return interval._replace(low=low, high=high)


def recentre_estimate(estimate: Estimate, value: float) -> Estimate:
    """Return `estimate` with another `value`, and the union of the old and shifted intervals."""
    shift = value - estimate.value if np.isfinite(estimate.value) else 0.0
    interval = Interval(value=value, low=estimate.low, high=estimate.high)
    interval = interval.include(estimate.low + shift, estimate.high + shift).include(value, value)
    return replace(estimate, value=value, low=interval.low, high=interval.high)


def widen_for_rare_events(data: Data, interval: Interval, row_weight: float) -> Interval:
    """Widen `interval` for extreme rewards and terminations, which the sample variance misses.

    An unobserved event may have an expected count of ln(2/δ), and each occurrence has the weight
    `row_weight`. Added in quadrature, this is close to the exact limits for a count, and is O(1/n).
    """
    logs, bounds = data.logs, data.bounds
    value, low, high = interval
    min_reward, max_reward = bounds.reward_range
    rewards = logs.reward if logs.observed.all() else logs.reward[logs.observed]
    mean_reward = float(rewards.mean()) if rewards.size else (min_reward + max_reward) / 2
    event_weight = np.log(2 / data.delta) * row_weight
    # A termination loses the remaining return, which `value` approximates.
    termination_loss = 0.0
    if bounds.can_terminate_early and bounds.early_termination_count < _MIN_TERMINATIONS:
        termination_loss = value
    elif bounds.is_model_unknown and not bounds.can_terminate_early:
        later_fraction = 1 - 1 / data.objective.get_effective_horizon()
        termination_loss = value * later_fraction / (1 + event_weight)
    decrease, increase = mean_reward - min_reward, max_reward - mean_reward
    if bounds.is_model_unknown:
        low_limit, high_limit = bounds.possible_reward_range
        if np.isinf(low_limit) and _is_heavy_tail(rewards, rewards < mean_reward - decrease / 2):
            decrease *= _HEAVY_TAIL_FACTOR
        if np.isinf(high_limit) and _is_heavy_tail(rewards, rewards > mean_reward + increase / 2):
            increase *= _HEAVY_TAIL_FACTOR
    max_decrease, max_increase = max(decrease, termination_loss), max(increase, -termination_loss)
    return Interval(
        value=value,
        low=value - float(np.hypot(value - low, event_weight * max_decrease)),
        high=value + float(np.hypot(high - value, event_weight * max_increase)),
    )


def _is_heavy_tail(rewards: Floats, is_in_outer_half: Bools) -> bool:
    """Return whether too few rewards are near the logged extreme for it to be a limit."""
    return (
        int(np.count_nonzero(is_in_outer_half)) <= _MAX_HEAVY_TAIL_ROWS
        and np.unique(rewards).size > _MAX_HEAVY_TAIL_ROWS
    )


def compute_half_width(
    data: Data, error_terms: Floats, absorbed_std: Floats, start_values: Floats
) -> float:
    """Return the half-width of Student's interval.

    Args:
        error_terms: [rows], weight × residual.
        absorbed_std: [rows], the standard deviation of the noise that the fit absorbed.
        start_values: [initial states], the fitted values.
    """
    logs = data.logs
    start_terms = start_values / start_values.size
    if logs.episode_count < _MIN_CLUSTERED_EPISODES and logs.cluster is None:
        # The initial states need their own quantile: pooled degrees of freedom would be too many.
        quantile = stdtrit(max(start_terms.size - 1, 1), 1 - data.delta / 2)
        start_half_width = quantile * np.sqrt(compute_variance_terms(start_terms).sum())
        row_half_width = compute_satterthwaite_half_width(data, absorbed_std**2, error_terms**2)
        return float(np.hypot(start_half_width, row_half_width))
    episode_terms = compute_episode_terms(data, error_terms, start_values)
    variance_terms = [compute_unit_variance_terms(data, episode_terms)]
    if logs.start_state is not None:
        variance_terms.append(compute_variance_terms(start_terms))
    return compute_satterthwaite_half_width(data, absorbed_std**2, *variance_terms)


def compute_episode_terms(data: Data, error_terms: Floats, start_values: Floats) -> Floats:
    """Return each episode's sum of `error_terms` [rows], plus the term of its initial state."""
    terms: Floats = np.add.reduceat(error_terms, data.logs.episode_start[:-1])
    return terms + start_values / terms.size if data.logs.start_state is None else terms


def compute_unit_variance_terms(data: Data, episode_terms: Floats) -> Floats:
    """Return each cluster's or episode's contribution to the variance of Σ `episode_terms`."""
    if data.logs.cluster is None:
        return compute_variance_terms(episode_terms)
    centred = episode_terms - episode_terms.mean()
    return compute_variance_terms(np.asarray(np.bincount(data.logs.unit, centred), float))


def compute_satterthwaite_half_width(data: Data, *variance_terms: Floats) -> float:
    """Return the half-width for the summed `variance_terms`, at Satterthwaite's degrees."""
    variance = sum(float(terms.sum()) for terms in variance_terms)
    if not 0 < variance < np.inf:
        return 0.0 if variance == 0 else np.inf
    fractions = (terms / variance for terms in variance_terms)
    degrees_of_freedom = 2 / sum(float(fraction @ fraction) for fraction in fractions)
    if data.logs.cluster is not None:
        degrees_of_freedom = min(degrees_of_freedom, max(data.logs.unit_count - 1, 1))
    return float(stdtrit(degrees_of_freedom, 1 - data.delta / 2) * np.sqrt(variance))


def compute_variance_terms(terms: Floats) -> Floats:
    """Return each independent term's contribution to the variance of the sum of `terms`."""
    squares: Floats = (terms - terms.mean()) ** 2 * (terms.size / max(terms.size - 1, 1))
    return squares


def compute_max_residual(data: Data, targets: Floats, step: int = 0) -> float:
    """Return the largest plausible difference of two returns from `step`, given the `targets`.

    The range of the returns grows with the horizon even if the values do not, so it is only a cap.
    """
    min_return, max_return = data.bounds.get_return_range(step)
    min_reward, max_reward = data.bounds.step_range
    margin = _UNOBSERVED_STEP_COUNT * (max_reward - min_reward)
    return min(max_return - min_return, float(np.ptp(targets)) + margin)


def estimate_residual_std(
    sum_of_squares: float, degrees_of_freedom: float, max_residual: float
) -> float:
    """Return the residuals' standard deviation, with one pseudo-residual of `max_residual` / 2."""
    total = max(sum_of_squares, 0.0) + max_residual**2 / 4
    return float(np.sqrt(total / (max(degrees_of_freedom, 0.0) + 1)))


def compute_ess(weights: Floats) -> float:
    """Return the effective sample size (Σw)² / Σw²."""
    sum_of_squares = float(weights @ weights)
    return float(weights.sum()) ** 2 / sum_of_squares if sum_of_squares else 0.0


def compute_min_ess(
    weight_sums: Floats, squared_sums: Floats, terminal_sums: Floats, episode_count: int
) -> float:
    """Return the minimum effective sample size over the steps.

    The arrays are [steps]: Σu, Σu², and Σu over the terminal rows.
    """
    # Terminated weight counts as uniform, or else a few long episodes would set the minimum.
    terminated = np.cumsum(terminal_sums) - terminal_sums
    squares = squared_sums + (2 * weight_sums + terminated) * terminated / episode_count
    return float(((weight_sums + terminated) ** 2 / np.maximum(squares, 1e-300)).min())


def compute_uncovered_return_bounds(
    data: Data, step: int, assumed_reward: float | None
) -> tuple[float, float]:
    """Return the range of (true return - assumed return) from `step` on.

    The fit assumes `assumed_reward` at every step. None means that it may assume any return.
    """
    low, high = data.bounds.get_return_range(step)
    if assumed_reward is None:
        return low - high, high - low
    assumed_return = assumed_reward * data.objective.get_effective_horizon(step)
    return low - assumed_return, high - assumed_return


def compute_size_biased_mean(weights: Floats) -> float:
    """Return Σw² / Σw: the mean weight of a row that is sampled in proportion to `weights`."""
    return float(weights @ weights / weights.sum()) if weights.any() else 0.0

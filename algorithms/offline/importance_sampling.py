"""Importance sampling, with c_h the product of π(a_t|s_t) / μ(a_t|s_t) up to step h.

    is    E_n[c_H G]                  wis    E_n[c_H G] / E_n[c_H]
    pdis  Σ γ^h E_n[c_h r_h]          wpdis  Σ γ^h E_n[c_h r_h] / E_n[c_h]

A terminated episode keeps its last weight, and earns zero. The expectation of c_h is 1, so a
sample mean below 1 indicates target occupancy that is absent from the log: the interval allows for
the worst case over it. The interval of `is` or `pdis` contains that of `wis` or `wpdis`.
"""

from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from bellmark.algorithms.offline.inference import intervals
from bellmark.algorithms.offline.inference.intervals import Interval
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.importance_weights import ImportanceWeights
from bellmark.envs.arrays import Floats

NEEDS = Needs(horizon=True, propensities=True)


@dataclass(frozen=True)
class Params:
    per_decision: bool = True
    """Weight each reward by the ratios up to its own step only."""
    normalise: bool = True
    """Divide by the mean weight."""


def estimate(data: Data, params: Params) -> Estimate:
    weights, logs = ImportanceWeights(data), data.logs
    rewards = weights.discount[logs.step] * logs.reward
    if params.per_decision:
        interval, influence = _estimate_wpdis(weights)
        terms = weights.sum_by_episode(weights.normalised * weights.mean[logs.step] * rewards)
    else:
        returns = weights.sum_by_episode(rewards)
        interval, influence = _estimate_wis(weights, returns)
        terms = weights.final * weights.mean[-1] * returns
    row_weight = weights.compute_size_biased_mean(params.per_decision)
    interval = intervals.widen_for_rare_events(data, interval, row_weight)
    if not params.normalise:
        value, influence = float(terms.sum()), terms
        variance_terms = intervals.compute_unit_variance_terms(data, terms)
        half_width = intervals.compute_satterthwaite_half_width(data, variance_terms)
        interval = interval._replace(value=value).include(value - half_width, value + half_width)
    uncovered = weights.compute_uncovered_mass(per_decision=params.per_decision)
    result = intervals.build_estimate(
        data, interval, ess=float(weights.ess.min()), uncovered=uncovered, episode_terms=influence
    )
    if not params.per_decision and not weights.final.any():
        warning = "No estimate: every episode has probability zero under the target policy."
        return replace(result, value=np.nan).extend(notes=[warning])
    return result


def _estimate_wpdis(weights: ImportanceWeights) -> tuple[Interval, Floats]:
    """Return the interval, and each episode's term of the error."""
    data, logs = weights.data, weights.data.logs
    mean_rewards = np.bincount(logs.step, weights.normalised * logs.reward)
    mean_rewards[weights.log_total == -np.inf] = data.bounds.default_reward
    reversed_returns = accumulate(
        mean_rewards[::-1], lambda next_return, reward: reward + data.gamma * next_return
    )
    returns_to_go = np.array(list(reversed_returns))[::-1]

    residual, discount = logs.reward - mean_rewards[logs.step], weights.discount[logs.step]
    terms = weights.sum_by_episode(discount * weights.normalised * residual)
    terms -= _compute_post_termination_terms(weights, weights.discount * mean_rewards)
    residual_std = intervals.estimate_residual_std(
        sum_of_squares=float(residual @ residual),
        degrees_of_freedom=residual.size - weights.normalised.sum(),
        max_residual=np.ptp(data.bounds.step_range),
    )
    absorbed_std = weights.sum_by_episode(discount * weights.normalised**1.5) * residual_std
    half_width = intervals.compute_satterthwaite_half_width(
        data, intervals.compute_unit_variance_terms(data, terms), absorbed_std**2
    )
    interval = Interval.from_half_width(float(returns_to_go[0]), half_width)
    return weights.widen_for_missing_weight(interval, returns_to_go), terms


def _compute_post_termination_terms(weights: ImportanceWeights, mean_rewards: Floats) -> Floats:
    """For each episode, Σ normalised weight × `mean_rewards` over the steps after its last row."""
    terms, has_weight = np.zeros(weights.last_log.size), np.isfinite(weights.log_total)
    for sign in (1, -1):
        steps = np.flatnonzero(has_weight & (sign * mean_rewards > 0))
        log_terms = np.full(mean_rewards.size + 1, -np.inf)
        log_terms[steps] = np.log(sign * mean_rewards[steps]) - weights.log_total[steps]
        log_tail_sums = np.logaddexp.accumulate(log_terms[::-1])[::-1]
        terms += sign * np.exp(weights.last_log + log_tail_sums[weights.data.logs.lengths])
    return terms


def _estimate_wis(weights: ImportanceWeights, returns: Floats) -> tuple[Interval, Floats]:
    """Return the interval, and each episode's term of the error."""
    data, episode_weights = weights.data, weights.final
    if episode_weights.any():
        value = float(episode_weights @ returns)
    else:
        value = data.bounds.default_reward * data.objective.get_effective_horizon()
    residual = np.where(weights.is_censored, 0.0, returns - value)
    residual_std = intervals.estimate_residual_std(
        sum_of_squares=float(residual @ residual),
        degrees_of_freedom=(~weights.is_censored).sum() - episode_weights.sum(),
        max_residual=intervals.compute_max_residual(data, returns),
    )
    half_width = intervals.compute_satterthwaite_half_width(
        data,
        intervals.compute_unit_variance_terms(data, episode_weights * residual),
        episode_weights**3 * residual_std**2,
    )
    missing_weight = max(1 - float(weights.mean.min()), 0.0)
    min_return, max_return = data.bounds.get_return_range()
    interval = Interval.from_half_width(value, half_width).shift_limits(
        missing_weight * (min_return - value), missing_weight * (max_return - value)
    )
    return interval, episode_weights * residual

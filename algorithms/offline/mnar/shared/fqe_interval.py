"""The worst-case bounds and the jackknife interval of FQE with missing rewards."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bellmark.algorithms.offline.inference import debiasing, intervals
from bellmark.algorithms.offline.inference.influence_table import add_jackknife_table
from bellmark.algorithms.offline.inference.jackknife import compute_jackknife_half_width
from bellmark.algorithms.offline.mnar.shared.fqe import FqeResult
from bellmark.algorithms.offline.mnar.shared.params import FqeParams
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition, impute_logs
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Floats


def assess_fit(data: Data, fit: FqeResult) -> Estimate:
    """Return the value of `fit`, with an interval that extends outwards from its bounds.

    The interval also contains the one for the corrected rewards.
    """
    min_values, max_values = _compute_extreme_values(data, fit)
    lower_bound, upper_bound = compute_bounds(data, fit)
    offsets = (np.zeros_like(fit.correction), fit.correction)

    def compute_margin(values: Floats, sign: int) -> float:
        return max(
            sign * float(offset[0])
            + compute_jackknife_half_width((values + offset)[:-1], data.delta)
            for offset in offsets
        )

    interval = intervals.Interval(
        # An unidentified bridge may be far outside the reward range, but the true mean is not.
        value=float(np.clip(fit.value[0], min_values[0], max_values[0])),
        low=lower_bound - compute_margin(min_values, -1),
        high=upper_bound + compute_margin(max_values, 1),
    )
    row_weight = intervals.compute_size_biased_mean(fit.row_weights)
    interval = intervals.widen_for_rare_events(data, interval, row_weight)
    weight_sums, squared_sums, terminal_sums = fit.step_sums.T
    ess = intervals.compute_min_ess(
        weight_sums, squared_sums, terminal_sums, data.logs.episode_count
    )
    estimate = intervals.build_estimate(
        data, interval, ess=ess, uncovered=min(float(fit.uncovered.sum()), 1.0)
    )
    return add_jackknife_table(data, estimate, fit.value[:-1])


def include_debiased_interval(
    data: Data,
    params: FqeParams,
    estimate: Estimate,
    fit: FqeResult,
    partitions: Sequence[RowPartition],
    rewards: Sequence[Floats],
) -> Estimate:
    """Extend the interval of the validated kernel to contain the debiased one of `rewards`."""
    model, group_count = params.get_validated_model(data), partitions[0].group_count
    if model is None or not group_count:
        return estimate
    imputed = impute_logs(data, partitions, rewards)
    cross_fit = debiasing.get_cross_fit(imputed, model, debiasing.DEFAULT_FOLDS, pool=params.pool)
    debiased = debiasing.assess_cross_fit(imputed, cross_fit)
    low, high = debiased.low, debiased.high
    if not data.logs.observed.all():
        # A replicate refits the bridge, and lacks its group's influence terms.
        replicates, episode_group = (
            np.zeros(group_count + 1),
            np.empty(data.logs.episode_count, int),
        )
        for partition, columns in zip(partitions, rewards, strict=True):
            replicates += cross_fit.weights[partition.rows] @ columns
            episode_group[data.logs.episode[partition.rows]] = partition.group
        group_terms = np.bincount(episode_group, debiased.influence, group_count)
        replicates[1:] -= group_terms * group_count / (group_count - 1)
        half_width = compute_jackknife_half_width(replicates, data.delta)
        lower_bound, upper_bound = compute_bounds(data, fit)
        low = min(low, debiased.value - half_width) + min(fit.correction[0], 0.0)
        high = max(high, debiased.value + half_width) + max(fit.correction[0], 0.0)
        low, high = low + lower_bound - estimate.value, high + upper_bound - estimate.value
    return intervals.include_estimate(data, estimate, replace(debiased, low=low, high=high))


def compute_bounds(data: Data, fit: FqeResult) -> tuple[float, float]:
    """Return the minimum and maximum value over the unidentified rewards and uncovered pairs."""
    min_values, max_values = _compute_extreme_values(data, fit)
    bounds = np.array([min_values[-1], max_values[-1]])
    for step in np.flatnonzero(fit.uncovered).tolist():
        bounds += fit.uncovered[step] * np.array(data.bounds.get_return_range(step))
    return float(bounds[0]), float(bounds[1])


def compute_unidentified_fraction(data: Data, fit: FqeResult) -> float:
    """Return the fraction of the target policy's discounted rewards that is not identified."""
    weight_sums = fit.step_sums[:, 0]
    total_weight = data.gamma ** np.arange(weight_sums.size) @ weight_sums
    return float(min(fit.unidentified_weight[0] / total_weight, 1.0))


def _compute_extreme_values(data: Data, fit: FqeResult) -> tuple[Floats, Floats]:
    """The values with every unidentified reward at the minimum, and at the maximum."""
    identified_value = fit.value - fit.unidentified_value
    min_reward, max_reward = data.bounds.reward_range
    return (
        identified_value + min_reward * fit.unidentified_weight,
        identified_value + max_reward * fit.unidentified_weight,
    )

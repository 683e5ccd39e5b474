"""Identification tests for states with coordinates.

Reward and next state are each regressed on (S, A). The test is the heteroskedasticity-robust score
test that their residuals are uncorrelated, which needs only one of the two regressions to be good.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation.state_action_features import StateActionFeatures
from bellmark.algorithms.offline.mnar.identification.hypothesis_tests import (
    SIGNIFICANCE_LEVEL,
    ChiSquareTest,
    IdentificationReport,
    IdentificationStatus,
    run_sargan_test,
)
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.algorithms.offline.mnar.shared.tabular_index import bin_rewards
from bellmark.envs.arrays import Bools, Floats, Ints

_LANDMARKS = 64
#: With less than this fraction of its variance left by (S, A), a reward is a function of them.
_MAX_DETERMINED_VARIANCE = 1e-3
#: A relation that explains less than this may be the regressions' own error.
_MIN_STRENGTH = 0.01
#: The fraction of a step's reward variance that a bridge may fail to reproduce.
_MAX_MISFIT = 0.05
_MAX_PRODUCTS = 128
#: A region counts as unobserved if it has no reward where its step's rate predicts this many.
_REGION_COUNT, _MIN_EXPECTED_REWARDS = 16, 30


class _RelevanceTest(NamedTuple):
    linear: ChiSquareTest  # the partition's, then each action's
    detected: Bools  # likewise, by either test
    variance: float  # the response's, given (S, A)
    explained: float  # the fraction of that variance


def diagnose_identification(
    partitions: Sequence[RowPartition], bridges: Sequence[Floats]
) -> IdentificationReport:
    """Return the status of each row. `bridges` has the fitted bridge at each partition's rows."""
    observed_partitions = [partition.select_rows(partition.observed) for partition in partitions]
    tests = [_test_relevance(partition, partition.reward) for partition in observed_partitions]
    steps = ChiSquareTest(*np.array([item.linear for item in tests])[..., 0].T)
    pooled = ChiSquareTest(*(column.sum(keepdims=True) for column in steps))
    variance = np.array([item.variance for item in tests]) * steps.row_count
    explained = np.array([item.explained for item in tests])
    strength = variance @ explained / variance.sum() if variance.any() else np.nan
    uses_pooled_test = (
        pooled.is_significant & (strength >= _MIN_STRENGTH) & steps.is_consistent_with(pooled)
    )

    statuses = []
    for step, (partition, observed, test) in enumerate(
        zip(partitions, observed_partitions, tests, strict=True)
    ):
        if len(observed) > 1 and test.variance <= _MAX_DETERMINED_VARIANCE * observed.reward.var():
            selective = _test_relevance(partition, partition.observed.astype(float)).detected[0]
            status = np.full(
                len(partition),
                IdentificationStatus.CENSORED if selective else IdentificationStatus.DETERMINED,
            )
        else:
            is_consistent = test.linear.is_consistent_with(steps.take(np.array([step])))
            related = test.detected | ((test.detected[0] | uses_pooled_test[step]) & is_consistent)
            status = np.where(
                related[1:][partition.action],
                IdentificationStatus.BRIDGED,
                IdentificationStatus.UNRELATED,
            )
            if not partition.observed.all() and _is_misspecified(
                observed, bridges[step][partition.observed]
            ):
                status[status == IdentificationStatus.BRIDGED] = IdentificationStatus.NO_SOLUTION
        status[_find_new_outcomes(partition)] = IdentificationStatus.NEW_OUTCOME
        status[
            _find_unobserved_regions(partition, partition.get_covariates(partition.state))
            | _find_unobserved_groups(partition, partition.action)
        ] = IdentificationStatus.NO_REWARD
        statuses.append(status)

    worst_statuses = [
        item[~subset.observed].max(initial=0)
        for item, subset in zip(statuses, partitions, strict=True)
    ]
    table = {
        "observed": np.array(list(map(len, observed_partitions))),
        "missing": np.array([(~partition.observed).sum() for partition in partitions]),
        "strength": np.maximum(explained, 0),
        "p_value": steps.p_value,
        "verdict": [IdentificationStatus(item).name.lower() for item in worst_statuses],
    }
    return IdentificationReport(np.concatenate(statuses), float(np.maximum(strength, 0)), table)


def _test_relevance(partition: RowPartition, response: Floats) -> _RelevanceTest:
    """Test whether the next state predicts `response`, given the state and action."""
    row_count, group_count = len(partition), partition.action_count + 1
    statistics, detected = np.zeros((3, group_count)), np.zeros(group_count, bool)
    if row_count < 2 or not np.ptp(response):
        return _RelevanceTest(ChiSquareTest(*statistics), detected, 0.0, 0.0)
    state = partition.get_covariates(partition.state)
    basis = StateActionFeatures(
        state, partition.action, partition.action_count, min(_LANDMARKS, row_count // 8), trend=True
    )
    design = basis.transform(state, partition.action)
    next_state = partition.get_covariates(partition.next_state)
    if partition.terminal.any():
        next_state = np.column_stack([next_state, partition.terminal])
    columns = np.column_stack([response, next_state])[:, np.append(True, np.ptp(next_state, 0) > 0)]
    residuals, rank = _project_out(design, (columns - columns.mean(axis=0)) / columns.std(axis=0))
    residual_dof = row_count - rank
    if residual_dof < 2:
        return _RelevanceTest(ChiSquareTest(*statistics), detected, float(response.var()), 0.0)
    reward_residual, next_state_residual = residuals[:, :1], residuals[:, 1:]
    next_state_residual = next_state_residual[:, next_state_residual.std(axis=0) > 1e-5]

    # The reward may depend on the residual's magnitude, or on its interaction with the state.
    context = design[:, 1 : 1 + partition.action_count + state.shape[1]]
    if next_state_residual.shape[1] * context.shape[1] > _MAX_PRODUCTS:
        context = context[:, :0]
    products = (next_state_residual[:, :, None] * context[:, None, :]).reshape(row_count, -1)
    nonlinear_features = np.column_stack(
        [next_state_residual, _project_out(design, next_state_residual**2)[0], products]
    )

    explained = 0.0
    for group in range(group_count):
        mask = partition.action == group - 1 if group else slice(None)
        group_residual = reward_residual[mask]
        for features in (next_state_residual, nonlinear_features):
            if len(group_residual) < 2 * features.shape[1] or not features.size:
                break
            ones, degrees_of_freedom = _project_out(
                group_residual * features[mask], np.ones((len(group_residual), 1))
            )
            score_test = np.array(
                [
                    (len(group_residual) - (ones**2).sum()) * residual_dof / row_count,
                    degrees_of_freedom,
                    len(group_residual),
                ]
            )
            unexplained, _ = _project_out(features[mask], group_residual)
            null_fraction = degrees_of_freedom / (len(group_residual) * residual_dof / row_count)
            explained_fraction = 1 - (unexplained**2).sum() / max(
                (group_residual**2).sum() * (1 - null_fraction), 1e-300
            )
            detected[group] = (
                ChiSquareTest(*score_test).p_value <= SIGNIFICANCE_LEVEL / 2
                and explained_fraction >= _MIN_STRENGTH
            )
            if features is next_state_residual:
                statistics[:, group] = score_test
            if not group and (features is next_state_residual or detected[group]):
                explained = max(explained_fraction, -1.0)
            if detected[group]:
                break
    variance = response.var() * (reward_residual**2).sum() / residual_dof
    return _RelevanceTest(ChiSquareTest(*statistics), detected, variance, explained)


def _project_out(design: Floats, columns: Floats) -> tuple[Floats, int]:
    """Least-squares residuals, and the rank of the design."""
    gram = design.T @ design
    scale = np.sqrt(np.maximum(np.diag(gram), 1e-300))
    eigenvalues, eigenvectors = np.linalg.eigh(gram / scale / scale[:, None])
    mask = eigenvalues > 1e-11 * eigenvalues[-1]
    eigenvectors = eigenvectors[:, mask] / scale[:, None] / np.sqrt(eigenvalues[mask])
    return columns - design @ (eigenvectors @ (eigenvectors.T @ (design.T @ columns))), int(
        mask.sum()
    )


def _is_misspecified(partition: RowPartition, bridge: Floats) -> bool:
    if len(partition) < 2:
        return False
    group, max_squared_error = (
        np.zeros(len(partition), np.int64),
        _MAX_MISFIT * len(partition) * partition.reward.var(),
    )
    bins = bin_rewards(group, partition.reward)
    return bool(
        run_sargan_test(group, bins, bridge - partition.reward, np.array([max_squared_error]))[0]
    )


def _find_new_outcomes(partition: RowPartition) -> Bools:
    """Mask the rows whose termination flag or next-state region has no observed reward."""
    return _find_unobserved_groups(partition, partition.terminal) | _find_unobserved_regions(
        partition, partition.get_covariates(partition.next_state)
    )


def _find_unobserved_groups(partition: RowPartition, group: Ints | Bools) -> Bools:
    """Mask the rows whose `group` has no observed reward."""
    return np.asarray(np.bincount(group, partition.observed)[group.astype(np.intp)] == 0)


def _find_unobserved_regions(partition: RowPartition, points: Floats) -> Bools:
    """Mask the rows whose region of `points` is large and has no observed reward."""
    scaled = (points - points.mean(axis=0)) / np.maximum(points.std(axis=0), 1e-300)
    centres = scaled[:_REGION_COUNT]
    region = (scaled @ centres.T - (centres**2).sum(axis=1) / 2).argmax(axis=1)
    expected = np.bincount(region) * partition.observed.mean()
    return np.asarray(
        _find_unobserved_groups(partition, region) & (expected >= _MIN_EXPECTED_REWARDS)[region]
    )

"""Fitted Q-evaluation of a target policy that depends on whether the last reward was observed.

    Q_t = regression of R̃ + γ V_{t+1}(S', O) on (S, A),   V_t(s, o) = Σ_a π(a | s, o) Q_t(s, a)

The estimate, the mean of V_0 over the initial states, is linear in the rewards R̃: it is
Σ_t γ^t Σ w R̃. The weights w are computed forwards. They give the same value as the backward
recursion, and also the weight of the unidentified rewards, from which the bounds follow.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.approximation.function_classes import (
    ExpectedFeatureClass,
    FunctionClass,
)
from bellmark.algorithms.offline.approximation.params import make_function_class
from bellmark.algorithms.offline.approximation.state_action_features import StateActionFeatures
from bellmark.algorithms.offline.mnar.shared.linear_smoothers import (
    RidgeSmoother,
    TableSmoother,
    append_no_fallback_column,
)
from bellmark.algorithms.offline.mnar.shared.logged_weights import iter_logged_weights
from bellmark.algorithms.offline.mnar.shared.params import FqeParams, is_tabular
from bellmark.algorithms.offline.mnar.shared.partitions import (
    RowPartition,
    get_initial_rows,
    impute_logs,
)
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Array, Bools, Floats
from bellmark.envs.readers.behaviour import BehaviourPolicy

_ROUND_OFF = 1e-9


class FqeResult(NamedTuple):
    """Discounted sums over the steps.

    The first four are [columns]: the full log, each jackknife replicate, then the full log without
    fallback values for the pairs that it lacks.
    """

    value: Floats  # Σ w R̃
    correction: Floats  # Σ w × the corrections to R̃
    unidentified_value: Floats  # Σ w R̃ over the unidentified rewards
    unidentified_weight: Floats  # Σ w over the unidentified rewards
    row_weights: Floats  # [rows]: |w|
    step_sums: Floats  # [steps, 3], undiscounted: Σw, Σw², and Σw over the terminal rows
    uncovered: Floats  # [steps]: the occupancy of the pairs that the log lacks


def run_fqe(
    data: Data,
    params: FqeParams,
    partitions: Sequence[RowPartition],
    rewards: Sequence[Floats],
    unidentified_masks: Sequence[Bools] | None = None,
    corrections: Sequence[Floats] | None = None,
) -> FqeResult:
    """Evaluate the target policy on `rewards`. Each sequence has one array per partition.

    Args:
        rewards: R̃, as [rows, 1] or [rows, replicates].
        unidentified_masks: [rows], true where R̃ is not identified.
        corrections: shaped like `rewards`, and summed with the same weights.
    """
    column_count = partitions[0].group_count + 2
    value, correction, unidentified_value, unidentified_weight = np.zeros((4, column_count))
    row_weights, step_sums, uncovered = np.zeros(data.logs.row_count), [], []
    if isinstance(data.target, BehaviourPolicy):
        step_weights = iter_logged_weights(data, partitions)
    else:
        step_weights = _iter_step_weights(data, params, partitions, rewards)
    for step, (index, weights, uncovered_weight) in enumerate(step_weights):
        discount, partition = data.gamma**step, partitions[index]
        terms = _weight_rewards(weights, rewards[index])
        value += discount * terms.sum(axis=0)
        if corrections is not None:
            correction += discount * _weight_rewards(weights, corrections[index]).sum(axis=0)
        if unidentified_masks is not None:
            mask = unidentified_masks[index]
            unidentified_value += discount * terms[mask].sum(axis=0)
            unidentified_weight += discount * np.maximum(weights[mask].sum(axis=0), 0)
        full_log = weights[:, 0]
        row_weights[partition.rows] += discount * np.abs(full_log)
        step_sums.append((full_log.sum(), full_log @ full_log, full_log @ partition.terminal))
        uncovered.append(discount * uncovered_weight if uncovered_weight > _ROUND_OFF else 0.0)
    return FqeResult(
        value=value,
        correction=correction,
        unidentified_value=unidentified_value,
        unidentified_weight=unidentified_weight,
        row_weights=row_weights,
        step_sums=np.array(step_sums),
        uncovered=np.array(uncovered),
    )


def _weight_rewards(weights: Floats, reward: Floats) -> Floats:
    return weights * (reward if reward.shape[1] == 1 else append_no_fallback_column(reward))


def _iter_step_weights(
    data: Data, params: FqeParams, partitions: Sequence[RowPartition], rewards: Sequence[Floats]
) -> Iterator[tuple[int, Floats, float]]:
    """Yield each step's partition index, weights [rows, columns] and uncovered occupancy."""
    assert data.horizon is not None
    indices = [0] * data.horizon if params.pool else list(range(len(partitions)))
    tabular = is_tabular(params.regression, partitions[0])
    if model := params.get_validated_model(data):
        imputed = impute_logs(data, partitions, rewards)
    elif not tabular:
        bases = [
            params.make_features(
                params.regression, partition.get_covariates(partition.state), partition
            )
            for partition in partitions
        ]
        penalties = _tune_penalties(data, indices, partitions, bases, rewards)

    starts = get_initial_rows(data, params.resamples)
    state, previous_observed = starts.state, np.full(len(starts), data.logs.first_observed)
    input_weights = append_no_fallback_column(starts.get_replicate_weights())
    input_weights /= input_weights.sum(axis=0)
    smoother: TableSmoother | RidgeSmoother
    for step, index in enumerate(indices):
        partition = partitions[index]
        if step == index:  # A pooled partition keeps its smoother.
            if tabular:
                smoother = TableSmoother(partition)
            elif model:
                function_class = make_function_class(imputed, model, partition.rows, step)
                penalties = np.full(len(indices), function_class.penalty)
                smoother = RidgeSmoother(partition, function_class, penalties)
            else:
                function_class = _make_explicit_class(data, partition, bases[index])
                smoother = RidgeSmoother(partition, function_class, penalties)
        weights = smoother.compute_weights(
            data.target, step, state, previous_observed, input_weights
        )
        yield index, weights, input_weights[:, -1].sum() - weights[:, -1].sum()
        nonterminal = ~partition.terminal if partition.terminal.any() else slice(None)
        state = partition.next_state[nonterminal]
        previous_observed = partition.observed[nonterminal]
        input_weights = weights[nonterminal]


def _make_explicit_class(
    data: Data, partition: RowPartition, basis: StateActionFeatures
) -> FunctionClass:
    def compute_features(state: Array, probabilities: Floats) -> Floats:
        return basis.transform_expected(partition.get_covariates(state), probabilities)

    return ExpectedFeatureClass(data, partition.state, partition.action, compute_features)


def _tune_penalties(
    data: Data,
    indices: Sequence[int],
    partitions: Sequence[RowPartition],
    bases: Sequence[StateActionFeatures],
    rewards: Sequence[Floats],
) -> Floats:
    """Return each step's ridge penalty, from the backward recursion on a subsample of the rows."""
    penalties, next_theta = np.empty(len(indices)), None
    for step, index in reversed(list(enumerate(indices))):
        sample = partitions[index].select_rows(slice(ridge.MAX_TUNING_ROWS))
        targets = rewards[index][: len(sample), 0].copy()
        if next_theta is not None:
            nonterminal = ~sample.terminal
            next_state, observed = sample.next_state[nonterminal], sample.observed[nonterminal]
            probabilities = data.target.probabilities(next_state, step + 1, observed)
            next_basis = bases[indices[step + 1]]
            features = next_basis.transform_expected(
                sample.get_covariates(next_state), probabilities
            )
            targets[nonterminal] += data.gamma * (features @ next_theta)
        design = bases[index].transform(sample.get_covariates(sample.state), sample.action)
        penalties[step], next_theta = ridge.tune_ridge(design, targets, sample.weight)
    return penalties

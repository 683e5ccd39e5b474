"""Imputation: predict each missing reward from the observed ones, given (S, A), then run FQE."""

from dataclasses import dataclass

import numpy as np

from bellmark.algorithms.common.grouping import (
    build_aggregation_matrix,
    factorise_rows,
    safe_divide,
)
from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.mnar.bridge.minimax import get_shadow_covariates
from bellmark.algorithms.offline.mnar.shared import baselines
from bellmark.algorithms.offline.mnar.shared.fqe import run_fqe
from bellmark.algorithms.offline.mnar.shared.fqe_interval import assess_fit
from bellmark.algorithms.offline.mnar.shared.params import (
    NEEDS,
    FqeParams,
    check_function_classes,
    cost,
    is_tabular,
)
from bellmark.algorithms.offline.mnar.shared.partitions import (
    RowPartition,
    fill_observed_rewards,
    partition_rows,
)
from bellmark.algorithms.offline.protocol import Data, Estimate
from bellmark.envs.arrays import Floats

__all__ = ["NEEDS", "Params", "check", "cost", "estimate"]

check = check_function_classes


@dataclass(frozen=True)
class Params(FqeParams):
    use_next_state: bool = False
    """Regress on (S, A, S') instead of (S, A)."""


def estimate(data: Data, params: Params) -> Estimate:
    partitions = partition_rows(data, params.resamples, params.pool)
    result = baselines.NO_REWARD_ESTIMATE
    if baselines.has_observed_rewards(partitions):
        predictions = [
            predict_rewards(partition, params, params.use_next_state) for partition in partitions
        ]
        rewards = fill_observed_rewards(partitions, predictions)
        result = assess_fit(data, run_fqe(data, params, partitions, rewards))
    return baselines.add_bias_warning(
        data, result, "imputes missing rewards from the observed ones"
    )


def predict_rewards(partition: RowPartition, params: FqeParams, use_next_state: bool) -> Floats:
    """Return the regression of the observed rewards at every row, [rows, replicates]."""
    observed = partition.select_rows(partition.observed)
    weights = observed.get_replicate_weights()
    weighted = weights * observed.reward[:, None]
    if is_tabular(params.regression, partition):
        columns = [np.zeros(len(partition), np.int64), partition.state, partition.action]
        if use_next_state:
            columns.append(2 * partition.next_state.astype(np.int64) + partition.terminal)
        # A cell without rewards keeps the mean of the coarser cell that contains it.
        prediction = np.full((len(partition), partition.group_count + 1), observed.reward.mean())
        cell = columns[0]
        for column in columns:
            cell = factorise_rows(cell, column)
            aggregation = build_aggregation_matrix(cell[partition.observed], cell.max() + 1)
            count = aggregation @ weights
            prediction = np.where(
                (count > 0)[cell], safe_divide(aggregation @ weighted, count)[cell], prediction
            )
        return prediction
    points = (
        get_shadow_covariates(partition)
        if use_next_state
        else partition.get_covariates(partition.state)
    )
    basis = params.make_features(params.regression, points[partition.observed], observed)
    design = basis.transform(points, partition.action)
    observed_design, tuning_rows = design[partition.observed], slice(ridge.MAX_TUNING_ROWS)
    penalty, _ = ridge.tune_ridge(observed_design[tuning_rows], observed.reward[tuning_rows])
    return design @ ridge.solve_ridge(
        observed.compute_grams(observed_design), observed_design.T @ weighted, penalty
    )

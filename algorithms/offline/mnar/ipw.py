"""Inverse probability weighting: FQE on the observed rows, each weighted by 1 / P(O = 1).

The probability is a logistic regression of O on the state, the action and the bridge, which is a
proxy for the reward. Weights are capped and rescaled to mean 1. The jackknife holds them fixed.
"""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import scipy.sparse
from scipy.special import expit, log_expit

from bellmark.algorithms.common.grouping import build_aggregation_matrix, factorise_rows
from bellmark.algorithms.offline.mnar.bridge import fitting
from bellmark.algorithms.offline.mnar.shared import baselines
from bellmark.algorithms.offline.mnar.shared.params import (
    NEEDS,
    BridgeParams,
    FunctionClassName,
    check_function_classes,
    cost,
    is_tabular,
)
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition, partition_rows
from bellmark.algorithms.offline.protocol import Data, Estimate, Problem
from bellmark.envs.arrays import Bools, Floats, Sparse
from bellmark.envs.mdp.linear_systems import solve_linear
from bellmark.envs.parameters import Positive
from bellmark.envs.simulators.missing_rewards import MissingRewardSource
from bellmark.envs.support.errors import InputError

__all__ = ["NEEDS", "Params", "check", "cost", "estimate"]

_PENALTY = 1e-3  # on the summed log loss
_MAX_NEWTON_STEPS = 100
_MAX_STEP_HALVINGS = 60


@dataclass(frozen=True)
class Params(BridgeParams):
    chances: Literal["fitted", "exact"] = "fitted"
    """Observation probabilities: a logistic fit, or a simulator's exact ones."""
    cap: Positive = 50.0
    """Maximum weight."""

    def get_function_classes(self) -> dict[str, FunctionClassName]:
        return (
            super().get_function_classes()
            if self.chances == "fitted"
            else {"regression": self.regression}
        )

    def get_unused_fields(self) -> dict[str, str]:
        unused_keys = () if self.chances == "fitted" else ("bridge", "ridge", "bandwidths")
        return super().get_unused_fields() | dict.fromkeys(
            unused_keys, "algo.chances=exact needs no bridge"
        )


def check(problem: Problem, params: Params) -> None:
    if params.chances == "exact" and not isinstance(problem.source, MissingRewardSource):
        raise InputError(
            "algo.chances=exact needs a simulator with missing rewards: use algo.chances=fitted."
        )
    check_function_classes(problem, params)


def estimate(data: Data, params: Params) -> Estimate:
    partitions = partition_rows(data, params.resamples, params.pool)
    result = baselines.NO_REWARD_ESTIMATE
    if baselines.has_observed_rewards(partitions):
        probabilities = _estimate_observation_probabilities(data, params, partitions)
        weighted = []
        for partition, probability in zip(partitions, probabilities, strict=True):
            weight = 1 / np.maximum(probability, 1 / params.cap)
            weighted.append(replace(partition, weight=weight / weight[partition.observed].mean()))
        result = baselines.estimate_complete_cases(data, params, weighted)
    treatment = "drops the rows whose reward is missing and reweights the rest"
    return baselines.add_bias_warning(data, result, treatment)


def _estimate_observation_probabilities(
    data: Data, params: Params, partitions: list[RowPartition]
) -> list[Floats]:
    if params.chances == "exact":
        assert isinstance(data.source, MissingRewardSource)
        probability = data.source.compute_observation_probability(data.objective, data.logs)
        return [probability[partition.rows] for partition in partitions]
    values = fitting.fit_bridges([partition.drop_replicates() for partition in partitions], params)
    return [
        _fit_logistic_regression(_build_design(partition, value, params), partition.observed)
        for partition, value in zip(partitions, values, strict=True)
    ]


def _build_design(partition: RowPartition, bridge: Floats, params: Params) -> Floats | Sparse:
    actions = build_aggregation_matrix(partition.action, partition.action_count).T
    if is_tabular(params.bridge, partition):
        state = factorise_rows(partition.state)
        columns = [
            build_aggregation_matrix(state, state.max() + 1).T,
            actions,
            _standardise(bridge),
        ]
        return scipy.sparse.hstack(columns, format="csr")
    covariates = np.column_stack([partition.get_covariates(partition.state), bridge])
    return np.column_stack([actions.toarray(), _standardise(covariates)])


def _standardise(columns: Floats) -> Floats:
    standard: Floats = (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-12)
    return standard


def _fit_logistic_regression(design: Floats | Sparse, observed: Bools) -> Floats:
    """Return the fitted probabilities, by Newton's method with step halving."""
    if observed.all():
        return np.ones(observed.size)
    sign, feature_count = 2.0 * observed - 1, design.shape[1]

    def compute_loss(theta: Floats) -> float:
        return float(_PENALTY * theta @ theta / 2 - log_expit(sign * (design @ theta)).sum())

    eye = scipy.sparse.eye_array if scipy.sparse.issparse(design) else np.eye
    penalty_hessian = _PENALTY * eye(feature_count)
    theta = np.zeros(feature_count)
    loss = compute_loss(theta)
    for _ in range(_MAX_NEWTON_STEPS):
        probability: Floats = expit(design @ theta)
        gradient = design.T @ (probability - observed) + _PENALTY * theta
        variance = probability * (1 - probability)
        step = solve_linear(design.T @ (design * variance[:, None]) + penalty_hessian, gradient)
        if not gradient @ step > 1e-8 * observed.size:
            return probability
        for _ in range(_MAX_STEP_HALVINGS):
            if (next_loss := compute_loss(theta - step)) <= loss:
                break
            step /= 2
        theta, loss = theta - step, next_loss
    raise InputError(
        f"The logistic regression of mnar_ipw did not converge in {_MAX_NEWTON_STEPS} Newton "
        "steps: choose another algo.bridge, or use algo=prox_fqe."
    )

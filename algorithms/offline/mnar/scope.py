"""SCOPE: per-step importance sampling of shaped rewards, with missing ones counted as zero.

    mean of  φ(S_0) + Σ_t γ^t min(c_t, cap) (O_t R_t + γ φ(S_{t+1}) - φ(S_t))

c_t is the running product of action ratios. The potential φ regresses the observed return on the
first state in 30% of the episodes, and the others are evaluated. φ is 0 after the last step, so
that shaping changes only the variance.
"""

from dataclasses import dataclass, replace

import numpy as np

from bellmark.algorithms.offline.approximation import ridge
from bellmark.algorithms.offline.approximation.state_action_features import StateActionFeatures
from bellmark.algorithms.offline.inference.intervals import compute_ess
from bellmark.algorithms.offline.inference.jackknife import compute_jackknife_half_width
from bellmark.algorithms.offline.mnar.shared.baselines import add_bias_warning
from bellmark.algorithms.offline.mnar.shared.params import JackknifeParams
from bellmark.algorithms.offline.mnar.shared.partitions import get_initial_rows
from bellmark.algorithms.offline.protocol import Data, Estimate, Needs
from bellmark.algorithms.offline.solvers.importance_weights import compute_action_ratios
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.logs import Logs
from bellmark.envs.parameters import Positive

NEEDS = Needs(horizon=True, whole_episodes=True, propensities=True, rewards=False)
_TRAINING_FRACTION = 0.3
_LANDMARKS = 64


@dataclass(frozen=True)
class Params(JackknifeParams):
    cap: Positive = 50.0
    """Maximum cumulative importance weight."""
    telescope: bool = True
    """Cancel the shaping terms; false omits φ(S_0) and keeps the last φ, as published."""


def estimate(data: Data, params: Params) -> Estimate:
    order = data.rng().permutation(data.logs.episode_count)
    if order.size < 2:
        return Estimate(notes=["No estimate: the log has one episode; SCOPE needs at least two."])
    splits = np.split(order, [max(int(_TRAINING_FRACTION * order.size), 1)])
    training, logs = map(data.logs.select, splits)
    evaluated = replace(data, logs=logs)
    potential, next_potential = _fit_potential(training, data.gamma, logs.state, logs.next_state)
    next_potential[logs.episode_start[1:] - 1 if params.telescope else logs.terminal] = 0.0

    weight = compute_action_ratios(evaluated)
    with np.errstate(over="ignore"):
        for rows in logs.rows_by_step[1:]:
            weight[rows] *= np.minimum(weight[rows - 1], 1e300)
    weight = np.minimum(weight, params.cap)
    shaped = np.where(logs.observed, logs.reward, 0.0) + data.gamma * next_potential - potential
    returns = np.bincount(logs.episode, data.gamma**logs.step * weight * shaped).astype(float)
    if params.telescope:
        returns += potential[logs.episode_start[:-1]]

    starts = get_initial_rows(evaluated, params.resamples)
    replicate_weights = starts.get_replicate_weights()
    means = returns[logs.episode[starts.rows]] @ replicate_weights / replicate_weights.sum(axis=0)
    half_width = compute_jackknife_half_width(means, data.delta)
    ess = compute_ess(weight[logs.episode_start[1:] - 1])
    result = Estimate(
        value=means[0], low=means[0] - half_width, high=means[0] + half_width, ess=ess
    )
    return add_bias_warning(data, result, "counts a missing reward as zero")


def _fit_potential(training: Logs, gamma: float, *state_arrays: Array) -> list[Floats]:
    """φ at each array of states."""
    rewards = gamma**training.step * np.where(training.observed, training.reward, 0.0)
    returns, starts = np.bincount(training.episode, rewards).astype(float), training.starts
    if training.state_count is not None:
        count = np.bincount(starts, minlength=training.state_count)
        total = np.bincount(starts, returns, training.state_count)
        table = np.where(count > 0, total / np.maximum(count, 1), returns.mean())
        return [table[state] for state in state_arrays]
    basis = StateActionFeatures(starts, np.zeros(len(starts), np.int64), 1, _LANDMARKS, trend=False)
    _, coefficients = ridge.tune_ridge(
        basis.transform_expected(starts, np.ones((len(starts), 1))), returns
    )
    return [
        basis.transform_expected(state, np.ones((len(state), 1))) @ coefficients
        for state in state_arrays
    ]

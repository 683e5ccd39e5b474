"""The simulation of Wei, Qu and Miao (2026): states in R², two actions, missing rewards.

With a = ±1 (logged as 1 and 0), σ the logistic function and o whether the last reward was observed:

    s' = 0.9 s + 0.2 a (1, 1) + N(0, noise² I),   s at the start ~ N(0, I),   o at the start = 0
    sigmoid reward   σ((0.9 - 0.6a) s1 - 0.7 s2 + 1.3 s1' + 2 s2' - 0.4a) + Uniform(-0.1, 0.1)
    linear reward    clip(0.5 s1 - 0.3 s2 + 0.8 s1' + 0.6 s2' - 0.3a + N(0, 0.1²), -1, 1)
    P(observed)      σ(intercept - 0.1a + 0.2 s1 - 0.4 s2 + 2.5 r)
    behaviour        P(a = 1) = σ(0.3 + 0.8 s1 - 0.3 s2)
    target           P(a = 1) = σ(1.5 + 3 s1 + 0.9 s2 - 2.4 (2o - 1))
"""

import math
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

import numpy as np
from scipy.special import expit, ndtri

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import LogProperties, Logs, Objective
from bellmark.envs.parameters import NonNegative
from bellmark.envs.policies import FunctionPolicy
from bellmark.envs.simulators.missing_rewards import (
    Missingness,
    MissingRewardSource,
    solve_intercept,
)
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.memory import check_memory_limit

#: Consecutive Fibonacci numbers: the target's rollouts start from their lattice.
_ROLLOUT_COUNT = 196_418
_LATTICE_STRIDE = 121_393
_CALIBRATION_ROW_COUNT = 200_000


@dataclass(frozen=True)
class Params(Missingness):
    intercept: float = -1.5
    """Intercept c0 of the logit of observing a reward. A lower value hides more rewards."""
    reward: Literal["sigmoid", "linear"] = "sigmoid"
    """Reward function."""
    noise: NonNegative = 0.1
    """Standard deviation of the transition noise."""


def build(params: Params) -> ContinuousMnarSource:
    return ContinuousMnarSource(params)


class ContinuousMnarSource(MissingRewardSource):
    default_horizon = 8
    default_episodes = 2048

    def __init__(self, params: Params) -> None:
        self.params = params
        self.instance_hash = compute_hash(repr(params))
        self.target = FunctionPolicy(_compute_target_policy, 2)
        self.properties = LogProperties(discrete=False, missing_rewards=params.missing != 0)
        self.reward_range = (-0.1, 1.1) if params.reward == "sigmoid" else (-1.0, 1.0)

    def sample_complete_logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        return _simulate_logs(self.params, self.episode_length(objective), episodes, seed)

    def compute_observation_logit(self, state: Array, action: Ints, reward: Floats) -> Floats:
        return _compute_observation_logit(state, action, reward)

    def get_intercept(self, objective: Objective) -> float:
        if self.params.missing is None:
            return self.params.intercept
        return _calibrate_intercept(
            self.params, self.params.missing, self.episode_length(objective)
        )

    def truth(self, objective: Objective) -> float:
        return float(self._sample_target_returns(objective).mean())

    def describe(self, objective: Objective) -> dict[str, Any]:
        # Strided blocks of the lattice are nearly lattices, so their spread estimates the error.
        returns = self._sample_target_returns(objective)
        blocks = np.array([returns[block::64].mean() for block in range(64)])
        return {
            "intercept": self.get_intercept(objective),
            "truth_rollouts": _ROLLOUT_COUNT,
            "truth_standard_error": float(blocks.std(ddof=1) / 8),
        }

    def _sample_target_returns(self, objective: Objective) -> Floats:
        """Return one sampled return of the target from each initial state of a lattice."""
        rng, intercept = np.random.default_rng(0), self.get_intercept(objective)
        lattice = np.arange(_ROLLOUT_COUNT)[:, None] * [1, _LATTICE_STRIDE] % _ROLLOUT_COUNT
        state = ndtri((lattice + 0.5) / _ROLLOUT_COUNT)
        observed, returns = np.zeros(_ROLLOUT_COUNT, bool), np.zeros(_ROLLOUT_COUNT)
        for step in range(self.episode_length(objective)):
            probability = _compute_target_probability(state, observed)
            action = (rng.random(_ROLLOUT_COUNT) < probability).astype(np.int64)
            reward, next_state = _sample_transition(self.params, rng, state, action)
            logit = _compute_observation_logit(state, action, reward)
            observed = rng.random(_ROLLOUT_COUNT) < expit(intercept + logit)
            returns += objective.gamma**step * reward
            state = next_state
        return returns


def _simulate_logs(params: Params, horizon: int, episodes: int, seed: int) -> Logs:
    row_count = episodes * horizon
    check_memory_limit(
        150.0 * row_count, f"A log of {row_count:.3g} rows", "lower episodes or env.horizon"
    )
    rng = np.random.default_rng(seed)
    state = np.empty((episodes, horizon + 1, 2))
    action = np.empty((episodes, horizon), np.int64)
    reward, propensity = np.empty((2, episodes, horizon))
    state[:, 0] = rng.standard_normal((episodes, 2))
    for step in range(horizon):
        probability = expit(0.3 + state[:, step] @ [0.8, -0.3])
        action[:, step] = rng.random(episodes) < probability
        propensity[:, step] = np.where(action[:, step], probability, 1 - probability)
        reward[:, step], state[:, step + 1] = _sample_transition(
            params, rng, state[:, step], action[:, step]
        )
    return Logs(
        episode_start=np.arange(episodes + 1) * horizon,
        state=state[:, :-1].reshape(-1, 2),
        action=action.ravel(),
        reward=reward.ravel(),
        next_state=state[:, 1:].reshape(-1, 2),
        terminated=np.zeros(episodes, bool),
        state_count=None,
        action_count=2,
        propensity=propensity.ravel(),
        first_observed=False,
    )


def _sample_transition(
    params: Params, rng: np.random.Generator, state: Floats, action: Ints
) -> tuple[Floats, Floats]:
    """Return the reward [n] and the next state [n, 2]."""
    sign = 2.0 * action - 1
    next_state = 0.9 * state + 0.2 * sign[:, None] + params.noise * rng.standard_normal(state.shape)
    if params.reward == "linear":
        mean = state @ [0.5, -0.3] + next_state @ [0.8, 0.6] - 0.3 * sign
        return np.clip(mean + 0.1 * rng.standard_normal(sign.size), -1, 1), next_state
    score = state @ [0.9, -0.7] + next_state @ [1.3, 2.0] - sign * (0.6 * state[:, 0] + 0.4)
    return expit(score) + rng.uniform(-0.1, 0.1, sign.size), next_state


def _compute_observation_logit(state: Floats, action: Ints, reward: Floats) -> Floats:
    logit: Floats = state @ [0.2, -0.4] - 0.1 * (2 * action - 1) + 2.5 * reward
    return logit


@cache
def _calibrate_intercept(params: Params, missing: float, horizon: int) -> float:
    logs = _simulate_logs(params, horizon, math.ceil(_CALIBRATION_ROW_COUNT / horizon), seed=0)
    return solve_intercept(
        missing,
        _compute_observation_logit(logs.state, logs.action, logs.reward),
        np.ones(logs.row_count),
    )


def _compute_target_probability(state: Floats, previous_observed: Bools) -> Floats:
    probability: Floats = expit(1.5 + state @ [3.0, 0.9] - 2.4 * (2.0 * previous_observed - 1))
    return probability


def _compute_target_policy(state: Floats, _step: Ints, previous_observed: Bools) -> Floats:
    probability = _compute_target_probability(state, previous_observed)
    return np.column_stack([1 - probability, probability])

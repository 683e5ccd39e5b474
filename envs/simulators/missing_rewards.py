"""Simulated logs in which the probability of observing a reward depends on the reward.

    P(observed | s, a, r) = σ(intercept + logit(s, a, r))

The behaviour policy does not depend on missingness, so a complete log is drawn first and then
masked. The target may depend on whether the last reward was observed, so its value depends on the
intercept.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any, NamedTuple

import numpy as np
from scipy.special import expit
lazy from scipy.optimize import brentq

from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.logs import LogProperties, Logs, LogSource, Objective
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.parameters import Range
from bellmark.envs.policies import TablePolicy
from bellmark.envs.simulators.behaviour_policies import get_base_policy
from bellmark.envs.simulators.tabular import SimulatedLogs
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash

Logit = Callable[[Array, Ints, Floats], Floats]


@dataclass(frozen=True)
class Missingness:
    """The keys of the missingness mechanism. Its `repr` is part of the instance hash."""

    intercept: float = 0.0
    """Intercept c0 of the logit of observing a reward. A lower value hides more rewards."""
    missing: Annotated[float, Range(at_least=0, below=1)] | None = None
    """Fraction of rewards to hide. It determines env.intercept."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.missing is None else {"intercept": "env.missing sets the intercept"}


class _Outcomes(NamedTuple):
    """Each possible (row, next state, sampled reward) of a model."""

    row: Ints
    next_state: Ints
    probability: Floats
    logit: Floats


def solve_intercept(missing: float, logits: Floats, weights: Floats) -> float:
    """Return the intercept that hides the fraction `missing` of rows, weighted by `weights`."""

    def compute_residual(intercept: float) -> float:
        return float(weights @ expit(-intercept - logits) / weights.sum() - missing)

    if not missing:
        return np.inf
    centre = np.log((1 - missing) / missing)
    return float(brentq(compute_residual, centre - logits.max() - 1, centre - logits.min() + 1))


class MissingRewardSource(LogSource):
    """A simulator that hides rewards."""

    #: [S, k]: numbers that describe discrete states, for classes other than the tabular one.
    covariates: Floats | None = None

    @abstractmethod
    def sample_complete_logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        """Return `episodes` episodes in which every reward is observed."""

    @abstractmethod
    def compute_observation_logit(self, state: Array, action: Ints, reward: Floats) -> Floats:
        """Return the logit [rows] of observing each reward, without the intercept."""

    @abstractmethod
    def get_intercept(self, objective: Objective) -> float:
        """Return env.intercept, or the intercept that env.missing determines."""

    def objective(self, horizon: int | None, gamma: float | None) -> Objective:
        objective = super().objective(horizon, gamma)
        if objective.horizon is None:
            raise InputError(
                f"env.gamma={gamma} is set without env.horizon, but missing rewards are simulated "
                "over a finite horizon: set env.horizon too."
            )
        return objective

    def compute_observation_probability(self, objective: Objective, logs: Logs) -> Floats:
        """Return the true probability [rows] that each reward in `logs` is observed."""
        assert logs.true_reward is not None
        logit = self.compute_observation_logit(logs.state, logs.action, logs.true_reward)
        probability: Floats = expit(self.get_intercept(objective) + logit)
        return probability

    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        logs = self.sample_complete_logs(objective, episodes, seed)
        logs = replace(logs, true_reward=logs.reward)
        rng = np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(2,)))
        observed = rng.random(logs.row_count) < self.compute_observation_probability(
            objective, logs
        )
        return replace(logs, reward=np.where(observed, logs.reward, np.nan))


class MaskedMdp(MissingRewardSource):
    """A stationary model under its base policy. `target` is [2, S, A], by `previous_observed`."""

    def __init__(
        self,
        mdp: Mdp,
        target: Floats,
        logit: Logit,
        missingness: Missingness,
        *,
        first_observed: bool,
    ) -> None:
        self.mdp, self._target, self._logit = mdp, target, logit
        self._missingness, self._first_observed = missingness, first_observed
        self.target = TablePolicy(target[None])
        self.properties = LogProperties(missing_rewards=missingness.missing != 0)
        self.reward_range = mdp.reward_range
        self.instance_hash = compute_hash(repr((mdp.instance_hash, missingness)))
        self._simulators: dict[Objective, SimulatedLogs] = {}
        self._intercepts: dict[Objective, float] = {}

    def sample_complete_logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        if objective not in self._simulators:
            self._simulators[objective] = SimulatedLogs(
                self.mdp, objective, get_base_policy(self.mdp)
            )
        logs = self._simulators[objective].logs(objective, episodes, seed)
        return replace(logs, first_observed=self._first_observed)

    def compute_observation_logit(self, state: Array, action: Ints, reward: Floats) -> Floats:
        return self._logit(state, action, reward)

    def get_intercept(self, objective: Objective) -> float:
        if self._missingness.missing is None:
            return self._missingness.intercept
        if objective not in self._intercepts:
            weights = self._compute_behaviour_occupancy(objective)
            intercept = solve_intercept(self._missingness.missing, self._outcomes.logit, weights)
            self._intercepts[objective] = intercept
        return self._intercepts[objective]

    def truth(self, objective: Objective) -> float:
        """Backward induction on Q(s, a) = E[R + γ V(S', O)]."""
        row, next_state, probability, logit = self._outcomes
        p_observed = expit(self.get_intercept(objective) + logit)
        value = np.zeros((2, self.mdp.state_count))
        for _ in range(self.episode_length(objective)):
            next_value = (1 - p_observed) * value[0, next_state] + p_observed * value[1, next_state]
            mean = np.bincount(row, probability * next_value, self.mdp.reward.size)
            q = self.mdp.reward[0] + objective.gamma * mean.reshape(self.mdp.shape[1:])
            value = (self._target * q).sum(axis=-1)
        return float(self.mdp.initial @ value[int(self._first_observed)])

    def describe(self, objective: Objective) -> dict[str, Any]:
        intercept = self.get_intercept(objective)
        weights = self._compute_behaviour_occupancy(objective)
        missing_fraction = np.average(expit(-intercept - self._outcomes.logit), weights=weights)
        return {"intercept": intercept, "missing": float(missing_fraction)}

    @cached_property
    def _outcomes(self) -> _Outcomes:
        mdp = self.mdp
        row, next_state = mdp.entry_row, mdp.successor
        probability, reward = mdp.probability, mdp.entry_reward
        if mdp.bernoulli:
            probability = np.concatenate([probability * (1 - reward), probability * reward])
            reward = np.repeat([0.0, 1.0], row.size)
            row, next_state = np.tile(row, 2), np.tile(next_state, 2)
        state, action = np.divmod(row, mdp.action_count)
        logit = self._logit(state, action, reward)
        return _Outcomes(row=row, next_state=next_state, probability=probability, logit=logit)

    def _compute_behaviour_occupancy(self, objective: Objective) -> Floats:
        """Return the expected count of each outcome in one episode of the behaviour policy."""
        mdp = self.mdp
        policy_matrix = build_policy_matrix(get_base_policy(mdp)[0]).T
        distribution = mdp.initial
        visits = np.zeros(mdp.reward.size)
        for _ in range(self.episode_length(objective)):
            pair_distribution = policy_matrix @ (
                distribution * (np.arange(mdp.state_count) != mdp.terminal)
            )
            visits += pair_distribution
            distribution = pair_distribution @ mdp.kernels[0]
        return visits[self._outcomes.row] * self._outcomes.probability

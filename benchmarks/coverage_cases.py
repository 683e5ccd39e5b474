"""Generators of logs whose true value is computed without any estimator."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy, Policy, TablePolicy

_ROLLOUT_COUNT = 400_000


class Transitions(NamedTuple):
    """One step of the episodes that are still running."""

    episode: Ints
    state: Array
    action: Ints
    reward: Floats
    next_state: Array
    terminal: Bools
    propensity: Floats


def build_logs(steps: Iterator[Transitions], state_count: int | None, action_count: int) -> Logs:
    rows = Transitions(*map(np.concatenate, zip(*steps, strict=True)))
    order = np.argsort(rows.episode, kind="stable")
    rows = Transitions(*(column[order] for column in rows))
    start = np.concatenate([[0], np.cumsum(np.bincount(rows.episode))])
    columns = (rows.state, rows.action, rows.reward, rows.next_state, rows.terminal[start[1:] - 1])
    return Logs(start, *columns, state_count, action_count, rows.propensity)


def sample_choices(probabilities: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
    """Return a column for each row of `probabilities`, and its probability."""
    choice = rng.multinomial(1, probabilities).argmax(axis=1)
    return choice, probabilities[np.arange(choice.size), choice]


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    episode_count: int
    step_count: int
    gamma: float | None = None
    reward_range: tuple[float, float] | None = None
    has_propensities: bool = True
    #: False if no interval can be expected to cover the value.
    assumptions_hold: bool = True

    @property
    def target(self) -> Policy:
        raise NotImplementedError

    @property
    def truth(self) -> float:
        raise NotImplementedError

    def sample_logs(self, rng: np.random.Generator) -> Logs:
        raise NotImplementedError


@dataclass(frozen=True, eq=False, kw_only=True)
class FactorCase(Case):
    """Autoregressive normal factors, of which the first two set the best action."""

    dimension: int
    shape: str
    action_count: int = 2
    #: How strongly the behaviour policy avoids the best action.
    aversion: float = 0.5
    #: Whether the columns are correlated mixtures of the factors, with scales from 0.01 to 1000.
    is_mixed: bool = False
    censoring: float = 0.0
    #: Whether low rewards are often missing. The last factor then records the previous reward.
    hides_rewards: bool = False

    @cached_property
    def mixing(self) -> Floats:
        if not self.is_mixed:
            return np.eye(self.dimension)
        lags = np.abs(np.subtract.outer(*[np.arange(self.dimension)] * 2))
        rng = np.random.default_rng(self.dimension)
        scales = rng.permutation(np.geomspace(0.01, 1000, self.dimension))
        return np.linalg.cholesky(0.7**lags).T * scales

    @cached_property
    def target(self) -> Policy:
        unmixing = np.linalg.inv(self.mixing)[:, :2]
        return FunctionPolicy(lambda x, *_: self._compute_target(x @ unmixing), self.action_count)

    @cached_property
    def truth(self) -> float:
        steps = self._simulate(_ROLLOUT_COUNT, np.random.default_rng(0), is_target=True)
        return float(sum(step.reward.mean() for step in steps))

    def sample_logs(self, rng: np.random.Generator) -> Logs:
        steps = self._simulate(self.episode_count, rng, is_target=False)
        logs = build_logs(steps, None, self.action_count)
        logs = replace(
            logs, state=logs.state @ self.mixing, next_state=logs.next_state @ self.mixing
        )
        if not self.hides_rewards:
            return logs
        is_observed = rng.random(logs.row_count) < expit(1 + 1.5 * logs.reward)
        return replace(logs, reward=np.where(is_observed, logs.reward, np.nan))

    def _compute_scores(self, factors: Floats) -> Floats:
        first, second = factors[:, :1], factors[:, 1:2]
        angles = 2 * np.pi * np.arange(self.action_count) / self.action_count
        if self.shape in ("additive", "kink"):
            return np.cos(angles) * (first - second) + np.sin(angles) * (first + second)
        return np.cos(angles) * 1.5 * first * second + np.sin(angles) * (first**2 - 1)

    def _compute_target(self, factors: Floats) -> Floats:
        best_action = self._compute_scores(factors).argmax(axis=1)
        return 0.9 * np.eye(self.action_count)[best_action] + 0.1 / self.action_count

    def _simulate(
        self, count: int, rng: np.random.Generator, *, is_target: bool
    ) -> Iterator[Transitions]:
        episode = np.arange(count)
        factors = rng.normal(size=(count, 2 if is_target else self.dimension))
        for _ in range(self.step_count):
            scores = self._compute_scores(factors)
            behaviour = 0.96 * softmax(-self.aversion * scores, axis=1) + 0.04 / self.action_count
            action, propensity = sample_choices(
                self._compute_target(factors) if is_target else behaviour, rng
            )
            score = scores[np.arange(action.size), action]
            means = {"threshold": score > 0.6, "kink": 1 + np.minimum(score, 0)}
            reward = means.get(self.shape, np.tanh(score)) + rng.normal(0, 0.3, action.size)
            next_factors = 0.75 * factors + rng.normal(0, 0.65, factors.shape)
            next_factors[:, 1] += np.linspace(-0.35, 0.35, self.action_count)[action]
            if self.hides_rewards and not is_target:
                next_factors[:, -1] = reward + rng.normal(0, 0.3, action.size)
            terminal = np.zeros(action.size, bool)
            yield Transitions(episode, factors, action, reward, next_factors, terminal, propensity)
            dropout = 0.0 if is_target else 2 * self.censoring * expit(2 * next_factors[:, 0])
            continues = rng.random(action.size) >= dropout
            episode, factors = episode[continues], next_factors[continues]


@dataclass(frozen=True, eq=False, kw_only=True)
class CartPoleCase(Case):
    """A pole on a cart (Barto, Sutton and Anderson, 1983), which earns 1 until it falls."""

    @cached_property
    def target(self) -> Policy:
        return FunctionPolicy(lambda state, *_: self._compute_policy(state, 0.75), 2)

    @cached_property
    def truth(self) -> float:
        assert self.gamma is not None
        steps = self._simulate(20_000, 500, 0.75, np.random.default_rng(0))
        return sum(self.gamma**index * x.episode.size for index, x in enumerate(steps)) / 20_000

    def sample_logs(self, rng: np.random.Generator) -> Logs:
        return build_logs(self._simulate(self.episode_count, self.step_count, 0.6, rng), None, 2)

    @staticmethod
    def _compute_policy(state: Floats, accuracy: float) -> Floats:
        is_leaning_right = state[:, 2:3] + 0.25 * state[:, 3:] > 0
        return np.where(is_leaning_right, [1 - accuracy, accuracy], [accuracy, 1 - accuracy])

    def _simulate(
        self, count: int, step_count: int, accuracy: float, rng: np.random.Generator
    ) -> Iterator[Transitions]:
        episode, state = np.arange(count), rng.uniform(-0.05, 0.05, (count, 4))
        for _ in range(step_count):
            action, propensity = sample_choices(self._compute_policy(state, accuracy), rng)
            sine, cosine, spin = np.sin(state[:, 2]), np.cos(state[:, 2]), state[:, 3]
            force = (np.where(action, 10, -10) + sine * spin**2 / 20) / 1.1
            torque = (9.8 * sine - cosine * force) / (2 / 3 - cosine**2 / 22)
            rates = np.column_stack([state[:, 1], force - torque * cosine / 22, spin, torque])
            next_state = state + rates / 50
            terminal = (np.abs(next_state[:, [0, 2]]) > [2.4, np.radians(12)]).any(axis=1)
            reward = np.ones(action.size)
            yield Transitions(episode, state, action, reward, next_state, terminal, propensity)
            episode, state = episode[~terminal], next_state[~terminal]


@dataclass(frozen=True, eq=False, kw_only=True)
class TableCase(Case):
    """A random MDP. The target policy prefers the action with the highest mean reward."""

    state_count: int
    action_count: int = 2
    target_probability: float = 0.9
    #: The behaviour policy's probability of the best action; None is uniform.
    behaviour_probability: float | None = None
    mean_range: tuple[float, float] = (0.0, 1.0)
    #: The probability of termination after the best action, and after any other.
    hazards: tuple[float, float] = (0.0, 0.0)
    terminal_reward: float = 0.0
    #: The factor by which the mean rewards change at each step.
    drift: float = 1.0
    censoring: float = 0.0
    #: Episodes per cluster. A cluster shares an offset of the rewards.
    cluster_size: int = 1
    sample_rewards: Callable[[Floats, np.random.Generator], Floats] = lambda mean, rng: (
        mean + rng.uniform(-0.1, 0.1, mean.size)
    )
    #: The probability that a reward is observed.
    observe: Callable[[Floats], Floats] | None = None
    #: The probability that the next state is the reward, which must then be 0 or 1.
    shadow: float = 0.0

    @cached_property
    def _model(self) -> tuple[Floats, Floats, Bools]:
        rng, shape = np.random.default_rng(2), (self.state_count, self.action_count)
        means = rng.uniform(*self.mean_range, shape)
        is_best = means == means.max(axis=1, keepdims=True)
        return rng.dirichlet(np.full(self.state_count, 0.5), shape), means, is_best

    @cached_property
    def target(self) -> Policy:
        return TablePolicy(self._build_policy(self.target_probability))

    @cached_property
    def truth(self) -> float:
        transitions, means, is_best = self._model
        hazard, values = np.where(is_best, *self.hazards), np.zeros(self.state_count)
        for step in reversed(range(self.step_count)):
            next_values = (1 - self.shadow) * (transitions @ values)
            if self.shadow:
                next_values += self.shadow * (means * values[1] + (1 - means) * values[0])
            q = (
                self.drift**step * means
                + hazard * self.terminal_reward
                + (1 - hazard) * next_values
            )
            values = (self._build_policy(self.target_probability) * q).sum(axis=1)
        return float(values.mean())

    def sample_logs(self, rng: np.random.Generator) -> Logs:
        logs = build_logs(self._simulate(rng), self.state_count, self.action_count)
        if self.cluster_size > 1:
            cluster = np.arange(self.episode_count) // self.cluster_size
            offsets = rng.normal(0, 0.5, cluster[-1] + 1)[cluster]
            logs = replace(logs, cluster=cluster, reward=logs.reward + offsets[logs.episode])
        if self.observe is None:
            return logs
        is_observed = rng.random(logs.row_count) < self.observe(logs.reward)
        return replace(logs, reward=np.where(is_observed, logs.reward, np.nan))

    def _build_policy(self, probability: float) -> Floats:
        return np.where(self._model[2], probability, (1 - probability) / (self.action_count - 1))

    def _simulate(self, rng: np.random.Generator) -> Iterator[Transitions]:
        transitions, means, is_best = self._model
        behaviour = self._build_policy(self.behaviour_probability or 1 / self.action_count)
        episode = np.arange(self.episode_count)
        state = rng.integers(self.state_count, size=episode.size)
        for step in range(self.step_count):
            action, propensity = sample_choices(behaviour[state], rng)
            terminal = rng.random(state.size) < np.where(is_best[state, action], *self.hazards)
            reward = self.sample_rewards(self.drift**step * means[state, action], rng)
            reward = np.where(terminal, reward + self.terminal_reward, reward)
            next_state, _ = sample_choices(transitions[state, action], rng)
            next_state = np.where(rng.random(state.size) < self.shadow, reward > 0, next_state)
            yield Transitions(episode, state, action, reward, next_state, terminal, propensity)
            continues = ~terminal & (rng.random(state.size) >= self.censoring)
            episode, state = episode[continues], next_state[continues]
            if not episode.size:
                return


def _sample_revenue(mean: Floats, rng: np.random.Generator) -> Floats:
    """One visit in twenty buys, and the order's value is lognormal with σ = 2."""
    return np.where(rng.random(mean.size) < 0.05, 20 * mean * rng.lognormal(-2, 2, mean.size), 0.0)


_RARE_TERMINATION = TableCase(
    episode_count=300,
    step_count=5,
    state_count=2,
    target_probability=1.0,
    behaviour_probability=0.1,
    mean_range=(0.8, 0.9),
    hazards=(0.004, 0.0),
    sample_rewards=lambda mean, rng: mean + rng.uniform(-0.02, 0.02, mean.size),
)
_CONTROL = TableCase(episode_count=500, step_count=5, state_count=5)
TABULAR_CASES: dict[str, Case] = {
    "well covered": _CONTROL,
    "rare termination": _RARE_TERMINATION,
    "costly rare termination, range given": replace(
        _RARE_TERMINATION, terminal_reward=-50, reward_range=(-50, 1)
    ),
    "costly rare termination, no range": replace(
        _RARE_TERMINATION, terminal_reward=-50, assumptions_hold=False
    ),
    "long uneven episodes": TableCase(
        episode_count=400, step_count=60, state_count=30, action_count=3, hazards=(0.05, 0.05)
    ),
    "poor overlap": replace(
        _CONTROL, state_count=10, target_probability=1.0, behaviour_probability=0.05
    ),
    "drifting rewards, censored": replace(_CONTROL, state_count=10, drift=0.9, censoring=0.3),
    "repeated customers": replace(_CONTROL, episode_count=2000, step_count=1, cluster_size=20),
    "skewed revenue": TableCase(
        episode_count=1000, step_count=1, state_count=3, sample_rewards=_sample_revenue
    ),
    "missing rewards": TableCase(
        episode_count=1000,
        step_count=3,
        state_count=3,
        mean_range=(0.3, 0.7),
        sample_rewards=lambda mean, rng: rng.binomial(1, mean).astype(float),
        observe=lambda reward: expit(2 * reward - 0.3),
        shadow=0.6,
    ),
    "large rewards always missing": TableCase(
        episode_count=2000,
        step_count=1,
        state_count=1,
        mean_range=(0.9, 1.1),
        sample_rewards=lambda mean, rng: rng.exponential(mean),
        observe=lambda reward: np.where(reward < 2.5, 1.0, 0.0),
    ),
}

_INTERACTION = FactorCase(episode_count=600, step_count=4, dimension=6, shape="interaction")
_BANDIT = replace(_INTERACTION, episode_count=3000, step_count=1)
CONTINUOUS_CASES: dict[str, Case] = {
    "interaction, 6 columns": _INTERACTION,
    "additive, 8": replace(_INTERACTION, dimension=8, shape="additive"),
    "interaction, 12": replace(_INTERACTION, episode_count=1000, step_count=5, dimension=12),
    "bandit, 12": replace(_BANDIT, dimension=12),
    "bandit with a threshold, 4": replace(_BANDIT, dimension=4, shape="threshold"),
    "kink, 8, poor overlap, no propensities": replace(
        _INTERACTION, dimension=8, shape="kink", has_propensities=False
    ),
    "CartPole, γ = 0.98": CartPoleCase(episode_count=150, step_count=200, gamma=0.98),
    "missing rewards, 8": replace(_INTERACTION, step_count=3, dimension=8, hides_rewards=True),
    # The method was fixed before these two were first run.
    "3 actions, 9 mixed columns, censored": replace(
        _INTERACTION, dimension=9, action_count=3, is_mixed=True, censoring=0.1
    ),
    "4 actions, 17 mixed columns, no propensities": replace(
        _INTERACTION,
        episode_count=1000,
        step_count=3,
        dimension=17,
        shape="additive",
        action_count=4,
        is_mixed=True,
        has_propensities=False,
    ),
}

"""Logged episodes, and the protocol by which an environment supplies them with a target policy."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.policies import Policy

#: (states [rows] or [rows, d], actions [rows], step) -> features [rows, k].
FeatureMap = Callable[[Array, Array, int], Floats]


@dataclass(frozen=True, eq=False)
class Logs:
    """Transitions, sorted by episode and then by step. Steps count from 0, without gaps."""

    episode_start: Ints  # [episodes + 1]: each episode's first row, then the number of rows
    state: Array  # [rows] indices below `state_count`, or [rows, d] floats
    action: Array  # [rows] indices below `action_count`, or floats
    reward: Floats  # [rows]; NaN is a missing reward
    next_state: Array  # like `state`; any valid value where the episode terminates
    terminated: Bools  # [episodes]; an episode that did not terminate was truncated
    state_count: int | None  # None for continuous states
    action_count: int | None  # None for a continuous action
    propensity: Floats | None = None  # [rows]: the behaviour policy's probability of `action`
    #: The value of `previous_observed` at step 0.
    first_observed: bool = True
    #: [rows]: all rewards, including the missing ones. Only a simulator sets it.
    true_reward: Floats | None = None
    #: Equally likely initial states, if the logged episodes do not start from that distribution.
    start_state: Array | None = None
    state_labels: Sequence[str] | None = None
    action_labels: Sequence[str] | None = None
    #: [episodes], as NumPy or Arrow: anything that `pyarrow.array` accepts.
    episode_labels: Any = None
    #: The number of an episode's first step in the user's file.
    first_step: int = 0
    #: [episodes]: a nonnegative code that dependent episodes share, such as one customer's.
    #: With None, all episodes are independent.
    cluster: Ints | None = None
    #: [episodes]: whether the last row's next state is imputed, because the log does not give it.
    next_state_imputed: Bools | None = None

    @property
    def episode_count(self) -> int:
        return self.episode_start.size - 1

    @property
    def row_count(self) -> int:
        return self.reward.size

    @cached_property
    def lengths(self) -> Ints:
        return np.diff(self.episode_start)

    @cached_property
    def max_episode_length(self) -> int:
        return int(self.lengths.max())

    @cached_property
    def min_truncated_length(self) -> float:
        """The length of the shortest episode that did not terminate; infinite if all did."""
        truncated_lengths = self.lengths[~self.terminated]
        return int(truncated_lengths.min()) if truncated_lengths.size else np.inf

    @cached_property
    def unit(self) -> Ints:
        """Each episode's independent unit: its cluster, counted from 0, or else the episode."""
        if self.cluster is None:
            return np.arange(self.episode_count)
        return np.unique(self.cluster, return_inverse=True)[1]

    @cached_property
    def unit_count(self) -> int:
        return self.episode_count if self.cluster is None else int(self.unit.max()) + 1

    @cached_property
    def episode(self) -> Ints:
        """Each row's episode."""
        return np.repeat(np.arange(self.episode_count, dtype=np.int32), self.lengths)

    @cached_property
    def step(self) -> Ints:
        """Each row's step."""
        first = np.repeat(self.episode_start[:-1].astype(np.int32), self.lengths)
        return np.arange(self.row_count, dtype=np.int32) - first

    @cached_property
    def terminal(self) -> Bools:
        """Whether each row terminates its episode, so that its next state has value zero."""
        terminal = np.zeros(self.row_count, bool)
        terminal[self.episode_start[1:] - 1] = self.terminated
        return terminal

    @cached_property
    def observed(self) -> Bools:
        """Whether each row's reward is observed."""
        return ~np.isnan(self.reward)

    @cached_property
    def previous_observed(self) -> Bools:
        """Whether the reward before each row is observed; `first_observed` at step 0."""
        previous = np.roll(self.observed, 1)
        previous[self.episode_start[:-1]] = self.first_observed
        return previous

    @property
    def starts(self) -> Array:
        """The initial states, over which the target policy's value is averaged."""
        return self.state[self.episode_start[:-1]] if self.start_state is None else self.start_state

    @cached_property
    def rows_by_step(self) -> list[Ints]:
        """For each step up to the longest episode, its rows, in the order of their episodes."""
        rows, end, step_rows = self.episode_start[:-1], self.episode_start[1:], []
        while rows.size:
            step_rows.append(rows)
            has_next = rows + 1 < end
            rows, end = rows[has_next] + 1, end[has_next]
        return step_rows

    def select(self, episodes: Ints, horizon: int | None = None) -> Logs:
        """Return the episodes with the indices `episodes`, which may repeat.

        Each is truncated after `horizon` steps, if `horizon` is not None.
        """
        full_lengths = self.lengths[episodes]
        lengths = full_lengths if horizon is None else np.minimum(full_lengths, horizon)
        start = np.concatenate([[0], np.cumsum(lengths)])
        rows = np.arange(start[-1]) + np.repeat(self.episode_start[episodes] - start[:-1], lengths)
        names = ("state", "action", "reward", "next_state", "propensity", "true_reward")
        columns = {
            name: column[rows] for name in names if (column := getattr(self, name)) is not None
        }
        labels = self.episode_labels
        if self.next_state_imputed is not None:
            imputed_mask = self.next_state_imputed[episodes] & (lengths == full_lengths)
            columns["next_state_imputed"] = imputed_mask if imputed_mask.any() else None
        return replace(
            self,
            episode_start=start,
            terminated=self.terminated[episodes] & (lengths == full_lengths),
            episode_labels=None if labels is None else labels.take(episodes),
            cluster=None if self.cluster is None else self.cluster[episodes],
            **columns,
        )


class Objective(NamedTuple):
    """The value to estimate: E Σ γ^h r_h over h below `horizon`, or over all h if it is None."""

    horizon: int | None
    gamma: float

    def get_effective_horizon(self, step: int = 0) -> float:
        """Return the discounted number of steps from `step` on."""
        if self.horizon is None:
            return 1 / (1 - self.gamma)
        step_count = self.horizon - step
        if self.gamma == 1:
            return float(step_count)
        return (1 - self.gamma**step_count) / (1 - self.gamma)


class LogProperties(NamedTuple):
    """The properties of a source's logs that are known without sampling them."""

    discrete: bool = True  # the states
    propensities: bool = True
    missing_rewards: bool = False
    #: False for independent transitions, each logged as an episode of one step.
    trajectories: bool = True


class LogSource(ABC):
    """The logs and the target policy of an offline environment. Threads share an instance."""

    #: A hash of the logs' distribution or contents, and of the target policy.
    instance_hash: str
    target: Policy
    properties: LogProperties
    default_horizon: int = 5
    default_episodes: int = 1000
    #: The environment's own features, for linear classes.
    features: FeatureMap | None = None
    #: Features of the log occupancy ratio, where they differ from those of the values.
    ratio_features: FeatureMap | None = None
    #: The function class that `algo.model=auto` selects, if the environment is designed for one.
    default_model: str | None = None
    #: The minimum and maximum possible reward. With None, the logged range is used.
    reward_range: tuple[float, float] | None = None
    #: The same for nonterminal transitions, if an episode can terminate.
    nonterminal_reward_range: tuple[float, float] | None = None

    def objective(self, horizon: int | None, gamma: float | None) -> Objective:
        """Return the objective for `env.horizon` and `env.gamma`, or raise `InputError`."""
        if horizon is None and gamma in (None, 1):
            horizon = self.default_horizon
        return Objective(horizon, 1.0 if gamma is None else gamma)

    @abstractmethod
    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        """Return `episodes` episodes, none longer than the horizon, as a function of `seed`."""

    def get_static_logs(self) -> Logs | None:
        """Return the one log that every seed evaluates, or None if the logs are simulated."""
        return None

    def episode_length(self, objective: Objective) -> int:
        """Return the maximum number of steps in an episode."""
        return objective.horizon or 1

    def mean_length(self, objective: Objective) -> float:
        """Return an upper bound on the mean number of steps in an episode."""
        return self.episode_length(objective)

    def truth(self, objective: Objective) -> float | None:
        """Return the target policy's value, or None if it is unknown. Called once per problem."""
        return None

    def exact_ratio(self, objective: Objective, logs: Logs, discount: float) -> Floats | None:
        """Return the occupancy ratio at each row of `logs`, or None if it is unknown.

        It is the target policy's occupancy at `discount` over the logged distribution. Over a
        horizon, it is the ratio of the two distributions at the row's step.
        """
        return None

    def q_error(self, objective: Objective, q: Callable[[Array, Array], Floats]) -> float | None:
        """Return the mean squared error of `q(states, actions)`, or None if Q is unknown.

        The mean is under the target policy's occupancy.
        """
        return None

    def describe(self, objective: Objective) -> dict[str, Any]:
        """Return further exact quantities, as plain data."""
        return {}


class StaticLogSource(LogSource):
    """One log that was collected elsewhere. It is evaluated once, for any number of seeds."""

    def __init__(self, logs: Logs, target: Policy, instance_hash: str) -> None:
        self.fixed, self.target, self.instance_hash = logs, target, instance_hash
        self.default_horizon, self.default_episodes = logs.max_episode_length, logs.episode_count
        self.properties = LogProperties(
            discrete=logs.state_count is not None,
            propensities=logs.propensity is not None,
            missing_rewards=not logs.observed.all(),
        )

    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        if objective.horizon is not None and objective.horizon < self.fixed.max_episode_length:
            return self.fixed.select(np.arange(self.fixed.episode_count), objective.horizon)
        return self.fixed

    def get_static_logs(self) -> Logs:
        return self.fixed

    def episode_length(self, objective: Objective) -> int:
        return min(
            self.fixed.max_episode_length, objective.horizon or self.fixed.max_episode_length
        )

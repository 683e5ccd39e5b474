"""The input, the requirements and the result of an off-policy estimator.

An estimator's module defines `estimate(data: Data, params) -> Estimate`. It may also define:

    NEEDS = Needs(...)                                 checked while planning
    check(problem: Problem, params)                    raises `InputError` while planning
    cost(problem, params, rows) -> (seconds, bytes)    if it costs much more than one pass
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.offline.engine.target_hash import (
    hash_logged_probabilities,
    hash_logs,
    hash_pooled_probabilities,
    hash_target,
)
from bellmark.algorithms.offline.inference.return_bounds import ReturnBounds
from bellmark.envs.arrays import Floats
from bellmark.envs.logs import Logs, LogSource, Objective
from bellmark.envs.policies import Policy
from bellmark.envs.support.hashing import compute_hash

#: The columns of a table, by name, in any form that `pyarrow.table` accepts.
type Columns = Mapping[str, Any]


class Needs(NamedTuple):
    """An estimator's requirements on the logs and the objective, checked while planning."""

    horizon: bool = False
    """A finite horizon, or episodes so long that the discounted tail is negligible."""
    discount: bool = False
    """A discount below 1 and no horizon."""
    whole_episodes: bool = False
    """No episode is truncated before the horizon, or before the discounted tail is negligible."""
    propensities: bool = False
    """The behaviour policy's probability of each logged action."""
    discrete: bool = False
    """Discrete states."""
    rewards: bool = True
    """No missing reward."""
    simulator: bool = False
    """Simulated logs, not a log file."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A source of logs and the value to estimate from them."""

    source: LogSource
    objective: Objective
    reward_range: tuple[float, float] | None = None
    """`env.reward_range`, if it is set."""
    notes: tuple[str, ...] = ()
    """How the objective was inferred, if `env.horizon` is not set."""
    unused_keys: Mapping[str, str] = frozendict()
    """The reason, by config key, for each family key that has no effect on this source."""

    @cached_property
    def instance_hash(self) -> str:
        """A hash of the logs and the target policy."""
        if not (target_hash := hash_logged_probabilities(self.source, self.objective)):
            return self.source.instance_hash
        return compute_hash(self.source.instance_hash, target_hash)

    @cached_property
    def pooled_target_hash(self) -> str:
        return hash_pooled_probabilities(self.source, self.objective)

    @cached_property
    def truth(self) -> float | None:
        """The target policy's exact value, or None if the model is unknown."""
        return self.source.truth(self.objective)


@dataclass(frozen=True, eq=False)
class Data:
    """One log to evaluate. Estimators share it, so they must not write to its arrays."""

    logs: Logs
    """No episode is longer than `horizon`."""
    target: Policy
    horizon: int | None
    gamma: float
    source: LogSource
    delta: float = 0.05
    """Intervals have confidence level 1 - δ."""
    seed: int = 0
    configured_reward_range: tuple[float, float] | None = None

    @cached_property
    def objective(self) -> Objective:
        return Objective(horizon=self.horizon, gamma=self.gamma)

    @cached_property
    def bounds(self) -> ReturnBounds:
        """The bounds on rewards and returns."""
        return ReturnBounds(self.logs, self.source, self.objective, self.configured_reward_range)

    @cached_property
    def log_hash(self) -> str:
        """A hash of the log's contents and the seed, by which estimators share fits."""
        return compute_hash(hash_logs(self.logs), str(self.seed))

    @cached_property
    def content_hash(self) -> str:
        """`log_hash` with the objective, and the target policy at each row's own step."""
        target_hash = hash_target(self.target, self.logs, self.objective)
        return compute_hash(self.log_hash, target_hash, repr(self.objective))

    def rng(self) -> np.random.Generator:
        """Return a new generator, seeded by `seed` and independent of the logs."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=(1,)))


@dataclass(frozen=True)
class Estimate:
    """An estimator's immutable result. A NaN field writes no row to results.csv.

    To return no estimate, leave `value` NaN and give the reason in `notes`.
    """

    value: float = np.nan
    low: float = np.nan
    """The lower limit of the confidence interval."""
    high: float = np.nan
    """The upper limit of the confidence interval."""
    ess: float = np.nan
    """The effective sample size: in episodes, or in transitions if there is no horizon."""
    uncovered: float = np.nan
    """The fraction of the target policy's occupancy that the logs do not cover."""
    metrics: Mapping[str, float] = frozendict()
    """Further metrics, by name."""
    notes: Sequence[str] = ()
    """Warnings for the user."""
    tables: Mapping[str, Columns] = frozendict()
    """The rows of `tables/NAME.csv`, by name."""
    influence: Floats | None = field(default=None, compare=False, repr=False)
    """[episodes], summing to 0: each episode's term of the sampling error of `value`.

    Summed within each `logs.unit`, the terms are independent, and their squares sum to the
    variance. The differences of two estimates' terms on one log give the variance of their
    difference. The interval is wider than this variance implies by its allowances for bias,
    uncovered pairs and rare events.
    """

    def __post_init__(self) -> None:
        object.__setattr__(self, "metrics", frozendict(self.metrics))
        object.__setattr__(self, "notes", tuple(self.notes))
        object.__setattr__(self, "tables", frozendict(self.tables))

    def extend(
        self,
        *,
        metrics: Mapping[str, float] = frozendict(),
        notes: Sequence[str] = (),
        tables: Mapping[str, Columns] = frozendict(),
    ) -> Estimate:
        """Return a copy with `notes` appended, and `metrics` and `tables` added or replaced."""
        return replace(
            self,
            metrics={**self.metrics, **metrics},
            notes=(*self.notes, *notes),
            tables={**self.tables, **tables},
        )

"""CPU time of the missing-reward estimators: one fit, with its tuning and its interval."""

from collections.abc import Iterator
from functools import partial
from types import ModuleType
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from bellmark.algorithms.offline.mnar import impute, ipw, naive, oracle, prox_fqe, scope
from bellmark.algorithms.offline.protocol import Data
from bellmark.envs import mnar_continuous, mnar_tabular
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.logs import Logs, LogSource, StaticLogSource
from bellmark.envs.policies import FunctionPolicy, Policy, TablePolicy
from benchmarks.measure import Row, measure_cpu_seconds

#: One fit of the authors' code at n = 512, T = 8, measured once on one core. It is not rerun.
AUTHORS_SECONDS = 33.0
BASELINES = (naive, impute, ipw, scope, oracle)
#: The overrides of `prox_fqe`, and the minimum ratio to the authors' code.
PROX_FQE_VARIANTS = {
    "defaults": ({}, 100),
    "the paper's 30 bandwidths": ({"bandwidths": 30}, None),
    "linear": ({"bridge": "linear", "regression": "linear"}, None),
    "exact kernel": ({"bridge": "kernel", "regression": "kernel", "resamples": 0}, None),
}
_EPISODE_LENGTH = 10


@threadpool_limits.wrap(1)  # As under `run`.
def measure_rows() -> list[Row]:
    return [
        *_compare_with_authors_code(sample_continuous_data(512)),
        *_compare_baselines("n = 512, T = 8", sample_continuous_data(512)),
        *_compare_baselines("n = 10,000, T = 8", sample_continuous_data(10_000)),
        *_compare_baselines("tabular, n = 30,000", sample_tabular_data(30_000)),
        *_measure_scaling(),
    ]


def measure_estimator(estimator: ModuleType, data: Data, **overrides: Any) -> float:
    """Return the CPU seconds of one estimate."""
    params = estimator.Params(**overrides)
    repeats = 3 if data.logs.row_count < 5000 and not overrides else 1
    return measure_cpu_seconds(partial(estimator.estimate, data, params), repeats)


def sample_continuous_data(episode_count: int, horizon: int | None = None) -> Data:
    return _sample_data(mnar_continuous.build(mnar_continuous.Params()), episode_count, horizon)


def sample_tabular_data(episode_count: int) -> Data:
    return _sample_data(mnar_tabular.build(mnar_tabular.Params()).source, episode_count, None)


def sample_high_dimensional_data(episode_count: int) -> Data:
    """Return a log with MIMIC-III's 48 features and 25 actions. The reward is one's decrease."""
    rng, action_count = np.random.default_rng(0), 25
    states = rng.normal(size=(episode_count, _EPISODE_LENGTH + 1, 48)).cumsum(axis=1)
    reward = (states[:, :-1, 0] - states[:, 1:, 0]).ravel()
    target = FunctionPolicy(
        lambda state, *_: np.full((len(state), action_count), 1 / action_count), action_count
    )
    return _build_data(states, reward, target, None, action_count, rng)


def sample_random_walk_data(episode_count: int) -> Data:
    """Return a log of a walk over 300 discrete states. The reward is the noisy displacement."""
    rng, state_count, action_count = np.random.default_rng(0), 300, 5
    displacements = rng.integers(-2, 3, (episode_count, _EPISODE_LENGTH + 1))
    initial_states = rng.integers(state_count, size=(episode_count, 1))
    states = (initial_states + displacements.cumsum(axis=1)) % state_count
    reward = displacements[:, 1:].ravel() + 0.3 * rng.normal(size=episode_count * _EPISODE_LENGTH)
    target = TablePolicy(np.full((state_count, action_count), 1 / action_count))
    return _build_data(states, reward, target, state_count, action_count, rng)


def _compare_with_authors_code(data: Data) -> Iterator[Row]:
    baseline = f"the authors' {AUTHORS_SECONDS:g} s"
    for variant, (overrides, min_ratio) in PROX_FQE_VARIANTS.items():
        seconds = measure_estimator(prox_fqe, data, **overrides)
        name = f"prox_fqe, n = 512, T = 8, {variant}"
        yield Row(name, f"{seconds:.2f} s", AUTHORS_SECONDS / seconds, baseline, min_ratio)


def _compare_baselines(label: str, data: Data) -> Iterator[Row]:
    prox_fqe_seconds = measure_estimator(prox_fqe, data)
    for estimator in BASELINES:
        seconds = measure_estimator(estimator, data)
        name = f"mnar_{estimator.__name__.rpartition('.')[2]}, {label}"
        yield Row(name, f"{seconds * 1e3:.0f} ms", prox_fqe_seconds / seconds, "prox_fqe")


def _measure_scaling() -> Iterator[Row]:
    for label, sample_data, size in (
        ("continuous, episodes", sample_continuous_data, 10_000),
        ("tabular, episodes", sample_tabular_data, 10_000),
        ("300 states, episodes", sample_random_walk_data, 1500),
        ("continuous, T", partial(sample_continuous_data, 700), 4),
        ("48 features, 25 actions, episodes", sample_high_dimensional_data, 1500),
    ):
        small_seconds = measure_estimator(prox_fqe, sample_data(size))
        seconds = measure_estimator(prox_fqe, sample_data(10 * size))
        name = f"prox_fqe, {label} from {size:,} to {10 * size:,}"
        measured = f"{small_seconds:.2f} s to {seconds:.2f} s"
        yield Row(name, measured, 10 * small_seconds / seconds, "linear growth", 0.6)


def _sample_data(source: LogSource, episode_count: int, horizon: int | None) -> Data:
    objective = source.objective(horizon, None)
    logs = source.logs(objective, episode_count, 0)
    return Data(logs, source.target, objective.horizon, objective.gamma, source)


def _build_data(
    states: Array,
    reward: Floats,
    target: Policy,
    state_count: int | None,
    action_count: int,
    rng: np.random.Generator,
) -> Data:
    """Return a log of `states` [episodes, steps + 1, ...], with low rewards often missing."""
    episode_count = len(states)
    is_missing = reward + rng.logistic(size=reward.size) < -0.5
    state_shape = (reward.size, *states.shape[2:])
    logs = Logs(
        episode_start=np.arange(episode_count + 1) * _EPISODE_LENGTH,
        state=states[:, :-1].reshape(state_shape),
        action=rng.integers(action_count, size=reward.size),
        reward=np.where(is_missing, np.nan, reward),
        next_state=states[:, 1:].reshape(state_shape),
        terminated=np.zeros(episode_count, bool),
        state_count=state_count,
        action_count=action_count,
    )
    return Data(logs, target, _EPISODE_LENGTH, 1.0, StaticLogSource(logs, target, "benchmark"))

"""A hash of a target policy by the probabilities that estimators read from it.

A policy function may load its model from any file, so its source does not identify it.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from bellmark.envs.arrays import Array, Ints
from bellmark.envs.logs import Logs, LogSource, Objective
from bellmark.envs.policies import Policy, TablePolicy
from bellmark.envs.support.hashing import compute_stream_hash

_CHUNK_ROWS = 100_000

#: States, with the step of each or one step for all.
type Query = tuple[Array, Ints | int]


def hash_logged_probabilities(source: LogSource, objective: Objective) -> str:
    """Hash the probabilities at each logged state and next state, at its own step.

    Return "" if `source.instance_hash` already identifies the target.
    """
    if (logs := _get_logs_to_hash(source, objective)) is None:
        return ""
    return hash_target(source.target, logs, objective)


def hash_logs(logs: Logs) -> str:
    """Hash every column of `logs` that an estimator reads."""
    columns = (
        *(logs.episode_start, logs.state, logs.action, logs.reward, logs.next_state),
        *(logs.terminated, logs.observed, logs.propensity, logs.start_state, logs.cluster),
    )
    layout = [None if column is None else (column.shape, column.dtype) for column in columns]
    header = repr((layout, logs.state_count, logs.action_count, logs.first_observed))
    return compute_stream_hash([header, *(column for column in columns if column is not None)])


def hash_target(target: Policy, logs: Logs, objective: Objective) -> str:
    """Hash the probabilities of `target` at each state and next state of `logs`."""
    has_next = ~logs.terminal
    if not target.stationary:  # It need not be defined past the horizon.
        has_next &= logs.step + 1 < (objective.horizon or np.inf)
    queries: list[Query] = [
        (logs.starts, 0),
        (logs.state, logs.step),
        (logs.next_state[has_next], logs.step[has_next] + 1),
    ]
    return _hash_probabilities(target, logs, queries)


def hash_pooled_probabilities(source: LogSource, objective: Objective) -> str:
    """Hash what `algo.pool=true` also reads of a step-dependent target: each row at every step."""
    if source.target.stationary or (logs := _get_logs_to_hash(source, objective)) is None:
        return ""

    def generate_queries() -> Iterator[Query]:
        next_states = logs.next_state[~logs.terminal]
        for step in range(objective.horizon or 0):
            yield logs.state, step
            yield next_states, step

    return _hash_probabilities(source.target, logs, generate_queries())


def _get_logs_to_hash(source: LogSource, objective: Objective) -> Logs | None:
    if source.get_static_logs() is not None and not isinstance(source.target, TablePolicy):
        return source.logs(objective, source.default_episodes, seed=0)
    return None


def _hash_probabilities(target: Policy, logs: Logs, queries: Iterable[Query]) -> str:
    return compute_stream_hash(_iter_probabilities(target, logs, queries))


def _iter_probabilities(target: Policy, logs: Logs, queries: Iterable[Query]) -> Iterator[Array]:
    flags = (True,) if logs.first_observed and logs.observed.all() else (True, False)
    for states, step in queries:
        steps = np.broadcast_to(step, len(states))
        for start in range(0, len(states), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            for previous_observed in flags:
                probabilities = target.probabilities(states[rows], steps[rows], previous_observed)
                # Single precision, so that another machine's round-off gives the same hash.
                yield probabilities.astype(np.float32)

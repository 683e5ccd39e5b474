"""`env=gym`: a Gymnasium environment that exposes its transition table as `env.unwrapped.P`.

The table lists (probability, next state, reward, terminated) for each state and action. It is
validated against `step()` by a seeded random walk.
"""

import math
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import NonNegativeInt
from bellmark.envs.readers.mdp_archive import parse_state_index
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.keyword_arguments import check_keyword_arguments
from bellmark.envs.user_code.seeding import seed_generators

_WALK_STEP_COUNT = 3000
_MAX_WALK_EPISODE_LENGTH = 200
_RESET_COUNT = 200
#: The goal of each toy-text environment is reachable within this horizon.
_MIN_DEFAULT_HORIZON = 20

type _Outcome = tuple[int, float, bool]  # next state, reward, terminated


@dataclass(frozen=True)
class Params:
    id: str = "FrozenLake-v1"
    """The registered id of the environment."""
    kwargs: dict[str, Any] = field(default_factory=dict)
    """Keyword arguments of gymnasium.make, such as {is_slippery:false}."""
    start: str | None = None
    """The index of the initial state."""
    seed: NonNegativeInt | None = None
    """The seed of a constructor that samples the model; null is 0."""

    def get_unused_fields(self) -> dict[str, str]:
        # A null value is excluded from the run id, so that stored runs without the key match.
        return {"seed": "null is the default"} if self.seed is None else {}


class _TransitionTable(NamedTuple):
    """A copy of `unwrapped.P` that compares by value."""

    entry_counts: list[int]  # by state and action
    entries: bytes  # float64 [entries, 4]


def build(params: Params) -> Mdp:
    """Convert `unwrapped.P`. Raises `InputError` if it is absent, unstable or incorrect."""
    # The first construction may import modules, which can consume random numbers. So only the
    # second is used, and a third decides whether a difference between them is the constructor's.
    first_table = _build_table(params)
    with closing(_make_environment(params)) as env:
        table = _read_table(env, params.id)
        if table != first_table and table != _build_table(params):
            raise InputError(
                f"env.id={params.id} gave different transition tables for env.seed="
                f"{params.seed or 0}; expected one. In its constructor, draw from np.random, "
                "random or a new np.random.default_rng(), or pass a seed in env.kwargs."
            )
        try:
            mdp = _build_mdp(env, table, params.start)
        except InputError as error:
            raise InputError(f"env.id={params.id}: {error}") from None
        if _read_table(env, params.id) != table:
            raise InputError(
                f"env.id={params.id} changed its transition table in reset() or step(); expected "
                "a fixed model. Build unwrapped.P in the constructor only."
            )
    return MdpWithLoggingDefaults.from_mdp(mdp, horizon=_MIN_DEFAULT_HORIZON)


def _make_environment(params: Params) -> Any:
    try:
        import gymnasium
    except ImportError:
        raise InputError("env=gym needs Gymnasium: pip install 'bellmark[gym]'.") from None
    try:
        with seed_generators(params.seed or 0):
            env = gymnasium.make(params.id, disable_env_checker=True, **params.kwargs)
    except Exception as error:
        raise InputError(
            f"Gymnasium cannot make env.id={params.id}: {type(error).__name__}: {error}"
        ) from None
    with ExitStack() as on_error:
        on_error.callback(env.close)
        check_keyword_arguments("env.kwargs", type(env.unwrapped), params.kwargs)
        spaces = (env.observation_space, env.action_space)
        is_tabular = all(
            isinstance(space, gymnasium.spaces.Discrete) and not space.start for space in spaces
        )
        if not (is_tabular and hasattr(env.unwrapped, "P")):
            raise InputError(
                f"env.id={params.id} has no transition table (unwrapped.P) over discrete states "
                "and actions indexed from 0. Choose an environment that has one, such as "
                "FrozenLake-v1, or list its transitions for env=file."
            )
        on_error.pop_all()
    return env


def _build_table(params: Params) -> _TransitionTable:
    with closing(_make_environment(params)) as env:
        return _read_table(env, params.id)


def _read_table(env: Any, env_id: str) -> _TransitionTable:
    state_count = int(env.observation_space.n)
    action_count = int(env.action_space.n)
    pair_count = state_count * action_count
    check_model_size(pair_count, pair_count, "choose a smaller environment")
    try:
        rows = [
            env.unwrapped.P[state][action]
            for state in range(state_count)
            for action in range(action_count)
        ]
        entries = np.array([entry for row in rows for entry in row], float)
        entries = entries.reshape(len(entries), 4)
    except LookupError, TypeError, ValueError:
        raise InputError(
            f"env.id={env_id}: P[state][action] must list (probability, next state, reward, "
            "terminated) for every state and action."
        ) from None
    return _TransitionTable(entry_counts=list(map(len, rows)), entries=entries.tobytes())


def _build_mdp(env: Any, table: _TransitionTable, start: str | None) -> Mdp:
    state_count = int(env.observation_space.n)
    action_count = int(env.action_space.n)
    entries = np.frombuffer(table.entries).reshape(-1, 4)
    probabilities, next_states, rewards, terminated = entries.T.copy()
    rows = np.repeat(np.arange(state_count * action_count), table.entry_counts)
    initial = (
        _get_initial_distribution(env) if start is None else parse_state_index(start, state_count)
    )
    mdp = from_transitions(
        (1, state_count, action_count),
        rows,
        next_states,
        probabilities,
        rewards,
        initial=initial,
        terminal=terminated,
    )
    if mismatch := _find_table_mismatch(env, mdp):
        raise InputError(f"unwrapped.P does not match step(): {mismatch}.")
    return mdp


def _get_initial_distribution(env: Any) -> Floats | int:
    initial_states = sorted({int(env.reset(seed=seed)[0]) for seed in range(_RESET_COUNT)})
    distribution = getattr(env.unwrapped, "initial_state_distrib", None)
    if distribution is not None and np.asarray(distribution)[initial_states].all():
        return np.asarray(distribution, float)
    if len(initial_states) > 1:
        raise InputError(
            f"reset() returned {len(initial_states)} different states, and "
            "unwrapped.initial_state_distrib does not give their probabilities. Set env.start."
        )
    return initial_states[0]


def _find_table_mismatch(env: Any, mdp: Mdp) -> str | None:
    """Describe a difference between `step()` and `unwrapped.P` that a random walk detects."""
    # A walk would miss this difference when fickle_probability is small.
    if getattr(env.unwrapped, "fickle_passenger", False):
        return "the fickle passenger's change of destination is not in the table"
    # With the environment's seed, the actions would be correlated with their outcomes.
    rng = np.random.default_rng(0).spawn(1)[0]
    available_actions = [np.flatnonzero(mask) for mask in mdp.available[0]]
    deviation = variance = 0.0
    state = int(env.reset(seed=0)[0])
    episode_length = 0
    for uniform in rng.random(_WALK_STEP_COUNT):
        action = int(available_actions[state][int(uniform * available_actions[state].size)])
        next_state, reward, terminated, truncated, _ = env.step(action)
        probabilities = _get_outcome_probabilities(env, state, action)
        outcome = _make_outcome(next_state, reward, terminated)
        if not probabilities.get(outcome):
            return (
                f"action {action} in state {state} gave state {next_state}, reward {reward} and "
                f"terminated={terminated}, which the table does not list"
            )
        # If the table is correct, the count of modal outcomes minus its mean is a martingale.
        mode = max(probabilities, key=probabilities.__getitem__)
        deviation += (outcome == mode) - probabilities[mode]
        variance += probabilities[mode] * max(0.0, 1 - probabilities[mode])
        state = int(next_state)
        episode_length += 1
        if terminated or truncated or episode_length == _MAX_WALK_EPISODE_LENGTH:
            state = int(env.reset()[0])
            episode_length = 0
    max_deviation = 6 * math.sqrt(variance) + 10
    if abs(deviation) > max_deviation:
        return (
            f"in {_WALK_STEP_COUNT} sampled steps, the count of the most probable outcomes differs "
            f"from its expectation by {abs(deviation):.0f}; expected at most {max_deviation:.0f}"
        )
    return None


def _get_outcome_probabilities(env: Any, state: int, action: int) -> dict[_Outcome, float]:
    probabilities: dict[_Outcome, float] = {}
    for probability, next_state, reward, terminated in env.unwrapped.P[state][action]:
        outcome = _make_outcome(next_state, reward, terminated)
        probabilities[outcome] = probabilities.get(outcome, 0.0) + probability
    return probabilities


def _make_outcome(next_state: Any, reward: Any, terminated: Any) -> _Outcome:
    # `step()` and the table may store a reward with different precisions.
    return int(next_state), float(np.float32(reward)), bool(terminated)

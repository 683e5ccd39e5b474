"""The state of the PAC loop for one seed, and the metrics that are read from it."""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.engine.policy_evaluation import PolicyEvaluator, init_evaluator
from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.algorithms.pac.learner import Table
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.compiling import inline, jit_cached
from bellmark.envs.mdp.sampling import Sampler, sample_initial_state
from bellmark.envs.streams import Streams
from bellmark.envs.support.errors import InputError

#: The columns that `write_metrics` writes, in order.
METRIC_NAMES = (
    "bad_steps",
    "true_bad_steps",
    "escapes",
    "reward",
    "updates",
    "attempts",
    "optimism",
    "final_step",
)

# Indices into `LoopState.counters`. BAD_STEP_CORRECTION is true_bad_steps - bad_steps.
STEP, STATE, BAD_STEPS, BAD_STEP_CORRECTION, ESCAPES = range(5)
UPDATES, ATTEMPTS, LAST_ATTEMPT_STEP, POLICY_VERSION, IS_OPTIMISTIC, STAGE = range(5, 11)
# Values of `counters[STAGE]`. Q may change only while LEARNING. FINAL becomes STOPPED if the
# remaining steps can be extrapolated, and SAMPLING otherwise.
LEARNING, FINAL, STOPPED, SAMPLING = range(4)

STREAM_COUNT = 3
TRAJECTORY_STREAM, ROLLOUT_STREAM, LEARNER_STREAM = range(STREAM_COUNT)

# How a visit to a state is counted. Valid only if `policy_version` is `counters[POLICY_VERSION]`.
_CLASSIFICATION_DTYPE = np.dtype(
    [("policy_version", "i8"), ("is_bad", "i1"), ("is_escape", "i1")], align=True
)
#: In `policy_version` or `is_escape`: the value must be recomputed.
STALE = -1


class LoopState(NamedTuple):
    """One seed's environment state, counters and caches."""

    counters: Ints
    total_reward: Floats  # [1], in the environment's units
    streams: Streams
    evaluator: PolicyEvaluator
    #: Row 2 s is the model's row for the policy's action in s, which saves a look-up per step.
    policy_sampler: Sampler
    classification_cache: Array  # [S] of `_CLASSIFICATION_DTYPE`
    reported_q: Floats  # [S, A]: Q as `set_q` reported it, to detect direct writes
    escape_margin: float  # infinite if escapes are not counted
    search_queue: Ints  # [S]: workspace of `count_steps_without_update`
    is_queued: Bools  # [S]


def init_loop_state(
    problem: Problem, table: Table, streams: Streams, epsilon: float, escape_margin: float | None
) -> LoopState:
    """Return the state at step 0. Raises `InputError` if the initial `table` is invalid."""
    _check_initial_table(problem, table)
    model, state_count = problem.model, problem.mdp.state_count
    table.dirty_count[:], table.is_dirty[:] = 0, False
    counters = np.zeros(STAGE + 1, np.int64)
    counters[IS_OPTIMISTIC] = (table.q >= model.optimal_q - problem.tolerance).all()
    classification_cache = np.zeros(state_count, _CLASSIFICATION_DTYPE)
    classification_cache["policy_version"] = classification_cache["is_escape"] = STALE
    loop = LoopState(
        counters=counters,
        total_reward=np.zeros(1),
        streams=streams,
        evaluator=init_evaluator(model, table.policy, epsilon + problem.tolerance),
        policy_sampler=problem.sampler._replace(
            row_start=np.zeros(2 * state_count, np.uint32), row_reward=np.zeros(2 * state_count)
        ),
        classification_cache=classification_cache,
        reported_q=table.q.copy(),
        escape_margin=np.inf if escape_margin is None else escape_margin,
        search_queue=np.zeros(state_count, np.int64),
        is_queued=np.zeros(state_count, bool),
    )
    _init_trajectory(problem.sampler, loop, problem.mdp.action_count)
    return loop


@inline
def set_policy_row(sampler: Sampler, loop: LoopState, state: int, action_count: int) -> None:
    """Copy the row of `sampler` for the policy's action in `state` to `loop.policy_sampler`."""
    row = state * action_count + int(loop.evaluator.policy[state])
    loop.policy_sampler.row_start[2 * state] = sampler.row_start[row]
    loop.policy_sampler.row_start[2 * state + 1] = sampler.row_start[row + 1]
    loop.policy_sampler.row_reward[2 * state] = sampler.row_reward[row]


@jit_cached
def write_metrics(loop: LoopState, row: Floats) -> None:
    """Write the current values of `METRIC_NAMES` to `row`."""
    counters = loop.counters
    row[0] = counters[BAD_STEPS]
    row[1] = counters[BAD_STEPS] + counters[BAD_STEP_CORRECTION]
    row[2] = counters[ESCAPES]
    row[3] = loop.total_reward[0]
    row[4] = counters[UPDATES]
    row[5] = counters[ATTEMPTS]
    row[6] = counters[IS_OPTIMISTIC]
    row[7] = np.nan if counters[STAGE] == LEARNING else counters[LAST_ATTEMPT_STEP]


def _check_initial_table(problem: Problem, table: Table) -> None:
    if (invalid_mask := np.isfinite(table.q) != problem.available).any():
        state, action = np.argwhere(invalid_mask)[0]
        raise InputError(
            f"start set table.q[{state}, {action}] = {table.q[state, action]}; expected a finite "
            "value where setup.available is true, and -inf elsewhere."
        )
    is_available = problem.available[np.arange(table.policy.size), table.policy]
    if not is_available.all():
        state = is_available.argmin()
        raise InputError(
            f"start set table.policy[{state}] = {table.policy[state]}; expected an available "
            f"action: one of {np.flatnonzero(problem.available[state]).tolist()}."
        )


@jit_cached
def _init_trajectory(sampler: Sampler, loop: LoopState, action_count: int) -> None:
    for state in range(loop.classification_cache.size):
        set_policy_row(sampler, loop, state, action_count)
    loop.counters[STATE] = sample_initial_state(sampler, loop.streams, TRAJECTORY_STREAM)

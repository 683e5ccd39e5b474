"""The compiled loop: it samples the behaviour policy, calls `update` and computes the score.

    score_t = 1 − RMS(Q_t − Q*) / RMS(Q_0 − Q*)
    auc_t   = the trapezoid area under score_0 .. score_t, divided by t

A run takes microseconds, so the loop over seeds is compiled too.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.algorithms.common.array_trees import select_seed
from bellmark.algorithms.common.loop_cache import cache_per_algorithm
from bellmark.algorithms.traces.engine.dynamics import (
    Dynamics,
    sample_first_state,
    sample_step,
    sample_uniform_action,
)
from bellmark.algorithms.traces.engine.hooks import HOOKS
from bellmark.algorithms.traces.table import (
    Table,
    best_value,
    compute_squared_distance,
    get_squared_error,
    sweep,
    value,
)
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.streams import Streams, draw_integer, uniform

SCORE_METRICS = ("score", "auc")
#: fixed_point_score is constant, and the caller of the loop writes it.
FIXED_POINT_METRICS = ("fixed_point_error", "fixed_point_score")
#: The column of fixed_point_error or of episode_return. No run has both.
_BEHAVIOUR_COLUMN = len(SCORE_METRICS)
#: A seed has diverged once its RMS error is this multiple of both the initial error and the
#: maximum absolute reward.
DIVERGENCE_FACTOR = 1e6

STREAM_COUNT = 4
#: The learner's stream is first, so that its index in `Step.streams` is 0.
LEARNER_STREAM, TRANSITION_STREAM, ACTION_STREAM, NOISE_STREAM = range(STREAM_COUNT)


class Step(NamedTuple):
    """One transition, as an algorithm's `update` receives it."""

    state: int
    action: int
    reward: float
    next_state: int
    done: bool  # the episode ended; the loop clears the traces after `update`
    chance: float  # b(a|s), the behaviour policy's probability of `action`
    streams: Streams  # reserved for the learner: `uniform(transition.streams, 0)`
    # If the algorithm sets `ON_POLICY`: the action that follows, or 0 when `done`, and b(a′|s′).
    next_action: int = -1
    next_chance: float = np.nan


class BatchState(NamedTuple):
    """The loop's state for each seed."""

    streams: Streams  # [seeds, STREAM_COUNT]
    state: Ints  # [seeds]
    initial_error: Floats  # [seeds]: the Euclidean norm of Q_0 − Q*
    error_reduction_sum: Floats  # [seeds]: Σ_t (initial error − error at t); −inf once diverged
    presampled_actions: NDArray[np.int32]  # [seeds, steps], or [seeds, 0] to sample in the loop
    next_action: Ints  # [seeds]: already sampled for an on-policy learner, or −1
    next_chance: Floats  # [seeds]: its probability
    current_return: Floats  # [seeds]: the sum of the current episode's rewards
    last_return: Floats  # [seeds]: that of the last completed episode, or −inf before it


@cache_per_algorithm
def compile_loop(algorithm: ModuleType) -> Callable[..., None]:
    """Return `run_steps`, with `algorithm.update` compiled into it."""
    is_on_policy = bool(HOOKS.get_value(algorithm, "ON_POLICY"))
    measure_module = HOOKS.get_defining_module(algorithm, "measure")
    custom_metric_count = len(HOOKS.get_value(algorithm, "METRICS"))

    def run_steps(
        dynamics: Dynamics,
        tables: Table,
        learners: Any,
        batch: BatchState,
        exploration: float,
        fixed_point: Floats,
        records_return: bool,
        start_step: int,
        pause_steps: Ints,
        values: Floats,
    ) -> None:
        """Run to each of `pause_steps`, and write `values[seed, i]` at all but the last.

        The algorithm's `METRICS` are the last columns.
        """
        dynamics, tables, learners, batch = disable_refcounting((dynamics, tables, learners, batch))
        squared_reward_norm = dynamics.reward_scale**2 * dynamics.scored_pair_count
        for seed in range(batch.state.size):
            table, learner = select_seed(tables, seed), select_seed(learners, seed)
            streams, state = batch.streams[seed], batch.state[seed]
            next_action, next_chance = -1, np.nan
            if is_on_policy:
                next_action, next_chance = batch.next_action[seed], batch.next_chance[seed]
            current_return = batch.current_return[seed]
            initial_error = batch.initial_error[seed]
            reduction_sum = batch.error_reduction_sum[seed]
            max_squared_error = DIVERGENCE_FACTOR**2 * max(initial_error**2, squared_reward_norm)
            step, error = start_step, initial_error
            for pause_index in range(pause_steps.size):
                end_step = pause_steps[pause_index] if reduction_sum > -np.inf else step
                while step < end_step:
                    if is_on_policy and next_action >= 0:
                        action, probability = next_action, next_chance
                    elif batch.presampled_actions.size:
                        action = int(batch.presampled_actions[seed, step])
                        probability = 1 / table.actions
                    else:
                        action, probability = _sample_epsilon_greedy(
                            dynamics, table, state, exploration, streams
                        )
                    pair = state * table.actions + action
                    reward, next_state = sample_step(dynamics, pair, streams, TRANSITION_STREAM)
                    done = next_state == dynamics.terminal
                    current_return += reward
                    if is_on_policy and done:
                        next_action, next_chance = 0, 1.0
                    elif is_on_policy:
                        next_action, next_chance = _sample_epsilon_greedy(
                            dynamics, table, next_state, exploration, streams
                        )
                    transition = Step(
                        state=state,
                        action=action,
                        reward=reward,
                        next_state=next_state,
                        done=done,
                        chance=probability,
                        streams=streams[: LEARNER_STREAM + 1],
                        next_action=next_action,
                        next_chance=next_chance,
                    )
                    algorithm.update(table, learner, transition)
                    state = next_state
                    if done:
                        sweep(table, 0.0, 0.0)
                        batch.last_return[seed], current_return = current_return, 0.0
                        next_action = -1
                        state = sample_first_state(dynamics, streams, TRANSITION_STREAM)
                    squared_error = get_squared_error(table, 1e-12 * initial_error**2)
                    if not squared_error < max_squared_error:
                        reduction_sum = -np.inf
                        break
                    error = np.sqrt(squared_error)
                    reduction_sum += initial_error - error
                    step += 1
                if pause_index == values.shape[1]:
                    break
                metrics = values[seed, pause_index]
                if reduction_sum == -np.inf:
                    metrics[:_BEHAVIOUR_COLUMN] = -np.inf
                    if fixed_point.size or records_return:
                        metrics[_BEHAVIOUR_COLUMN] = -np.inf if records_return else np.inf
                    continue
                metrics[0] = 1 - error / initial_error
                metrics[1] = (reduction_sum - (initial_error - error) / 2) / initial_error / step
                if fixed_point.size:
                    squared_distance = compute_squared_distance(table, fixed_point)
                    mean_square = squared_distance / dynamics.scored_pair_count
                    metrics[_BEHAVIOUR_COLUMN] = np.sqrt(mean_square)
                if records_return and batch.last_return[seed] > -np.inf:
                    metrics[_BEHAVIOUR_COLUMN] = batch.last_return[seed]
                if custom_metric_count:
                    measure_module.measure(learner, metrics[metrics.size - custom_metric_count :])
            batch.state[seed], batch.error_reduction_sum[seed] = state, reduction_sum
            if is_on_policy:
                batch.next_action[seed], batch.next_chance[seed] = next_action, next_chance
            batch.current_return[seed] = current_return

    return jit_cached(run_steps, algorithm)


@inline
def _sample_epsilon_greedy(
    dynamics: Dynamics, table: Table, state: int, exploration: float, streams: Streams
) -> tuple[int, float]:
    """Return an ε-greedy action and its probability. Tied greedy actions are equally likely."""
    action, available_count = sample_uniform_action(dynamics, state, streams, ACTION_STREAM)
    if exploration == 1:
        return action, 1 / available_count
    max_q, tie_count = best_value(table, state), 0
    for candidate in range(table.actions):
        tie_count += 1 if value(table, state, candidate) == max_q else 0
    # Both draws are always consumed, so that all learners explore at the same steps.
    is_exploring = uniform(streams, ACTION_STREAM) < exploration
    rank = draw_integer(streams, ACTION_STREAM, tie_count)
    greedy_action = 0
    for candidate in range(table.actions - 1):
        rank -= 1 if value(table, state, candidate) == max_q else 0
        greedy_action += 1 if rank >= 0 else 0
    action = action if is_exploring else greedy_action
    greedy_probability = 1 - exploration if value(table, state, action) == max_q else 0.0
    return action, exploration / available_count + greedy_probability / tie_count

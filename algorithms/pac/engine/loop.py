"""The compiled loop of every PAC algorithm: it samples transitions and counts bad steps.

Infrequent work is in `@jit_cached` functions, which an edit to an algorithm does not recompile.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from bellmark.algorithms.common.loop_cache import cache_per_algorithm
from bellmark.algorithms.pac.engine.convergence import count_steps_without_update
from bellmark.algorithms.pac.engine.hooks import HOOKS
from bellmark.algorithms.pac.engine.loop_state import (
    ATTEMPTS,
    BAD_STEPS,
    ESCAPES,
    FINAL,
    IS_OPTIMISTIC,
    LAST_ATTEMPT_STEP,
    LEARNING,
    METRIC_NAMES,
    POLICY_VERSION,
    STAGE,
    STALE,
    STATE,
    STEP,
    TRAJECTORY_STREAM,
    UPDATES,
    LoopState,
    set_policy_row,
    write_metrics,
)
from bellmark.algorithms.pac.engine.policy_evaluation import (
    change_action,
    compute_expectation,
    is_suboptimal,
)
from bellmark.algorithms.pac.engine.problem import TrueModel
from bellmark.algorithms.pac.learner import NEVER, Table
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.mdp.sampling import Sampler, sample_initial_state, sample_transition
from bellmark.envs.support.errors import InputError

#: A run stops early only at a multiple of this, so that checkpoints and slices do not affect when.
STOP_INTERVAL = 100_000
_FIRST_CUSTOM_METRIC = len(METRIC_NAMES)


@cache_per_algorithm
def compile_loop(algorithm: ModuleType) -> Callable[..., None]:
    """Return `run_steps`, with the hooks of `algorithm` compiled into it."""
    hook_module = HOOKS.get_defining_module(algorithm, "visits_to_change")
    measure_module = HOOKS.get_defining_module(algorithm, "measure")
    # A compile-time constant, so that the search is compiled only where it can succeed.
    can_converge = hook_module is algorithm

    def run_steps(
        model: TrueModel,
        sampler: Sampler,
        learner: Any,
        loop: LoopState,
        end_step: int,
        checkpoint_steps: Ints,
        metrics: Floats,
        tolerance: float,
        early_stop: bool,
    ) -> None:
        """Run to `end_step` or an early stop. Write a row of `metrics` at each checkpoint."""
        model, sampler, learner, loop = disable_refcounting((model, sampler, learner, loop))
        counters = loop.counters
        checkpoint, checkpoint_count = 0, checkpoint_steps.size
        while checkpoint < checkpoint_count and checkpoint_steps[checkpoint] <= counters[STEP]:
            checkpoint += 1
        while counters[STEP] < end_step:
            pause_step = min(end_step, (counters[STEP] // STOP_INTERVAL + 1) * STOP_INTERVAL)
            if checkpoint < checkpoint_count:
                pause_step = min(pause_step, checkpoint_steps[checkpoint])
            _run_until(algorithm, model, sampler, learner, loop, pause_step, tolerance)
            is_learning = counters[STAGE] == LEARNING
            if (
                can_converge
                and is_learning
                and count_steps_without_update(hook_module, model, learner, loop, NEVER)
            ):
                counters[STAGE] = FINAL
            if checkpoint < checkpoint_count and pause_step == checkpoint_steps[checkpoint]:
                write_metrics(loop, metrics[checkpoint])
                measure_module.measure(learner, metrics[checkpoint, _FIRST_CUSTOM_METRIC:])
                checkpoint += 1
            if early_stop and counters[STAGE] == FINAL and pause_step % STOP_INTERVAL == 0:
                break

    return jit_cached(run_steps, algorithm)


@inline
def _run_until(
    algorithm: ModuleType,
    model: TrueModel,
    sampler: Sampler,
    learner: Any,
    loop: LoopState,
    end_step: int,
    tolerance: float,
) -> None:
    counters, table = loop.counters, learner.table
    # The mask proves `state` non-negative but keeps the type of `next_state`, so that callees are
    # compiled only once.
    state = counters[STATE] & 0xFFFFFFFF
    total_reward = loop.total_reward[0]
    bad_step_count, escape_count = counters[BAD_STEPS], counters[ESCAPES]
    for step in range(counters[STEP] + 1, end_step + 1):
        classification = loop.classification_cache[state]
        if classification["policy_version"] != counters[POLICY_VERSION]:
            classify_state(model, table, loop, state)
        bad_step_count += classification["is_bad"]
        escape_count += classification["is_escape"]
        action = np.int64(loop.evaluator.policy[state])
        reward, next_state = sample_transition(
            loop.policy_sampler, 2 * state, loop.streams, TRAJECTORY_STREAM
        )
        total_reward += reward
        mapped_reward = (reward - model.reward_offset) / model.reward_span
        has_attempted = algorithm.observe(learner, step, state, action, mapped_reward, next_state)
        if has_attempted or table.dirty_count[0]:
            counters[ATTEMPTS] += 1
            counters[LAST_ATTEMPT_STEP] = step
            if table.dirty_count[0]:
                counters[UPDATES] += 1
                _process_dirty_states(model, sampler, table, loop, tolerance)
        state = next_state
        if state == model.terminal:
            state = sample_initial_state(sampler, loop.streams, TRAJECTORY_STREAM)
    counters[STEP], counters[STATE] = end_step, state
    counters[BAD_STEPS], counters[ESCAPES] = bad_step_count, escape_count
    loop.total_reward[0] = total_reward


@jit_cached
def classify_state(model: TrueModel, table: Table, loop: LoopState, state: int) -> None:
    """Refresh `loop.classification_cache[state]`."""
    classification = loop.classification_cache[state]
    classification["policy_version"] = loop.counters[POLICY_VERSION]
    classification["is_bad"] = is_suboptimal(model, loop.evaluator, state)
    if classification["is_escape"] == STALE:
        action = int(loop.evaluator.policy[state])
        next_value = compute_expectation(model, state * model.gap.shape[1] + action, table.value)
        target = model.reward[state, action] + model.gamma * next_value
        classification["is_escape"] = table.q[state, action] - target > loop.escape_margin


@inline
def check_action_available(model: TrueModel, state: int, action: int) -> None:
    if not (0 <= action < model.gap.shape[1] and model.gap[state, action] < np.inf):
        raise InputError(
            "The algorithm selected an action that is not available in its state. Skip the "
            "actions where setup.available is false; their Q is -inf."
        )


@inline
def _process_dirty_states(
    model: TrueModel, sampler: Sampler, table: Table, loop: LoopState, tolerance: float
) -> None:
    """Propagate the learner's changes of `table` to the evaluator and the caches."""
    for index in range(table.dirty_count[0]):
        state = table.dirty_states[index]
        table.is_dirty[state] = False
        for action in range(table.q.shape[1]):
            loop.reported_q[state, action] = table.q[state, action]
            if not table.q[state, action] >= model.optimal_q[state, action] - tolerance:
                loop.counters[IS_OPTIMISTIC] = 0
                if np.isnan(table.q[state, action]):
                    raise InputError("set_q received NaN; expected a number. Check `observe`.")
        if table.policy[state] != loop.evaluator.policy[state]:
            _switch_action(model, sampler, loop, state, table.policy[state])
        if loop.escape_margin < np.inf:
            _invalidate_escapes(model, loop.evaluator.policy, loop.classification_cache, state)
    table.dirty_count[0] = 0


@jit_cached
def _switch_action(
    model: TrueModel, sampler: Sampler, loop: LoopState, state: int, action: int
) -> None:
    check_action_available(model, state, action)
    change_action(model, loop.evaluator, state, action)
    set_policy_row(sampler, loop, state, model.gap.shape[1])
    loop.counters[POLICY_VERSION] += 1


@jit_cached
def _invalidate_escapes(model: TrueModel, policy: Ints, classifications: Array, state: int) -> None:
    """Mark `state`, whose Q changed, and its predecessors under `policy` as stale."""
    classifications[state]["policy_version"] = classifications[state]["is_escape"] = STALE
    for entry in range(model.predecessor_start[state], model.predecessor_start[state + 1]):
        predecessor = model.predecessor_state[entry]
        if policy[predecessor] == model.predecessor_action[entry]:
            classification = classifications[predecessor]
            classification["policy_version"] = classification["is_escape"] = STALE

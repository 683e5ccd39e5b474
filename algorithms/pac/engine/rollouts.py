"""The metric true_bad_steps, which includes the learner's future updates.

The learner's suboptimality V*(s) - E[return] is the expected discounted sum of the gaps of its
future actions. It is averaged over rollouts, after each of which the learner is restored. One
rollout is exact on a deterministic model. While the policy cannot change within a rollout's
length, the frozen policy's classification is the true one and no rollout is needed.
"""

import math
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from bellmark.algorithms.common.array_trees import list_writable_arrays
from bellmark.algorithms.common.loop_cache import cache_per_algorithm
from bellmark.algorithms.pac.engine.convergence import count_steps_without_update
from bellmark.algorithms.pac.engine.hooks import HOOKS
from bellmark.algorithms.pac.engine.loop import check_action_available
from bellmark.algorithms.pac.engine.loop_state import (
    BAD_STEP_CORRECTION,
    ROLLOUT_STREAM,
    STATE,
    STEP,
    LoopState,
)
from bellmark.algorithms.pac.engine.policy_evaluation import is_suboptimal
from bellmark.algorithms.pac.engine.problem import Problem, TrueModel
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.mdp.sampling import Sampler, sample_transition
from bellmark.envs.support.errors import InputError

# The maximum that the steps after a rollout's end can add to the suboptimality.
_MAX_TRUNCATION_ERROR = 1e-6


def make_rollout_evaluator(
    algorithm: ModuleType, problem: Problem, learner: Any, loop: LoopState, rollout_count: int
) -> Callable[[], int]:
    """Return a function that classifies the next steps for true_bad_steps, and returns how many.

    Raises `InputError` if a writable array of `learner` is not contiguous.
    """
    learner_bytes = tuple(map(_get_byte_view, list_writable_arrays(learner)))
    backup_bytes = tuple(np.empty_like(view) for view in learner_bytes)
    mdp = problem.mdp
    is_deterministic = mdp.successor.size == mdp.available.sum() and not mdp.bernoulli
    rollout_length = _compute_rollout_length(problem.gamma)
    classify_steps = _compile_rollout_loop(algorithm)
    return lambda: classify_steps(
        problem.model,
        problem.sampler,
        learner,
        loop,
        learner_bytes,
        backup_bytes,
        1 if is_deterministic else rollout_count,
        rollout_length,
    )


def _compute_rollout_length(gamma: float) -> int:
    if not gamma:
        return 1
    return math.ceil(math.log(_MAX_TRUNCATION_ERROR * (1 - gamma)) / math.log(gamma))


def _get_byte_view(array: Array) -> Array:
    if not array.flags.forc:
        raise InputError(
            f"The learner has a non-contiguous array of shape {array.shape}; rollouts requires "
            "contiguous arrays. Copy it in start."
        )
    return array.reshape(-1, order="A").view(np.uint8)


@cache_per_algorithm
def _compile_rollout_loop(algorithm: ModuleType) -> Callable[..., int]:
    hook_module = HOOKS.get_defining_module(algorithm, "visits_to_change")

    def classify_steps(
        model: TrueModel,
        sampler: Sampler,
        learner: Any,
        loop: LoopState,
        learner_bytes: tuple[Array, ...],
        backup_bytes: tuple[Array, ...],
        rollout_count: int,
        rollout_length: int,
    ) -> int:
        model, sampler, learner, loop = disable_refcounting((model, sampler, learner, loop))
        step_count = count_steps_without_update(hook_module, model, learner, loop, rollout_length)
        if step_count:
            return step_count - rollout_length + 1
        _copy_bytes(learner_bytes, backup_bytes)
        total = 0.0
        for _ in range(rollout_count):
            total += _sample_suboptimality(algorithm, model, sampler, learner, loop, rollout_length)
            _copy_bytes(backup_bytes, learner_bytes)
        is_true_bad = total / rollout_count > loop.evaluator.threshold
        is_frozen_bad = is_suboptimal(model, loop.evaluator, loop.counters[STATE])
        loop.counters[BAD_STEP_CORRECTION] += int(is_true_bad) - int(is_frozen_bad)
        return 1

    return jit_cached(classify_steps, algorithm)


@inline
def _sample_suboptimality(
    algorithm: ModuleType,
    model: TrueModel,
    sampler: Sampler,
    learner: Any,
    loop: LoopState,
    rollout_length: int,
) -> float:
    state = loop.counters[STATE]
    total, discount = 0.0, 1.0
    for step in range(loop.counters[STEP] + 1, loop.counters[STEP] + rollout_length + 1):
        action = learner.table.policy[state]
        check_action_available(model, state, action)
        total += discount * model.gap[state, action]
        discount *= model.gamma
        row = state * model.gap.shape[1] + action
        reward, next_state = sample_transition(sampler, row, loop.streams, ROLLOUT_STREAM)
        if next_state == model.terminal:
            break
        mapped_reward = (reward - model.reward_offset) / model.reward_span
        algorithm.observe(learner, step, state, action, mapped_reward, next_state)
        state = next_state
    return total


@inline
def _copy_bytes(sources: tuple[Array, ...], targets: tuple[Array, ...]) -> None:
    for index in range(len(sources)):
        source, target = sources[index], targets[index]
        for offset in range(source.size):
            target[offset] = source[offset]

"""A lower bound on the steps until the next update. Q is final when the bound is `NEVER`."""

from types import ModuleType
from typing import Any

from bellmark.algorithms.pac.engine.loop_state import STATE, LoopState
from bellmark.algorithms.pac.engine.problem import TrueModel
from bellmark.algorithms.pac.learner import NEVER
from bellmark.envs.arrays import Bools, Ints
from bellmark.envs.compiling import inline


@inline
def count_steps_without_update(
    hook_module: ModuleType, model: TrueModel, learner: Any, loop: LoopState, min_steps: int
) -> int:
    """Return the minimum `visits_to_change` over the pairs that the policy can reach.

    The search is breadth-first from the current state. It returns 0 as soon as the minimum is
    below `min_steps`.
    """
    queue, is_queued = loop.search_queue, loop.is_queued
    tail = _enqueue(queue, is_queued, 0, loop.counters[STATE])
    head, step_count = 0, NEVER
    while head < tail and step_count >= min_steps:
        state = queue[head]
        head += 1
        if state == model.terminal:
            for initial_state in model.initial_states:
                tail = _enqueue(queue, is_queued, tail, initial_state)
            continue
        action = int(loop.evaluator.policy[state])
        step_count = min(step_count, hook_module.visits_to_change(learner, state, action))
        row = state * model.gap.shape[1] + action
        for entry in range(model.row_start[row], model.row_start[row + 1]):
            tail = _enqueue(queue, is_queued, tail, model.successor[entry])
    for index in range(tail):
        is_queued[queue[index]] = False
    return step_count if step_count >= min_steps else 0


@inline
def _enqueue(queue: Ints, is_queued: Bools, tail: int, state: int) -> int:
    """Append `state` unless it has been queued, and return the new `tail`."""
    if is_queued[state]:
        return tail
    is_queued[state], queue[tail] = True, state
    return tail + 1

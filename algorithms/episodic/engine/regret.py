"""The exact regret of a block of episodes, from the log of policy changes.

A policy's suboptimality W = V* - V^π is its value with the gaps as rewards:

    W_h(s) = Δ_h(s, π_h(s)) + Σ_y P_h(y | s, π_h(s)) W_{h+1}(y)

No term is negative, so there is no cancellation. Successive policies differ in few actions, so a
block's policies are evaluated together, one per SIMD lane: a state is backed up once under its
latest action, and again for the earlier lanes at each logged change. States that are unreachable in
the block's episodes are skipped. A lane's value does not depend on the block boundaries.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.records import Index
from bellmark.algorithms.common.simd import allocate_aligned_zeros
from bellmark.algorithms.episodic.engine.problem import Problem
from bellmark.algorithms.episodic.engine.simd_backup import (
    LANE_COUNT,
    TILE_SIZE,
    compute_backup,
    compute_tile_backup,
)
from bellmark.algorithms.episodic.policy import Policy
from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached

_MIN_BLOCK_SIZE = 4096


class RegretEvaluator(NamedTuple):
    """The model in CSR form, and scratch buffers that carry no state between blocks."""

    row_start: Ints
    next_state: Ints
    probability: Floats
    rows_per_step: int  # 0 if the model is stationary
    has_dense_rows: bool
    gaps: Floats  # [H, S, A]
    initial_states: Ints  # [block size]: of each episode
    policy_versions: Ints  # [block size]: the lane of each episode's policy
    is_reachable: Bools  # [H, S]
    frontier: Ints  # [H, S]: `frontier[h, :frontier_sizes[h]]` are the reachable states
    frontier_sizes: Ints  # [H]
    suboptimality: Floats  # [2, S, LANE_COUNT]: W at even and at odd steps


def make_regret_evaluator(problem: Problem) -> RegretEvaluator:
    """Return an evaluator for `problem`. Its buffers must not be shared between threads."""
    mdp = problem.mdp
    horizon, state_count, action_count = problem.shape
    # Large enough that evaluating a constant policy costs less than sampling its episodes.
    block_size = max(_MIN_BLOCK_SIZE, 4 * problem.transition_count // (horizon * action_count))
    return RegretEvaluator(
        row_start=mdp.row_start,
        next_state=mdp.successor,
        probability=mdp.probability,
        rows_per_step=state_count * action_count if mdp.layer_count > 1 else 0,
        has_dense_rows=problem.has_dense_rows,
        gaps=problem.gaps,
        initial_states=np.empty(block_size, np.uint32),
        policy_versions=np.empty(block_size, np.uint8),
        is_reachable=np.zeros((horizon, state_count), bool),
        frontier=np.empty((horizon, state_count), np.uint32),
        frontier_sizes=np.empty(horizon, np.int64),
        suboptimality=allocate_aligned_zeros((2, state_count, LANE_COUNT)),
    )


@jit_cached
def accumulate_block_regret(
    evaluator: RegretEvaluator,
    policy: Policy,
    start: int,
    end: int,
    checkpoints: Ints,
    totals: Floats,
) -> None:
    """Add the regret of episodes `start` + 1 to `end` to `policy.counters`.

    `totals` receives the cumulative regret at each of `checkpoints`, which lie in that range.
    """
    evaluator, policy = disable_refcounting((evaluator, policy))
    _find_reachable_states(evaluator, policy, end - start)
    for step in range(len(evaluator.frontier_sizes) - 1, -1, -1):
        _evaluate_step(evaluator, policy, np.uint32(step))

    total = policy.counters[0].regret
    episode_count = 0
    for index in range(len(checkpoints) + 1):
        stop = (checkpoints[index] if index < len(checkpoints) else end) - start
        for episode in range(np.uint64(episode_count), np.uint64(stop)):
            state, lane = evaluator.initial_states[episode], evaluator.policy_versions[episode]
            total += evaluator.suboptimality[0, state, lane]
        episode_count = stop
        if index < len(checkpoints):
            totals[index] = total
    policy.counters[0].regret = total


@inline
def _evaluate_step(evaluator: RegretEvaluator, policy: Policy, step: Index) -> None:
    """Compute W at the reachable states of `step`, and reset their `is_reachable`."""
    tiled_count: Index = 0
    if evaluator.has_dense_rows and step + 1 < len(evaluator.frontier_sizes):
        tiled_count = evaluator.frontier_sizes[step] // TILE_SIZE * TILE_SIZE
    for index in range(0, tiled_count, TILE_SIZE):
        tile = (
            _get_tile_row(evaluator, policy, step, index),
            _get_tile_row(evaluator, policy, step, index + 1),
            _get_tile_row(evaluator, policy, step, index + 2),
            _get_tile_row(evaluator, policy, step, index + 3),
        )
        next_values = evaluator.suboptimality[(step + 1) & 1]
        values = evaluator.suboptimality[step & 1]
        compute_tile_backup(values, tile, evaluator.probability, next_values)
    for index in range(tiled_count, evaluator.frontier_sizes[step]):
        state = evaluator.frontier[step, index]
        _back_up_state(evaluator, step, state, policy.actions[step, state], LANE_COUNT)
    change_index = int(policy.last_change_index[step])
    while change_index >= 0:
        change = policy.log[change_index]
        if evaluator.is_reachable[step, change.state]:
            _back_up_state(evaluator, step, change.state, change.old_action, change.version + 1)
        change_index = change.previous_index
    for index in range(evaluator.frontier_sizes[step]):
        evaluator.is_reachable[step, evaluator.frontier[step, index]] = False


@inline
def _get_tile_row(
    evaluator: RegretEvaluator, policy: Policy, step: int, frontier_index: int
) -> tuple[int, float, int]:
    """Return (state, gap, index of the first transition) under the latest policy."""
    state = evaluator.frontier[step, np.uint64(frontier_index)]
    action = policy.actions[step, state]
    start, _ = _get_entry_range(evaluator, step, state, action)
    return state, evaluator.gaps[step, state, action], start


@inline
def _back_up_state(
    evaluator: RegretEvaluator, step: int, state: int, action: int, lane_count: int
) -> None:
    start, stop = _get_entry_range(evaluator, step, state, action)
    if step + 1 == len(evaluator.frontier_sizes):
        stop = start
    compute_backup(
        evaluator.suboptimality[step & 1, state],
        lane_count,
        evaluator.gaps[step, state, action],
        evaluator.probability[start:stop],
        evaluator.next_state[start:stop],
        evaluator.suboptimality[(step + 1) & 1],
    )


@inline
def _find_reachable_states(evaluator: RegretEvaluator, policy: Policy, episode_count: int) -> None:
    """Fill `frontier` with the states that the block's policies can reach from its episodes."""
    horizon, state_count = evaluator.is_reachable.shape
    evaluator.frontier_sizes[:] = 0
    for episode in range(episode_count):
        _mark_reachable(evaluator, 0, evaluator.initial_states[episode])
        if evaluator.frontier_sizes[0] == state_count:
            break
    for step in range(horizon - 1):
        for index in range(evaluator.frontier_sizes[step]):
            state = evaluator.frontier[step, index]
            _mark_next_states(evaluator, step, state, policy.actions[step, state])
            if evaluator.frontier_sizes[step + 1] == state_count:
                break
        change_index = policy.last_change_index[step]
        while change_index >= 0 and evaluator.frontier_sizes[step + 1] < state_count:
            change = policy.log[change_index]
            if evaluator.is_reachable[step, change.state]:
                _mark_next_states(evaluator, step, change.state, change.old_action)
            change_index = change.previous_index


@inline
def _mark_next_states(evaluator: RegretEvaluator, step: int, state: int, action: int) -> None:
    start, stop = _get_entry_range(evaluator, step, state, action)
    for entry in range(start, stop):
        _mark_reachable(evaluator, step + 1, np.uint32(evaluator.next_state[entry]))


@inline
def _mark_reachable(evaluator: RegretEvaluator, step: int, state: Index) -> None:
    if not evaluator.is_reachable[step, state]:
        evaluator.is_reachable[step, state] = True
        evaluator.frontier[step, evaluator.frontier_sizes[step]] = state
        evaluator.frontier_sizes[step] += 1


@inline
def _get_entry_range(
    evaluator: RegretEvaluator, step: int, state: int, action: int
) -> tuple[int, int]:
    row = step * evaluator.rows_per_step + state * evaluator.gaps.shape[2] + action
    return evaluator.row_start[np.uint64(row)], evaluator.row_start[np.uint64(row + 1)]

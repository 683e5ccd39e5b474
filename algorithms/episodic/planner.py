"""Backward induction on an `EmpiricalModel`: over every pair, or over those that changed.

It is public. In both forms the policy is greedy, with ties to the lowest action.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from bellmark.algorithms.common.records import Index, Record
from bellmark.algorithms.episodic.empirical_model import EmpiricalModel, get_layer, record_episode
from bellmark.algorithms.episodic.learner import transition
from bellmark.algorithms.episodic.policy import Policy, set_action
from bellmark.algorithms.episodic.shared.tables import find_top_two
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline


def make_planner(compute_q: Callable[..., float]) -> Callable[[Any], None]:
    """Return `plan(learner)`, which sets Q and V = max_a Q in `learner.model` for h = H, ..., 1.

    `compute_q(learner, step, state, action)` is an `@inline` function. It is called once for each
    available pair, in ascending order of states and actions within a step.
    """

    @inline
    def plan(learner: Any) -> None:
        model = learner.model
        horizon, state_count, action_count = model.state_actions.shape
        for reverse_step in range(horizon):
            step: Index = np.int64(np.uint32(horizon - 1 - reverse_step))
            for state in range(state_count):
                for action in range(action_count):
                    pair = model.state_actions[step, state, action]
                    if pair.q != -np.inf:
                        pair.q = compute_q(learner, step, state, action)
                model.states[step, state].value = find_top_two(model.state_actions, step, state)[1]

    return plan


@inline
def follow_greedy(model: EmpiricalModel, policy: Policy) -> None:
    """From the next episode on, play the action with the largest Q at every step and state."""
    horizon, state_count, _ = model.state_actions.shape
    for step in range(horizon):
        for state in range(state_count):
            set_action(policy, step, state, find_top_two(model.state_actions, step, state)[0])


def make_replanning_update(
    update_q: Callable[..., None], update_value: Callable[..., bool]
) -> Callable[..., None]:
    """Return an `update` hook that records an episode and backs up the pairs that it affects.

    Those are the pairs whose statistics changed, and the predecessors of the states that changed.
    If a backup depends on nothing else, the result equals that of backing up every visited pair.

    The learner is the model itself. Both arguments are `@inline` functions.
    `update_q(model, step, pair)` sets a pair's Q. `update_value(model, step, entry, greedy_pair)`
    sets a state's record, and returns whether a field that `update_q` reads has changed.
    """

    @inline
    def update(model: EmpiricalModel, policy: Policy, episode: Array) -> None:
        record_episode(model, episode)
        changed_count = 0
        for reverse_step in range(len(episode)):
            step: Index = np.int64(np.uint32(len(episode) - 1 - reverse_step))
            stale_pair_count = _list_stale_pairs(model, episode, step, changed_count)

            stale_state_count = 0
            for index in range(stale_pair_count):
                state, action = model.stale_pairs[index, 0], model.stale_pairs[index, 1]
                pair = model.state_actions[step, state, action]
                pair.is_stale = False
                if model.pooled:
                    _copy_statistics(model.state_actions[0, state, action], pair)
                update_q(model, step, pair)
                if not model.states[step, state].is_stale:
                    model.states[step, state].is_stale = True
                    model.stale_states[stale_state_count] = state
                    stale_state_count += 1

            changed_count = 0
            for index in range(stale_state_count):
                state = model.stale_states[index]
                entry = model.states[step, state]
                entry.is_stale = False
                best_action = find_top_two(model.state_actions, step, state)[0]
                set_action(policy, step, state, best_action)
                if update_value(model, step, entry, model.state_actions[step, state, best_action]):
                    model.stale_states[changed_count] = state
                    changed_count += 1

    return update


@inline
def _list_stale_pairs(model: EmpiricalModel, episode: Array, step: int, changed_count: int) -> int:
    """Fill `stale_pairs` for `step`, and return their number.

    `stale_states[:changed_count]` are the states whose values changed at the next step.
    """
    layer = get_layer(model, step)
    _, state_count, action_count = model.state_actions.shape
    stale_count = 0
    if 4 * changed_count > state_count:  # Listing every visited pair is then faster than searching.
        for state in range(state_count):
            for action in range(action_count):
                if model.state_actions[layer, state, action].visits:
                    stale_count = _append_stale(model, state, action, stale_count)
        return stale_count
    for index in range(changed_count):
        edge_index = model.states[layer + 1, model.stale_states[index]].first_incoming
        while edge_index >= 0 and stale_count < model.visited_pair_counts[layer]:
            edge = model.edges[edge_index]
            stale_count = _mark_stale(model, step, edge.state, edge.action, stale_count)
            edge_index = edge.next_incoming
    for visit_step in range(layer, len(episode) if model.pooled else step + 1):
        visited_state, visited_action, _, _ = transition(episode, visit_step)
        stale_count = _mark_stale(model, step, visited_state, visited_action, stale_count)
    return stale_count


@inline
def _mark_stale(model: EmpiricalModel, step: int, state: int, action: int, stale_count: int) -> int:
    """Append the pair to `stale_pairs` unless it is there, and return the new `stale_count`."""
    pair = model.state_actions[step, state, action]
    if pair.is_stale:
        return stale_count
    pair.is_stale = True
    return _append_stale(model, state, action, stale_count)


@inline
def _append_stale(model: EmpiricalModel, state: int, action: int, stale_count: int) -> int:
    model.stale_pairs[stale_count, 0], model.stale_pairs[stale_count, 1] = state, action
    return stale_count + 1


@inline
def _copy_statistics(source: Record, target: Record) -> None:
    target.visits, target.edge_count = source.visits, source.edge_count
    target.mean_reward = source.mean_reward
    target.squared_deviation_sum = source.squared_deviation_sum

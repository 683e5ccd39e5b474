"""Deciding exactly whether a frozen policy is more than ε from optimal in a state.

The loss V* - V^π solves  loss = gap^π + γ P^π loss.  The evaluator keeps an estimate and its
residual  gap^π + γ P^π estimate - estimate,  which give the bound

    |loss - (estimate + residual)| <= γ max|residual| / (1 - γ).

A change of action changes one residual. The estimate is refined only while the interval of a
visited state contains ε. Most changes therefore cost far less than a policy evaluation, and every
classification equals that of an exact evaluation.
"""

from typing import NamedTuple

import numpy as np

from bellmark.algorithms.pac.engine.problem import TrueModel
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import inline, jit_cached


class PolicyEvaluator(NamedTuple):
    policy: Ints  # [S]
    estimate: Floats  # [S]
    residual: Floats  # [S]
    #: [2 S]: node i is the maximum of nodes 2i and 2i + 1, and node S + s is |residual[s]|.
    residual_max_tree: Floats
    threshold: float


def init_evaluator(model: TrueModel, policy: Ints, threshold: float) -> PolicyEvaluator:
    """Return an evaluator that compares the loss of a copy of `policy` [S] with `threshold`."""
    evaluator = PolicyEvaluator(
        policy=policy.astype(np.uint32),
        estimate=np.zeros(policy.size),
        residual=np.zeros(policy.size),
        residual_max_tree=np.zeros(2 * policy.size),
        threshold=threshold,
    )
    _apply_full_backup(model, evaluator)
    return evaluator


@inline
def change_action(model: TrueModel, evaluator: PolicyEvaluator, state: int, action: int) -> None:
    evaluator.policy[state] = action
    _set_residual(evaluator, state, _compute_residual(model, evaluator, state))


@inline
def is_suboptimal(model: TrueModel, evaluator: PolicyEvaluator, state: int) -> bool:
    """Return whether the policy's loss in `state` exceeds `evaluator.threshold`."""
    if _is_within_error_bound(model, evaluator, state):
        _refine_estimate(model, evaluator, state)
    return bool(evaluator.estimate[state] + evaluator.residual[state] > evaluator.threshold)


@inline
def compute_expectation(model: TrueModel, row: int, values: Floats) -> float:
    """Return the mean of `values` [S] over the next state of the pair `row` = s A + a."""
    total = 0.0
    for entry in range(np.uint64(model.row_start[row]), np.uint64(model.row_start[row + 1])):
        total += model.probability[entry] * values[np.uint32(model.successor[entry])]
    return total


@inline
def _is_within_error_bound(model: TrueModel, evaluator: PolicyEvaluator, state: int) -> bool:
    margin = abs(evaluator.estimate[state] + evaluator.residual[state] - evaluator.threshold)
    return bool(margin * (1 - model.gamma) < model.gamma * evaluator.residual_max_tree[1])


@jit_cached
def _refine_estimate(model: TrueModel, evaluator: PolicyEvaluator, state: int) -> None:
    # The effect of a change is usually local. Beyond this budget, full backups are cheaper.
    operation_budget = model.successor.size // model.gap.shape[1] + evaluator.policy.size - 32
    while operation_budget > 0 and _is_within_error_bound(model, evaluator, state):
        operation_budget -= _push_max_residual(model, evaluator)
    # After this many backups, only round-off is left.
    for _ in range(int(40 / (1 - model.gamma))):
        if not _is_within_error_bound(model, evaluator, state):
            break
        _apply_full_backup(model, evaluator)


@inline
def _push_max_residual(model: TrueModel, evaluator: PolicyEvaluator) -> int:
    """Move the maximum residual into the estimate, and return the operation count."""
    tree, state_count = evaluator.residual_max_tree, evaluator.policy.size
    node = 1
    while node < state_count:
        node = 2 * node + 1 if tree[2 * node + 1] > tree[2 * node] else 2 * node
    state = node - state_count
    change = evaluator.residual[state]
    evaluator.estimate[state] += change
    _set_residual(evaluator, state, 0.0)
    for entry in range(model.predecessor_start[state], model.predecessor_start[state + 1]):
        predecessor = model.predecessor_state[entry]
        if evaluator.policy[predecessor] == model.predecessor_action[entry]:
            increment = model.gamma * model.predecessor_probability[entry] * change
            _set_residual(evaluator, predecessor, evaluator.residual[predecessor] + increment)
    return int(1 + model.predecessor_start[state + 1] - model.predecessor_start[state])


@jit_cached
def _apply_full_backup(model: TrueModel, evaluator: PolicyEvaluator) -> None:
    tree, state_count = evaluator.residual_max_tree, evaluator.policy.size
    for state in range(state_count):
        evaluator.estimate[state] += evaluator.residual[state]
    min_residual, max_residual = np.inf, -np.inf
    for state in range(state_count):
        residual = evaluator.residual[state] = _compute_residual(model, evaluator, state)
        min_residual, max_residual = min(min_residual, residual), max(max_residual, residual)
    # Centring removes the constant error mode, so backups converge as fast as the policy mixes.
    centre = (min_residual + max_residual) / 2
    shift = centre / (1 - model.gamma)
    for state in range(state_count):
        evaluator.estimate[state] += shift
        evaluator.residual[state] -= centre
        tree[state_count + state] = abs(evaluator.residual[state])
    for node in range(state_count - 1, 0, -1):
        tree[node] = max(tree[2 * node], tree[2 * node + 1])


@inline
def _compute_residual(model: TrueModel, evaluator: PolicyEvaluator, state: int) -> float:
    action = int(evaluator.policy[state])
    next_loss = compute_expectation(model, state * model.gap.shape[1] + action, evaluator.estimate)
    return float(model.gap[state, action] + model.gamma * next_loss - evaluator.estimate[state])


@inline
def _set_residual(evaluator: PolicyEvaluator, state: int, residual: float) -> None:
    evaluator.residual[state] = residual
    tree = evaluator.residual_max_tree
    node, magnitude = evaluator.policy.size + state, abs(residual)
    while tree[node] != magnitude:
        tree[node] = magnitude
        if node == 1:
            break
        node, magnitude = node >> 1, max(magnitude, tree[node ^ 1])

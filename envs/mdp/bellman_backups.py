"""Compiled Bellman backups over a sparse model, for the exact solvers."""

from typing import NamedTuple

import numba
import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.mdp.model import Mdp

_MAX_ITERATIONS = 50
_EVALUATION_BACKUPS = 10  # per iteration; an even number
#: A full row that is longer than this is faster as a dense dot product.
_DENSE_ROW_THRESHOLD = 32
#: On the spread of one backup's changes, relative to the maximum absolute value.
_CONVERGENCE_TOLERANCE = 1e-14
#: The smallest undiscounted gain, relative to the terms of the compared values. It must exceed the
#: error of a linear solve.
MIN_IMPROVEMENT = 1e-11


class CsrArrays(NamedTuple):
    """The arrays of an `Mdp` that a backup reads."""

    row_start: Ints
    successor: Ints
    probability: Floats
    reward: Floats  # [L S A], expected


def get_csr_arrays(mdp: Mdp) -> CsrArrays:
    return CsrArrays(mdp.row_start, mdp.successor, mdp.probability, mdp.reward.ravel())


# Reassociation lets LLVM vectorise the sum.
@numba.njit(fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def _compute_dense_expectation(probabilities: Floats, start: int, v: Floats) -> float:
    total = 0.0
    for state in range(v.size):
        total += probabilities[np.uint64(start + state)] * v[state]
    return total


@inline
def _compute_action_value(rows: CsrArrays, row: int, v: Floats, gamma: float) -> float:
    # Unsigned indices avoid Numba's wraparound check.
    start, end = rows.row_start[np.uint64(row)], rows.row_start[np.uint64(row + 1)]
    mean = 0.0
    if end - start == v.size > _DENSE_ROW_THRESHOLD:
        mean = _compute_dense_expectation(rows.probability, start, v)
    else:
        for entry in range(np.uint64(start), np.uint64(end)):
            mean += rows.probability[entry] * v[np.uint32(rows.successor[entry])]
    return float(rows.reward[np.uint64(row)] + gamma * mean)


@inline
def _apply_bellman_optimality(
    rows: CsrArrays, first_row: int, v: Floats, gamma: float, q: Floats, max_q: Floats
) -> None:
    """Q = r + γ P v on the layer whose rows begin at `first_row`, and `max_q` = max_a Q."""
    state_count, action_count = q.shape
    for state in range(state_count):
        max_value = -np.inf
        for action in range(action_count):
            row = first_row + state * action_count + action
            available = rows.row_start[np.uint64(row)] < rows.row_start[np.uint64(row + 1)]
            q[state, action] = value = (
                _compute_action_value(rows, row, v, gamma) if available else -np.inf
            )
            max_value = max(max_value, value)
        max_q[state] = max_value


@jit_cached
def run_backward_induction(
    rows: CsrArrays, layer_count: int, gamma: float, q: Floats, v: Floats
) -> None:
    """Fill in the optimal Q[H,S,A] and V[H+1,S], from the last row of V."""
    rows, q, v = disable_refcounting((rows, q, v))
    for step in range(len(q) - 1, -1, -1):
        first_row = step * q[0].size if layer_count > 1 else 0
        _apply_bellman_optimality(rows, first_row, v[step + 1], gamma, q[step], v[step])


@jit_cached
def run_modified_policy_iteration(
    rows: CsrArrays, gamma: float, q: Floats, v: Floats, next_v: Floats
) -> bool:
    """Improve `v` [S] and `q` [S, A] in place, and return whether they converged to the optimum.

    Once a backup changes every value by the same d, the optimum is the result plus γ d / (1 - γ).
    That happens at the model's mixing rate, however close to 1 the discount is.
    `next_v` [S] is a scratch array.
    """
    rows, q, v, next_v = disable_refcounting((rows, q, v, next_v))
    state_count, action_count = q.shape
    greedy_rows = np.empty(state_count, np.int64)
    for _ in range(_MAX_ITERATIONS):
        _apply_bellman_optimality(rows, 0, v, gamma, q, next_v)
        # Measured at the last state, so that a terminal state's value stays exactly 0.
        change = next_v[-1] - v[-1]
        spread = max_magnitude = 0.0
        for state in range(state_count):
            spread = max(spread, abs(next_v[state] - v[state] - change))
            max_magnitude = max(max_magnitude, abs(next_v[state]))
            v[state] = next_v[state]
            greedy_rows[state] = state * action_count + q[state].argmax()
        if spread <= _CONVERGENCE_TOLERANCE * max_magnitude:
            for state in range(state_count):
                v[state] += gamma * change / (1 - gamma)
                for action in range(action_count):
                    q[state, action] += gamma * change / (1 - gamma)
            return True
        for _ in range(_EVALUATION_BACKUPS // 2):
            for source, target in ((v, next_v), (next_v, v)):
                for state in range(state_count):
                    target[state] = _compute_action_value(rows, greedy_rows[state], source, gamma)
    return False


@jit_cached
def run_gauss_seidel_sweeps(
    rows: CsrArrays, action_count: int, scale: Floats, v: Floats, policy: Ints
) -> None:
    """Raise the undiscounted values `v` [S] of `policy` [S] in place, and update `policy`.

    `scale` [S A] is the magnitude of the terms that each pair's comparison sums. Sweeps alternate
    in direction, so that an improvement crosses a chain in one sweep.
    """
    rows, scale, v, policy = disable_refcounting((rows, scale, v, policy))
    for sweep_index in range(_MAX_ITERATIONS):
        has_changed = False
        for index in range(v.size):
            state = v.size - 1 - index if sweep_index % 2 else index
            for action in range(action_count):
                row = state * action_count + action
                if rows.row_start[row] == rows.row_start[row + 1]:
                    continue
                value = _compute_action_value(rows, row, v, 1.0)
                if value > v[state] + MIN_IMPROVEMENT * (scale[row] + abs(value)):
                    v[state], policy[state], has_changed = value, action, True
        if not has_changed:
            return

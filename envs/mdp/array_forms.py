"""Listing the transitions of dense and sparse arrays, in the forms that other libraries use.

    dense        P[S,A,S], P[A,S,S] or P[S,S,A], after an optional step axis
    per action   a sequence of A sparse matrices [S,S], as in pymdptoolbox
    pairs        P[pairs,S] and R[pairs] with `s_indices` and `a_indices`, as in QuantEcon; or a
                 sparse P[S A,S], whose row s A + a is the pair (s, a)

Sparse input is never converted to a dense array.
"""

from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from bellmark.envs.arrays import Floats, Ints, Sparse
from bellmark.envs.mdp.model import check_model_size
from bellmark.envs.parameters import convert_value
from bellmark.envs.support.errors import InputError, format_value, truncate_text

#: The axis order of a transition array: [S,A,S], pymdptoolbox's [A,S,S], or MATLAB's [S,S,A].
Axes = Literal["sas", "ass", "ssa"]
_ACTION_AXES: dict[Axes, int] = {"sas": -2, "ass": -3, "ssa": -1}
_SIZE_FIX = "use a smaller model"


class Transitions(NamedTuple):
    """The positional arguments of `from_transitions`: one array element per transition."""

    shape: tuple[int, int, int]
    row: Ints
    successor: Ints
    probability: Floats
    reward: Floats


def list_transitions(
    P: Any,
    R: Any,
    axes: Axes = "sas",
    s_indices: ArrayLike | None = None,
    a_indices: ArrayLike | None = None,
    axes_key: str = "axes",
) -> Transitions:
    """Return the nonzero entries of `P` with their rewards, except where a pair's reward is -inf.

    `axes` applies to arrays with three or four axes. Raises `InputError`, which calls that
    parameter `axes_key`, if the shapes do not match.
    """
    axes = convert_value(axes_key, axes, Axes)
    if s_indices is not None or a_indices is not None:
        return _list_pair_transitions(P, R, s_indices, a_indices)
    if is_matrix_sequence(P):
        kernel = _stack_action_matrices("P", P)
        return _list_sparse_transitions(kernel, _to_pair_rewards(R, kernel, "ass"))
    if scipy.sparse.issparse(P):
        kernel = _to_pair_matrix(P, axes, axes_key)
        return _list_sparse_transitions(kernel, _to_pair_rewards(R, kernel, axes))
    return _list_dense_transitions(to_floats("P", P), R, axes, axes_key)


def is_matrix_sequence(value: Any) -> bool:
    """Return whether `value` is one matrix per action: with a sparse one, or an object array."""
    if isinstance(value, np.ndarray):
        return value.dtype == object and value.ndim == 1 and value.size > 0
    return isinstance(value, list | tuple) and any(map(scipy.sparse.issparse, value))


def find_matching_axes(shape: tuple[int, ...]) -> list[Axes]:
    """Return the axis orders in which a transition array can have `shape`."""
    if len(shape) not in (3, 4) or 0 in shape:
        return []
    return [
        axes for axes, axis in _ACTION_AXES.items() if len(set(np.delete(shape[-3:], axis))) == 1
    ]


def to_floats(name: str, value: Any) -> Floats:
    """Return `value` as a dense array of floats, or raise an `InputError` that calls it `name`."""
    try:
        return np.asarray(value.toarray() if scipy.sparse.issparse(value) else value, float)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name} is {format_value(value)}; expected a rectangular array of numbers "
            f"({truncate_text(str(error))})."
        ) from None


def _check_axes(shape: tuple[int, ...], axes: Axes, axes_key: str) -> None:
    if axes not in (matching_axes := find_matching_axes(shape)):
        expected = ",".join(axes.upper())
        hint = "".join(
            f" It looks like [{','.join(order.upper())}]: set {axes_key}={order}."
            for order in matching_axes
        )
        if len(shape) == 2:
            hint = " For one row per state-action pair, give s_indices and a_indices."
        raise InputError(f"P has shape {shape}, but must be [{expected}] or [H,{expected}].{hint}")


def _list_dense_transitions(P: Floats, R: Any, axes: Axes, axes_key: str) -> Transitions:
    _check_axes(P.shape, axes, axes_key)
    kernel = np.moveaxis(P, _ACTION_AXES[axes], -2)
    state_count, action_count = kernel.shape[-3:-1]
    if is_matrix_sequence(R):
        matrix = scipy.sparse.csr_array(kernel.reshape(-1, state_count))
        return _list_sparse_transitions(matrix, _to_pair_rewards(R, matrix, "ass"))
    reward = to_floats("R", R)
    nonzero = kernel != 0
    if reward.shape == P.shape:
        reward = np.moveaxis(reward, _ACTION_AXES[axes], -2)
    elif reward.shape == kernel.shape[:-1]:
        nonzero[reward == -np.inf] = False
        reward = reward[..., None]
    elif reward.shape == (state_count,):
        reward = reward[:, None, None]
    else:
        raise InputError(
            f"R has shape {reward.shape}, but P of shape {P.shape} needs "
            f"{kernel.shape[:-1]} or {P.shape}, or {(state_count,)} for a reward per state."
        )
    check_model_size(int(np.count_nonzero(nonzero)), kernel.size // state_count, _SIZE_FIX)
    row, successor = np.divmod(np.flatnonzero(nonzero), state_count)
    shape = (kernel.shape[0] if kernel.ndim == 4 else 1, state_count, action_count)
    rewards = np.broadcast_to(reward, kernel.shape)[nonzero]
    return Transitions(shape, row, successor, kernel[nonzero], rewards)


def _stack_action_matrices(name: str, matrices: Any) -> Sparse:
    """Return A matrices [S, S] as one CSR matrix [S A, S]."""
    blocks = [
        matrix if scipy.sparse.issparse(matrix) else to_floats(name, matrix) for matrix in matrices
    ]
    state_count = max(blocks[0].shape, default=0)
    for action, block in enumerate(blocks):
        if not state_count or block.shape != (state_count, state_count):
            raise InputError(
                f"{name}[{action}] has shape {block.shape}; expected one matrix [S,S] for each "
                "action, all of the same size."
            )
    check_model_size(0, state_count * len(blocks), _SIZE_FIX)
    side_by_side = scipy.sparse.hstack(list(map(scipy.sparse.coo_array, blocks)), dtype=float)
    return side_by_side.reshape((state_count * len(blocks), state_count)).tocsr()


def _to_pair_matrix(array: Sparse, axes: Axes, axes_key: str) -> Sparse:
    """Return a sparse array with two or three axes as a CSR matrix [S A, S]."""
    if array.ndim == 3:
        _check_axes(array.shape, axes, axes_key)
        order = [0, 1, 2]
        order.insert(1, order.pop(_ACTION_AXES[axes]))
        array = array.transpose(order)
        array = array.reshape((-1, array.shape[-1]))
    elif array.ndim != 2 or 0 in array.shape or array.shape[0] % array.shape[1] or axes != "sas":
        raise InputError(
            f"The sparse P has shape {array.shape}, with {axes_key}={axes}; expected [S*A,S] with "
            f"row s*A + a, and {axes_key}=sas. For other rows, give s_indices and a_indices."
        )
    check_model_size(array.nnz, array.shape[0], _SIZE_FIX)
    return scipy.sparse.csr_array(array, dtype=float)


def _to_pair_rewards(R: Any, kernel: Sparse, axes: Axes) -> Sparse:
    """Return `R` as a vector [S A], or as a sparse matrix [S A, S] like `kernel`."""
    pair_count, state_count = kernel.shape
    pair_shape = (state_count, pair_count // state_count)
    if is_matrix_sequence(R):
        reward = _stack_action_matrices("R", R)
    elif scipy.sparse.issparse(R) and R.ndim > 1 and R.shape != pair_shape:
        reward = _to_pair_matrix(R, axes, "axes") if R.ndim == 3 else scipy.sparse.csr_array(R)
    else:
        reward = to_floats("R", R)
        if reward.shape in (pair_shape, (pair_count,)):
            return reward.ravel()
        if reward.shape == (state_count,):
            return np.repeat(reward, pair_shape[1])
        if reward.ndim == 3 and axes in find_matching_axes(reward.shape):
            reward = _to_pair_matrix(scipy.sparse.coo_array(reward), axes, "axes")
    if reward.shape != kernel.shape:
        raise InputError(
            f"R has shape {reward.shape}, but P has {state_count} states and {pair_shape[1]} "
            f"actions; expected {pair_shape}, {(state_count,)}, or the form of P."
        )
    return scipy.sparse.csr_array(reward)


def _list_sparse_transitions(kernel: Sparse, reward: Sparse) -> Transitions:
    """`kernel` is [rows, S], and `reward` is a vector [rows] or a sparse matrix [rows, S]."""
    row_count, state_count = kernel.shape
    check_model_size(kernel.nnz, row_count, _SIZE_FIX)
    entries = kernel.tocoo()
    entry_mask = entries.data != 0
    if reward.ndim == 1:
        entry_mask &= reward[entries.row] != -np.inf
    row, successor = (
        entries.row[entry_mask].astype(np.int64),
        entries.col[entry_mask].astype(np.int64),
    )
    rewards = reward[row, successor] if reward.ndim == 2 else reward[row]
    shape = (1, state_count, row_count // state_count)
    return Transitions(shape, row, successor, entries.data[entry_mask], to_floats("R", rewards))


def _list_pair_transitions(
    P: Any, R: Any, s_indices: ArrayLike | None, a_indices: ArrayLike | None
) -> Transitions:
    kernel = P if scipy.sparse.issparse(P) else to_floats("P", P)
    reward = to_floats("R", R)
    if kernel.ndim != 2 or 0 in kernel.shape or reward.shape != kernel.shape[:1]:
        raise InputError(
            f"P has shape {kernel.shape} and R {reward.shape}; with s_indices and a_indices, "
            "expected P[pairs,S] and R[pairs]."
        )
    pair_count, state_count = kernel.shape
    states = _to_indices("s_indices", s_indices, pair_count, state_count)
    actions = _to_indices("a_indices", a_indices, pair_count, 2**31)
    action_count = int(actions.max()) + 1
    check_model_size(0, state_count * action_count, "number the actions from 0 in every state")
    rows = states * action_count + actions
    if (counts := np.bincount(rows)).max() > 1:
        state, action = divmod(int(counts.argmax()), action_count)
        raise InputError(
            f"s_indices and a_indices list state {state}, action {action} {counts.max()} times; "
            "expected each pair at most once."
        )
    transitions = _list_sparse_transitions(scipy.sparse.csr_array(kernel, dtype=float), reward)
    return transitions._replace(shape=(1, state_count, action_count), row=rows[transitions.row])


def _to_indices(name: str, value: ArrayLike | None, size: int, limit: int) -> Ints:
    indices = to_floats(name, value)
    is_valid = (indices >= 0) & (indices < limit) & (indices == np.floor(indices))
    if indices.shape != (size,) or not is_valid.all():
        raise InputError(
            f"{name} is {format_value(value)}; expected {size} integers from 0 to {limit - 1}, "
            "one for each row of P."
        )
    return indices.astype(np.int64)

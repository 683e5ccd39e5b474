"""Array trees: nested tuples or lists whose leaves are arrays and constants."""

from collections.abc import Callable, Iterator
from typing import Any, cast

import numba
import numpy as np
from numba.extending import overload

from bellmark.algorithms.common.generators import get_state_view, has_state_view
from bellmark.envs.arrays import Array


def iter_leaves(tree: Any) -> Iterator[Any]:
    """Yield the arrays and constants of `tree`, depth first. `setup.rng` yields its state."""
    if isinstance(tree, tuple | list):
        for subtree in tree:
            yield from iter_leaves(subtree)
    elif has_state_view(tree):
        yield get_state_view(tree)
    else:
        yield tree


def list_arrays(tree: Any) -> list[Array]:
    """Return the arrays of `tree`, depth first."""
    return [leaf for leaf in iter_leaves(tree) if isinstance(leaf, np.ndarray)]


def list_writable_arrays(tree: Any) -> list[Array]:
    """Return the arrays of `tree` that a run can modify, depth first."""
    return [array for array in list_arrays(tree) if array.flags.writeable]


def count_bytes(tree: Any) -> int:
    """Return the total size of the arrays of `tree`."""
    return sum(array.nbytes for array in list_arrays(tree))


def count_nans(tree: Any) -> int:
    """Return the number of NaNs in the arrays of `tree`, including the fields of records."""
    return sum(map(_count_array_nans, list_arrays(tree)))


def replicate_per_seed[Tree](tree: Tree, seed_count: int) -> Tree:
    """Return the nested tuple `tree` with `seed_count` copies of each array on a leading axis."""
    return _map_arrays(lambda array: np.repeat(array[None], seed_count, axis=0), tree)


def select_seed[Tree](batch: Tree, seed: int | slice) -> Tree:
    """Return a view of `batch` at index `seed` of the leading axis. Compiled code can call it."""
    return _map_arrays(lambda array: array[seed], batch)


def _count_array_nans(array: Array) -> int:
    if array.dtype.names:
        return sum(_count_array_nans(array[name]) for name in array.dtype.names)
    return int(np.isnan(array).sum()) if np.issubdtype(array.dtype, np.inexact) else 0


def _map_arrays[Tree](function: Callable[[Array], Array], tree: Tree) -> Tree:
    if isinstance(tree, tuple):
        subtrees = [_map_arrays(function, subtree) for subtree in tree]
        return cast(Tree, getattr(tree, "_make", tuple)(subtrees))
    return cast(Tree, function(tree)) if isinstance(tree, np.ndarray) else tree


@overload(select_seed, jit_options={"forceinline": True})
def _overload_select_seed(batch, seed):  # type: ignore[no-untyped-def]  # Numba compares signatures.
    if isinstance(batch, numba.types.Array):
        return lambda batch, seed: batch[seed]
    if not isinstance(batch, numba.types.BaseTuple) or not len(batch):
        return lambda batch, seed: batch
    if isinstance(batch, numba.types.BaseNamedTuple):
        tuple_class = batch.instance_class
        return lambda batch, seed: tuple_class(*select_seed(batch[:], seed))
    return lambda batch, seed: (select_seed(batch[0], seed),) + select_seed(batch[1:], seed)  # noqa: RUF005

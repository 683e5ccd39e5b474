import gc

import numpy as np
import pytest

from bellmark.algorithms.common.array_trees import list_writable_arrays
from bellmark.algorithms.common.features import build_dense_features
from bellmark.algorithms.common.generators import get_state_view, make_rng
from bellmark.envs.support.errors import InputError


def draw_values(rng):
    return [rng.integers(1000, dtype=np.uint32), rng.normal(), rng.gamma(0.3), rng.random()]


def test_state_view_is_the_whole_documented_state():
    rng = make_rng(3)
    draw_values(rng)
    state = rng.bit_generator.state
    view = get_state_view(rng)
    assert state["has_uint32"] == 1
    assert view[:4].tolist() == state["state"]["state"].tolist()
    assert view[4:].view(np.uint32).tolist() == [state["has_uint32"], state["uinteger"]]


def test_copying_the_arrays_of_a_tree_restores_its_generator():
    original, restored = make_rng(1), make_rng(2)
    draw_values(original)
    (source,), (target,) = (list_writable_arrays((0.5, [rng])) for rng in (original, restored))
    target[...] = source
    assert draw_values(restored) == draw_values(original)


def test_state_view_keeps_its_generator_alive():
    view = get_state_view(make_rng(1))
    gc.collect()
    others = [make_rng(seed) for seed in range(2, 50)]
    assert view.tolist() == get_state_view(make_rng(1)).tolist()
    assert view.tolist() != get_state_view(others[0]).tolist()


def test_dense_features():
    assert (build_dense_features(None, 3, 2).reshape(6, 6) == np.eye(6)).all()
    assert build_dense_features(np.array([[2, 0]]), 1, 2).tolist() == [[[0, 0, 1], [1, 0, 0]]]
    dense = np.arange(12.0).reshape(2, 2, 3)
    assert (build_dense_features(dense, 2, 2) == dense).all()
    with pytest.raises(InputError, match="lower dimension"):
        build_dense_features(None, 1_000_000, 4)

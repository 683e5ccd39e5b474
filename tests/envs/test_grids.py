import numpy as np
import pytest

from bellmark.envs import deep_sea, gridworld, river_swim
from bellmark.envs.mdp.solvers import evaluate_finite_horizon, solve_finite_horizon
from bellmark.envs.support.errors import InputError


def build_map(tmp_path, content, **params):
    (path := tmp_path / "map.txt").write_bytes(content)
    return gridworld.build(gridworld.Params(map=path, **params))


@pytest.mark.parametrize("size", [1, 2, 7])
def test_deep_sea_values(size):
    mdp = deep_sea.build(deep_sea.Params(size, seed=3))
    assert solve_finite_horizon(mdp, size).v[0, 0] == pytest.approx(0.99)
    uniform_value = evaluate_finite_horizon(mdp, np.full((size, 2), 0.5), size).v[0, 0]
    assert uniform_value == pytest.approx(2.0**-size - 0.005)


def test_no_constant_action_solves_deep_sea():
    mdp = deep_sea.build(deep_sea.Params())
    for action in (0, 1):
        assert evaluate_finite_horizon(mdp, np.eye(2)[[action] * 10], 10).v[0, 0] <= 0


@pytest.mark.parametrize(("terminal", "expected"), [(False, 20 - 5), (True, 1)])
def test_open_grid_value(terminal, expected):
    mdp = gridworld.build(gridworld.Params(height=3, width=4, slip=0, terminal=terminal))
    assert solve_finite_horizon(mdp, 20).v[0] @ mdp.initial == expected


def test_walls_lengthen_the_path(tmp_path):
    mdp = build_map(tmp_path, b"\xef\xbb\xbfS#G \r\n.#.\r\n...\r\n\r\n", slip=0)
    assert mdp.state_count == 7
    assert solve_finite_horizon(mdp, 10).v[0] @ mdp.initial == 10 - 6


def test_slips_and_several_starts(tmp_path):
    mdp = build_map(tmp_path, b"SS\n#G\n", slip=0.3)
    assert (mdp.state_labels, mdp.initial.tolist()) == (("r0c0", "r0c1", "r1c1"), [0.5, 0.5, 0])
    kernel = mdp.kernels[0].toarray().reshape(3, 4, 3)
    np.testing.assert_allclose(kernel[1, mdp.action_labels.index("down")], [0.1, 0.2, 0.7])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (b"", "has no start"),
        (b"S.\n..", "has no goal"),
        (b"S.\n\n.xG", "line 3: found 'x'"),
        (b"S.\n..G", "line 2: the row has 3 cells; expected 2"),
        (b"\xff\xfeS\x00G\x00", "line 1: found"),
    ],
)
def test_invalid_map_is_rejected(content, expected, tmp_path):
    with pytest.raises(InputError, match=expected):
        build_map(tmp_path, content)


def test_unit_river_swim_keeps_the_transitions():
    unit, original = (river_swim.build(river_swim.Params(variant=v)) for v in ("unit", "strehl"))
    assert (unit.kernels[0] != original.kernels[0]).nnz == 0
    assert unit.reward[0].tolist() == [[0.005, 0], *[[0, 0]] * 4, [0, 1]]
    assert unit.initial[0] == 1

import numpy as np
import pytest

import bellmark
from bellmark.envs import file
from bellmark.envs.support.errors import InputError

# [A,S,S]: action a leads to state a, and action 1 pays 1 in state 1.
P = np.eye(2)[[[0, 0], [1, 1]]]
R = np.array([[0, 0], [0, 1.0]])


def test_an_archive_that_fits_both_orders_needs_the_axes(run_cli):
    np.savez("m.npz", P=P, R=R)
    command = "bellmark describe env=file env.path=m.npz env.gamma=0.9"
    assert "env.axes=ass" in run_cli(command, 1).err
    assert "optimal_value: 9" in run_cli(f"{command} env.axes=ass").out


@pytest.mark.parametrize("shape", [(3, 3, 3), (4, 3, 3, 3), (2, 3, 3)])
def test_action_first_equals_the_transposed_arrays(tmp_path, shape):
    rng, path = np.random.default_rng(0), tmp_path / "m.npz"
    kernel, reward = rng.dirichlet(np.ones(3), shape[:-1]), rng.normal(size=shape)
    np.savez(path, P=kernel, R=reward)
    with pytest.raises(InputError, match=r"env\.axes=ass"):
        file.build(file.Params(path))
    expected = bellmark.from_arrays(kernel.swapaxes(-3, -2), reward.swapaxes(-3, -2))
    assert file.build(file.Params(path, axes="ass")).instance_hash == expected.instance_hash
    assert (
        bellmark.from_arrays(P=kernel, R=reward, axes="ass").instance_hash == expected.instance_hash
    )


@pytest.mark.parametrize(
    "kernel",
    [np.eye(2)[[[0, 1], [1, 0]]], np.array([[[1, 0], [0, 0]], [[0, 1], [0, 0]]])],
    ids=["equal in both orders", "invalid as action-first"],
)
def test_a_square_archive_with_one_meaning_needs_no_axes(tmp_path, kernel):
    np.savez(tmp_path / "m.npz", P=kernel, R=R)
    expected = bellmark.from_arrays(kernel, R)
    assert file.build(file.Params(tmp_path / "m.npz")).instance_hash == expected.instance_hash


def test_python_functions_take_the_manuals_keywords_and_default_to_state_first():
    np.testing.assert_allclose(bellmark.solve(P=P, R=R, gamma=0.9).v, [0, 10], atol=1e-9)
    np.testing.assert_allclose(bellmark.solve(P=P, R=R, gamma=0.9, axes="ass").v, [9, 10])
    values = bellmark.evaluate(P=P, R=R, policy=[1, 1], horizon=3, axes="ass").v[0]
    np.testing.assert_allclose(values, [2, 3])
    with pytest.raises(InputError, match="axes=saa is not allowed"):
        bellmark.solve(P, R, gamma=0.9, axes="saa")

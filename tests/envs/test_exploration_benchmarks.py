import numpy as np
import pytest

from bellmark.envs import chain, lock, river_swim, six_arms
from bellmark.envs.mdp.solvers import solve_discounted
from bellmark.envs.support.errors import InputError


def get_dense_kernel(mdp):
    return mdp.kernels[0].toarray().reshape(mdp.state_count, mdp.action_count, mdp.state_count)


def test_river_swim_is_the_published_diagram():
    mdp = river_swim.build(river_swim.Params())
    right = [
        [0.7, 0.3, 0, 0, 0, 0],
        [0.1, 0.6, 0.3, 0, 0, 0],
        [0, 0.1, 0.6, 0.3, 0, 0],
        [0, 0, 0.1, 0.6, 0.3, 0],
        [0, 0, 0, 0.1, 0.6, 0.3],
        [0, 0, 0, 0, 0.7, 0.3],
    ]
    np.testing.assert_allclose(get_dense_kernel(mdp)[:, 1], right)
    np.testing.assert_array_equal(get_dense_kernel(mdp)[:, 0], np.eye(6)[[0, 0, 1, 2, 3, 4]])
    np.testing.assert_allclose(mdp.reward[0], [[5, 0], *[[0, 0]] * 4, [0, 3000]])
    assert mdp.reward_range == (0, 10_000)
    assert mdp.initial.tolist() == [0, 0.5, 0.5, 0, 0, 0]


def test_six_arms_rooms_and_the_first_rooms_exception():
    mdp = six_arms.build(six_arms.Params())
    kernel, reward = get_dense_kernel(mdp), mdp.reward[0]
    np.testing.assert_allclose(kernel[0, :, 1:], np.diag([1, 0.15, 0.1, 0.05, 0.03, 0.01]))
    assert kernel[1].argmax(axis=1).tolist() == [1, 1, 1, 1, 0, 1]
    assert reward[1].tolist() == [50, 50, 50, 50, 0, 50]
    np.testing.assert_array_equal(reward[2:, 1:], np.diag([133, 300, 800, 1660, 6000]))
    np.testing.assert_array_equal(kernel[2:, :, 0], reward[2:] == 0)
    hub_value = 0.95 * 0.01 * (6000 / 0.05) / (1 - 0.95 * 0.99)
    assert solve_discounted(mdp, 0.95).v[0] == pytest.approx(hub_value)


def test_chain_reward_depends_on_the_executed_action():
    mdp = chain.build(chain.Params())
    np.testing.assert_allclose(get_dense_kernel(mdp)[2], [[0.2, 0, 0, 0.8, 0], [0.8, 0, 0, 0.2, 0]])
    np.testing.assert_allclose(mdp.reward[0], [*[[0.4, 1.6]] * 4, [8.4, 3.6]])
    assert solve_discounted(mdp, 0.8).policy.tolist() == [1, 0, 0, 0, 0]


@pytest.mark.parametrize("seed", [None, 0, 1])
def test_lock_values_are_powers_of_the_discount(seed):
    solution = solve_discounted(lock.build(lock.Params(states=12, actions=3, seed=seed)), 0.9)
    np.testing.assert_allclose(solution.v, 10 * 0.9 ** np.arange(11, -1, -1))
    assert (solution.policy == 2).all() == (seed is None)


@pytest.mark.parametrize("env", [chain, lock, river_swim])
def test_a_model_too_large_for_memory_is_rejected(env):
    with pytest.raises(InputError, match=r"lower env\.states"):
        env.build(env.Params(states=10**13))

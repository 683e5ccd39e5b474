import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.envs import min_gap, random_mdp
from bellmark.envs.mdp.solvers import solve_discounted, solve_finite_horizon
from bellmark.envs.support.errors import InputError


@pytest.mark.parametrize("deterministic", [False, True])
def test_the_model_matches_direct_sampling(deterministic):
    mdp = random_mdp.build(random_mdp.Params(4, 3, 2, deterministic, seed=7))
    rng = np.random.default_rng(7)
    np.testing.assert_array_equal(mdp.reward, rng.random((2, 4, 3)))
    if deterministic:
        kernel = np.eye(4)[rng.integers(4, size=(2, 4, 3))]
    else:
        kernel = rng.dirichlet(np.ones(4), size=(2, 4, 3))
    np.testing.assert_allclose([layer.toarray() for layer in mdp.kernels], kernel.reshape(2, 12, 4))


def test_optimal_values_of_the_small_instance():
    values = solve_finite_horizon(random_mdp.build(random_mdp.Params(horizon=5)), 5).v[0]
    assert values == pytest.approx([3.26633, 2.91673, 3.65459], abs=1e-5)


def test_too_large_a_model_is_rejected():
    with pytest.raises(InputError, match="env=garnet"):
        random_mdp.build(random_mdp.Params(states=10**6))


@given(st.floats(1e-6, 0.5), st.none() | st.integers(1, 6), st.booleans(), st.integers(0, 99))
def test_every_suboptimal_action_has_the_gap(gap, horizon, deterministic, seed):
    mdp = min_gap.build(min_gap.Params(gap, 4, 3, horizon, deterministic, seed=seed))
    assert 0 <= mdp.reward.min() <= mdp.reward.max() <= 1
    solutions = [solve_finite_horizon(mdp, horizon or 3)]
    if horizon is None:
        solutions.append(solve_discounted(mdp, 0.9))
    for solution in solutions:
        gaps = np.sort(solution.q.max(axis=-1, keepdims=True) - solution.q)
        np.testing.assert_allclose(gaps, np.broadcast_to([0, gap, gap], gaps.shape), atol=1e-12)

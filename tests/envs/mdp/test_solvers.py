import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from quantecon.markov import DiscreteDP, backward_induction

from bellmark.envs import garnet, river_swim
from bellmark.envs.mdp.builders import from_arrays, from_rows
from bellmark.envs.mdp.solvers import (
    compute_q_backup,
    evaluate_discounted,
    solve_discounted,
    solve_finite_horizon,
)


def as_quantecon(mdp, gamma):
    pairs = np.flatnonzero(mdp.available)
    kernel = mdp.kernels[0][pairs].toarray()
    return DiscreteDP(mdp.reward.ravel()[pairs], kernel, gamma, *np.divmod(pairs, mdp.action_count))


@given(
    seed=st.integers(0, 999),
    successors=st.sampled_from([1, 2, 40]),
    gamma=st.sampled_from([0, 0.5, 0.99, 0.9999]),
    shift=st.sampled_from([0, -1e3, 1e6]),
)
def test_optimal_values_equal_quantecons(seed, successors, gamma, shift):
    """From cycles, on which backups do not converge, to full rows, with unavailable actions."""
    rng = np.random.default_rng(seed)
    model = garnet.build(garnet.Params(40, 3, successors, seed=seed))
    reward = model.reward[0] + shift
    reward[:, 1:][rng.random((40, 2)) < 0.3] = -np.inf
    mdp = from_arrays(model.kernels[0].toarray().reshape(40, 3, 40), reward)
    solution, reference = solve_discounted(mdp, gamma), as_quantecon(mdp, gamma)
    np.testing.assert_allclose(solution.v, reference.solve().v, rtol=2e-12 / (1 - gamma))
    np.testing.assert_array_equal(solution.q.max(axis=1), solution.v)
    np.testing.assert_array_equal(np.isneginf(solution.q), np.isneginf(reward))
    expected = backward_induction(reference, 5)[0]
    np.testing.assert_allclose(solve_finite_horizon(mdp, 5, gamma).v, expected, rtol=1e-13)


def test_a_long_chain_whose_reward_is_far_away():
    mdp = river_swim.build(river_swim.Params(states=120))
    expected = as_quantecon(mdp, 0.999).solve().v
    np.testing.assert_allclose(solve_discounted(mdp, 0.999).v, expected, rtol=1e-10)


@pytest.mark.parametrize("gamma", [0.5, 0.99999])
def test_the_absorbing_state_has_value_exactly_zero(gamma):
    mdp = from_rows([("s", "a", "s", 0.7, 0.1), ("s", "a", None, 0.3, 0.1, True)])
    assert solve_discounted(mdp, gamma).v.tolist() == [pytest.approx(0.1 / (1 - 0.7 * gamma)), 0]


@pytest.mark.parametrize("successors", [1, 5])
def test_a_policys_value_on_a_large_model(successors):
    mdp = garnet.build(garnet.Params(2000, 2, successors))
    v = evaluate_discounted(mdp, np.ones(2000, int), 0.999).v
    np.testing.assert_allclose(compute_q_backup(mdp, v, 0.999)[:, 1], v, rtol=1e-12)

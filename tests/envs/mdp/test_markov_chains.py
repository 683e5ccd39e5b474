import numpy as np
import pytest
import scipy.sparse

from bellmark.envs import garnet
from bellmark.envs.mdp.linear_systems import MAX_DENSE_SIZE
from bellmark.envs.mdp.markov_chains import (
    SeveralRecurrentClasses,
    compute_occupancy,
    compute_stationary_distribution,
)


@pytest.mark.parametrize("state_count", [5, MAX_DENSE_SIZE + 1])
def test_a_birth_death_chain_has_a_geometric_stationary_distribution(state_count):
    chain = 0.495 * np.eye(state_count, k=1) + 0.505 * np.eye(state_count, k=-1)
    chain += np.diag(1 - chain.sum(axis=1))
    initial = np.eye(state_count)[0]
    distribution = compute_stationary_distribution(scipy.sparse.csr_array(chain), initial, None)
    expected = (0.495 / 0.505) ** np.arange(state_count)
    np.testing.assert_allclose(distribution, expected / expected.sum(), rtol=1e-6)


def test_a_terminating_chain_restarts_from_the_initial_distribution():
    chain = np.array([[0, 1, 0], [0, 0.5, 0.5], [0, 0, 1]])
    distribution = compute_stationary_distribution(chain, np.eye(3)[0], terminal=2)
    np.testing.assert_allclose(distribution, [1 / 3, 2 / 3, 0])


def test_only_reachable_recurrent_classes_count():
    assert compute_stationary_distribution(np.eye(2), np.eye(2)[1], None).tolist() == [0, 1]
    with pytest.raises(SeveralRecurrentClasses):
        compute_stationary_distribution(np.eye(2), np.full(2, 0.5), None)


def test_the_occupancy_is_the_discounted_sum_of_state_distributions():
    mdp = garnet.build(garnet.Params(states=6, actions=2))
    policy = np.tile([0.3, 0.7], (6, 1))
    distribution, expected = mdp.initial, np.zeros((6, 2))
    for step in range(60):
        pair_distribution = distribution[:, None] * policy
        expected += 0.5 ** (step + 1) * pair_distribution
        distribution = pair_distribution.ravel() @ mdp.kernels[0]
    np.testing.assert_allclose(compute_occupancy(mdp, policy, 0.5), expected, atol=1e-14)

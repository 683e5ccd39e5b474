"""Small chains take a dense search for the recurrent class, which must agree with the limit."""

import numpy as np
import pytest

from bellmark.envs.mdp.markov_chains import SeveralRecurrentClasses, compute_stationary_distribution


def test_stationary_distribution_is_the_limit_from_every_reachable_state():
    rng, rejected_count = np.random.default_rng(0), 0
    for _ in range(300):
        chain = np.eye(7)[rng.integers(7, size=(2, 7))].mean(axis=0)
        chain = np.where(rng.random((7, 1)) < 0.15, np.eye(7), chain)
        initial = np.eye(7)[rng.integers(7, size=2)].mean(axis=0)
        lazy_chain = (np.eye(7) + chain) / 2
        reachable = initial @ np.linalg.matrix_power(lazy_chain, 7) > 0
        limits = np.linalg.matrix_power(lazy_chain, 2**16)[reachable]
        if np.ptp(limits, axis=0).max() > 1e-6:
            rejected_count += 1
            with pytest.raises(SeveralRecurrentClasses):
                compute_stationary_distribution(chain, initial, None)
        else:
            distribution = compute_stationary_distribution(chain, initial, None)
            assert distribution == pytest.approx(limits[0], abs=1e-9)
    assert 0 < rejected_count < 300

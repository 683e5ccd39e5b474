import numpy as np
import pytest

from bellmark.envs import random_walk
from bellmark.envs.mdp.solvers import solve_discounted
from bellmark.envs.support.errors import InputError


@pytest.mark.parametrize("state_count", [1, 2, 19, 50])
def test_optimal_values_have_their_closed_form(state_count):
    mdp = random_walk.build(random_walk.Params(state_count))
    q, position = solve_discounted(mdp, 0.99).q, np.arange(state_count)
    left = np.where(position == 0, -1, 0.99 ** (state_count + 1 - position))
    np.testing.assert_allclose(q[:state_count, 0], left, rtol=1e-12)
    np.testing.assert_allclose(q[:state_count, 1], 0.99 ** (state_count - 1 - position), rtol=1e-12)


def test_the_published_chain_starts_in_the_middle_and_ends_past_its_ends():
    mdp = random_walk.build(random_walk.Params())
    assert mdp.initial[9] == 1
    assert mdp.terminal == 19
    assert mdp.successor[[0, 1, 36, 37]].tolist() == [19, 1, 17, 19]


def test_a_chain_too_long_for_memory_is_rejected():
    with pytest.raises(InputError, match=r"lower env\.states"):
        random_walk.build(random_walk.Params(10**14))

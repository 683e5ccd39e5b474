"""The setup that `start` receives, and the validation of the table that it returns."""

from types import SimpleNamespace

import numpy as np
import pytest

from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.pac import rmax
from bellmark.algorithms.pac.learner import Setup
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.streams import make_streams
from bellmark.envs.support.errors import InputError

# State 0 has actions 0 and 1, and state 1 has only action 2.
MDP = from_arrays([[[1, 0], [0, 1], [0, 0]], [[0, 0], [0, 0], [0, 1]]], [[0, 0, 0], [0, 0, 1]])


def test_setup_has_the_sizes_and_a_private_copy_of_the_available_actions(harness):
    problem = harness.make_task(MDP, 0.5, rmax).problem
    setup = Setup(problem=problem, epsilon=0.1, streams=make_streams(0), rng=make_rng(0))
    assert (setup.states, setup.actions) == setup.shape == (2, 3)
    setup.available[:] = False
    assert setup.available.tolist() == [[True, True, False], [False, False, True]]
    np.testing.assert_array_equal(np.isfinite(setup.table(2.0).q), setup.available)


@pytest.mark.parametrize(
    ("make_table", "message"),
    [
        (lambda setup: None, "no Table in a field `table`"),
        (lambda setup: setup.table(np.inf), r"table\.q\[0, 0\] = inf; expected a finite"),
        (
            lambda setup: setup.table(2.0)._replace(policy=np.array([0, 1])),
            r"table\.policy\[1\] = 1; expected an available action: one of \[2\]",
        ),
    ],
)
def test_an_invalid_initial_table_is_rejected(harness, make_table, message):
    algorithm = SimpleNamespace(
        Params=dict, start=lambda params, setup: SimpleNamespace(table=make_table(setup))
    )
    with pytest.raises(InputError, match=message):
        harness.start_batch(harness.make_task(MDP, 0.5, algorithm))

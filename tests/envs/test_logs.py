import numpy as np
import pytest

from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy, TablePolicy
from bellmark.envs.support.errors import InputError

ROWS = np.arange(6)
LOGS = Logs(
    np.array([0, 3, 4, 6]),
    ROWS,
    ROWS % 2,
    np.array([1, np.nan, 3, np.nan, 5, 6]),
    ROWS + 1,
    np.array([True, False, True]),
    7,
    2,
    episode_labels=np.array(["a", "b", "c"]),
)


def test_derived_columns_match_the_episode_offsets():
    assert LOGS.step.tolist() == [0, 1, 2, 0, 0, 1]
    assert LOGS.terminal.tolist() == [0, 0, 1, 0, 0, 1]
    assert LOGS.previous_observed.tolist() == [1, 1, 0, 1, 1, 1]
    assert [rows.tolist() for rows in LOGS.rows_by_step] == [[0, 3, 4], [1, 5], [2]]
    assert (LOGS.max_episode_length, LOGS.min_truncated_length, LOGS.starts.tolist()) == (
        3,
        1,
        [0, 3, 4],
    )


def test_a_selection_repeats_episodes_and_truncates_those_that_it_cuts():
    chosen = LOGS.select(np.array([2, 0, 2]), horizon=2)
    assert chosen.state.tolist() == [4, 5, 0, 1, 4, 5]
    assert chosen.terminated.tolist() == [True, False, True]
    assert chosen.episode_labels.tolist() == ["c", "a", "c"]


def test_a_table_is_read_by_step_and_by_previous_observed():
    table = np.random.default_rng(0).dirichlet([1, 1], (3, 2, 7))
    context = LOGS.step, LOGS.previous_observed
    expected = table[LOGS.step, LOGS.previous_observed * 1, LOGS.state, LOGS.action]
    assert np.array_equal(
        TablePolicy(table).probability_of(LOGS.state, LOGS.action, *context), expected
    )
    assert np.array_equal(TablePolicy(table[0, 0]).probabilities(ROWS, *context), table[0, 0, :6])


@pytest.mark.parametrize(
    ("row", "message"),
    [([1.0], "shape"), ([0.5, 0.6], "sum to 1"), ([1.5, -0.5], "at least 0"), ([np.nan, 1], "nan")],
)
def test_a_function_that_gives_no_distribution_is_rejected(row, message):
    policy = FunctionPolicy(lambda state, *_: np.tile(row, (len(state), 1)), 2)
    with pytest.raises(InputError, match=message):
        policy.probabilities(np.zeros((3, 1)), 0, True)

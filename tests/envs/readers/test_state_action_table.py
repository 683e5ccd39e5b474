from pathlib import Path

import numpy as np
import pytest

from bellmark.envs import file
from bellmark.envs.readers.policy_table import read_policy_table
from bellmark.envs.readers.state_action_table import read_state_action_values
from bellmark.envs.support.errors import InputError

MDP = file.build(file.Params(Path(__file__).parents[3] / "examples/my_mdp.csv"))
VALUES = (
    "state,action,q\nfailing,sell,6\nnew,run,1\nworn,run,2\nworn,service,3\n"
    "failing,run,4\nfailing,service,5\n"
)


def read_values(tmp_path, text, **options):
    (tmp_path / "q.csv").write_text(text)
    return read_state_action_values(tmp_path / "q.csv", MDP, "q", **options)


def test_values_are_indexed_like_the_model(tmp_path):
    assert read_values(tmp_path, VALUES).tolist() == [[1, 0, 0], [2, 3, 0], [4, 5, 6], [0, 0, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALUES.replace("worn,run,2\n", ""), "no row for state 'worn', action 'run'"),
        (VALUES + "new,run,1\n", "row 8: state 'new', action 'run' is already in row 3"),
        (VALUES + "new,sell,1\n", "row 8: state 'new', action 'sell' is not available"),
        (VALUES.replace("new", "New"), "row 3: the model has no state 'New'.*It may be 'new'"),
        (VALUES.replace("6", "11"), "row 2: q 11 is out of range; expected 0 to 10"),
    ],
)
def test_invalid_values_are_rejected(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read_values(tmp_path, text, within=(0, 10))


def test_policy_table_is_indexed_by_model_labels(tmp_path):
    path = tmp_path / "policy.csv"
    path.write_text("step,state,action,probability\n2,b,y,1\n1,a,y,0.667\n1,a,x,0.333\n")
    table = read_policy_table(path, ["a", "b"], ["x", "y"]).table
    np.testing.assert_allclose(table[:, 0], [[[0.333, 0.667], [0, 0]], [[0, 0], [0, 1]]])

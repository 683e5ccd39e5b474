"""A trajectory that ends with a row of only a state equals the log with next states."""

import numpy as np
import pandas as pd
import pytest

from bellmark.envs.log_file import build_log_source
from bellmark.envs.support.errors import InputError

HEADER = "episode,step,state,action,reward\n"


def get_uniform_probabilities(state):
    return np.full((len(state), 2), 0.5)


def append_final_rows(log):
    """Move each episode's last next state, and its `terminated`, to a row of their own."""
    next_names = list(log.filter(regex="^next_state"))
    last_rows = log[~log.episode.duplicated(keep="last")]
    final_rows = last_rows.filter(["episode", "step", "terminated", *next_names])
    final_rows = final_rows.rename(columns=lambda name: name.removeprefix("next_"))
    steps = log.drop(columns=next_names).assign(**dict.fromkeys(log.filter(["terminated"]), 0))
    return pd.concat([steps, final_rows.assign(step=final_rows.step + 1)], ignore_index=True)


@pytest.mark.parametrize("missing_value", ["", "NA"])
@pytest.mark.parametrize(
    "reshape",
    [
        lambda log: log.sample(frac=1, random_state=0),
        lambda log: log.sort_values(["episode", "step"]).drop(columns="step"),
        lambda log: log[log.action.notna() | (log.terminated == 0)].assign(
            terminated=log.sort_values("step").groupby("episode").terminated.shift(-1)
        ),
    ],
    ids=["shuffled", "row order", "no row for terminal states"],
)
def test_discrete_trajectories_equal_the_clean_log(
    visits, target, tmp_path, reshape, missing_value
):
    log = reshape(append_final_rows(visits)).fillna({"terminated": 0})
    log.to_csv(tmp_path / "log.csv", index=False, na_rep=missing_value)
    source = build_log_source(tmp_path / "log.csv", target)
    assert source.instance_hash == build_log_source(visits, target).instance_hash


def test_continuous_trajectories_equal_the_clean_log(rooms):
    rooms = rooms.assign(
        action=(rooms.action == "heat").astype(int),
        state_wing=np.where(rooms.step % 2, "east", "west"),
        next_state_wing=np.where(rooms.step % 2, "west", "east"),
    )
    source = build_log_source(append_final_rows(rooms), get_uniform_probabilities)
    assert source.instance_hash == build_log_source(rooms, get_uniform_probabilities).instance_hash


def test_final_rows_need_no_target_probabilities(visits):
    log, names = visits.assign(p_wait=0.25, p_treat=0.75), ["p_wait", "p_treat"]
    source = build_log_source(append_final_rows(log), names)
    assert source.instance_hash == build_log_source(log, names).instance_hash
    with pytest.raises(InputError, match=r"row 3: the columns of env\.policy.*nan"):
        build_log_source(log.assign(p_wait=log.p_wait.mask(log.index == 2)), names)


def test_action_spelled_like_a_missing_value_is_kept():
    log = pd.DataFrame({"episode": 1, "state": "a", "action": "None", "reward": [1, None]})
    policy = pd.DataFrame({"state": ["a"], "action": "None", "probability": 1})
    assert build_log_source(log, policy).fixed.row_count == 2


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,0,a,0,1\n1,1,b,,\n1,2,a,0,1\n", "row 3: action is empty"),
        ("1,0,a,0,\n1,1,b,,5\n", "row 3: action is empty.*the action that earned it"),
        ("1,0,a,0,1\n2,0,b,,\n", "row 3: action is empty"),
        ("1,0,a,0,1\n1,1,b,,\n\n2,0,a,7,1\n2,1,b,,\n", "row 5: action '7' is not among"),
    ],
)
def test_error_gives_the_row_in_the_file(tmp_path, rows, message):
    (tmp_path / "log.csv").write_text(HEADER + rows)
    with pytest.raises(InputError, match=message):
        build_log_source(tmp_path / "log.csv", get_uniform_probabilities)

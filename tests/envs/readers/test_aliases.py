"""A column, array or label that suggests a supported meaning is used or rejected."""

import numpy as np
import pytest

from bellmark.envs import file
from bellmark.envs.mdp.solvers import solve_discounted
from bellmark.envs.readers.log_table import read_log_table
from bellmark.envs.readers.policy_table import read_policy_rows
from bellmark.envs.support.errors import InputError

HEADER = "state,action,next_state,probability,reward"
MODEL = HEADER + ",{}\nx,go,y,1,0,0\ny,go,x,1,1,1\n"
LOG = "episode,step,state,action,reward,next_state,{}\n1,0,x,go,0,y,0\n1,1,y,go,1,x,1\n"
POLICY = "state,action,probability,{}\nx,go,1,0\ny,go,1,1\n"
CYCLE = {"P": np.eye(2)[[[1], [0]]], "R": [[0], [1]]}
UNRELATED_NAMES = [
    "work_done",
    "gate_terminal_name",
    "terminal_id",
    "bus_terminal",
    "terminal2",
    "germinal",
    "terminator",
    "terminated_at",
    "truncated_text",
    "prosperity",
    "step_up",
    "weekend",
    "churn_probability",
    "notes",
    "age",
]


def read_model(path, start=None):
    return file.build(file.Params(path, start))


@pytest.fixture
def write_table(tmp_path):
    def write_table(text):
        (tmp_path / "t.csv").write_text(text)
        return tmp_path / "t.csv"

    return write_table


@pytest.fixture
def write_archive(tmp_path):
    def write_archive(**arrays):
        np.savez(tmp_path / "m.npz", **CYCLE, **arrays)
        return tmp_path / "m.npz"

    return write_archive


@pytest.mark.parametrize("name", ["is_done", "isTerminal", "Done", "terminated"])
def test_alias_of_terminal_ends_the_episode(write_table, name):
    model = read_model(write_table(MODEL.format(name)))
    assert solve_discounted(model, 0.9).v[0] == pytest.approx(0.9)


@pytest.mark.parametrize(
    ("reader", "template", "names"),
    [
        (read_model, MODEL, "absorbing not_done game_over ends_episode done_flag end timestep"),
        (read_model, MODEL, "is_start initial_probability feature_0 action_mask gamma"),
        (read_log_table, LOG, "not_done is_last episode_end timed_out censored"),
        (read_log_table, LOG, "prob behavior_policy_prob log_prob pi_b reward_observed"),
        (read_model, MODEL, "termnial terminl terminal_y_n terminal_0_1 steps step_t"),
        (read_log_table, LOG, "terminatd trunacted propensty propensity_hat"),
        (read_policy_rows, POLICY, "previousobserved previous_obserevd"),
        (read_policy_rows, POLICY, "t time_step prev_observed last_reward_missing"),
    ],
)
def test_suggestive_column_is_rejected(write_table, reader, template, names):
    for name in names.split():
        with pytest.raises(InputError, match=f"the column {name} would be ignored"):
            reader(write_table(template.format(name)))


@pytest.mark.parametrize("name", UNRELATED_NAMES)
def test_unrelated_column_is_ignored(write_table, name):
    model = read_model(write_table(MODEL.format(name)))
    assert solve_discounted(model, 0.9).v[0] == pytest.approx(0.9 / (1 - 0.81))
    assert read_log_table(write_table(LOG.format(name))).logs.terminated.tolist() == [False]
    assert read_policy_rows(write_table(POLICY.format(name))).row_count == 2


def test_suggestive_column_is_ignored_when_its_meaning_is_given(write_table):
    text = HEADER + ",done,terminal,is_start\nx,go,y,1,0,1,0,1\ny,go,x,1,1,1,1,0\n"
    assert solve_discounted(read_model(write_table(text), "x"), 0.9).v[0] == pytest.approx(0.9)
    logs = read_log_table(write_table(LOG.format("observed").replace("go,0", "go,"))).logs
    assert logs.observed.tolist() == [False, True]


def test_optional_arrays_are_used(write_archive):
    path = write_archive(
        features=[[[1, 2]], [[3, 4]]], state_names=["x", "y"], action_labels=[b"go"], bernoulli=True
    )
    model = read_model(path, "y")
    assert model.features.tolist() == [[[1, 2]], [[3, 4]]]
    assert (model.state_labels, model.action_labels) == (("x", "y"), ("go",))
    assert model.bernoulli
    assert model.initial.tolist() == [0, 1]
    assert read_model(write_archive(features=[[0], [0]])).features.tolist() == [[0], [0]]
    with pytest.raises(InputError, match=r"features has shape \(2, 3\)"):
        read_model(write_archive(features=np.ones((2, 3))))


@pytest.mark.parametrize("name", ["Phi", "Features", "is_done", "rho0", "action_mask", "gamma"])
def test_suggestive_array_is_rejected(write_archive, name):
    with pytest.raises(InputError, match=f"the array {name} would be ignored"):
        read_model(write_archive(**{name: [0, 1]}))


def test_unrelated_array_is_ignored(write_archive):
    expected_hash = read_model(write_archive()).instance_hash
    assert read_model(write_archive(V=[1, 2], seed=3, notes="x")).instance_hash == expected_hash


@pytest.mark.parametrize(
    ("row", "cell"),
    [
        ("*,reset,x,1,5", r"state '\*'"),
        ("*,wait,*,1,5", r"state '\*'"),
        ("x,*,x,1,5", r"action '\*'"),
        ("ANY,reset,x,1,5", "state 'ANY'"),
    ],
)
def test_wildcard_in_a_model_is_rejected(write_table, row, cell):
    with pytest.raises(InputError, match=f"row 4: {cell} looks like a wildcard"):
        read_model(write_table(f"{HEADER}\nx,go,y,1,0\ny,go,y,1,1\n{row}\n"))


def test_wildcard_in_a_policy_is_rejected(write_table):
    with pytest.raises(InputError, match=r"row 3: state '\*' looks like a wildcard"):
        read_policy_rows(write_table("state,action,probability\nx,go,1\n*,stay,1\n"))


def test_label_that_only_resembles_a_wildcard_is_accepted(write_table):
    model = read_model(write_table(f"{HEADER}\nx,+,other,1,0\nother,*,x,1,1\n"))
    assert (model.state_labels, model.action_labels) == (("x", "other"), ("+", "*"))

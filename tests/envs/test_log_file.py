import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.algorithms.offline.engine.problem import Options, make_problem
from bellmark.envs import log_file
from bellmark.envs.support.errors import InputError

EXAMPLES = Path(__file__).parents[2] / "examples"
LOG = """episode,step,state,action,reward,next_state,terminated,propensity
10,1,007,go,,7,0,0.25
9,1,NA,stay,-2,end,1,1
10,2,7,stay,1.5,NA,0,0.5
"""
LOG_WITHOUT_END_COLUMN = (
    "episode,step,state,action,reward,next_state\n1,0,7,go,1,7\n1,1,7,go,1,7\n2,0,7,go,1,7\n"
)
POLICY = "state,action,probability\nNA,go,1\n007,go,0.5\n007,jump,0.5\n7,stay,1\nelsewhere,go,1\n"
CONTINUOUS_LOG = """\
episode,step,state_10,state_2,action,reward,next_state_2,next_state_10,terminated
1,0,0.5,-1,0,1,2,0.25,0
1,1,0.25,2,1,1,,,1
"""
UNIFORM_POLICY = (
    "import numpy as np\ndef policy(state):\n    return np.full((len(state), 2), 0.5)\n"
)


@pytest.fixture
def build_source(tmp_path):
    def build_source(log=LOG, policy=POLICY, **options):
        target = tmp_path / ("target.py" if "def " in policy else "target.csv")
        target.write_text(policy)
        (tmp_path / "log.csv").write_text(log)
        return log_file.build(log_file.Params(tmp_path / "log.csv", target, **options))

    return build_source


def test_discrete_log_is_sorted_and_indexed(build_source):
    source = build_source()
    logs = source.fixed
    assert (logs.state_labels, logs.action_labels) == (["7", "NA", "007"], ["go", "jump", "stay"])
    assert logs.episode_labels.to_pylist() == ["9", "10"]
    assert (logs.episode_start.tolist(), logs.first_step) == ([0, 1, 3], 1)
    assert (logs.state.tolist(), logs.action.tolist()) == ([1, 2, 0], [2, 0, 2])
    assert (logs.next_state[1:].tolist(), logs.terminated.tolist()) == ([0, 1], [True, False])
    np.testing.assert_array_equal(logs.reward, [-2, np.nan, 1.5])
    assert logs.propensity.tolist() == [1, 0.25, 0.5]
    assert source.target.get_step_table(0).tolist() == [[0, 0, 1], [1, 0, 0], [0.5, 0.5, 0]]
    assert source.properties.missing_rewards


@given(st.integers(0, 999), st.sampled_from(["visits", "visits_missing", "rooms"]), st.booleans())
def test_hash_is_independent_of_format_and_row_order(tmp_path_factory, seed, name, is_parquet):
    policy = EXAMPLES / ("thermostat.py" if name == "rooms" else "target_missing.csv")
    clean = log_file.build(log_file.Params(EXAMPLES / f"{name}.csv", policy))
    frame = pd.read_csv(EXAMPLES / f"{name}.csv").sample(frac=1, random_state=seed)
    frame = frame.assign(step=frame.step + seed % 2, site="x").sample(
        frac=1, axis=1, random_state=1
    )
    frame.columns = [f" {column.upper()} " for column in frame.columns]
    path = tmp_path_factory.mktemp("saved") / "log"
    if is_parquet:
        frame.to_parquet(path)
    else:
        text = frame.to_csv(sep=";", decimal=",", lineterminator="\r\n")
        path.write_bytes(f"Export\r\n\r\n{text}".encode("utf-8-sig"))
    assert log_file.build(log_file.Params(path, policy)).instance_hash == clean.instance_hash


def test_hash_depends_on_the_log_and_the_policy(build_source):
    sources = [
        build_source(),
        build_source(LOG.replace("1.5", "1.6")),
        build_source(policy=POLICY.replace("7,stay", "7,go")),
        build_source(first_observed=False),
        build_source(CONTINUOUS_LOG, UNIFORM_POLICY),
        build_source(CONTINUOUS_LOG, UNIFORM_POLICY.replace("0.5", "[0.1, 0.9]")),
    ]
    hashes = {make_problem(source, Options()).instance_hash for source in sources}
    assert len(hashes) == len(sources)


def test_termination_is_inferred_from_columns_or_env_short(build_source):
    assert build_source(LOG_WITHOUT_END_COLUMN, short="terminated").fixed.terminated.tolist() == [
        True,
        True,
    ]
    assert build_source(LOG_WITHOUT_END_COLUMN, short="truncated").fixed.terminated.tolist() == [
        False,
        False,
    ]
    assert build_source(LOG_WITHOUT_END_COLUMN + "2,1,7,go,1,7\n").fixed.terminated.tolist() == [
        False,
        False,
    ]
    truncated = LOG.replace("terminated", "truncated").replace("end", "7")
    assert build_source(truncated).fixed.terminated.tolist() == [False, True]
    with pytest.raises(InputError, match=r"env\.short=terminated has no effect"):
        build_source(short="terminated")


@pytest.mark.parametrize(
    ("log", "message"),
    [
        (LOG + "10,2,7,stay,1,NA,0,1\n", "row 5: episode '10', step 2 is a duplicate of row 4"),
        (LOG.replace("10,2", "10,3"), "row 4: episode '10', step 3 .* has no step 2"),
        (LOG.replace("9,1", "9,0"), "row 2: episode '10', step 1 .* has no step 0"),
        (LOG.replace("9,1", "9,-1"), "row 3: the minimum step is -1; expected 0 or 1"),
        (LOG.replace("0.25", "0"), "row 2: propensity is 0, but"),
        (LOG.replace("0.25", "25"), "row 2: propensity is 25, but"),
        (LOG.replace("0.25", ""), "row 2: propensity is empty"),
        (LOG.replace("7,0,0.25", "7,1,0.25"), "row 2: .* marked terminated, but .* later steps"),
        (LOG.replace(",,7,", ",,NA,"), "row 2: next_state .* not the state .* in row 4"),
        (LOG.replace("go,,7", "go,,"), "row 2: next_state is empty"),
        (LOG_WITHOUT_END_COLUMN + "2,1,7,go,1,\n", "row 5: next_state is empty"),
        (LOG.replace("-2", "").replace("1.5", ""), "every reward is missing"),
        (LOG.replace("-2", "-2e200"), r"row 3: reward is -2e\+200, .*Rescale the rewards"),
        (
            LOG.replace("-2", "0").replace("1.5", "1e-200"),
            "row 4: reward is 1e-200, .*Rescale the rewards",
        ),
        (LOG.replace("0.25", "1e-320"), "row 2: propensity is .*e-32., but"),
        (LOG.replace("action", "drug"), "row 1: the column action is missing"),
        (LOG.replace("terminated", "ended"), "row 1: the column ended would be ignored"),
        (LOG.replace("9,1,NA", "9,1,new"), "row 3: .*target.csv does not cover state 'new'"),
        (LOG.replace("go", "Go"), "row 2: action 'Go' is not in .* It may be 'go'"),
        (LOG.replace("go", "0").replace("stay", "1"), "no action in common"),
        (
            LOG_WITHOUT_END_COLUMN,
            r"row 4: episode '2' ends after 1 of 2 steps.*env\.short=terminated",
        ),
        (CONTINUOUS_LOG, "has continuous states, so env.policy must be a Python file"),
        (CONTINUOUS_LOG.replace(",state_2", ",other"), "the column state_2 is missing"),
        (CONTINUOUS_LOG.replace("1,2,0.25,0", "1,,0.25,0"), "row 2: next_state_2 is empty"),
        (
            CONTINUOUS_LOG.replace("1,2,0.25", "1,3,0.25"),
            "row 2: next_state_2 .* is not the state_2",
        ),
    ],
)
def test_invalid_log_is_rejected(build_source, log, message):
    with pytest.raises(InputError, match=rf"log\.csv.*{message}"):
        build_source(log)


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        (POLICY.replace("jump,0.5", "jump,0.4"), "row 3: .* state '007' sum to 0.9, not 1"),
        (POLICY + "7,stay,0\n", "row 7: state '7', action 'stay' is already in row 5"),
        (POLICY.replace("NA,go", "NA,GO"), "row 2: action 'GO' is not in .* It may be 'go'"),
    ],
)
def test_invalid_policy_table_is_rejected(build_source, policy, message):
    with pytest.raises(InputError, match=rf"target\.csv, {message}"):
        build_source(policy=policy)


def test_policy_table_may_depend_on_step_and_previous_observed(build_source):
    header = "step,previous_observed,state,action,probability\n"
    first_step_rows = header + "0,1,NA,go,1\n0,1,007,go,1\n"
    source = build_source(policy=first_step_rows + "1,0,7,stay,1\n")
    assert source.target.get_step_table(1, False)[0].tolist() == [0, 1]
    assert source.objective(None, None) == (2, 1)
    with pytest.raises(InputError, match=r"row 4: .*'7', step 2 with previous_observed 0"):
        build_source(policy=first_step_rows + "1,1,7,stay,1\n")
    assert build_source(policy=first_step_rows).objective(1, None) == (1, 1)
    with pytest.raises(InputError, match=r"set env\.horizon=1"):
        build_source(policy=first_step_rows).objective(None, None)


def test_continuous_state_columns_are_ordered(build_source):
    source = build_source(CONTINUOUS_LOG, UNIFORM_POLICY)
    assert source.fixed.state.tolist() == [[-1, 0.5], [2, 0.25]]
    assert source.fixed.next_state[0].tolist() == [2, 0.25]
    assert source.target.stationary
    assert not source.properties.discrete
    assert build_source(CONTINUOUS_LOG, UNIFORM_POLICY + "FEATURES = [10, 2]").fixed.state[
        0
    ].tolist() == [0.5, -1]


def test_policy_function_may_depend_on_step_and_cannot_modify_the_log(build_source):
    policy = "def act(state, step):\n    state += 1\n    return step == 0\n"
    source = build_source(CONTINUOUS_LOG, policy)
    probabilities = source.target.probabilities(source.fixed.state, source.fixed.step, True)
    assert probabilities.tolist() == [[0, 1], [1, 0]]
    assert not source.target.stationary
    assert source.fixed.state[0].tolist() == [-1, 0.5]


def test_policy_function_receives_state_labels(build_source):
    policy = (
        "ACTIONS = ['stay', 'go']\ndef policy(state, previous_observed):\n"
        "    return [ACTIONS[int(s == 'NA' and o)] for s, o in zip(state, previous_observed)]\n"
    )
    source = build_source(policy=policy)
    assert source.fixed.action.tolist() == [0, 1, 0]
    assert source.target.table[0, :, :, 1].tolist() == [[0, 0, 0], [0, 1, 0]]


@pytest.mark.parametrize(
    ("policy", "message"),
    [
        ("def policy(state):\n    return 1 if state[0] > 0 else 0", "line 2: .*2 states at once"),
        ("def policy(state):\n    return [0.2, 0.8]", r"returned shape \(2,\)"),
        (
            "def policy(state):\n    return 0 * state[:, 0] + 0.2",
            "returned the action 0.2; expected one of",
        ),
        ("def policy(state):\n    return 0", r"returned shape \(\)"),
        ("def policy(state, time):\n    pass", "must take the states, then only step"),
        ("def one(state): pass\ndef two(state): pass", "must define one function"),
        ("def policy(state)", "line 1"),
        (UNIFORM_POLICY.replace("0.5", "0.4"), "must be at least 0 and sum to 1"),
        (UNIFORM_POLICY.replace("2), 0.5", "1), 1.0"), "not among the 1 actions of"),
        (UNIFORM_POLICY + "ACTIONS = [0, 0]", "must list each action once"),
        (UNIFORM_POLICY + "FEATURES = ['x', 2]", "FEATURES are x, 2"),
    ],
)
def test_invalid_policy_function_is_rejected(build_source, policy, message):
    with pytest.raises(InputError, match=message):
        build_source(CONTINUOUS_LOG, policy)


def test_policy_function_receives_decimal_labels_as_numbers(build_source):
    log = "episode,step,state,action,reward,next_state\n1,0,0.5,0,1,2\n1,1,2,1,1,2\n"
    source = build_source(log, "def policy(state):\n    return state == 0.5\n")
    assert source.fixed.state_labels == ["2", "0.5"]
    assert source.target.get_step_table(0).tolist() == [[1, 0], [0, 1]]


def test_a_continuous_state_is_not_read_as_labels(build_source):
    rows = "".join(f"{row},0,{row / 7},0,1,{row / 9}\n" for row in range(200))
    with pytest.raises(InputError, match=r"200 distinct decimal numbers.*state_0"):
        build_source("episode,step,state,action,reward,next_state\n" + rows, UNIFORM_POLICY)


def test_string_actions_require_the_actions_list(build_source):
    with pytest.raises(InputError, match=r"ACTIONS = \['go', 'stay'\]"):
        build_source(policy=UNIFORM_POLICY)


def test_example_logs_match_their_generator(tmp_path):
    subprocess.run([sys.executable, EXAMPLES / "make_logs.py"], cwd=tmp_path, check=True)
    for name in ("visits.csv", "visits_missing.csv", "rooms.csv", "clinic.csv"):
        assert (tmp_path / name).read_text() == (EXAMPLES / name).read_text()


@pytest.mark.parametrize("log", [CONTINUOUS_LOG, LOG_WITHOUT_END_COLUMN.replace("go", "1")[:-13]])
def test_policy_function_that_samples_its_action_is_rejected(build_source, log):
    policy = "import numpy as np\ndef policy(state):\n"
    policy += "    return np.random.default_rng(0).random(len(state)) < 0.99\n"
    with pytest.raises(InputError, match="draws an action at random"):
        build_source(log, policy)


def test_data_frame_columns_are_matched_by_name(build_source):
    policy = (
        "import pandas as pd\nACTIONS = ['stay', 'go', 'jump']\ndef policy(state):\n"
        "    return pd.DataFrame({'go': 0.2, 'jump': 0.1, 'stay': 0.7}, index=state)\n"
    )
    assert build_source(policy=policy).target.get_step_table(0)[0].tolist() == [0.7, 0.2, 0.1]


def test_boolean_results_select_actions_named_true_and_false(build_source):
    log = LOG.replace("go", "TRUE").replace("stay", "FALSE")
    policy = "ACTIONS = ['TRUE', 'FALSE']\ndef policy(state):\n    return state == '7'\n"
    assert build_source(log, policy).target.get_step_table(0).tolist() == [[1, 0], [0, 1], [0, 1]]


def test_a_function_of_the_step_is_not_stationary_on_episodes_of_one_step(build_source):
    log = "episode,step,state,action,reward,next_state\n1,0,7,0,1,7\n2,0,7,1,1,7\n"
    source = build_source(log, "def policy(state, step):\n    return step > 0\n")
    with pytest.raises(InputError, match=r"set env\.horizon=1"):
        source.objective(None, 0.9)

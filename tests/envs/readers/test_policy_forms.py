"""Target policies as columns of the log, as classifiers and as functions in memory."""

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from bellmark.envs.log_file import build_log_source
from bellmark.envs.support.errors import InputError

pytestmark = pytest.mark.filterwarnings("error")
FEATURES = ["state_inside", "state_outside"]
FIT_SOURCE = """
import pandas as pd
from sklearn.linear_model import LogisticRegression

log = pd.read_csv("log.csv")
classifier = LogisticRegression().fit(log[["state_inside", "state_outside"]], log.action)
"""


def get_logged_probabilities(source, action):
    logs = source.fixed
    probabilities = source.target.probabilities(logs.state, logs.step, True)
    return probabilities[:, logs.action_labels.index(action)]


def heat_cold_rooms(state):
    heat = 1 / (1 + np.exp(state[:, 0] - 20))
    return np.column_stack([1 - heat, heat])


heat_cold_rooms.ACTIONS = ["off", "heat"]


def test_columns_equal_the_function_that_computed_them(rooms, assert_equal_logs):
    off, heat = heat_cold_rooms(rooms[FEATURES].to_numpy()).T
    source = build_log_source(rooms.assign(heat_prob=heat, off_prob=off), ["heat_prob", "off_prob"])
    assert_equal_logs(source, build_log_source(rooms, heat_cold_rooms))
    logs = source.fixed
    np.testing.assert_array_equal(logs.next_state, rooms[[f"next_{name}" for name in FEATURES]])
    # The log has no probabilities for the last next states, which take those of a near state.
    assert logs.next_state_imputed.any()
    error = source.target.probabilities(logs.next_state, 1, True)[:, ::-1] - heat_cold_rooms(
        logs.next_state
    )
    assert np.abs(error[logs.episode_start[1:] - 1]).mean() < 0.05


def test_columns_that_depend_on_the_step_are_tabulated(visits):
    treat = 1 / (2 + visits.step)
    source = build_log_source(visits.assign(p_wait=1 - treat, p_treat=treat), ["p_wait", "p_treat"])
    assert source.properties.discrete
    np.testing.assert_allclose(get_logged_probabilities(source, "treat"), treat)


@pytest.mark.parametrize("columns", [None, {"state": ["state"]}])
def test_columns_that_depend_on_other_variables_join_the_state(visits, columns):
    treat = np.random.default_rng(0).random(len(visits))
    log = visits.assign(p_wait=1 - treat, p_treat=treat)
    source = build_log_source(log, ["p_wait", "p_treat"], columns=columns)
    np.testing.assert_allclose(get_logged_probabilities(source, "treat"), treat)
    has_next_mask = visits.episode.duplicated(keep="last").to_numpy()
    next_probabilities = source.target.probabilities(source.fixed.next_state, 1, True)[:, 1]
    np.testing.assert_allclose(next_probabilities[has_next_mask], np.roll(treat, -1)[has_next_mask])


@pytest.mark.parametrize(
    ("actions", "names", "expected"),
    [
        ([0, 1], ["p1", "p0"], [0.75, 0.25]),
        ([1, 2], ["p1", "p2"], [0.25, 0.75]),
        ([0, 1], ["control", "variant"], [0.25, 0.75]),
        (["treat", "no treat"], ["pi_no_treat", "pi_treat"], [0.75, 0.25]),
        (["go", "go"], ["p_stay", "p_go"], [0.75, 0.75]),
    ],
)
def test_columns_are_matched_to_actions_by_name_or_position(actions, names, expected):
    log = pd.DataFrame({"state": 0, "action": actions, "reward": 1, names[0]: 0.25, names[1]: 0.75})
    source = build_log_source(log, names)
    logs = source.fixed
    assert source.target.probability_of(logs.state, logs.action, 0, True).tolist() == expected


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["first", "second"], "do not match the actions"),
        (["p_wait", "p_treat"], r"row 1: .* are \[0.5, 0.4\]"),
        (["p_wait", "p_wait"], "a different column for each action"),
        (["p_wait", "q_treat"], "the column q_treat .* is missing"),
    ],
)
def test_invalid_columns_are_rejected(visits, names, message):
    with pytest.raises(InputError, match=message):
        build_log_source(visits.assign(first=0.5, second=0.5, p_wait=0.5, p_treat=0.4), names)


@pytest.mark.parametrize("names", [FEATURES, FEATURES[::-1], FEATURES[1:]])
def test_classifier_receives_the_columns_that_it_was_fitted_on(rooms, names):
    classifier = LogisticRegression().fit(rooms[names], rooms.action)
    expected = classifier.predict_proba(rooms[names])[:, 0]
    for policy in (classifier, classifier.predict_proba):
        source = build_log_source(rooms, policy)
        np.testing.assert_allclose(get_logged_probabilities(source, "heat"), expected)


def test_pipeline_receives_text_and_empty_cells(rooms):
    log = rooms.assign(
        wing=np.array(["east", "west"])[rooms.episode % 2],
        age=np.where(rooms.index % 7, rooms.state_inside, np.nan),
        action=rooms.action == "heat",
    )
    encoder = make_column_transformer((OneHotEncoder(), ["wing"]), (SimpleImputer(), ["age"]))
    pipeline = make_pipeline(encoder, LogisticRegression()).fit(log[["wing", "age"]], log.action)
    source = build_log_source(log, pipeline, columns={"state": ["age", "wing"]})
    expected = pipeline.predict_proba(log[["wing", "age"]])[:, 1]
    np.testing.assert_allclose(get_logged_probabilities(source, "1"), expected)


def test_logged_action_outside_the_classes_has_probability_zero(rooms):
    classifier = LogisticRegression().fit(rooms[FEATURES].to_numpy(), rooms.action)
    source = build_log_source(
        rooms.assign(action=rooms.action.mask(rooms.index == 0, "vent")), classifier
    )
    assert not get_logged_probabilities(source, "vent").any()


def test_classifier_that_does_not_match_the_log_is_rejected(rooms):
    classifier = LogisticRegression().fit(rooms[["reward"]], rooms.action)
    with pytest.raises(InputError, match="was fitted on the columns reward"):
        build_log_source(rooms, classifier)
    with pytest.raises(InputError, match="It may be 'heat'"):
        build_log_source(rooms.replace("heat", "Heat"), classifier)


@pytest.mark.parametrize(
    "definition",
    [
        "policy = classifier",
        "ACTIONS = ['heat', 'off']\ndef policy(state):\n    return classifier.predict_proba(state)",
        "ACTIONS = ['heat', 'off']\ndef policy(state: pd.DataFrame):\n"
        "    return classifier.predict_proba(state[['state_inside', 'state_outside']])",
    ],
)
def test_classifier_in_a_policy_file_does_not_warn(rooms, working_directory, definition):
    rooms.to_csv("log.csv")
    (working_directory / "target.py").write_text(FIT_SOURCE + definition)
    source = build_log_source("log.csv", "target.py")
    expected = (
        LogisticRegression().fit(rooms[FEATURES], rooms.action).predict_proba(rooms[FEATURES])
    )
    np.testing.assert_allclose(get_logged_probabilities(source, "heat"), expected[:, 0])


def test_hash_of_a_function_depends_on_its_probabilities(rooms):
    log = rooms.assign(action=(rooms.action == "heat") * 1)
    policies = [lambda s: s[:, 0] > 20, lambda s: ~(s[:, 0] <= 20), lambda s: s[:, 0] > 19]
    first, equivalent, other = (build_log_source(log, policy).instance_hash for policy in policies)
    assert first == equivalent != other

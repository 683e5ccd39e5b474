"""Each reshaped log gives the logs, and so the value, of its clean twin."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import bellmark
from bellmark.envs.log_file import build_log_source
from bellmark.envs.readers.tables import csv_source
from bellmark.envs.support import memory
from bellmark.envs.support.errors import InputError

OWN_NAMES = {
    "episode": "Patient ID",
    "step": "visit",
    "state": "condition",
    "action": "drug",
    "reward": "outcome",
    "next_state": "afterwards",
    "terminated": "discharged",
    "propensity": "p",
}
SPELLINGS = {
    "episode": "trajectory",
    "step": "t",
    "state": "obs",
    "next_state": "next_obs",
    "terminated": "done",
    "propensity": "pscore",
}


def get_times(log):
    return pd.Timestamp("2024-02-28 22:00") + pd.to_timedelta(log.step**2 * 7 + log.episode, "h")


def load_estimates(directory):
    return bellmark.load(directory).final("estimate").sort_values("algo").value


def shuffle_rows(log):
    return log.sample(frac=1, random_state=0)


def get_uniform_probabilities(state):
    return np.full((len(state), 2), 0.5)


get_uniform_probabilities.ACTIONS = ["off", "heat"]

RESHAPERS = {
    "own names": (lambda log: log.rename(columns=OWN_NAMES), OWN_NAMES),
    "usual spellings": (lambda log: log.rename(columns=SPELLINGS), None),
    "swapped names": (
        lambda log: log.rename(columns={"state": "action", "action": "state"}),
        {"state": "action", "action": "state"},
    ),
    "timestamps": (lambda log: shuffle_rows(log.assign(step=get_times(log))), None),
    "timestamps with offsets": (
        lambda log: shuffle_rows(
            log.assign(step=get_times(log).dt.tz_localize("UTC").dt.tz_convert("Asia/Kolkata"))
        ),
        None,
    ),
    "dates over 400 years": (
        lambda log: shuffle_rows(log.assign(step=(1700 + 100 * log.step).astype(str) + "-01-01")),
        None,
    ),
    "UTC suffix": (lambda log: log.assign(step=get_times(log).dt.strftime("%F %T UTC")), None),
    "spaced offset": (lambda log: log.assign(step=get_times(log).dt.strftime("%F %T -0500")), None),
    "increasing time": (
        lambda log: log.assign(time=log.step / 2).drop(columns=["step", "next_state"]),
        None,
    ),
    "episodes numbered in each run": (
        lambda log: log.assign(run=log.episode // 10 + 100, episode=log.episode % 10).drop(
            columns=["step", "next_state"]
        ),
        {"episode": ["run", "episode"]},
    ),
    "state_next": (lambda log: log.rename(columns={"next_state": "state_next"}), None),
    "year first": (lambda log: log.assign(step=get_times(log).dt.strftime("%Y/%m/%d %T")), None),
    "epoch seconds": (
        lambda log: shuffle_rows(log.assign(timestamp=1.7e9 + 60 * log.step)).drop(columns="step"),
        None,
    ),
    "day offsets": (lambda log: shuffle_rows(log.assign(step=7 * log.step - 3)), {"step": "step"}),
    "row order": (lambda log: log.drop(columns="step"), None),
    "interleaved row order": (lambda log: log.sort_values("step").drop(columns="step"), None),
    "row order and a consistent date": (
        lambda log: log.assign(created_at=get_times(log)).drop(columns=["step", "next_state"]),
        None,
    ),
    "no next_state": (lambda log: shuffle_rows(log.drop(columns="next_state")), None),
    "shifted next_state": (
        lambda log: log.assign(next_state=log.groupby("episode").state.shift(-1)),
        None,
    ),
    "done and timeouts": (
        lambda log: log.assign(
            done=~log.episode.duplicated(keep="last"),
            timeouts=~log.episode.duplicated(keep="last") & (log.terminated == 0),
        ).drop(columns="terminated"),
        None,
    ),
    "an unrelated censored": (lambda log: log.assign(censored=1), {"truncated": None}),
}


@pytest.mark.parametrize("form", ["csv", "parquet", "frame", "arrow"])
@pytest.mark.parametrize(("reshape", "columns"), RESHAPERS.values(), ids=RESHAPERS)
def test_reshaped_log_equals_the_clean_log(
    visits, target, assert_equal_logs, tmp_path, reshape, columns, form
):
    data = reshape(visits)
    if form == "arrow":
        data = pa.Table.from_pandas(data)
    elif form != "frame":
        frame, data = data, tmp_path / f"log.{form}"
        getattr(frame, f"to_{form}")(data, index=False)
    source = build_log_source(data, target, columns=columns)
    assert_equal_logs(source, build_log_source(visits, target))


def test_exported_log_gives_the_clean_estimates_on_the_command_line(visits, target, run_cli):
    visits.to_csv("clean.csv")
    target.to_csv("target.csv")
    probabilities = target.pivot(index="state", columns="action", values="probability")
    exported = visits.assign(step=get_times(visits)).join(probabilities.add_prefix("p_"), "state")
    exported = exported.drop(columns="next_state").rename(columns=OWN_NAMES)
    shuffle_rows(exported.rename(columns={"Patient ID": "patient"})).to_csv("exported.csv")
    columns = (
        "'env.columns={episode:patient,step:visit,state:condition,action:drug,reward:outcome,"
        "terminated:discharged,propensity:p}'"
    )
    command = "run -m algo=fqe,pdis env=logs"
    run_cli(f"{command} env.path=clean.csv env.policy=target.csv out=clean")
    expected = load_estimates("clean")
    for name, policy in {"table": "target.csv", "columns": "[p_wait,p_treat]"}.items():
        run_cli(f"{command} env.path=exported.csv env.policy={policy} {columns} out={name}")
        np.testing.assert_allclose(load_estimates(name), expected)


def test_hash_of_objects_equals_that_of_files(visits, target, tmp_path):
    visits.to_csv(tmp_path / "log.csv")
    target.rename(columns={"probability": "prob"}).to_csv(tmp_path / "target.csv")
    expected_hash = build_log_source(
        str(tmp_path / "log.csv"), tmp_path / "target.csv"
    ).instance_hash
    frame = visits.assign(unused=object()).set_index(["episode", "step"])
    assert build_log_source(frame, pa.table(target)).instance_hash == expected_hash
    for changed in (visits.assign(reward=visits.reward + 1), visits.assign(cluster=visits.episode)):
        assert build_log_source(changed, target).instance_hash != expected_hash


def test_mapping_applies_to_a_policy_that_has_its_columns(visits, target, assert_equal_logs):
    policy = target.rename(columns={**OWN_NAMES, "probability": "share"})
    columns = OWN_NAMES | {"probability": "share"}
    source = build_log_source(visits.rename(columns=OWN_NAMES), policy, columns=columns)
    assert_equal_logs(source, build_log_source(visits, target))


def test_lists_of_label_columns_are_joined():
    log = pd.DataFrame({"site": [1, 1, 2], "id": 1, "x": ["a|", "a", "a"], "y": ["b", "|b", "|b"]})
    policy = log[:2].assign(action="go", probability=1)
    columns = {"episode": ["site", "id"], "state": ["x", "y"]}
    log = log.assign(action="go", reward=1)
    logs = build_log_source(log, policy, columns=columns, short="terminated").fixed
    assert (logs.lengths.tolist(), logs.state_count) == ([2, 1], 2)


def test_table_of_decisions_equals_episodes_of_one_step(visits, target, assert_equal_logs):
    clean = visits.assign(episode=range(len(visits)), step=0, terminated=True)
    decisions = visits[["state", "action", "reward", "propensity"]]
    decisions = decisions.assign(timestamp="3/1/2024", user_id=range(len(visits)))
    assert_equal_logs(build_log_source(decisions, target), build_log_source(clean, target))
    repeated = decisions.assign(user_id=visits.episode)
    logs = build_log_source(repeated, target, columns={"cluster": "user_id"}).fixed
    assert (logs.episode_count, np.ptp(logs.cluster)) == (len(visits), visits.episode.nunique() - 1)


def test_cluster_is_read_for_each_episode(visits, target):
    logs = build_log_source(shuffle_rows(visits.assign(cluster=visits.episode % 3)), target).fixed
    assert logs.cluster.tolist() == [int(label) % 3 for label in logs.episode_labels.to_pylist()]
    logs = build_log_source(visits, target, columns={"cluster": "episode"}).fixed
    assert logs.cluster.tolist() == list(range(logs.episode_count))


INVALID_LOGS = [
    (
        lambda log: log.rename(columns=OWN_NAMES),
        None,
        "the columns state, action, reward are missing. The header has Patient ID, visit, "
        "condition, .*optional episode, step, next_state.*env.columns={state:COLUMN,",
    ),
    (lambda log: log, {"step": "day", "state": ["age"]}, r"day \(mapped to step\), age \(mapped"),
    (lambda log: log, {"drug": "action"}, "env.columns has the key 'drug'"),
    (lambda log: log, {"reward": ["reward", "step"]}, "expected one column"),
    (lambda log: log, {"state": ["a", "b"], "next_state": ["c"]}, "two lists of one length"),
    (lambda log: log, ["state"], "env.columns=.* is not allowed"),
    (lambda log: log.assign(step=7 * log.step), None, "has no step 1.*env.columns={step:step}"),
    (lambda log: log.assign(step=log.step / 2), None, "must be an integer.*env.columns"),
    (lambda log: log.assign(step="2024-03-01"), None, "2024-03-01 is a duplicate of row 1"),
    (lambda log: log.assign(step="3/1/2024"), None, "row 1: .* is not an ISO 8601 timestamp"),
    (lambda log: log.assign(step=get_times(log).where(log.index != 4)), None, "row 5: step"),
    (lambda log: log.drop(columns="episode"), None, "the column episode is missing"),
    (
        lambda log: log[["state", "action", "reward"]].assign(patient_id=log.episode),
        None,
        "patient_id has repeated values",
    ),
    (
        lambda log: log.assign(day=log.step).drop(columns=["step", "next_state"])[::-1],
        None,
        "day decreases within episode",
    ),
    (lambda log: log.assign(cluster=log.step), None, "expected one cluster for each episode"),
    (
        lambda log: log.assign(obs=log.state, observation=log.state).drop(columns="state"),
        None,
        "both obs and observation could be the column state",
    ),
    (
        lambda log: (
            log.assign(pscore=0.8)
            .drop(columns="propensity")
            .assign(action=np.where(log.index % 5, "treat", "wait"))
        ),
        None,
        "pscore does not match the frequencies of the two actions",
    ),
    *(
        (
            lambda log, name=name: log[["state", "action", "reward"]].assign(**{name: log.episode}),
            None,
            f"{name} has repeated values",
        )
        for name in ("eps_id", "episode_idx", "trajectory_index", "hadm_id", "pid")
    ),
    (
        lambda log: log[["state", "action", "reward"]].assign(truncated=log.step == 3),
        None,
        "episode is missing",
    ),
    (
        lambda log: log.assign(time=(log.step + 22) % 24).drop(columns=["step", "next_state"]),
        None,
        "may be a duration or a time of day.*step:time",
    ),
    (
        lambda log: log[["state", "action", "reward"]].assign(
            seed=log.episode // 10, episode=log.episode % 10
        ),
        None,
        r"seed changes within episode.*episode:\[seed,episode\]",
    ),
    (lambda log: 3, None, "the log has type int"),
]


@pytest.mark.parametrize(
    ("reshape", "columns", "message"), INVALID_LOGS, ids=[case[2][:40] for case in INVALID_LOGS]
)
def test_invalid_log_is_rejected(visits, target, reshape, columns, message):
    with pytest.raises(InputError, match=message):
        build_log_source(reshape(visits), target, columns=columns)


def test_imputed_next_states_follow_the_transitions_and_keep_every_reward():
    rng = np.random.default_rng(0)
    kernel = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.5, 0.5], [0.2, 0.8]]])
    state, action = rng.integers(2, size=(2, 2, 20_000))
    state[1] = rng.random(20_000) < kernel[state[0], action[0], 1]
    log = pd.DataFrame({"state": state.T.ravel(), "action": action.T.ravel(), "reward": 1.0})
    logs = build_log_source(log.assign(episode=log.index // 2), lambda state: state).fixed
    assert logs.reward.sum() == 40_000
    assert logs.next_state_imputed.all()
    assert logs.select(np.arange(3), 1).next_state_imputed is None
    frequencies = pd.Series(logs.next_state[1::2]).groupby([state[1], action[1]]).mean()
    np.testing.assert_allclose(frequencies, kernel[:, :, 1].ravel(), atol=0.03)


def test_missing_rewards_require_logged_next_states(visits, target):
    log = visits.assign(reward=visits.reward.mask(visits.index == 1)).drop(columns="next_state")
    source = build_log_source(log, target)
    with pytest.raises(InputError, match=r"missing rewards.*set env\.horizon=3"):
        source.objective(None, None)
    assert source.objective(3, None).horizon == 3


def test_imputed_continuous_next_states_follow_the_dynamics():
    rng = np.random.default_rng(0)
    state, action = rng.normal(size=(2000, 2, 8)), rng.integers(2, size=(2000, 2))
    state[:, 1] = 0.5 * state[:, 0] + 0.1 * action[:, :1]
    log = pd.DataFrame(state.reshape(-1, 8)).add_prefix("obs_")
    log = log.assign(episode=log.index // 2, action=action.ravel(), reward=0)
    logs = build_log_source(log, lambda state: state[:, 0] > 0).fixed
    expected = 0.5 * state[:, 1] + 0.1 * action[:, 1:]
    np.testing.assert_allclose(logs.next_state[1::2], expected, atol=1e-9)


def test_mapped_covariates_equal_state_columns(rooms, assert_equal_logs):
    clean = build_log_source(rooms, get_uniform_probabilities)
    renamed = rooms.rename(columns=lambda name: name.replace("state_", ""))
    columns = {"state": ["inside", "outside"]}
    source = build_log_source(renamed, get_uniform_probabilities, columns=columns)
    assert source.instance_hash == clean.instance_hash
    derived = renamed.drop(columns=["next_inside", "next_outside"])
    assert_equal_logs(build_log_source(derived, get_uniform_probabilities, columns=columns), clean)


def test_text_static_and_empty_covariates_equal_their_encoding(rooms, tmp_path):
    wing = np.array(["east", "west", None])[rooms.episode % 3]
    age = np.where(rooms.episode % 4, rooms.episode, np.nan)
    rooms.assign(state_wing=wing, state_age=age).to_csv(tmp_path / "log.csv")
    encoded = {
        "state_east": wing == "east",
        "state_west": wing == "west",
        "state_age": np.where(np.isnan(age), np.nanmedian(age), age),
        "state_no_age": np.isnan(age),
    }
    clean = rooms.assign(**encoded, **{f"next_{name}": encoded[name] for name in encoded})
    arguments = []

    def record_argument(state):
        arguments.append(state)
        return get_uniform_probabilities(state)

    record_argument.ACTIONS = get_uniform_probabilities.ACTIONS
    source = build_log_source(tmp_path / "log.csv", record_argument)
    assert source.instance_hash == build_log_source(clean, get_uniform_probabilities).instance_hash
    assert arguments[-1].state_wing.fillna("").tolist() == [item or "" for item in wing]
    np.testing.assert_array_equal(arguments[-1].state_age, age)


def test_covariate_type_is_inferred_from_its_first_values(rooms, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_source, "_BLOCK_BYTES", 1024)
    path = tmp_path / "log.csv"
    rooms.assign(state_note=np.where(rooms.episode > 50, "late", None)).to_csv(path)
    assert build_log_source(path, get_uniform_probabilities).fixed.state.shape[1] == 3
    rooms.assign(state_grade=np.where(rooms.index == 3, "3+", rooms.index % 3)).to_csv(path)
    with pytest.raises(InputError, match=r"row 5: state_grade \('3\+'\) is not a number"):
        build_log_source(path, get_uniform_probabilities)
    source = build_log_source(path, get_uniform_probabilities, columns={"categorical": ["grade"]})
    assert source.fixed.state.shape[1] == 6


def test_covariates_over_the_limits_are_rejected(monkeypatch):
    log = pd.DataFrame({"action": "off", "reward": 1, "state_id": [f"u{i}" for i in range(1001)]})
    with pytest.raises(InputError, match="state_id has 1,001 categories; expected at most 1,000"):
        build_log_source(log, get_uniform_probabilities)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1e6)
    with pytest.raises(InputError, match="Encoding 1,000 states as 1,000 numbers"):
        build_log_source(log[:1000], get_uniform_probabilities)


def test_categories_that_differ_in_case_must_be_listed(rooms):
    log = rooms.assign(state_wing=np.where(rooms.index == 6, "East", "east"))
    with pytest.raises(InputError, match="row 7: state_wing 'East' looks like 'east'"):
        build_log_source(log, get_uniform_probabilities)
    source = build_log_source(log, get_uniform_probabilities, columns={"categorical": "wing"})
    assert source.fixed.state.shape[1] == 4


@pytest.mark.parametrize("prefix", ["state_", "obs_"])
def test_column_with_the_suffix_next_is_not_a_covariate(rooms, prefix):
    names = {}
    for index, name in enumerate(rooms.filter(regex="^state_")):
        names |= {name: f"{prefix}{index}", f"next_{name}": f"{prefix}{index}_next"}
    expected_hash = build_log_source(rooms, get_uniform_probabilities).instance_hash
    log = rooms.rename(columns=names)
    for columns in (None, {"state": [f"{prefix}0", f"{prefix}1"]}):
        source = build_log_source(log, get_uniform_probabilities, columns=columns)
        assert source.instance_hash == expected_hash


def test_last_next_states_spelled_as_missing_are_unknown(visits, target):
    next_state = visits.groupby("episode").state.shift(-1)
    source = build_log_source(visits.assign(next_state=next_state.fillna("NA")), target)
    expected_source = build_log_source(visits.drop(columns="next_state"), target)
    assert source.instance_hash == expected_source.instance_hash


def test_bins_of_a_data_frame_are_labels():
    log = pd.DataFrame({"state": pd.cut([1, 5], [0, 3, 9]), "action": "off", "reward": 1})
    logs = build_log_source(log, get_uniform_probabilities).fixed
    assert logs.state_labels == ["(0, 3]", "(3, 9]"]

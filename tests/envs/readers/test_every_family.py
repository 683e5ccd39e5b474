"""One model, whose labels need escaping or resemble other types, in every format and family."""

import csv
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import yaml
from quantecon.markov import DiscreteDP, backward_induction

import bellmark

STATES = ["=1+1", "a,b", "007", "café", "NA"]
ACTIONS = ["$x_", "NA", "007", "=1+1", "7"]
COLUMNS = ["state", "action", "next_state", "probability", "reward", "terminal"]
ROWS = [
    ("=1+1", "$x_", "=1+1", 0.5, -1000, False),
    ("=1+1", "$x_", "a,b", 0.5, -2000, False),
    ("=1+1", "NA", "007", 1, -500, False),
    ("a,b", "NA", "007", 0.75, 3000, False),
    ("a,b", "NA", "=1+1", 0.25, -100, False),
    ("007", "007", "café", 1, -40, False),
    ("007", "$x_", "NA", 1, 20, False),
    ("café", "=1+1", "=1+1", 0.5, 5000, True),
    ("café", "=1+1", "NA", 0.5, -4000, False),
    ("NA", "NA", "=1+1", 1, 0, False),
    ("NA", "7", "NA", 1, -1, True),
]
INDEXED_ROWS = [
    (STATES.index(state), ACTIONS.index(action), STATES.index(next_state), *outcome)
    for state, action, next_state, *outcome in ROWS
]
GAMMA, HORIZON = 0.75, 6
#: A short run of each family, with a metric and the metric's degree in the reward scale.
FAMILIES = {
    "episodic": (f"algo=ucb_hoeffding env.horizon={HORIZON} episodes=300", "regret", 1),
    "pac": (f"algo=delayed_q algo.m=20 env.gamma={GAMMA} steps=3000", "reward", 1),
    "traces": (f"algo=gated_q env.gamma={GAMMA}", "fixed_point_error", 1),
    "federated": (f"algo=fedtd env.gamma={GAMMA} agents=2 steps=500", "mse", 2),
    "offline": (f"algo=fqe env.horizon={HORIZON} episodes=200", "estimate", 1),
}
FORMATS = {
    "table": "env=file env.path=m.csv",
    "parquet": "env=file env.path=m.parquet",
    "python": "env=mine.py",
    "gym": "env=gym env.id=Table-v0",
    "npz": "env=file env.path=m.npz",
}


class TableEnv(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(5)

    def __init__(self):
        self.P = [[[] for _ in ACTIONS] for _ in STATES]
        for state, action, next_state, probability, reward, terminated in INDEXED_ROWS:
            self.P[state][action].append((probability, next_state, reward, terminated))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = 0
        return 0, {}

    def step(self, action):
        transitions = self.P[self.state][action]
        _, self.state, reward, terminated = transitions[
            int(self.np_random.random() >= transitions[0][0])
        ]
        return self.state, reward, terminated, False, {}


def build_arrays():
    """Return P and R, with an absorbing sixth state, and -inf for unavailable actions."""
    kernel, reward = np.zeros((6, 5, 6)), np.zeros((6, 5))
    kernel[5, 0, 5] = 1
    for state, action, next_state, probability, transition_reward, terminated in INDEXED_ROWS:
        kernel[state, action, 5 if terminated else next_state] += probability
        reward[state, action] += probability * transition_reward
    reward[~kernel.any(axis=2)] = -np.inf
    kernel[reward == -np.inf, 0] = 1
    return kernel, reward


@pytest.fixture(autouse=True)
def input_files(working_directory, monkeypatch):
    frame = pd.DataFrame(ROWS, columns=COLUMNS)
    frame.to_csv("m.csv", sep=";", decimal=",", encoding="utf-8-sig")
    frame.to_parquet("m.parquet")
    np.savez("m.npz", P=build_arrays()[0], R=build_arrays()[1], terminal=np.arange(6) == 5)
    source = f"from bellmark import from_rows\ndef build(_): return from_rows({ROWS!a})"
    Path("mine.py").write_text(source)
    spec = gymnasium.envs.registration.EnvSpec("Table-v0", TableEnv)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)


def measure_metric(overrides, metric):
    rows = bellmark.run(*overrides.split(), seeds=2, workers=1)
    values = rows.loc[rows["metric"] == metric, "value"].to_numpy()
    assert values.any()
    assert np.isfinite(values).all()
    return values


def read_cells(path):
    with Path(path).open(newline="", encoding="utf-8") as file:
        return {cell for row in csv.reader(file) for cell in row}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_format_gives_the_same_run(family):
    overrides, metric, _ = FAMILIES[family]
    runs = {
        name: measure_metric(f"{overrides} {env_overrides}", metric)
        for name, env_overrides in FORMATS.items()
    }
    # The archive has an extra state, so its samples differ. The next test checks its optimum.
    for name in ("parquet", "python", "gym"):
        np.testing.assert_array_equal(runs[name], runs["table"], name)


@pytest.mark.parametrize("family", ["episodic", "pac", "traces", "federated"])
def test_optimal_values_match_quantecon_in_original_units(run_cli, family):
    kernel, reward = build_arrays()
    expected = DiscreteDP(reward, kernel, GAMMA).solve().v[0]
    if family == "episodic":
        with pytest.warns(UserWarning, match="beta=1"):
            expected = backward_induction(DiscreteDP(reward, kernel, 1), HORIZON)[0][0, 0]
    for env_overrides in FORMATS.values():
        description = yaml.safe_load(
            run_cli(f"bellmark describe {FAMILIES[family][0]} {env_overrides}").out
        )
        assert description["optimal_value"] == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("scale", [2.0**-40, 2.0**40])
def test_metrics_scale_with_the_rewards(family, scale):
    overrides, metric, power = FAMILIES[family]
    frame = pd.read_parquet("m.parquet")
    frame.assign(reward=frame["reward"] * scale).to_csv("scaled.csv")
    scaled = measure_metric(f"{overrides} env=file env.path=scaled.csv", metric)
    unscaled = measure_metric(f"{overrides} {FORMATS['table']}", metric)
    np.testing.assert_allclose(scaled / scale**power, unscaled, rtol=1e-6)


@pytest.mark.parametrize(
    ("shift", "scale"), [(-30, 20), (1e6, 0.01)], ids=["costs", "narrow range"]
)
def test_regret_is_sublinear(shift, scale):
    kernel = [[[0.9, 0.1], [0.2, 0.8]], [[0.7, 0.3], [0.1, 0.9]]]
    np.savez("m.npz", P=kernel, R=shift + scale * np.array([[0, 0.6], [0.2, 1]]))
    overrides = f"algo=ucb_hoeffding env.horizon=2 episodes=20000 checkpoints=2 {FORMATS['npz']}"
    overrides += " env.axes=sas"
    midpoint_regret, final_regret = measure_metric(overrides, "regret").reshape(2, 2).mean(axis=0)
    assert final_regret - midpoint_regret < 0.2 * midpoint_regret
    assert 1 < final_regret / scale < 500


def test_labelled_target_policy_has_its_exact_value():
    target_pairs = [("=1+1", "$x_"), ("a,b", "NA"), ("007", "007"), ("café", "=1+1"), ("NA", "7")]
    pd.DataFrame(target_pairs, columns=COLUMNS[:2]).assign(probability=1).to_csv("target.csv")
    kernel, reward = build_arrays()
    policy = [*(ACTIONS.index(action) for _, action in target_pairs), 0]
    expected = DiscreteDP(reward, kernel, GAMMA).evaluate_policy(policy)[0]
    for name in ("table", "python"):
        overrides = f"algo=fqe env.gamma={GAMMA} env.policy=target.csv episodes=50 {FORMATS[name]}"
        assert measure_metric(overrides, "truth") == pytest.approx(expected)


def test_model_labels_remain_strings_in_outputs(run_cli):
    starts = ",".join(f"'{state}'" for state in STATES)
    env_overrides = f'{FORMATS["table"]} "env.start={starts}" seeds=2 episodes=50 out=a workers=1'
    output = run_cli(f"run -m algo=fqe,model_based {env_overrides}").out
    assert all(state in output for state in STATES)
    run_cli("bellmark compare a")
    for name in ("results", "summary", "runs"):
        assert {"'=1+1", *STATES[1:]} <= read_cells(f"a/{name}.csv")
    assert all(f"={state}" in Path("a/compare.tex").read_text("utf-8") for state in STATES)
    assert set(bellmark.load("a").rows["env.start"]) == set(STATES)
    description = yaml.safe_load(run_cli(f"bellmark describe algo=gated_q {FORMATS['table']}").out)
    pairs = {(state, action) for state, row in description["optimal_q"].items() for action in row}
    assert pairs == {row[:2] for row in ROWS}


def test_log_labels_remain_strings_in_outputs(run_cli):
    labels, rng = [*STATES, "$x_"], np.random.default_rng(0)
    log = pd.DataFrame({"state": labels * 50, "action": labels * 50, "step": 0, "terminated": 1})
    log = log.assign(episode=[*labels, *range(294)], reward=rng.normal(size=300), next_state="")
    log.to_csv("log.csv")
    log.assign(reward=log["reward"].where(log.index >= 12)).to_csv("missing.csv")
    log[:6][["state", "action"]].assign(probability=1).to_csv("target.csv")
    env_overrides = "env=logs env.policy=target.csv figures=false"
    run_cli(f"run algo=qmmr {env_overrides} env.path=log.csv out=a")
    run_cli(f"run algo=prox_fqe {env_overrides} env.path=missing.csv out=b")
    for path in ("a/tables/weights.csv", "b/tables/bridge_cells.csv"):
        assert {"'=1+1", *labels[1:]} <= read_cells(path)

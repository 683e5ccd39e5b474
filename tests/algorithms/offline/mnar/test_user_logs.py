"""Files with empty rewards: the example, and one like MIMIC-III with 48 features and 25 actions."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest
from scipy.special import expit

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.offline import fqe
from bellmark.algorithms.offline.engine.problem import Options
from bellmark.algorithms.offline.family import FAMILY, Settings
from bellmark.algorithms.offline.mnar import naive, prox_fqe
from bellmark.envs import log_file
from bellmark.envs.support.errors import InputError

EPISODES, STEPS, FEATURES, ACTIONS = 15_000, 10, 48, 25
DOSE = np.linspace(0, 0.6, ACTIONS)
POLICY = """
import numpy as np

def policy(state, previous_observed):
    return np.eye(25)[np.where(previous_observed, 20, 8)]
"""


def stays(episodes, target):
    """Feature 0 is a score that treatment lowers, and the reward is its noisy drop."""
    rng = np.random.default_rng(int(target))
    width = 2 if target else FEATURES  # The other features do not affect the value.
    state, observed = rng.normal(size=(episodes, width)), np.ones(episodes, bool)
    for step in range(STEPS):
        action = np.where(observed, 20, 8) if target else rng.integers(ACTIONS, size=episodes)
        next_state = 0.8 * state + 0.5 * rng.normal(size=state.shape)
        next_state[:, 0] -= DOSE[action]
        reward = state[:, 0] - next_state[:, 0] + 0.2 * rng.normal(size=episodes)
        observed = rng.random(episodes) < expit(0.3 + 2 * reward + 0.3 * state[:, 1])
        yield step, state, action, reward, observed, next_state
        state = next_state


@pytest.fixture(scope="module")
def problem(tmp_path_factory):
    directory, parts = tmp_path_factory.mktemp("stays"), []
    for step, state, action, reward, observed, next_state in stays(EPISODES, target=False):
        columns = {
            "episode": np.arange(EPISODES),
            "step": np.full(EPISODES, step),
            "action": action,
        }
        columns["reward"] = pa.array(reward, mask=~observed)
        for name, values in (("state", state), ("next_state", next_state)):
            columns |= {f"{name}_{k}": column for k, column in enumerate(values.T.round(2))}
        parts.append(pa.table(columns))
    pyarrow.csv.write_csv(pa.concat_tables(parts), directory / "stays.csv")
    (directory / "target.py").write_text(POLICY)
    model = log_file.build(log_file.Params(directory / "stays.csv", directory / "target.py"))
    (directory / "stays.csv").unlink()
    return FAMILY.build_problem(model, Options())


def run(problem, estimator, **options):
    task = Task(problem, estimator, estimator.Params(**options), Settings())
    FAMILY.check(task)
    outcome = FAMILY.run(task, range(1), 1)
    return dict(zip(outcome.metric_names, outcome.values[0, -1], strict=True))


def test_the_defaults_recover_the_value_from_a_wide_log(problem):
    logs = problem.source.fixed
    assert (logs.state.shape, logs.action_count) == ((EPISODES * STEPS, FEATURES), ACTIONS)
    truth = sum(reward.mean() for _, _, _, reward, _, _ in stays(200_000, target=True))
    result = run(problem, prox_fqe)
    assert result["missing"] == pytest.approx(0.38, abs=0.03)
    assert result["ci_low"] < truth < result["ci_high"] < result["ci_low"] + 0.4
    assert result["estimate"] == pytest.approx(truth, abs=0.1)
    assert run(problem, naive, regression="linear", resamples=0)["estimate"] > truth + 0.5


def test_other_estimators_reject_it_and_name_prox_fqe(problem):
    with pytest.raises(InputError, match="prox_fqe"):
        run(problem, fqe)


def test_the_example_gets_the_value_of_its_complete_log(run_cli, working_directory):
    examples = Path(__file__).parents[4] / "examples"
    estimates = []
    for algo, log in (("prox_fqe", "visits_missing"), ("fqe", "visits")):
        files = f"env.path={examples}/{log}.csv env.policy={examples}/target.csv"
        run_cli(f"run algo={algo} env=logs {files} out={log}")
        results = pd.read_csv(working_directory / log / "results.csv").set_index("metric")["value"]
        estimates.append(results["estimate"])
    assert estimates[0] == pytest.approx(estimates[1], abs=1e-9)

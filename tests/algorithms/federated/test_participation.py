"""Partial participation, and what a user's hooks can read and record."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.federated import fedsarsa
from bellmark.algorithms.federated.engine.problem import EnvOptions
from bellmark.algorithms.federated.engine.task import RunOptions
from bellmark.algorithms.federated.family import FAMILY
from bellmark.envs import garnet
from bellmark.envs.mdp.builders import from_arrays

RECORDING_ALGORITHM = """
from typing import NamedTuple
import numpy as np
from bellmark.algorithms.federated.fedtd import Params, policy
from bellmark.algorithms.federated.policies import draw_uniform
from bellmark.algorithms.federated.protocol import get_setup
from bellmark.envs.compiling import inline

FAMILY = "federated"
METRICS = ("round", "mismatches", "min_steps", "mean_draw")

class Learner(NamedTuple):
    round: np.ndarray
    participants: np.ndarray
    rng: np.random.Generator
    steps: np.ndarray
    totals: np.ndarray

def start(params, agent_count, dimension):
    setup = get_setup()
    assert setup.features.shape[2] == dimension
    return Learner(setup.round, setup.participants, setup.rng, np.zeros(agent_count), np.zeros(2))

@inline
def act(learner, features, theta, agent, state, streams):
    return draw_uniform(features, state, streams, agent)

@inline
def update(learner, features, theta, agent, transition, alpha):
    theta[agent, 0] = agent + 1
    learner.steps[agent] += 1
    learner.totals[1] += learner.rng.random()

@inline
def combine(learner, theta, coordinate, previous):
    for row in range(len(theta)):
        if theta[row, 0] != learner.participants[row] + 1:
            learner.totals[0] += 1
    return 0.0

@inline
def measure(learner, out):
    out[0] = learner.round[0]
    out[1] = learner.totals[0]
    out[2] = learner.steps.min()
    out[3] = learner.totals[1] / learner.steps.sum()
"""


@pytest.mark.parametrize("control_variates", [False, True])
@pytest.mark.parametrize("action_count", [1, 100])  # With 100 the aggregation is sparse.
def test_each_round_steps_and_averages_only_its_participants(action_count, control_variates):
    rewards, alpha = np.array([1.0, 2, 4, 8, 16]), 0.3
    kernel = np.ones((1, action_count, 1))
    models = [from_arrays(kernel, [[reward] * action_count], axes="sas") for reward in rewards]
    task = Task(
        FAMILY.build_problem(models, EnvOptions(gamma=0)),
        fedsarsa,
        fedsarsa.Params(alpha=alpha, control_variates=control_variates),
        RunOptions(agents=5, local_steps=1, steps=300, participation=0.4),
    )
    run = FAMILY.start_batch(task, range(1), 1)
    federation = run.state[0].federated.federation
    run.advance(1)
    subsets = set()
    for step in range(2, 301):
        participants = federation.agent_order[:2].copy()
        subsets.add(frozenset(participants.tolist()))
        actions = federation.latest_step[participants, 1]
        streams, variates = federation.streams.copy(), federation.control_variates.copy()
        thetas = np.tile(federation.server_theta, (2, 1))
        thetas[[0, 1], actions] += alpha * (rewards[participants] - thetas[[0, 1], actions])
        if control_variates:
            thetas += alpha * variates[participants]
            variates[participants] += (thetas.mean(axis=0) - thetas) / alpha
        run.advance(step)
        assert federation.server_theta == pytest.approx(thetas.mean(axis=0))
        assert federation.control_variates == pytest.approx(variates, abs=1e-9)
        assert set(np.flatnonzero(federation.streams != streams)) == set(participants)
    assert len(subsets) == 10
    assert run.values[0, -1, 2:4].tolist() == [300, 300 * 2 * 2 * action_count]


def test_error_floor_depends_on_the_participants_and_not_on_the_agents():
    problem = FAMILY.build_problem(garnet.build(garnet.Params(states=4)), EnvOptions(gamma=0.5))

    def measure_floor(**settings):
        task = Task(problem, fedsarsa, fedsarsa.Params(), RunOptions(steps=100_000, **settings))
        return FAMILY.run(task, range(5), 100).values[:, 40:, 0].mean()

    expected = measure_floor(agents=4)
    assert measure_floor(agents=40, participation=0.1) == pytest.approx(expected, rel=0.25)


def test_full_participation_has_the_run_id_of_the_default(run_cli):
    command = "run -m algo=fedsarsa env=garnet T=100 seeds=1 figures=false"
    run_cli(f"{command} out=a")
    run_cli(f"{command} participation=1,0.5 out=b")
    run_ids = pd.read_csv("b/runs.csv").set_index("participation")["run"]
    assert run_ids[1] == pd.read_csv("a/runs.csv")["run"].item() != run_ids[0.5]


def test_hooks_read_the_round_and_participants_and_record_metrics(run_cli):
    Path("recording.py").write_text(RECORDING_ALGORITHM)
    run_cli(
        "run algo=recording.py env=chain N=4 K=2 T=4000 participation=0.5 seeds=2 figures=false "
        "out=a"
    )
    rows = pd.read_csv("a/results.csv").pivot(index=["step", "seed"], columns="metric")["value"]
    assert (rows["round"] == rows["rounds"]).all()
    assert (rows["mismatches"] == 0).all()
    final_rows = rows.loc[4000]
    assert final_rows["min_steps"].between(1800, 2000).all()
    assert final_rows["mean_draw"].between(0.48, 0.52).all()
    assert final_rows["mean_draw"].nunique() == 2

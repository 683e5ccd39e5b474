import importlib
from pathlib import Path

import pytest

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.episodic.engine.problem import EnvOptions
from bellmark.algorithms.episodic.engine.task import RunOptions
from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import random_mdp
from bellmark.envs.user_code.loading import load_user_module


def make_task(algorithm, model=None, episodes=1000, regret="exact", options=None, **params):
    """`algorithm` is a built-in's name, or the name or path of a user's file."""
    if str(algorithm).endswith(".py"):
        module = load_user_module(Path(__file__).parent / algorithm)
    else:
        module = importlib.import_module(f"bellmark.algorithms.episodic.{algorithm}")
    model = model or random_mdp.build(random_mdp.Params(horizon=5))
    problem = FAMILY.build_problem(model, EnvOptions(**(options or {})))
    return Task(problem, module, module.Params(**params), RunOptions(episodes, regret))


def run_metrics(task, seed_count=1, checkpoints=2):
    """Run `task`, and return each metric's values [seeds, checkpoints] by name."""
    values = FAMILY.run(task, range(seed_count), checkpoints).values
    return dict(zip(FAMILY.get_metric_names(task), values.transpose(2, 0, 1), strict=True))


@pytest.fixture(scope="session", name="make_task")
def provide_make_task():
    return make_task


@pytest.fixture(scope="session", name="run_metrics")
def provide_run_metrics():
    return run_metrics


@pytest.fixture(scope="session")
def reference_learners():
    return load_user_module(Path(__file__).with_name("reference_learners.py"))

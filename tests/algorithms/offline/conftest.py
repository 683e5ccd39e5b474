import importlib
from dataclasses import replace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.offline.engine.problem import Options
from bellmark.algorithms.offline.family import FAMILY, Settings
from bellmark.envs import garnet
from bellmark.envs.logs import StaticLogSource
from bellmark.envs.mdp.builders import from_transitions

IMPORTANCE = {
    "is": (False, False),
    "pdis": (True, False),
    "wis": (False, True),
    "wpdis": (True, True),
}


class FamilyDriver:
    """Calls the family as the runner does."""

    def build_problem(self, model, **options):
        return FAMILY.build_problem(model, Options(**options))

    def build_file_problem(self, logs, target, features=None, **options):
        source = StaticLogSource(logs, target, "log")
        source.features = features
        return self.build_problem(source, **options)

    def sample_logs(self, model, episodes, seed=0, **options):
        """One simulated log, and its target."""
        problem = self.build_problem(model, **options)
        return problem.source.logs(problem.objective, episodes, seed), problem.source.target

    def build_task(self, problem, name, episodes=None, **params):
        if name in IMPORTANCE:
            params = dict(zip(("per_decision", "normalise"), IMPORTANCE[name], strict=True))
            name = "importance_sampling"
        module = importlib.import_module(f"bellmark.algorithms.offline.{name}")
        task = Task(problem, module, module.Params(**params), Settings(episodes))
        FAMILY.check(task)
        return task

    def run_seeds(self, problem, name, episodes, seeds, **params):
        """Each metric, for each seed."""
        outcome = FAMILY.run(self.build_task(problem, name, episodes, **params), range(seeds), 1)
        return dict(zip(outcome.metric_names, outcome.values[:, 0].T, strict=True))

    def run(self, problem, name, episodes=None, **params):
        """Seed 0's metrics, its notes as one string, and its tables as `NAME_table`."""
        outcome = FAMILY.run(self.build_task(problem, name, episodes, **params), range(1), 1)
        result = dict(zip(outcome.metric_names, outcome.values[0, 0], strict=True))
        result["notes"] = " ".join(note for _, note in outcome.warnings)
        return result | {f"{name}_table": columns for _, name, columns in outcome.tables}

    def build_garnet(self, shift=0.0, terminal_fraction=0.0, outcome=False, **params):
        """With `outcome`, only the terminal transitions have a reward, of 0 or 1."""
        mdp = garnet.build(garnet.Params(**params))
        if not terminal_fraction:
            return replace(mdp, entry_reward=mdp.entry_reward + shift)
        is_terminal = np.random.default_rng(0).random(mdp.successor.size) < terminal_fraction
        reward = is_terminal * (mdp.entry_reward > 0.5) if outcome else mdp.entry_reward + shift
        entries = (mdp.entry_row, mdp.successor, mdp.probability, reward)
        return from_transitions(mdp.shape, *entries, initial=mdp.initial, terminal=is_terminal)


@pytest.fixture(scope="session")
def driver():
    return FamilyDriver()


@pytest.fixture(scope="module", autouse=True)
def _limit_blas_threads():
    with threadpool_limits(1):
        yield

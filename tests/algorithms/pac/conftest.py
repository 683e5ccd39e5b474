import numpy as np
import pytest

from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.family import Task
from bellmark.algorithms.pac.family import FAMILY, EnvOptions, RunOptions
from bellmark.envs.mdp.builders import from_transitions


class Harness:
    """Builds tasks and runs them without the runner."""

    @staticmethod
    def make_task(mdp, gamma, algorithm, params=None, **options):
        return Task(
            problem=FAMILY.build_problem(mdp, EnvOptions(gamma)),
            algorithm=algorithm,
            params=algorithm.Params(**params or {}),
            settings=RunOptions(**options),
        )

    @staticmethod
    def start_batch(task, steps=None, seeds=range(1)) -> BatchRun:
        steps = [task.settings.steps] if steps is None else steps
        return BatchRun(FAMILY, task, seeds, np.array(steps))

    def run_task(self, task, steps=None, seeds=range(1)):
        """Return the first seed's learner, and each metric as [seeds, steps]."""
        batch = self.start_batch(task, steps, seeds)
        batch.advance(batch.budget)
        values = np.moveaxis(batch.values, 2, 0)
        return batch.state[0].learner, dict(zip(FAMILY.get_metric_names(task), values, strict=True))

    @staticmethod
    def build_irregular_mdp(seed, state_count=5, successor_count=2, terminal_probability=0.15):
        """Return a model with rewards of both signs, unavailable actions and termination."""
        rng = np.random.default_rng(seed)
        available = rng.random((state_count, 3)) < 0.7
        available[np.arange(state_count), rng.integers(3, size=state_count)] = True
        rows = np.flatnonzero(available)[:, None]
        shape = rows.size, successor_count
        return from_transitions(
            (1, state_count, 3),
            rows,
            rng.integers(state_count, size=shape),
            rng.dirichlet(np.ones(successor_count), rows.size),
            rng.uniform(-3, 7, shape),
            terminal=rng.random(shape) < terminal_probability,
            initial=rng.dirichlet(np.ones(state_count)),
        )


@pytest.fixture(scope="session")
def harness():
    return Harness()

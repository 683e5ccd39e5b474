import numpy as np
import pytest

from bellmark.algorithms.offline.protocol import Data
from bellmark.envs import mnar_continuous, mnar_tabular
from bellmark.envs.logs import Logs, StaticLogSource
from bellmark.envs.policies import FunctionPolicy, TablePolicy


def _sample_data(source, episodes, seed, horizon=None, gamma=None):
    objective = source.objective(horizon, gamma)
    return Data(
        source.logs(objective, episodes, seed), source.target, *objective, source, seed=seed
    )


@pytest.fixture(scope="session")
def sample_data():
    return _sample_data


@pytest.fixture(scope="session")
def tabular():
    def make(episodes, seed=0, horizon=None, gamma=None, **params):
        source = mnar_tabular.build(mnar_tabular.Params(**params)).source
        return _sample_data(source, episodes, seed, horizon, gamma)

    return make


@pytest.fixture(scope="session")
def continuous():
    def make(episodes, seed=0, horizon=None, gamma=None, **params):
        source = mnar_continuous.build(mnar_continuous.Params(**params))
        return _sample_data(source, episodes, seed, horizon, gamma)

    return make


@pytest.fixture(scope="session")
def make_file_data():
    """A user's log of equally long episodes, and a uniform target unless one is given."""

    def make(
        reward, next_state, *, state=None, action=None, steps=1, target=None, known=None, ended=None
    ):
        rows, discrete = len(reward), next_state.ndim == 1
        state = np.zeros_like(next_state) if state is None else state
        action = np.zeros(rows, int) if action is None else action
        actions = int(action.max()) + 1 if target is None else target.table.shape[-1]
        states = int(max(state.max(), next_state.max())) + 1 if discrete else None
        starts = np.arange(0, rows + 1, steps)
        ended = np.zeros(rows // steps, bool) if ended is None else ended
        logs = Logs(starts, state, action, reward, next_state, ended, states, actions)
        if target is None and discrete:
            target = TablePolicy(np.full((states, actions), 1 / actions))
        elif target is None:
            target = FunctionPolicy(lambda s, *_: np.full((len(s), actions), 1 / actions), actions)
        return Data(
            logs,
            target,
            steps,
            1.0,
            StaticLogSource(logs, target, ""),
            configured_reward_range=known,
        )

    return make

"""A Baird-style chain on which linear FQE diverges though its one feature represents Q exactly.

From arXiv 2607.05375. Its six upper states are always equally probable, so they are merged here.

    P = [[0.05, 0.95], [0.20, 0.80]]    φ = (0.1, 1)    r = φ - γ P φ,  so  Q = φ

The start is the upper state. Logs are independent transitions, mostly from the upper state, while
the target spends most of its time in the lower one.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np

from bellmark.envs.arrays import Array, Floats
from bellmark.envs.logs import LogProperties, Logs, LogSource, Objective
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.mdp.markov_chains import compute_occupancy
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.parameters import Discount, NonNegative, OpenUnitInterval, Range
from bellmark.envs.policies import TablePolicy
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash


@dataclass(frozen=True)
class Params:
    gamma: Discount = 0.95
    """Discount factor γ."""
    lower_mass: OpenUnitInterval = 0.05
    """Fraction of the logged transitions that start in a lower state."""
    copies: Annotated[int, Range(at_least=1, at_most=50)] = 1
    """Copies of the lower state: entered equally often, each logged half as often as the last."""
    noise: NonNegative = 0.0
    """Standard deviation of a logged reward."""
    stratified: bool = False
    """Log each transition in its exact proportion, without sampling."""


def build(params: Params) -> MdpWithLoggingDefaults:
    lower = np.arange(params.copies + 1) > 0
    upper_probability = np.where(lower, 0.20, 0.05)[:, None]
    kernel = np.where(lower, (1 - upper_probability) / params.copies, upper_probability)
    feature = np.where(lower, 1.0, 0.1)
    reward = feature - params.gamma * kernel @ feature
    mdp = from_arrays(kernel[:, None], reward[:, None], features=feature[:, None, None])
    return MdpWithLoggingDefaults.from_mdp(mdp, source=BairdLogSource(mdp, kernel, feature, params))


class BairdLogSource(LogSource):
    properties = LogProperties(trajectories=False)
    default_model = "linear"

    def __init__(self, mdp: Mdp, kernel: Floats, feature: Floats, params: Params) -> None:
        self.mdp, self.kernel, self.feature, self.params = mdp, kernel, feature, params
        copy_weights = 0.5 ** np.arange(params.copies)
        self.logged_distribution = np.append(
            1 - params.lower_mass, params.lower_mass * copy_weights / copy_weights.sum()
        )
        self.target = TablePolicy(np.ones((mdp.state_count, 1)))
        self.features = lambda state, action, step: feature[state, None]
        self.reward_range = None if params.noise else mdp.reward_range
        self.default_episodes = 2000
        self.instance_hash = compute_hash(repr(params))

    def objective(self, horizon: int | None, gamma: float | None) -> Objective:
        if horizon is not None:
            raise InputError(
                f"env.horizon is {horizon}, but env=baird is a discounted problem: remove the key."
            )
        return Objective(None, self.params.gamma)

    def logs(self, objective: Objective, episodes: int, seed: int) -> Logs:
        rng = np.random.default_rng(seed)
        cumulative = np.cumsum(self.logged_distribution[:, None] * self.kernel)[:-1]
        if self.params.stratified:
            draws = (rng.permutation(episodes) + 0.5) / episodes
        else:
            draws = rng.random(episodes)
        state, next_state = np.divmod(np.searchsorted(cumulative, draws), self.mdp.state_count)
        reward = self.mdp.reward[0, state, 0] + rng.normal(0, self.params.noise, episodes)
        return Logs(
            episode_start=np.arange(episodes + 1),
            state=state,
            action=np.zeros_like(state),
            reward=reward,
            next_state=next_state,
            terminated=np.zeros(episodes, bool),
            state_count=self.mdp.state_count,
            action_count=1,
            start_state=np.zeros(1, int),
        )

    def truth(self, objective: Objective) -> float:
        return float(self.feature[0])

    def exact_ratio(self, objective: Objective, logs: Logs, discount: float) -> Floats:
        ratio: Floats = self._compute_occupancy(discount) / self.logged_distribution
        return ratio[logs.state]

    def q_error(self, objective: Objective, q: Callable[[Array, Array], Floats]) -> float:
        states = np.arange(self.mdp.state_count)
        squares = (q(states, np.zeros_like(states)) - self.feature) ** 2
        return float(self._compute_occupancy(objective.gamma) @ squares)

    def describe(self, objective: Objective) -> dict[str, Any]:
        ratio = self._compute_occupancy(objective.gamma) / self.logged_distribution
        return {"occupancy_ratio": ratio.tolist()}

    def _compute_occupancy(self, discount: float) -> Floats:
        return compute_occupancy(self.mdp, np.ones((self.mdp.state_count, 1)), discount)[:, 0]

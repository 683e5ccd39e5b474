"""ULCB-Hoeffding (Zhang, Zheng and Xue 2025): one-step upper and lower bounds, with elimination.

    Q^U ← (1 - η) Q^U + η (r + V^U_{h+1}(s′) + b_n),   V^U = min(C, max_a Q^U)
    Q^L ← (1 - η) Q^L + η (r + V^L_{h+1}(s′) - b_n),   V^L = max(0, max_a Q^L)

An action with Q^U < V^L is eliminated. The policy plays the active action that maximises Q^U - Q^L.
"""

from collections.abc import Callable
from dataclasses import dataclass

from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.learner import transition
from bellmark.algorithms.episodic.policy import Policy
from bellmark.algorithms.episodic.shared.action_elimination import (
    eliminate_actions,
    start,
    update_confidence_bounds,
)
from bellmark.algorithms.episodic.shared.tables import Learner, compute_learning_rate, first_value
from bellmark.algorithms.episodic.ucb_hoeffding import bonus
from bellmark.envs.arrays import Array
from bellmark.envs.compiling import inline

__all__ = ["Params", "bonus", "first_value", "start", "update", "update_with"]


@dataclass(frozen=True)
class Params(ucb_hoeffding.Params):
    """UCB-Hoeffding's parameters and presets."""


def update_with(bonus: Callable[..., float]) -> Callable[..., None]:
    """Return the `update` hook with `bonus(constants, step, visits)` as b_n."""

    @inline
    def update(learner: Learner, policy: Policy, episode: Array) -> None:
        constants = learner.constants[0]
        state_actions, states = learner.state_actions, learner.states
        for step in range(len(episode)):
            state, action, reward, next_state = transition(episode, step)
            pair = state_actions[step, state, action]

            visits = pair.visits = pair.visits + 1
            radius = constants.bonus_multiplier * bonus(constants, step, visits)
            rate = compute_learning_rate(constants, visits)
            update_confidence_bounds(pair, states[step + 1, next_state], reward, radius, rate)
            eliminate_actions(learner, policy, step, state, pair)

    return update


update = update_with(bonus)

"""Three states and two actions, with a next state that depends on the reward.

The reward is 0 or 1. The state is unchanged with probability 0.2, and is otherwise drawn from a
distribution that depends on the reward. The initial state and the behaviour are uniform. The target
takes action 1 with probability 0.8 at step 0 and after a missing reward, and 0.2 otherwise.

    P(observed) = σ(intercept + 2.5 r - 0.3 s + 0.2 a)
"""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.parameters import Probability
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults
from bellmark.envs.simulators.missing_rewards import MaskedMdp, Missingness

_MEAN_REWARD = np.array([[0.2, 0.5], [0.5, 0.4], [0.8, 0.6]])  # [S, A]
_NEXT_STATE_GIVEN_REWARD = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])  # [reward, S']
_SELF_LOOP_PROBABILITY = 0.2
_TARGET = np.array([[0.2, 0.8], [0.8, 0.2]])  # [previous_observed, A]


@dataclass(frozen=True)
class Params(Missingness):
    intercept: float = -1.0
    """Intercept c0 of the logit of observing a reward. A lower value hides more rewards."""
    shadow: Probability = 1.0
    """Strength of the dependence of the next state on the reward; 0 is independence."""


def build(params: Params) -> MdpWithLoggingDefaults:
    independent = _NEXT_STATE_GIVEN_REWARD.mean(axis=0)
    kernel = params.shadow * _NEXT_STATE_GIVEN_REWARD + (1 - params.shadow) * independent
    state, action, reward, next_state = np.indices((3, 2, 2, 3))
    probability = np.where(reward, _MEAN_REWARD[state, action], 1 - _MEAN_REWARD[state, action])
    probability *= (
        np.where(next_state == state, _SELF_LOOP_PROBABILITY, 0.0)
        + (1 - _SELF_LOOP_PROBABILITY) * kernel[reward, next_state]
    )
    # Merged transitions get their mean reward; a Bernoulli draw restores the joint distribution.
    mdp = from_transitions(
        (1, 3, 2),
        2 * state + action,
        next_state,
        probability,
        reward,
        initial=np.full(3, 1 / 3),
        bernoulli=True,
    )
    target = np.repeat(_TARGET[:, None], 3, axis=1)
    source = MaskedMdp(mdp, target, _compute_observation_logit, params, first_observed=False)
    return MdpWithLoggingDefaults.from_mdp(mdp, source=source)


def _compute_observation_logit(state: Ints, action: Ints, reward: Floats) -> Floats:
    logit: Floats = 2.5 * reward - 0.3 * state + 0.2 * action
    return logit

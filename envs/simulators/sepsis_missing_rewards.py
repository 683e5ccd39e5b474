"""Missing rewards on ICU-Sepsis, which stands in for MIMIC-III because that needs credentials.

The reward is the drop in the SOFA score, and 0 on the step that terminates a stay: the final states
have no score, so a difference would reward death. It is observed with probability
σ(intercept + 2 (r - 0.115) / 1.989), where the constants standardise it. The logs follow the
clinicians. The target takes their modal treatment, with both doses one level lower after a
missing reward.
"""

import numpy as np

from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults
from bellmark.envs.simulators.missing_rewards import MaskedMdp, Missingness
from bellmark.envs.simulators.sepsis_data import SepsisData

_DOSE_LEVEL_COUNT = 5  # of each of two doses
_FINAL_STATE_COUNT = 3


def build_log_source(data: SepsisData, missing: float) -> MaskedMdp:
    """Return the simulator that hides the fraction `missing` of the logged rewards."""
    state_count = len(data.sofa) - _FINAL_STATE_COUNT
    action_count = _DOSE_LEVEL_COUNT**2
    modal_action = data.expert[:state_count].argmax(axis=1)
    lowered_doses = np.maximum(np.divmod(modal_action, _DOSE_LEVEL_COUNT), 1) - 1
    target_action = np.stack(
        [lowered_doses[0] * _DOSE_LEVEL_COUNT + lowered_doses[1], modal_action]
    )
    # One more row for the absorbing state, whose only action is 0.
    target = np.eye(action_count)[np.pad(target_action, ((0, 0), (0, 1)))]
    behaviour = np.vstack([data.expert[:state_count], np.eye(1, action_count)])

    in_support = (behaviour + target.sum(axis=0))[:state_count] > 0
    state, action = np.nonzero(in_support)
    kernel = data.transitions[state, action]
    pair, next_state = np.nonzero(kernel)
    is_terminal = next_state >= state_count
    mdp = from_transitions(
        (1, state_count, action_count),
        (state * action_count + action)[pair],
        np.where(is_terminal, 0, next_state),
        kernel[pair, next_state],
        np.where(is_terminal, 0.0, data.sofa[state[pair]] - data.sofa[next_state]),
        initial=data.initial[:state_count],
        terminal=is_terminal,
    )
    model = MdpWithLoggingDefaults.from_mdp(mdp, behaviour=behaviour)
    source = MaskedMdp(
        model,
        target,
        _compute_observation_logit,
        Missingness(missing=missing),
        first_observed=True,
    )
    source.covariates = np.append(data.sofa[:state_count], 0.0)[:, None]
    source.default_horizon = 10
    source.default_episodes = 10_000
    return source


def _compute_observation_logit(_state: Ints, _action: Ints, reward: Floats) -> Floats:
    return 2 * (reward - 0.115) / 1.989

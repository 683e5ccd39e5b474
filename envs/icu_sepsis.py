"""ICU-Sepsis (Choudhary, Gupta and Thomas, 2024): a model of sepsis care estimated from MIMIC-III.

713 patient states and 25 treatments. An episode ends in death (reward 0) or survival (1).
Logs are collected by the clinicians' estimated policy. The numbers come from the `icu-sepsis`
package, under its MIT licence.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np

from bellmark.envs.logs import LogSource
from bellmark.envs.mdp.builders import from_transitions
from bellmark.envs.parameters import Range
from bellmark.envs.simulators.behaviour_policies import MdpWithLoggingDefaults
from bellmark.envs.simulators.sepsis_data import (
    PATIENT_STATE_COUNT,
    SURVIVAL_STATE,
    load_sepsis_data,
)
from bellmark.envs.simulators.sepsis_missing_rewards import build_log_source


@dataclass(frozen=True)
class Params:
    missing: Annotated[float, Range(at_least=0, below=1)] | None = None
    """Fraction of rewards to hide. If set, the reward is the decrease in the SOFA score."""


def build(params: Params) -> MdpWithLoggingDefaults | LogSource:
    data = load_sepsis_data()
    if params.missing is not None:
        return build_log_source(data, params.missing)
    action_count = data.expert.shape[1]
    kernel = data.transitions[:PATIENT_STATE_COUNT].reshape(PATIENT_STATE_COUNT * action_count, -1)
    row, successor = np.nonzero(kernel)
    is_terminal = successor >= PATIENT_STATE_COUNT
    mdp = from_transitions(
        (1, PATIENT_STATE_COUNT, action_count),
        row,
        np.where(is_terminal, 0, successor),
        kernel[row, successor],
        successor == SURVIVAL_STATE,
        initial=data.initial[:PATIENT_STATE_COUNT],
        terminal=is_terminal,
    )
    expert = np.vstack([data.expert[:PATIENT_STATE_COUNT], np.eye(1, action_count)])
    return MdpWithLoggingDefaults.from_mdp(mdp, behaviour=expert, horizon=20, episodes=30_000)

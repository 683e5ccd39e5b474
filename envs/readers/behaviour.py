"""`env.policy=behaviour`: the policy that produced the log, as the target."""

from dataclasses import replace

import numpy as np

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.logs import Logs
from bellmark.envs.policies import Policy

BEHAVIOUR = "behaviour"


class BehaviourPolicy(Policy):
    """The policy with one action, "act as logged". Its action probabilities need not be known."""

    def probabilities(
        self, state: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        return np.ones((len(state), 1))

    def probability_of(
        self, state: Array, action: Array, step: Ints | int, previous_observed: Bools | bool
    ) -> Floats:
        return np.ones(len(state))


def convert_to_on_policy(logs: Logs) -> Logs:
    """Return `logs` as episodes of `BehaviourPolicy`, in which every importance ratio is 1."""
    logs = replace(logs, propensity=np.ones(logs.row_count))
    if not logs.observed.all():  # Missing rewards are identified for each logged action.
        return logs
    return replace(logs, action=np.zeros_like(logs.action), action_count=1, action_labels=["any"])

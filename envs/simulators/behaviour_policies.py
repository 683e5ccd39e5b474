"""The policies of a simulated log. Both are built on a base: uniform, or the model's own.

target    = (1 - explore) greedy + explore base
behaviour = (1 - mismatch) target + mismatch base
"""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.logs import LogSource, Objective
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import as_probabilities, solve_discounted, solve_finite_horizon
from bellmark.envs.support.errors import InputError

#: A greedy action is at least this likely under the base, relative to the most probable one.
MIN_RELATIVE_PROBABILITY = 0.2


@dataclass(frozen=True, eq=False)
class MdpWithLoggingDefaults(Mdp):
    """A model with the behaviour policy that collects its logs, or with its own log source."""

    behaviour: Floats | None = None  # [S, A]
    #: The defaults of env.horizon and episodes for its logs.
    horizon: int = LogSource.default_horizon
    episodes: int = LogSource.default_episodes
    source: LogSource | None = None

    @classmethod
    def from_mdp(cls, mdp: Mdp, **additions: Any) -> MdpWithLoggingDefaults:
        """Return `mdp` with `additions`: `behaviour`, `horizon`, `episodes` or `source`."""
        return cls(**{field.name: getattr(mdp, field.name) for field in fields(Mdp)}, **additions)


def get_base_policy(mdp: Mdp) -> Floats:
    """Return the policy that target and behaviour are mixed with, [layers, S, A]."""
    if isinstance(mdp, MdpWithLoggingDefaults) and mdp.behaviour is not None:
        return mdp.behaviour[None]
    return mdp.build_uniform_policy()


def build_epsilon_greedy_policy(
    mdp: Mdp, objective: Objective, explore: float, *, optimal: bool
) -> Floats:
    """Return the target policy [steps, S, A], which takes the base policy with weight `explore`.

    Its greedy action is optimal for `objective` if `optimal`, and is otherwise fixed at random.
    """
    base = get_base_policy(mdp)
    if not optimal:
        score = np.random.default_rng(int(mdp.instance_hash, 16)).random((1, *mdp.shape[1:]))
    elif objective.horizon is None:
        score = solve_discounted(mdp, objective.gamma).q[None]
    else:
        score = solve_finite_horizon(mdp, objective.horizon, objective.gamma).q
    eligible = base >= MIN_RELATIVE_PROBABILITY * base.max(axis=-1, keepdims=True)
    greedy = as_probabilities(np.where(eligible, score, -np.inf).argmax(axis=-1), mdp.action_count)
    return (1 - explore) * greedy + explore * base


def validate_target_policy(mdp: Mdp, policy: Floats) -> None:
    """Raise `InputError` if `policy` [steps, S, A] omits a state or takes an unavailable action."""
    errors = {
        "gives no probabilities for": policy.sum(axis=-1) == 0,
        "takes an action that is not available in": ((policy > 0) & ~mdp.available).any(axis=-1),
    }
    for error, invalid in errors.items():
        if invalid.any():
            state = mdp.get_state_label(int(invalid.any(axis=0).argmax()))
            raise InputError(
                f"The target policy {error} state {state!r}; expected a distribution over the "
                "available actions. Correct the table in env.policy."
            )

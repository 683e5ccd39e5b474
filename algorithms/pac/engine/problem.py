"""A discounted model with its exact solution, in the units that learners receive.

Rewards that do not already lie in [0, 1] are mapped there from [min(0, r_min), max(0, r_max)].
Values, gaps and ε are in these mapped units.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.reward_scaling import choose_reward_bounds
from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.sampling import Sampler, make_sampler
from bellmark.envs.mdp.solvers import Solution, solve_discounted
from bellmark.envs.mdp.validation import check_reward_magnitude
from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.errors import InputError

#: Above this, round-off in values of size 1/(1-γ) would decide which steps are bad.
MAX_GAMMA = 0.99999


class TrueModel(NamedTuple):
    """The model and its solution, as arrays for the compiled loop. Pair (s, a) is row s A + a."""

    row_start: Ints  # [S A + 1]
    successor: Ints  # [entries]
    probability: Floats  # [entries]
    predecessor_start: Ints  # [S + 1]: the same transitions, grouped by next state
    predecessor_state: Ints  # [entries]
    predecessor_action: Ints  # [entries]
    predecessor_probability: Floats  # [entries]
    initial: Floats  # [S]
    initial_states: Ints  # the support of `initial`
    reward: Floats  # [S, A], mapped
    optimal_q: Floats  # [S, A]
    gap: Floats  # [S, A]: V* - Q*, infinite where the action is unavailable
    gamma: float
    terminal: int  # -1 if there is none
    reward_offset: float  # environment reward = reward_offset + reward_span * mapped reward
    reward_span: float


@dataclass(frozen=True, eq=False)
class Problem:
    """The true model, which `analyse` receives. Tasks and threads share it."""

    mdp: Mdp  # in the environment's units
    gamma: float
    cache: ThreadSafeLruCache = field(default_factory=lambda: ThreadSafeLruCache(32))

    def __post_init__(self) -> None:
        self.mdp.check_stationary("A PAC learner")
        check_reward_magnitude(*self.mdp.reward_range)
        if not 0 <= self.gamma <= MAX_GAMMA:
            raise InputError(
                f"env.gamma={self.gamma} is out of range for a PAC learner. Set it to a value in "
                f"[0, {MAX_GAMMA}]."
            )

    @property
    def instance_hash(self) -> str:
        return self.mdp.instance_hash

    @property
    def available(self) -> Bools:
        """The mask [S, A] of available actions."""
        available: Bools = self.mdp.available[0]
        return available

    @cached_property
    def learnable_mask(self) -> Bools:
        """The mask [S, A] of available actions in nonterminal states."""
        mask = self.available.copy()
        if self.mdp.terminal is not None:
            mask[self.mdp.terminal] = False
        return mask

    @cached_property
    def reward_bounds(self) -> tuple[float, float]:
        """The environment's rewards that map to 0 and to 1."""
        min_reward, max_reward = self.mdp.reward_range
        return choose_reward_bounds(min_reward, max_reward, include_zero=True)

    @property
    def reward_span(self) -> float:
        """One mapped unit, in the environment's units."""
        return self.reward_bounds[1] - self.reward_bounds[0]

    @property
    def mapped_reward_range(self) -> float:
        """Maximum minus minimum mapped reward, or 1 if they are equal. It scales tolerances."""
        min_reward, max_reward = self.mdp.reward_range
        return (max_reward - min_reward) / self.reward_span or 1.0

    @property
    def max_value(self) -> float:
        """1/(1-γ), which no mapped value exceeds."""
        return 1 / (1 - self.gamma)

    @property
    def tolerance(self) -> float:
        """Mapped values that differ by less than this count as equal."""
        return max(1e-9 * self.mapped_reward_range, 1e-13 * self.max_value**2)

    @cached_property
    def optimal(self) -> Solution:
        """Q* and V*, mapped."""
        return solve_discounted(self._mapped_mdp, self.gamma)

    @cached_property
    def max_suboptimality(self) -> float:
        """The maximum of V*(s) - V^π(s) over policies and states."""
        # A policy's loss is its value when the gaps are the rewards.
        gaps = self.model.gap.ravel()[self.mdp.entry_row]
        return float(solve_discounted(replace(self.mdp, entry_reward=gaps), self.gamma).v.max())

    @cached_property
    def sampler(self) -> Sampler:
        """Draws rewards in the environment's units, so that integer rewards sum exactly."""
        return make_sampler(self.mdp)

    @cached_property
    def model(self) -> TrueModel:
        mdp, columns = self.mdp, self.mdp.kernels[0].tocsc()
        states, actions = np.divmod(columns.indices.astype(np.int32), mdp.action_count)
        return TrueModel(
            row_start=mdp.row_start,
            successor=mdp.successor,
            probability=mdp.probability,
            predecessor_start=columns.indptr.astype(np.int64),
            predecessor_state=states,
            predecessor_action=actions,
            predecessor_probability=columns.data,
            initial=mdp.initial,
            initial_states=np.flatnonzero(mdp.initial),
            reward=self._mapped_mdp.reward[0],
            optimal_q=self.optimal.q,
            gap=self.optimal.v[:, None] - self.optimal.q,
            gamma=float(self.gamma),
            terminal=mdp.terminal_index,
            reward_offset=self.reward_bounds[0],
            reward_span=self.reward_span,
        )

    def denormalise_value(self, value: Array | float) -> Floats:
        """Convert a discounted `value` from mapped units to the environment's units."""
        return np.asarray(value * self.reward_span + self.reward_bounds[0] * self.max_value)

    def normalise_value(self, value: Array | float) -> Floats:
        """Convert a discounted `value` from the environment's units to mapped units."""
        return np.asarray((value - self.reward_bounds[0] * self.max_value) / self.reward_span)

    @cached_property
    def _mapped_mdp(self) -> Mdp:
        return self.mdp.rescale_rewards(*self.reward_bounds)

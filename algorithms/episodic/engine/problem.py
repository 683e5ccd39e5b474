"""A finite-horizon problem with rewards mapped onto [0, 1], and its exact solution."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from bellmark.algorithms.common.reward_scaling import choose_reward_bounds
from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.mdp.horizons import choose_default_horizon, compute_covering_horizon
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.sampling import Sampler, make_sampler
from bellmark.envs.mdp.solvers import Solution, solve_finite_horizon
from bellmark.envs.mdp.validation import check_reward_magnitude
from bellmark.envs.parameters import Count
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.memory import check_memory_limit

#: The default horizon of a stationary model, unless some transition takes more steps to reach.
MIN_DEFAULT_HORIZON = 5


@dataclass(frozen=True)
class EnvOptions:
    horizon: Count | None = None
    """Number of steps H per episode; null: enough to reach every transition."""
    rewards: Literal["expected", "sampled"] = "expected"
    """Whether learners receive expected or sampled rewards."""
    stretch: bool = False
    """Map rewards onto the whole of [0, 1], even if they already lie within it."""


@dataclass(frozen=True, eq=False)
class Problem:
    """A learner's reward x is `reward_offset + reward_scale * x` in the environment's units."""

    mdp: Mdp  # in the learner's units
    original_mdp: Mdp  # in the environment's units
    horizon: int
    has_sampled_rewards: bool
    reward_offset: float
    reward_scale: float
    reward_range_fraction: float  # the fraction of [0, 1] that the learner's rewards span
    is_default_horizon: bool

    @property
    def shape(self) -> tuple[int, int, int]:
        """(H, S, A)."""
        return self.horizon, self.mdp.state_count, self.mdp.action_count

    @property
    def reward_bounds(self) -> tuple[float, float]:
        """The environment's rewards that map to 0 and to 1."""
        return self.reward_offset, self.reward_offset + self.reward_scale

    @cached_property
    def instance_hash(self) -> str:
        reward_options = (self.has_sampled_rewards, self.reward_offset, self.reward_scale)
        return compute_hash(repr((self.mdp.instance_hash, self.horizon, *reward_options)))

    @cached_property
    def setup_notes(self) -> list[str]:
        """The horizon and the reward mapping, where the run's config does not show them."""
        notes = []
        covering_horizon = compute_covering_horizon(self.original_mdp)
        if self.is_default_horizon:
            notes.append(
                f"The horizon is {self.horizon} steps, which reach every reachable transition: "
                "set env.horizon for another."
            )
        elif self.horizon < covering_horizon:
            notes.append(
                f"env.horizon={self.horizon} leaves part of the model out of reach: "
                f"env.horizon={covering_horizon} covers every reachable transition."
            )
        if (self.reward_offset, self.reward_scale) != (0, 1):
            low, high = self.reward_bounds
            notes.append(
                f"Rewards in [{low:g}, {high:g}] are mapped onto [0, 1] for "
                "the learner. Regret is in the environment's units."
            )
        return notes

    @cached_property
    def available(self) -> Bools:
        """The mask of available actions, [H, S, A]."""
        return np.broadcast_to(self.mdp.available, self.shape).copy()

    @cached_property
    def next_state_counts(self) -> Ints:
        """The number of possible next states of each pair, [H, S, A]."""
        return np.broadcast_to(np.diff(self.mdp.row_start).reshape(self.mdp.shape), self.shape)

    @cached_property
    def transition_count(self) -> int:
        """The number of possible (h, s, a, s′)."""
        return self.mdp.successor.size * self.horizon // self.mdp.layer_count

    @cached_property
    def has_dense_rows(self) -> bool:
        """Whether every pair can lead to every state. A row lists its states in order."""
        return bool((self.next_state_counts[self.available] == self.mdp.state_count).all())

    @cached_property
    def optimum(self) -> Solution:
        return solve_finite_horizon(self.mdp, self.horizon)

    @cached_property
    def gaps(self) -> Floats:
        """V*_h(s) - Q*_h(s,a), [H, S, A]; infinite where the action is not available."""
        return self.optimum.v[:-1, :, None] - self.optimum.q

    @cached_property
    def sampler(self) -> Sampler:
        return make_sampler(self.mdp)


def make_problem(mdp: Mdp, options: EnvOptions) -> Problem:
    """Return `mdp` over the horizon of `options`, with its rewards mapped onto [0, 1].

    Raises `InputError` if the horizon does not fit the model or the memory limit, or if the
    rewards exceed the magnitude limit.
    """
    horizon = options.horizon or choose_default_horizon(mdp, MIN_DEFAULT_HORIZON)
    mdp.check_horizon(horizon)
    check_memory_limit(
        horizon * mdp.state_count * (40.0 * mdp.action_count + 100),
        f"Exact values over {horizon} steps",
        "lower env.horizon",
    )
    has_sampled_rewards = options.rewards == "sampled"
    # Including the absorbing state's zero would compress rewards far from zero to a narrow range.
    ignored_mask = np.zeros(mdp.shape, bool)
    if mdp.terminal is not None and _is_termination_policy_independent(mdp, horizon):
        ignored_mask[:, mdp.terminal] = True
    min_reward, max_reward = _compute_reward_range(mdp, horizon, has_sampled_rewards, ignored_mask)
    check_reward_magnitude(min_reward, max_reward)
    low, high = choose_reward_bounds(min_reward, max_reward, stretch=options.stretch)
    reward_scale = (high - low) or 1.0
    learner_mdp = mdp
    if ignored_mask.any():
        rewards = np.where(ignored_mask.ravel()[mdp.entry_row], low, mdp.entry_reward)
        learner_mdp = replace(mdp, entry_reward=rewards)
    return Problem(
        mdp=learner_mdp.rescale_rewards(low, high),
        original_mdp=mdp,
        horizon=horizon,
        has_sampled_rewards=has_sampled_rewards,
        reward_offset=low,
        reward_scale=reward_scale,
        reward_range_fraction=(max_reward - min_reward) / reward_scale,
        is_default_horizon=options.horizon is None,
    )


def _is_termination_policy_independent(mdp: Mdp, horizon: int) -> bool:
    """Return whether every policy has the same expected number of steps in the absorbing state.

    If so, that state's reward affects no gap.
    """
    is_absorbing = mdp.entry_row // mdp.action_count % mdp.state_count == mdp.terminal
    solution = solve_finite_horizon(replace(mdp, entry_reward=is_absorbing.astype(float)), horizon)
    gaps = solution.v[:-1, :, None] - solution.q
    return bool(gaps[np.isfinite(gaps)].max() < 1e-14 * horizon)


def _compute_reward_range(
    mdp: Mdp, horizon: int, has_sampled_rewards: bool, ignored_mask: Bools
) -> tuple[float, float]:
    """Return the (min, max) reward of the reachable pairs outside `ignored_mask`."""
    if has_sampled_rewards and mdp.bernoulli:
        return 0.0, 1.0
    reachable_mask = np.zeros(mdp.shape, bool)
    state_mask = mdp.initial > 0
    for step in range(horizon):
        layer = mdp.get_layer_index(step)
        pair_mask = state_mask[:, None] & mdp.available[layer]
        if not (pair_mask & ~reachable_mask[layer]).any():
            break
        reachable_mask[layer] |= pair_mask
        state_mask = pair_mask.ravel() @ mdp.kernels[layer] > 0
    reachable_mask &= ~ignored_mask
    if has_sampled_rewards:
        rewards = mdp.entry_reward[reachable_mask.ravel()[mdp.entry_row]]
    else:
        rewards = mdp.reward[reachable_mask]
    return float(rewards.min()), float(rewards.max())

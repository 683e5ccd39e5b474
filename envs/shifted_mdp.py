"""FedSARSA's published MDP: one random kernel, whose columns action a shifts by a.

    P(s' | s, a) = kernel[s, (s' - a) mod S]

Rewards depend on the state alone, and one-hot features group states and actions by remainder.
"""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.mdp.model import Mdp, check_model_size
from bellmark.envs.parameters import Count, NonNegativeInt
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class Params:
    states: Count = 100
    """Number of states S, which is also the number of actions."""
    classes: Count = 5
    """Features are one-hot in (s mod classes, a mod classes)."""
    reward_noise: Literal["symmetric", "one_sided"] = "symmetric"
    """Perturbation of the agents' rewards; one_sided never increases a reward."""
    seed: NonNegativeInt = 0
    """Seed of the random instance."""

    def __post_init__(self) -> None:
        if self.states < max(2, self.classes):
            raise InputError(
                f"env.states is {self.states}; expected at least 2 and at least "
                f"env.classes={self.classes}. Raise env.states or lower env.classes."
            )


@dataclass(frozen=True, eq=False, kw_only=True)
class ShiftedMdp(Mdp):
    """The model in full, with the small tables that the other agents' models are made from."""

    kernel: Floats = field(repr=False)
    state_reward: Floats = field(repr=False)
    one_sided: bool

    def sample_perturbation(
        self, rng: np.random.Generator, eps_p: float, eps_r: float
    ) -> tuple[Floats, Floats]:
        """Return another agent's kernel [S, S] and rewards [S], perturbed as in the paper."""
        uniform_factor = 1 + eps_p * rng.uniform(-1, 1, self.kernel.shape)
        sign_factor = 1 + eps_p * rng.choice([-1, 1], self.kernel.shape)
        kernel = np.maximum(self.kernel * uniform_factor * sign_factor, 0)
        kernel = np.where(kernel.any(axis=1, keepdims=True), kernel, self.kernel)
        factor = 1 + eps_r * rng.choice([-1, 1], self.state_count)
        reward = self.state_reward * (np.clip(factor, -1, 1) if self.one_sided else factor)
        return kernel / kernel.sum(axis=1, keepdims=True), reward


def build(params: Params) -> ShiftedMdp:
    size = params.states
    check_model_size(float(size) ** 3, float(size) ** 2, "lower env.states")
    rng = np.random.default_rng(params.seed)
    reward = _amplify_above_threshold(rng.random(size), 0.95)
    reward = 10 * (reward - reward.min()) / np.ptp(reward)
    kernel = _amplify_above_threshold(rng.random((size, size)), 0.7)
    kernel /= kernel.sum(axis=1, keepdims=True)
    index = np.arange(size, dtype=np.int32)
    return ShiftedMdp(
        layer_count=1,
        state_count=size,
        action_count=size,
        row_start=np.arange(size * size + 1) * size,
        successor=np.tile(index, size * size),
        probability=kernel[:, (index - index[:, None]) % size].ravel(),
        entry_reward=np.repeat(reward, size * size),
        initial=(index == 0).astype(float),
        features=params.classes * (index[:, None] % params.classes) + index % params.classes,
        kernel=kernel,
        state_reward=reward,
        one_sided=params.reward_noise == "one_sided",
    )


def _amplify_above_threshold(draws: Floats, threshold: float) -> Floats:
    return np.where(draws > threshold, 10 * draws, draws / 10)

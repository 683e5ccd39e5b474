"""Tabular randomised least-squares value iteration (Osband, Van Roy and Wen 2016; Russo 2019).

Before each episode, for h = H, ..., 1, with a new standard normal z for each (h, s, a):

    Q = (Σ r + Σ V_{h+1}(s′)) / (n + 1) + σ z / √(n + 1),   V_h(s) = max_a Q

The sums are over the pair's n visits.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.episodic.empirical_model import (
    EmpiricalModel,
    get_statistics,
    init_empirical_model,
    sum_next_values,
)
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.planner import make_planner
from bellmark.algorithms.episodic.shared.randomised_planning import NoiseParams, make_hooks
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached

__all__ = ["MODEL_BASED", "Params", "first_policy", "start", "update"]

MODEL_BASED = True


@dataclass(frozen=True)
class Params(NoiseParams):
    def estimate_extra_cost(self, shape: tuple[int, int, int]) -> tuple[float, float]:
        """Return the seconds per episode and the bytes that planning adds on `shape` (H, S, A)."""
        return 1.5e-8 * math.prod(shape), 0.0


class Learner(NamedTuple):
    model: EmpiricalModel
    rng: np.random.Generator
    noise_scale: float


def start(params: Params, setup: Setup) -> Learner:
    """Return an empty model."""
    return Learner(init_empirical_model(setup, params.pool), setup.rng, float(params.bonus_scale))


@inline
def _compute_q(learner: Learner, step: int, state: int, action: int) -> float:
    pair = get_statistics(learner.model, step, state, action)
    total = pair.visits * pair.mean_reward + sum_next_values(learner.model, step, pair)
    noise = learner.noise_scale * learner.rng.standard_normal()
    weight = 1 / (pair.visits + 1)
    return float(total * weight + noise * math.sqrt(weight))


_plan = make_planner(_compute_q)


@jit_cached
def _replan(learner: Learner) -> None:
    _plan(disable_refcounting(learner))


first_policy, update = make_hooks(_replan)

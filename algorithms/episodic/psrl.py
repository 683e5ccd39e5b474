"""Posterior sampling for reinforcement learning (Osband, Russo and Van Roy 2013).

Before each episode, draw a model from the posterior and play its optimal policy. For a pair with
n visits, of which n(s′) led to s′:

    P ~ Dirichlet(n(s′) + 1 / S),   r ~ Normal(Σ r / (n + 1), σ² / (n + 1))

A Dirichlet vector is a normalised vector of gamma variates, and gamma variates add. So the counts
contribute Gamma(n(s′)), and the prior contributes a mass Gamma(1) times Dirichlet(1 / S, ...).
Stick-breaking (Sethuraman 1994) draws the latter in a time that does not depend on S.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bellmark.algorithms.common.records import Index, Record, allocate_records
from bellmark.algorithms.episodic.empirical_model import (
    EmpiricalModel,
    get_layer,
    get_observed_edges,
    init_empirical_model,
)
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.planner import make_planner
from bellmark.algorithms.episodic.shared.randomised_planning import NoiseParams, make_hooks
from bellmark.envs.arrays import Array, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached

__all__ = ["MODEL_BASED", "Params", "first_policy", "start", "update"]

MODEL_BASED = True

#: The last stick takes the whole remainder, once that is below this fraction of the row's mass.
STICK_TOLERANCE = 1e-6
MAX_STICKS = 32


@dataclass(frozen=True)
class Params(NoiseParams):
    def estimate_extra_cost(self, shape: tuple[int, int, int]) -> tuple[float, float]:
        """Return the seconds per episode and the bytes that sampling adds on `shape` (H, S, A)."""
        pair_count, state_count = math.prod(shape), shape[1]
        return 1e-7 * pair_count, pair_count * (32.0 + 16 * min(state_count, MAX_STICKS))


class Learner(NamedTuple):
    model: EmpiricalModel
    rng: np.random.Generator
    noise_scale: float
    #: The sampled model, [H, S, A] or pooled [1, S, A]. A row's outcomes are `begin:end`.
    rows: Array
    outcomes: Array
    outcome_indices: Ints  # [S]: each next state's latest index in `outcomes`


def start(params: Params, setup: Setup) -> Learner:
    """Return an empty model, with room for a sample from its posterior."""
    model = init_empirical_model(setup, params.pool)
    successor_counts = setup.successors[:1] if model.pooled else setup.successors
    capacity = int(np.minimum(successor_counts + MAX_STICKS, setup.states).sum())
    zero = np.uint64(0)
    return Learner(
        model=model,
        rng=setup.rng,
        noise_scale=float(params.bonus_scale),
        rows=allocate_records(
            successor_counts.shape, reward=0.0, inverse_mass=0.0, begin=zero, end=zero
        ),
        outcomes=allocate_records(capacity, mass=0.0, next_state=np.uint32(0)),
        outcome_indices=np.zeros(setup.states, np.uint64),
    )


@inline
def _add_mass(learner: Learner, row: Record, next_state: Index, mass: float) -> None:
    """Add `mass` to the outcome `next_state` of `row`, which is the last row so far."""
    index = learner.outcome_indices[next_state]
    if row.begin <= index < row.end:
        previous: Record = learner.outcomes[index]
        if previous.next_state == next_state:
            previous.mass += mass
            return
    learner.outcome_indices[next_state] = row.end
    outcome = learner.outcomes[row.end]
    outcome.next_state, outcome.mass = next_state, mass
    row.end += np.uint64(1)


@inline
def _sample_row(learner: Learner, pair: Record, row: Record) -> None:
    rng, weight = learner.rng, 1 / (pair.visits + 1)
    noise = learner.noise_scale * rng.standard_normal()
    row.reward = pair.visits * pair.mean_reward * weight + noise * math.sqrt(weight)
    total_mass = remainder = rng.standard_exponential()
    for edge in get_observed_edges(learner.model, pair):
        mass = rng.standard_gamma(edge.count)
        _add_mass(learner, row, np.int64(edge.next_state), mass)
        total_mass += mass
    row.inverse_mass = 1 / total_mass
    for stick in range(MAX_STICKS):
        next_state = np.int64(rng.random() * len(learner.outcome_indices))
        is_last = remainder < STICK_TOLERANCE * total_mass or stick == MAX_STICKS - 1
        mass = remainder if is_last else remainder * rng.random()
        _add_mass(learner, row, next_state, mass)
        remainder -= mass
        if is_last:
            break


@inline
def _compute_q(learner: Learner, step: int, state: int, action: int) -> float:
    row = learner.rows[get_layer(learner.model, step), state, action]
    total = 0.0
    for index in range(row.begin, row.end):
        outcome = learner.outcomes[index]
        total += outcome.mass * learner.model.states[step + 1, outcome.next_state].value
    return float(row.reward + total * row.inverse_mass)


_plan = make_planner(_compute_q)


@jit_cached
def _replan(learner: Learner) -> None:
    learner = disable_refcounting(learner)
    outcome_count = np.uint64(0)
    for index in np.ndindex(learner.rows.shape):
        pair: Record = learner.model.state_actions[index]
        row: Record = learner.rows[index]
        if pair.q != -np.inf:
            row.begin = row.end = outcome_count
            _sample_row(learner, pair, row)
            outcome_count = row.end
    _plan(learner)


first_policy, update = make_hooks(_replan)

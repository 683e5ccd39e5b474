"""An instance's exact quantities, and the published bounds evaluated on them.

The bounds assume rewards in [0, 1], so they are computed in the learner's units. Regret bounds are
then scaled to the environment's units. Every unknown constant is set to 1.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.episodic.engine.problem import Problem
from bellmark.envs.arrays import Bools, Floats
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import solve_finite_horizon

#: Gaps below this are round-off.
ZERO_GAP = 1e-9
_OMISSION_REASON = (
    "a worst case that does not apply here: it exceeds an upper bound for this instance"
)


class GapStructure(NamedTuple):
    """Arrays are [H, S, A], in the learner's units, and exclude the absorbing state."""

    gaps: Floats  # infinite where the action is not available
    optimal_mask: Bools  # Z_opt
    tied_mask: Bools  # Z_mul: the optimal actions of states that have several
    variances: Floats  # Var_{s′ ~ P_h(s,a)} V*_{h+1}(s′)
    min_gap: float | None  # None if every action is optimal


def compute_gap_structure(problem: Problem) -> GapStructure:
    """Return the gaps, optimal actions and value variances of `problem`."""
    nonterminal = slice(problem.mdp.terminal)
    gaps, values = problem.gaps[:, nonterminal], problem.optimum.v
    optimal_mask = gaps < ZERO_GAP * np.maximum(1, np.abs(values[:-1, nonterminal, None]) / 1e3)
    min_gap = float(gaps[~optimal_mask].min(initial=math.inf))
    return GapStructure(
        gaps=gaps,
        optimal_mask=optimal_mask,
        tied_mask=optimal_mask & (optimal_mask.sum(axis=2, keepdims=True) > 1),
        variances=_compute_value_variances(problem.mdp, values)[:, nonterminal],
        min_gap=min_gap if min_gap < math.inf else None,
    )


def compute_instance_quantities(problem: Problem, structure: GapStructure) -> dict[str, Any]:
    """Return the sizes, V*_1, Δ_min, ℚ*, |Z_opt| and |Z_mul|, in the environment's units."""
    horizon, state_count, action_count = structure.gaps.shape
    values = solve_finite_horizon(problem.original_mdp, horizon).v
    return {
        "horizon": horizon,
        "states": state_count,
        "actions": action_count,
        "optimal_value": float(problem.original_mdp.initial @ values[0]),
        "min_gap": None if structure.min_gap is None else problem.reward_scale * structure.min_gap,
        "max_variance": float(_compute_value_variances(problem.original_mdp, values).max()),
        "z_opt": int(structure.optimal_mask.sum()),
        "z_mul": int(structure.tied_mask.sum()),
        "rewards_mapped_from": list(problem.reward_bounds),
    }


def compute_bounds(
    problem: Problem, structure: GapStructure, episode_count: int, beta: float, delta: float
) -> dict[str, Any]:
    """Return the regret and switching bounds after `episode_count` episodes.

    `beta` is the settling accuracy and `delta` the failure probability. Bounds that divide by
    Δ_min are omitted if it is undefined.
    """
    horizon, state_count, action_count = structure.gaps.shape
    step_count = horizon * episode_count
    switching_bounds = {
        "worst_case": horizon**2 * state_count * action_count * math.log(step_count)
    }
    upper_bounds, lower_bounds = {}, {}
    if (min_gap := structure.min_gap) is not None:
        switching_bounds["gap_dependent"] = _compute_switching_bound(
            structure, min_gap, step_count, beta, delta
        )
        upper_bounds = _compute_regret_bounds(structure, min_gap, episode_count, beta)
        upper_bounds["ucbvi"] = _compute_ucbvi_bound(
            structure, problem.mdp.layer_count, episode_count
        )
        regret_per_triple = math.log(episode_count) / min_gap
        lower_bounds = {
            "hsa_log_k_over_min_gap": structure.gaps.size * regret_per_triple,
            "z_mul_log_k_over_min_gap": int(structure.tied_mask.sum()) * regret_per_triple,
        }
    # A worst case over instances does not apply to an instance with a smaller upper bound.
    min_upper_bound = min(upper_bounds.values(), default=math.inf)
    omitted_names = [name for name, bound in lower_bounds.items() if bound > min_upper_bound]
    scale = problem.reward_scale
    bounds = {
        "beta": beta,
        "delta": delta,
        "regret": {name: scale * bound for name, bound in upper_bounds.items()},
        "regret_lower": {
            name: scale * bound for name, bound in lower_bounds.items() if name not in omitted_names
        },
    }
    if omitted_names:
        bounds["regret_lower_omitted"] = dict.fromkeys(omitted_names, _OMISSION_REASON)
    return bounds | {"ucb_advantage_local_switches": switching_bounds}


def _compute_regret_bounds(
    structure: GapStructure, min_gap: float, episode_count: int, beta: float
) -> dict[str, float]:
    horizon, state_count, action_count = structure.gaps.shape
    pair_count = state_count * action_count
    step_count = horizon * episode_count
    log_factor = math.log(pair_count * step_count)
    log_steps = math.log(step_count)
    inverse_gaps = 1 / np.where(structure.optimal_mask, np.inf, structure.gaps)
    inverse_gap_sum = float(inverse_gaps.sum())
    max_variance = float(structure.variances.max())
    optimal_term = int(structure.optimal_mask.sum()) / min_gap
    tied_term = int(structure.tied_mask.sum()) / min_gap

    variance_factor = max_variance + beta * beta * horizon
    leading = variance_factor * horizon**3 * pair_count * log_factor / min_gap
    settling = horizon**8 * state_count * pair_count * log_factor * log_steps / beta / beta
    hoeffding = horizon**5 * log_factor * (inverse_gap_sum + optimal_term) + pair_count * horizon**3
    amb = horizon**5 * math.log(episode_count) * (inverse_gap_sum + tied_term + pair_count)
    weighted_gap_sum = float((structure.variances.max(axis=0) * inverse_gaps).sum())
    euler_leading = horizon * (weighted_gap_sum + optimal_term * max_variance)
    # The leading term is zero on a deterministic model, where exploration still incurs regret.
    burn_in_log = math.log(pair_count * horizon / min_gap)
    euler_burn_in = horizon**4 * pair_count * max(state_count, horizon) * burn_in_log
    return {
        "q_early_settled": leading + horizon**7 * pair_count * log_factor**2 / beta,
        "ucb_advantage": leading + settling,
        "ucb_hoeffding": hoeffding,
        "ulcb_hoeffding": hoeffding,
        "amb": amb,
        "strong_euler": log_steps * (euler_leading + euler_burn_in),
    }


def _compute_ucbvi_bound(structure: GapStructure, layer_count: int, episode_count: int) -> float:
    """The theorem is for a stationary model, so each layer has its own copy of the states."""
    horizon, state_count, action_count = structure.gaps.shape
    step_count = horizon * episode_count
    log_factor = math.log(state_count * action_count * step_count)
    total_state_count = state_count * layer_count
    leading = log_factor * math.sqrt(horizon * total_state_count * action_count * step_count)
    burn_in = (horizon * total_state_count * log_factor) ** 2 * action_count
    return float(leading + burn_in + horizon * math.sqrt(step_count * log_factor))


def _compute_switching_bound(
    structure: GapStructure, min_gap: float, step_count: int, beta: float, delta: float
) -> float:
    horizon, state_count, action_count = structure.gaps.shape
    optimal_count = int(structure.optimal_mask.sum())
    suboptimal_count = int(np.isfinite(structure.gaps).sum()) - optimal_count
    log_factor = math.log(state_count * action_count * step_count / delta)
    size_factor = horizon**4 * state_count * math.sqrt(action_count / suboptimal_count)
    suboptimal_visits = size_factor * log_factor / beta / min_gap
    optimal_term = optimal_count * math.log(step_count / (horizon * optimal_count) + 1)
    return float(horizon * (optimal_term + suboptimal_count * math.log1p(suboptimal_visits)))


def _compute_value_variances(mdp: Mdp, values: Floats) -> Floats:
    variances = np.empty((len(values) - 1, mdp.state_count, mdp.action_count))
    for step, next_values in enumerate(values[1:]):
        kernel = mdp.kernels[mdp.get_layer_index(step)]
        # Centred row by row, so that a deterministic row gives exactly zero.
        row = np.repeat(np.arange(kernel.shape[0]), np.diff(kernel.indptr))
        deviations = next_values[kernel.indices] - (kernel @ next_values)[row]
        squares = kernel.data * deviations**2
        variances[step] = np.bincount(row, squares, kernel.shape[0]).reshape(mdp.shape[1:])
    return variances

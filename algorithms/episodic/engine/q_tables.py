"""Reading an episodic learner's final Q and visit counts, for `save_tables`."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from bellmark.algorithms.common.q_tables import QTable, find_field, mark_actions
from bellmark.algorithms.episodic.empirical_model import EmpiricalModel
from bellmark.algorithms.episodic.engine.problem import Problem
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.mdp.solvers import solve_finite_horizon


def iter_q_tables(problem: Problem, seeds: Iterable[tuple[Any, Ints]]) -> Iterator[QTable]:
    """Yield the table of each (learner, actions [H, S]) in `seeds`."""
    offsets = _compute_value_offsets(problem)
    for learner, actions in seeds:
        q = _find_pair_values(learner, "q", problem.shape)
        yield QTable(
            q=np.full(problem.shape, np.nan) if q is None else problem.reward_scale * q + offsets,
            greedy=mark_actions(actions, problem.mdp.action_count),
            visits=_find_pair_values(learner, "visits", problem.shape),
        )


def _find_pair_values(learner: Any, name: str, shape: tuple[int, int, int]) -> Array | None:
    """Return the learner's array `name` [H, S, A], or that field of its records, or None."""
    if (array := find_field(learner, name, shape)) is not None:
        return array
    model = getattr(learner, "model", None)
    owner = model if isinstance(model, EmpiricalModel) else learner
    records = getattr(owner, "state_actions", None)
    if not (isinstance(records, np.ndarray) and records.shape == shape):
        return None
    if name not in (records.dtype.names or ()):
        return None
    if name == "visits" and isinstance(owner, EmpiricalModel) and owner.pooled:
        return np.broadcast_to(records[name][0], shape)
    return np.asarray(records[name])


def _compute_value_offsets(problem: Problem) -> Floats | float:
    """Return the reward offset times the expected number of remaining steps that received it.

    That is H - h, unless the absorbing state's reward was left out of the mapping. The number is
    then the same under every policy, so in both cases the optimal values determine it.
    """
    if not problem.reward_offset:
        return 0.0
    original_q = solve_finite_horizon(problem.original_mdp, problem.horizon).q
    offsets = np.zeros(problem.shape)
    scaled_q = problem.reward_scale * problem.optimum.q
    np.subtract(original_q, scaled_q, out=offsets, where=problem.available)
    return offsets

"""Estimates of one seed's CPU time and memory."""

from bellmark.algorithms.common.family import CostEstimate
from bellmark.algorithms.traces.problem import Problem
from bellmark.algorithms.traces.table import BYTES_PER_PAIR

_MAX_CACHE_RESIDENT_PAIRS = 2000
_TYPICAL_CHECKPOINT_COUNT = 100


def estimate_seed_cost(
    problem: Problem,
    step_count: int,
    *,
    learner_bytes: int,
    is_presampled: bool,
    evaluates_policy: bool,
) -> CostEstimate:
    """`is_presampled` is whether the initial noise and the actions are drawn before the run.

    `evaluates_policy` is whether each checkpoint solves for the value of the greedy policy.
    """
    pair_count = problem.states * problem.actions
    step_seconds = 1.2e-8 + 2e-9 * problem.actions
    if pair_count > _MAX_CACHE_RESIDENT_PAIRS:
        step_seconds += 3e-8
    memory = 700 + BYTES_PER_PAIR * pair_count + learner_bytes
    if is_presampled:
        memory += 4 * step_count + 8 * pair_count
    seconds = 1e-8 * pair_count + step_seconds * step_count
    if evaluates_policy:
        seconds += _TYPICAL_CHECKPOINT_COUNT * (5e-4 + 3e-7 * problem.mdp.successor.size)
    return CostEstimate(seconds=seconds, memory=memory)

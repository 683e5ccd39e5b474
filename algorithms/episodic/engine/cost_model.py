"""Estimates of one seed's time and memory, from measured costs per operation."""

from bellmark.algorithms.common.family import CostEstimate
from bellmark.algorithms.episodic.engine.hooks import HOOKS
from bellmark.algorithms.episodic.engine.task import EpisodicTask

#: Up to about this many states, the values of a block of policies fit in the CPU cache.
MAX_CACHED_STATES = 200

# Learning time per step, per step and action, and per episode and stored transition.
_STEP_SECONDS = 1.5e-8
_ACTION_SECONDS = 1e-9
_EDGE_SECONDS = 1.5e-9
# Exact regret's time per episode and transition of the policy.
_CACHED_BACKUP_SECONDS = 1e-11
_UNCACHED_BACKUP_SECONDS = 2e-10
# Memory per (h, s) or (h, s, a), and per stored transition.
_RECORD_BYTES = 100.0
_EDGE_BYTES = 32.0


def estimate_seed_cost(task: EpisodicTask) -> CostEstimate:
    """Return the time of learning and of regret evaluation, and the memory of the tables."""
    horizon, state_count, action_count = task.problem.shape
    is_model_based = HOOKS.get_value(task.algorithm, "MODEL_BASED")
    edge_count = task.problem.transition_count if is_model_based else 0
    step_seconds = _STEP_SECONDS + _ACTION_SECONDS * action_count
    episode_seconds = horizon * step_seconds + _EDGE_SECONDS * edge_count
    record_count = horizon * state_count * (action_count + 1)
    extra_bytes = 0.0
    if hasattr(task.params, "estimate_extra_cost"):
        extra_seconds, extra_bytes = task.params.estimate_extra_cost(task.problem.shape)
        episode_seconds += extra_seconds
    return CostEstimate(
        seconds=task.settings.episodes * episode_seconds + estimate_regret_seconds(task),
        memory=_RECORD_BYTES * record_count + _EDGE_BYTES * edge_count + extra_bytes,
    )


def estimate_regret_seconds(task: EpisodicTask) -> float:
    """Return one seed's time in exact regret evaluation, which is 0 under `regret=gaps`."""
    if task.settings.regret != "exact":
        return 0.0
    _, state_count, action_count = task.problem.shape
    is_cached = state_count <= MAX_CACHED_STATES
    backup_seconds = _CACHED_BACKUP_SECONDS if is_cached else _UNCACHED_BACKUP_SECONDS
    return task.settings.episodes * backup_seconds * task.problem.transition_count / action_count

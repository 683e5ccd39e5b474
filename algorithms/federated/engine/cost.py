"""The time and memory that one seed of a federated task needs."""

from bellmark.algorithms.common.family import CostEstimate
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    count_participants,
    get_step_count,
    uses_sparse_aggregation,
)

_BYTES_PER_MODEL = 5e3
_BYTES_PER_TRANSITION = 70.0
_SAMPLER_BYTES_PER_TRANSITION = 24
_BYTES_PER_AGENT = 80.0  # excluding θ
#: Time to build the models and to solve for the fixed points.
_SETUP_SECONDS_PER_TRANSITION = 5e-7
_SECONDS_PER_SEED = 5e-5
#: A step pays for a cache miss in proportion to the data that does not fit in the cache.
_CACHE_BYTES = 2e6
_CACHE_MISS_NANOSECONDS = 150


def estimate_cost(task: FederatedTask) -> CostEstimate:
    """Return the cost of one seed, without building the agents' models."""
    params, agent_count = task.params, task.settings.agents
    dimension = task.problem.get_features(task.algorithm).dimension
    model_count = task.problem.count_distinct_agents(agent_count)
    transition_count = task.problem.count_transitions(agent_count)

    participant_count = count_participants(task.settings)
    theta_copy_count = 1.0
    if participant_count < agent_count:
        theta_copy_count += participant_count / agent_count
    if params.control_variates:
        theta_copy_count += 1
    if params.finetune_steps:
        theta_copy_count += 2
    memory = theta_copy_count * agent_count * (8.0 * dimension + _BYTES_PER_AGENT)
    working_set = _SAMPLER_BYTES_PER_TRANSITION * transition_count + memory
    if params.finetune_steps:  # Each agent has a target, and an error at each checkpoint.
        memory += agent_count * (9.0 * dimension + 1000)

    miss_rate = max(0, 1 - _CACHE_BYTES / working_set)
    step_nanoseconds = _estimate_step_nanoseconds(task) + miss_rate * _CACHE_MISS_NANOSECONDS
    step_count = participant_count * get_step_count(task) + 2 * agent_count * params.finetune_steps
    return CostEstimate(
        seconds=_SECONDS_PER_SEED + 1e-9 * step_nanoseconds * step_count,
        memory=memory,
        shared_memory=_BYTES_PER_MODEL * model_count + _BYTES_PER_TRANSITION * transition_count,
        setup_seconds=_SETUP_SECONDS_PER_TRANSITION * transition_count,
    )


def _estimate_step_nanoseconds(task: FederatedTask) -> float:
    """Return the time of one agent's step, including aggregation, without cache misses."""
    features = task.problem.get_features(task.algorithm)
    dot_length = features.dimension if features.table.ndim == 3 else 0
    nanoseconds: float = 16 + (2 + dot_length) * features.distinct_table.shape[1] + 3 * dot_length
    if uses_sparse_aggregation(task):
        nanoseconds += task.settings.agents
    else:
        nanoseconds += features.dimension / task.settings.local_steps
    if task.params.control_variates:
        nanoseconds += 0.3 * features.dimension
    return nanoseconds

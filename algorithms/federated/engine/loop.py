"""The compiled loop: every agent's local steps, and the squared errors at each checkpoint."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np

from bellmark.algorithms.common.loop_cache import cache_per_algorithm
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.server import (
    apply_control_variates,
    begin_aggregation,
    compute_averaged_coordinate,
    finish_aggregation,
    get_coordinate,
    get_participant,
    sample_participants,
    set_coordinate,
)
from bellmark.algorithms.federated.engine.state import (
    ACTION,
    NEXT_STATE,
    STATE,
    Dynamics,
    FederationState,
    StepConfig,
    Targets,
)
from bellmark.algorithms.federated.linear import Features, get_one_hot_index
from bellmark.algorithms.federated.protocol import Transition
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.compiling import disable_refcounting, inline, jit_cached
from bellmark.envs.mdp.sampling import prefetch_transition, sample_entry, sample_transition
from bellmark.envs.streams import Streams

ALL_ACTIONS_VALID = -1
#: Fewer alias slots fit in the second-level cache, where a prefetch costs more than it saves.
_MIN_PREFETCHED_SLOTS = 30_000


@cache_per_algorithm
def compile_loop(algorithm: ModuleType) -> Callable[..., int]:
    """Return `run_steps`, compiled with the hooks of `algorithm`."""
    measure_module = HOOKS.get_defining_module(algorithm, "measure")

    def run_steps(
        dynamics: Dynamics,
        features: Features,
        config: StepConfig,
        federation: FederationState,
        learner: Any,
        targets: Targets,
        begin: int,
        end: int,
        checkpoint_steps: Ints,
        errors: Floats,
        custom_values: Floats,
    ) -> int:
        """Run steps `begin` to `end` - 1, and fill `errors` and `custom_values` at the checkpoints.

        They are [checkpoints, targets] and [checkpoints, the algorithm's `METRICS`].
        Returns `ALL_ACTIONS_VALID`, or the agent whose `latest_step` holds an unavailable action.
        """
        dynamics = disable_refcounting(dynamics)
        features = disable_refcounting(features)
        federation = disable_refcounting(federation)
        learner = disable_refcounting(learner)
        theta, streams, latest = federation.theta, federation.streams, federation.latest_step
        state_count = len(features.available)
        prefetches = dynamics.sampler.slots.size >= _MIN_PREFETCHED_SLOTS
        participant_count = federation.participant_count
        uploaded_theta = theta if participant_count == len(theta) else federation.participant_theta
        if begin == 0:
            sample_participants(federation)
            for agent in range(len(theta)):
                state = _sample_initial_state(dynamics, streams, agent)
                action = algorithm.act(learner, features, theta, agent, state, streams)
                latest[agent, STATE], latest[agent, ACTION] = state, action
                if not _is_available(features, state, action):
                    return agent
        checkpoint = 0
        local_step = begin % max(config.local_steps, 1)
        for step in range(begin, end):
            alpha = config.alpha
            if config.decay_offset:
                alpha /= 1 + step / config.decay_offset
            # Sampling for every agent first lets their cache misses overlap.
            for index in range(participant_count):
                agent = get_participant(federation, index)
                row = _get_row(
                    dynamics, features, agent, latest[agent, STATE], latest[agent, ACTION]
                )
                federation.latest_reward[agent], latest[agent, NEXT_STATE] = sample_transition(
                    dynamics.sampler, row, streams, agent
                )
            for index in range(participant_count):
                agent = get_participant(federation, index)
                state, action = latest[agent, STATE], latest[agent, ACTION]
                next_state = latest[agent, NEXT_STATE]
                if dynamics.shifted:
                    next_state += action
                    next_state -= state_count if next_state >= state_count else 0
                discount = dynamics.gamma
                if next_state == dynamics.terminal:
                    next_state = _sample_initial_state(dynamics, streams, agent)
                    discount = 0.0
                next_action = algorithm.act(learner, features, theta, agent, next_state, streams)
                latest[agent, STATE], latest[agent, ACTION] = next_state, next_action
                if not _is_available(features, next_state, next_action):
                    return agent
                if prefetches:
                    row = _get_row(dynamics, features, agent, next_state, next_action)
                    prefetch_transition(dynamics.sampler, row, streams, agent)
                transition = Transition(
                    state=state,
                    action=action,
                    reward=federation.latest_reward[agent],
                    next_state=next_state,
                    next_action=next_action,
                    discount=discount,
                )
                algorithm.update(learner, features, theta, agent, transition, alpha)
                changed = get_one_hot_index(features.table, state, action)
                _raise_q_bound(features, theta[agent, changed])
                if federation.changed_coordinates.size:
                    federation.changed_coordinates[local_step, index] = changed
            if federation.control_variates.size:
                apply_control_variates(federation, alpha)
            local_step += 1
            if local_step == config.local_steps:
                local_step = 0
                for index in range(begin_aggregation(federation)):
                    coordinate = get_coordinate(federation, index)
                    previous = federation.server_theta[coordinate]
                    combined = algorithm.combine(learner, uploaded_theta, coordinate, previous)
                    set_coordinate(federation, coordinate, combined)
                    _raise_q_bound(features, combined)
                finish_aggregation(federation, config, step + 1)
            if checkpoint < checkpoint_steps.size and checkpoint_steps[checkpoint] == step + 1:
                _record_errors(federation, targets, config.local_steps == 0, errors, checkpoint)
                measure_module.measure(learner, custom_values[checkpoint])
                checkpoint += 1
        return ALL_ACTIONS_VALID

    return jit_cached(run_steps, algorithm, measure_module)


@inline
def _get_row(dynamics: Dynamics, features: Features, agent: int, state: int, action: int) -> int:
    row = state if dynamics.shifted else state * features.available.shape[1] + action
    return int(dynamics.first_row[agent] + row)


@inline
def _sample_initial_state(dynamics: Dynamics, streams: Streams, agent: int) -> int:
    return sample_entry(dynamics.sampler, dynamics.initial_row[agent], streams, agent)[1]


@inline
def _raise_q_bound(features: Features, q: float) -> None:
    if q > features.q_bound[0]:
        features.q_bound[0] = q


@inline
def _is_available(features: Features, state: int, action: int) -> bool:
    is_in_range = 0 <= action < features.available.shape[1]
    return is_in_range and (
        features.all_available or bool(features.available[np.uint64(state), np.uint64(action)])
    )


@inline
def _record_errors(
    federation: FederationState, targets: Targets, per_agent: bool, errors: Floats, checkpoint: int
) -> None:
    """Write the squared distance to target i from the averaged θ, or if `per_agent` from θ_i."""
    errors[checkpoint] = 0.0
    for coordinate in range(federation.server_theta.size):
        average = compute_averaged_coordinate(federation, coordinate)
        for target in range(len(targets.theta)):
            if targets.identified[target, coordinate]:
                estimate = federation.theta[target, coordinate] if per_agent else average
                errors[checkpoint, target] += (estimate - targets.theta[target, coordinate]) ** 2

"""The records that the compiled loop and the server read and write."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bellmark.envs.arrays import Bools, Floats, Ints
from bellmark.envs.mdp.sampling import Sampler
from bellmark.envs.streams import Streams

#: The columns of `FederationState.latest_step`.
STATE, ACTION, NEXT_STATE = range(3)


class Dynamics(NamedTuple):
    """The agents' models."""

    sampler: Sampler
    first_row: Ints  # [N], the index in `sampler` of each agent's first row
    initial_row: Ints  # [N], the index in `sampler` of each agent's initial distribution
    shifted: bool  # see `AgentModel`
    terminal: int  # -1 if there is no terminal state
    gamma: float


class StepConfig(NamedTuple):
    """The step-size schedule and the server's settings."""

    alpha: float
    #: α_t = α / (1 + t / offset), and the iterate at step t has weight offset + t in the average.
    #: 0 means a constant step size and no averaging of iterates.
    decay_offset: float
    local_steps: int  # 0 disables the server, for fine-tuning
    radius: float


class Targets(NamedTuple):
    """The fixed points that errors are measured against."""

    theta: Floats  # [targets, d]
    identified: Bools  # [targets, d]


class FederationState(NamedTuple):
    """The mutable arrays of the agents and the server. An array that is not needed is empty."""

    streams: Streams  # [N]
    latest_step: Ints  # [N, 3], with the columns STATE, ACTION and NEXT_STATE
    latest_reward: Floats  # [N]
    theta: Floats  # [N, d]
    server_theta: Floats  # [d]
    control_variates: Floats  # [N, d]
    alpha_sum: Floats  # [1], the sum of this round's step sizes
    weighted_theta_sum: Floats  # [d], over the server's iterates
    weight_sum: Floats  # [1]
    changed_coordinates: Ints  # [K, M], in this round; only for sparse aggregation
    round_index: Ints  # [1], the number of aggregations so far
    agent_order: NDArray[
        np.uint32
    ]  # [N], a permutation whose first M agents participate in this round
    participant_count: int  # M
    participant_theta: Floats  # [M, d], their rows of `theta`; only if M < N
    server_stream: Streams  # [1], which samples the participants


class AgentsState(NamedTuple):
    """The state of N agents: the loop's arrays, and what the algorithm's `start` returned."""

    federation: FederationState
    learner: Any


class FinetuningState(NamedTuple):
    """The two runs without a server that follow the federated phase."""

    start_step: int  # Part of the state, so that a run is not continued under another `steps`.
    warm: AgentsState  # starts from the federation's θ
    cold: AgentsState  # starts from θ = 0


class SeedState(NamedTuple):
    """The state of one seed."""

    federated: AgentsState
    finetuning: FinetuningState | None

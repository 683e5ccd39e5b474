"""The server's part of a round: participants, control variates, projection and averaging.

The loop calls the algorithm's `combine` between `begin_aggregation` and `finish_aggregation`.
"""

import math

import numpy as np

from bellmark.algorithms.federated.engine.state import FederationState, StepConfig
from bellmark.envs.arrays import Floats
from bellmark.envs.compiling import inline
from bellmark.envs.streams import draw_integer


@inline
def sample_participants(federation: FederationState) -> None:
    """Move a uniform sample of M agents to the front of `agent_order`, by Fisher-Yates."""
    order = federation.agent_order
    if federation.participant_count < order.size:
        for index in range(federation.participant_count):
            other = index + draw_integer(federation.server_stream, 0, order.size - index)
            order[index], order[other] = order[other], order[index]


@inline
def get_participant(federation: FederationState, index: int) -> int:
    """Return this round's `index`-th participant, which the compiler knows to be non-negative."""
    return np.int64(federation.agent_order[np.uint64(index)])  # type: ignore[return-value]


@inline
def apply_control_variates(federation: FederationState, alpha: float) -> None:
    """θ_i += α ξ_i for every participant i."""
    federation.alpha_sum[0] += alpha
    theta, variates = federation.theta, federation.control_variates
    for index in range(federation.participant_count):
        agent = get_participant(federation, index)
        for coordinate in range(theta.shape[1]):
            theta[agent, coordinate] += alpha * variates[agent, coordinate]


@inline
def begin_aggregation(federation: FederationState) -> int:
    """Upload the participants' θ, and return the number of coordinates to aggregate."""
    if federation.control_variates.size:
        _update_control_variates(federation)
    coordinate_count = federation.changed_coordinates.size or federation.server_theta.size
    for row in range(len(federation.participant_theta)):
        agent = get_participant(federation, row)
        for index in range(coordinate_count):
            coordinate = get_coordinate(federation, index)
            federation.participant_theta[row, coordinate] = federation.theta[agent, coordinate]
    return coordinate_count


@inline
def get_coordinate(federation: FederationState, index: int) -> int:
    """Return the `index`-th coordinate to aggregate."""
    if federation.changed_coordinates.size:
        return int(federation.changed_coordinates.flat[index])
    return index


@inline
def set_coordinate(federation: FederationState, coordinate: int, value: float) -> None:
    """Store one aggregated coordinate. Sparse aggregation also broadcasts it."""
    federation.server_theta[coordinate] = value
    if federation.changed_coordinates.size:
        for agent in range(len(federation.theta)):
            federation.theta[agent, coordinate] = value
        for row in range(len(federation.participant_theta)):
            federation.participant_theta[row, coordinate] = value


@inline
def finish_aggregation(federation: FederationState, config: StepConfig, step_count: int) -> None:
    """Project the server's θ, copy it to the next participants, and add it to the average."""
    federation.round_index[0] += 1
    sample_participants(federation)
    if federation.changed_coordinates.size:
        return
    server_theta = federation.server_theta
    if config.radius < np.inf:
        _project_onto_ball(server_theta, config.radius)
    for index in range(federation.participant_count):
        agent = get_participant(federation, index)
        for coordinate in range(server_theta.size):
            federation.theta[agent, coordinate] = server_theta[coordinate]
    if config.decay_offset:
        weight = config.decay_offset + step_count
        federation.weight_sum[0] += weight
        for coordinate in range(server_theta.size):
            federation.weighted_theta_sum[coordinate] += weight * server_theta[coordinate]


@inline
def compute_averaged_coordinate(federation: FederationState, coordinate: int) -> float:
    """Return one coordinate of `compute_averaged_theta`, without allocating."""
    if federation.weight_sum[0]:
        return float(federation.weighted_theta_sum[coordinate] / federation.weight_sum[0])
    return _compute_participants_mean(federation, coordinate)


def compute_averaged_theta(federation: FederationState) -> Floats:
    """Return the estimate [d]: the weighted average of iterates, or the participants' mean."""
    if federation.weight_sum[0]:
        return np.asarray(federation.weighted_theta_sum / federation.weight_sum[0])
    participants = federation.agent_order[: federation.participant_count]
    return np.asarray(federation.theta[participants].mean(axis=0))


@inline
def _update_control_variates(federation: FederationState) -> None:
    """ξ_i += (mean θ - θ_i) / Σ α over the participants, which keeps Σ ξ_i = 0."""
    theta, alpha_sum = federation.theta, federation.alpha_sum[0]
    for coordinate in range(theta.shape[1]):
        mean = _compute_participants_mean(federation, coordinate)
        for index in range(federation.participant_count):
            agent = get_participant(federation, index)
            drift = theta[agent, coordinate] - mean
            federation.control_variates[agent, coordinate] -= drift / alpha_sum
    federation.alpha_sum[0] = 0.0


@inline
def _project_onto_ball(vector: Floats, radius: float) -> None:
    squared_norm = 0.0
    for index in range(vector.size):
        squared_norm += vector[index] ** 2
    scale = radius / max(radius, math.sqrt(squared_norm))
    for index in range(vector.size):
        vector[index] *= scale


@inline
def _compute_participants_mean(federation: FederationState, coordinate: int) -> float:
    total = 0.0
    for index in range(federation.participant_count):
        total += federation.theta[get_participant(federation, index), coordinate]
    return total / federation.participant_count

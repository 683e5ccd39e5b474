"""Estimates of one seed's CPU time and memory."""

from bellmark.algorithms.common.family import CostEstimate
from bellmark.algorithms.pac.engine.loop import STOP_INTERVAL
from bellmark.envs.mdp.model import Mdp


def estimate_sampled_steps(budget: int, learning_steps: float, *, early_stop: bool) -> float:
    """Return how many of `budget` steps are sampled, if Q is final after `learning_steps`."""
    return min(budget, STOP_INTERVAL + learning_steps) if early_stop else budget


def estimate_seed_cost(mdp: Mdp, sampled_steps: float, step_seconds: float) -> CostEstimate:
    return CostEstimate(
        seconds=2e-4 + step_seconds * sampled_steps,
        memory=70.0 * mdp.available.size + 40.0 * mdp.successor.size + 100.0 * mdp.state_count,
    )

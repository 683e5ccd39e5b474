"""The top-level keys of an episodic run, and the part of a task that its learner receives."""

from dataclasses import dataclass
from typing import Literal

from bellmark.algorithms.common.family import Task
from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.episodic.engine.problem import Problem
from bellmark.algorithms.episodic.learner import Setup
from bellmark.envs.parameters import Count
from bellmark.envs.streams import make_streams


@dataclass(frozen=True)
class RunOptions:
    episodes: Count = 100_000
    """Number of episodes K."""
    regret: Literal["exact", "gaps"] = "exact"
    """Exact regret, or the summed gaps: an unbiased estimate that is faster on large models."""


EpisodicTask = Task[Problem, RunOptions]


def build_setup(task: EpisodicTask, seed: int) -> Setup:
    """Return the argument of the algorithm's `start` for `seed`."""
    problem = task.problem
    return Setup(
        horizon=problem.horizon,
        states=problem.mdp.state_count,
        actions=problem.mdp.action_count,
        episodes=task.settings.episodes,
        available=problem.available,
        sampled=problem.has_sampled_rewards,
        reward_scale=problem.reward_scale,
        successors=problem.next_state_counts,
        streams=make_streams(seed, 2)[1:].copy(),  # Stream 0 is the environment's.
        rng=make_rng(seed),
        stationary=problem.mdp.layer_count == 1,
        model_features=problem.mdp.features,
    )

"""The warnings of a PAC run: before it starts, and for each finished seed."""

from collections.abc import Iterator

from bellmark.algorithms.pac.engine.loop_state import LEARNING, STAGE, STEP, STOPPED, LoopState
from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.envs.mdp.markov_chains import get_absorbing_state_warnings

_SLOW_SEED_SECONDS = 10


def get_problem_warnings(problem: Problem, epsilon: float) -> list[str]:
    """Return warnings about absorbing states, and about an `epsilon` that every policy meets."""
    warnings = get_absorbing_state_warnings(problem.mdp)
    max_suboptimality = problem.max_suboptimality
    if max_suboptimality <= problem.tolerance:
        warnings.append(
            "Every policy is optimal here to within round-off, so no step can be bad. If the "
            "rewards are very small, rescale them."
        )
    elif max_suboptimality <= epsilon < problem.max_value:
        warnings.append(
            f"No policy is more than {max_suboptimality:.3g} from optimal here "
            f"({max_suboptimality * problem.reward_span:.3g} in the environment's units), so at "
            f"ε = {epsilon:g} no step can be bad. Lower ε to compare learners."
        )
    return warnings


def get_cost_warnings(sampled_steps: float, seed_seconds: float) -> list[str]:
    if seed_seconds < _SLOW_SEED_SECONDS:
        return []
    return [
        f"Each seed may sample {sampled_steps:,.0f} steps, about {seed_seconds:,.0f} s of CPU "
        "time. Lower steps or seeds for a shorter run."
    ]


def iter_seed_warnings(
    problem: Problem, loop: LoopState, epsilon: float, budget: int
) -> Iterator[str]:
    """Yield the warnings for a seed that has finished its `budget` of steps."""
    if loop.counters[STAGE] == STOPPED and loop.counters[STEP] < budget:
        yield (
            "Q became final, so sampling stopped early; later steps add their exact expectation "
            "to the metrics (early_stop=false samples them)."
        )
    elif loop.counters[STAGE] == LEARNING:
        yield "The budget ended before Q was final, so bad_steps may still grow."
    low, high = problem.reward_bounds
    if (low, high) != (0, 1):
        yield (
            f"Rewards in [{low:g}, {high:g}] are mapped onto [0, 1], so ε = {epsilon:g} is "
            f"{epsilon * problem.reward_span:g} in the environment's units."
        )

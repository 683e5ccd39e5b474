"""The traces family: learning Q* from a single stream of a behaviour policy's transitions.

An algorithm's module defines `Params` and two hooks:

    start(params, problem)               returns the learner: a NamedTuple of numbers and arrays
    update(table, learner, transition)   compiled; modifies Q through `traces.table`

and may define `fixed_point(params, problem)`, `describe(params, problem)`, `METRICS` with
`measure(learner, out)`, and `ON_POLICY`.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from bellmark.algorithms.common.array_trees import count_bytes, replicate_per_seed, select_seed
from bellmark.algorithms.common.family import CostEstimate, LoopFamily, Task
from bellmark.algorithms.common.q_tables import (
    QLayout,
    QTable,
    build_layout,
    find_field,
    mark_maxima,
)
from bellmark.algorithms.traces.engine.cost import estimate_seed_cost
from bellmark.algorithms.traces.engine.description import describe_fixed_point, describe_problem
from bellmark.algorithms.traces.engine.greedy_values import compute_greedy_value
from bellmark.algorithms.traces.engine.hooks import HOOKS
from bellmark.algorithms.traces.engine.initialisation import (
    init_batch,
    sample_published_draws,
)
from bellmark.algorithms.traces.engine.warnings import iter_greedy_warnings, iter_seed_warnings
from bellmark.algorithms.traces.loop import (
    FIXED_POINT_METRICS,
    SCORE_METRICS,
    STREAM_COUNT,
    BatchState,
    compile_loop,
)
from bellmark.algorithms.traces.problem import Problem
from bellmark.algorithms.traces.table import Table, allocate_tables, copy_q_values
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.model import as_mdp
from bellmark.envs.parameters import Count, Probability
from bellmark.envs.streams import make_batch_streams
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class RunOptions:
    steps: Count = 500
    """Total step count, across episodes."""
    exploration: Probability = 1.0
    """Probability of a uniform action instead of a greedy one."""
    initial_noise: Probability = 1e-9
    """Standard deviation of the initial Q, in units of the maximum absolute reward."""
    draws: Literal["own", "published"] = "own"
    """Source of the initial Q and the actions. published follows the Gated Q paper's code."""
    greedy_value: bool = False
    """Record the exact value of the greedy policy, at the cost of a solve per checkpoint."""

    def __post_init__(self) -> None:
        if self.draws == "published" and self.exploration < 1:
            raise InputError(
                f"draws=published requires uniform actions, but exploration={self.exploration:g}. "
                "Set exploration=1 or draws=own."
            )


@dataclass(frozen=True)
class EnvOptions:
    gamma: Probability = 0.99
    """Discount γ. It may be 1 if episodes end."""


class State(NamedTuple):
    """Every array has a leading seed axis."""

    tables: Table
    #: One batch of all seeds' learners, or a batch of one for each seed if they use `problem.rng`.
    learners: list[Any]
    batch: BatchState


TracesTask = Task[Problem, RunOptions]


class TracesFamily(LoopFamily[Problem, RunOptions]):
    settings_type = RunOptions
    options_type = EnvOptions
    budget_key = "steps"

    def build_problem(self, model: Any, options: EnvOptions) -> Problem:
        mdp = as_mdp(model, "Q(λ)")
        mdp.check_stationary("Q(λ)")
        return Problem(mdp, options.gamma)

    def check(self, task: TracesTask) -> list[str]:
        if task.settings.draws == "published" and task.problem.dynamics.action_counts.size:
            raise InputError(
                "draws=published requires every action to be available in every state, but this "
                "model has unavailable actions. Set draws=own."
            )
        if task.settings.draws == "published" and HOOKS.get_value(task.algorithm, "ON_POLICY"):
            raise InputError(
                "draws=published does not provide the next action that ON_POLICY requests. Set "
                "draws=own."
            )
        metric_names = self.get_metric_names(task)
        if repeated_names := {name for name in metric_names if metric_names.count(name) > 1}:
            raise InputError(
                f"METRICS repeats the name {min(repeated_names)}, of the run's metrics "
                f"{', '.join(metric_names)}; expected distinct names. Rename it."
            )
        _start_learner(task, 0)
        return task.problem.warnings

    def estimate_cost(self, task: TracesTask) -> CostEstimate:
        return estimate_seed_cost(
            task.problem,
            task.settings.steps,
            learner_bytes=count_bytes(_start_learner(task, 0)[0]),
            is_presampled=task.settings.draws == "published",
            evaluates_policy=task.settings.greedy_value,
        )

    def describe(self, task: TracesTask) -> dict[str, Any]:
        description = describe_problem(task.problem)
        if task.settings.exploration < 1:
            description["fixed_point"] = "requires a fixed behaviour policy: set exploration=1"
            return description
        if _has_fixed_point(task):
            description["fixed_point"] = describe_fixed_point(task.problem, _get_fixed_point(task))
        if HOOKS.is_defined(task.algorithm, "describe"):
            description |= task.algorithm.describe(task.params, task.problem)
        return description

    def get_metric_names(self, task: TracesTask) -> tuple[str, ...]:
        return (
            *SCORE_METRICS,
            *(FIXED_POINT_METRICS if _has_fixed_point(task) else ()),
            *(("episode_return",) if _records_return(task) else ()),
            *(("greedy_value",) if task.settings.greedy_value else ()),
            *HOOKS.get_value(task.algorithm, "METRICS"),
        )

    def init_state(self, task: TracesTask, seeds: range) -> State:
        problem, options, seed_count = task.problem, task.settings, len(seeds)
        if options.draws == "published":
            normals, actions = sample_published_draws(
                seeds, problem.scored_pair_count, problem.actions, options.steps
            )
        else:
            normals, actions = np.empty((seed_count, 0)), np.empty((seed_count, 0), np.int32)
        tables = allocate_tables(seed_count, problem.states, problem.actions, problem.value_scale)
        batch = BatchState(
            streams=make_batch_streams(seeds, STREAM_COUNT),
            state=np.zeros(seed_count, np.int64),
            initial_error=np.zeros(seed_count),
            error_reduction_sum=np.zeros(seed_count),
            presampled_actions=actions,
            next_action=np.full(seed_count, -1),
            next_chance=np.zeros(seed_count),
            current_return=np.zeros(seed_count),
            last_return=np.full(seed_count, -np.inf),
        )
        noise_std = options.initial_noise * problem.reward_scale
        with np.errstate(over="ignore"):  # Without the JIT, the streams' wrap-around would warn.
            init_batch(problem.dynamics, tables, batch, noise_std, normals)
        learner, uses_rng = _start_learner(task, seeds[0])
        if uses_rng:
            learners = [replicate_per_seed(_start_learner(task, seed)[0], 1) for seed in seeds]
        else:
            learners = [replicate_per_seed(learner, seed_count)]
        return State(tables=tables, learners=learners, batch=batch)

    def advance(
        self, task: TracesTask, state: State, begin: int, end: int, steps: Ints, values: Floats
    ) -> None:
        if not task.settings.greedy_value:
            _run_seeds(task, state, begin, end, steps, values)
            return
        column = self.get_metric_names(task).index("greedy_value")
        for index, step in enumerate(steps.tolist()):
            row = values[:, index : index + 1].copy()
            _run_seeds(task, state, begin, step, steps[index : index + 1], row)
            row[:, 0, column] = _compute_greedy_values(task.problem, state)
            values[:, index], begin = row[:, 0], step
        _run_seeds(task, state, begin, end, steps[:0], values[:, :0].copy())

    def get_q_layout(self, task: TracesTask) -> QLayout:
        return build_layout(task.problem.mdp, task.problem.scored)

    def iter_q_tables(self, task: TracesTask, state: State) -> Iterator[QTable]:
        learners = (
            select_seed(batch, index)
            for batch in state.learners
            for index in range(state.batch.state.size // len(state.learners))
        )
        for index, learner in enumerate(learners):
            with np.errstate(over="ignore", invalid="ignore"):  # The seed may have diverged.
                q = copy_q_values(select_seed(state.tables, index))
            yield QTable(q=q, greedy=mark_maxima(q), visits=find_field(learner, "visits", q.shape))

    def get_warnings(self, task: TracesTask, state: State) -> Iterator[tuple[int, str]]:
        bias = None
        if _has_fixed_point(task):
            bias = _compute_bias(task.problem, _get_fixed_point(task))
        yield from iter_seed_warnings(state.tables, state.batch, bias)
        if task.settings.greedy_value and task.problem.gamma == 1:
            yield from iter_greedy_warnings(
                _compute_greedy_values(task.problem, state), state.batch
            )


def _start_learner(task: TracesTask, seed: int) -> tuple[Any, bool]:
    """Return the learner of `seed`, and whether `start` used the seed's generator."""
    problem = task.problem.copy_for_seed(seed)
    return task.algorithm.start(task.params, problem), problem.has_used_rng


def _run_seeds(
    task: TracesTask, state: State, begin: int, end: int, steps: Ints, values: Floats
) -> None:
    """Run the compiled loop, and write every metric but greedy_value, as `advance` does."""
    fixed_point = np.empty(0)
    if steps.size and _has_fixed_point(task):
        fixed_point = _get_fixed_point(task)
        bias = _compute_bias(task.problem, fixed_point)
        column = (SCORE_METRICS + FIXED_POINT_METRICS).index("fixed_point_score")
        values[:, :, column] = 1 - bias / state.batch.initial_error[:, None]
    run_steps = compile_loop(task.algorithm)
    for index, learners in enumerate(state.learners):
        tables, batch, batch_values = state.tables, state.batch, values
        if len(state.learners) > 1:
            arrays = (tables, batch, values)
            tables, batch, batch_values = select_seed(arrays, slice(index, index + 1))
        run_steps(
            task.problem.dynamics,
            tables,
            learners,
            batch,
            float(task.settings.exploration),
            fixed_point.ravel(),
            _records_return(task),
            begin,
            np.append(steps, end),
            batch_values,
        )


def _compute_greedy_values(problem: Problem, state: State) -> list[float]:
    return [
        -np.inf
        if has_diverged
        else compute_greedy_value(problem, copy_q_values(select_seed(state.tables, index)))
        for index, has_diverged in enumerate(np.isinf(state.batch.error_reduction_sum))
    ]


def _records_return(task: TracesTask) -> bool:
    # At exploration=1 the returns are the uniform policy's, whatever the algorithm learns.
    return task.settings.exploration < 1 and task.problem.mdp.terminal is not None


def _has_fixed_point(task: TracesTask) -> bool:
    return task.settings.exploration == 1 and HOOKS.is_defined(task.algorithm, "fixed_point")


def _get_fixed_point(task: TracesTask) -> Floats:
    q = np.asarray(task.algorithm.fixed_point(task.params, task.problem), float)
    if q.shape != task.problem.available.shape:
        raise InputError(
            f"fixed_point returned shape {q.shape}; expected (problem.states, problem.actions) = "
            f"{task.problem.available.shape}."
        )
    return q


def _compute_bias(problem: Problem, fixed_point: Floats) -> float:
    """Return the Euclidean distance from `fixed_point` to Q*, over the scored pairs."""
    rms_bias = problem.compute_rmse(fixed_point, problem.optimal_q)
    return float(rms_bias * problem.scored_pair_count**0.5)


FAMILY = TracesFamily()

"""The PAC family: the number of steps of a single trajectory that are more than ε from optimal."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.family import CostEstimate, LoopFamily, Task
from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.common.q_tables import (
    QLayout,
    QTable,
    build_layout,
    find_field,
    mark_actions,
)
from bellmark.algorithms.pac.engine.cost import estimate_sampled_steps, estimate_seed_cost
from bellmark.algorithms.pac.engine.description import describe_problem
from bellmark.algorithms.pac.engine.extrapolation import compute_extrapolation, extrapolate_metrics
from bellmark.algorithms.pac.engine.hooks import HOOKS
from bellmark.algorithms.pac.engine.loop import STOP_INTERVAL, compile_loop
from bellmark.algorithms.pac.engine.loop_state import (
    FINAL,
    LEARNER_STREAM,
    METRIC_NAMES,
    SAMPLING,
    STAGE,
    STEP,
    STOPPED,
    STREAM_COUNT,
    LoopState,
    init_loop_state,
)
from bellmark.algorithms.pac.engine.problem import Problem
from bellmark.algorithms.pac.engine.rollouts import make_rollout_evaluator
from bellmark.algorithms.pac.engine.warnings import (
    get_cost_warnings,
    get_problem_warnings,
    iter_seed_warnings,
)
from bellmark.algorithms.pac.learner import Analysis, Setup, Table
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.model import as_mdp
from bellmark.envs.parameters import Count, Discount, NonNegative, NonNegativeInt
from bellmark.envs.streams import make_streams
from bellmark.envs.support.errors import InputError


@dataclass(frozen=True)
class RunOptions:
    steps: Count = 100_000
    """Length of the trajectory."""
    epsilon: NonNegative = 0.5
    """Accuracy ε, for rewards in [0, 1]: a step is bad if V^π < V* - ε in its state."""
    rollouts: NonNegativeInt = 0
    """Rollouts per step for true_bad_steps. 0 omits that metric."""
    early_stop: bool = True
    """Once Q is final, compute the expectation of the remaining steps instead of sampling them."""


@dataclass(frozen=True)
class EnvOptions:
    gamma: Discount = 0.8
    """Discount γ."""


class SeedState(NamedTuple):
    learner: Any
    loop: LoopState


PacTask = Task[Problem, RunOptions]


class PacFamily(LoopFamily[Problem, RunOptions]):
    settings_type = RunOptions
    options_type = EnvOptions
    budget_key = "steps"
    # Each slice costs one call from Python per seed, which would dominate in a larger batch.
    max_batch = 16

    def build_problem(self, model: Any, options: EnvOptions) -> Problem:
        return Problem(mdp=as_mdp(model, "A PAC learner"), gamma=options.gamma)

    def check(self, task: PacTask) -> list[str]:
        analysis = _get_analysis(task)
        if analysis.error_message:
            raise InputError(analysis.error_message)
        return [
            *get_problem_warnings(task.problem, task.settings.epsilon),
            *analysis.remarks,
            *get_cost_warnings(_get_sampled_steps(task), self.estimate_cost(task).seconds),
        ]

    def estimate_cost(self, task: PacTask) -> CostEstimate:
        step_seconds = _get_analysis(task).step_seconds
        return estimate_seed_cost(task.problem.mdp, _get_sampled_steps(task), step_seconds)

    def describe(self, task: PacTask) -> dict[str, Any]:
        return describe_problem(task.problem, task.settings.epsilon) | _get_analysis(task).facts()

    def get_metric_names(self, task: PacTask) -> tuple[str, ...]:
        analysis = _get_analysis(task)
        custom_names = HOOKS.get_value(task.algorithm, "METRICS")
        return (*_get_measured_names(task.settings, analysis), *custom_names, *analysis.bounds)

    def init_state(self, task: PacTask, seeds: range) -> list[SeedState]:
        escape_margin = _get_analysis(task).escape_margin
        return [_init_seed(task, seed, escape_margin) for seed in seeds]

    def advance(
        self,
        task: PacTask,
        state: list[SeedState],
        begin: int,
        end: int,
        steps: Ints,
        values: Floats,
    ) -> None:
        analysis = _get_analysis(task)
        columns = [
            METRIC_NAMES.index(name) for name in _get_measured_names(task.settings, analysis)
        ]
        column_count = len(METRIC_NAMES) + len(HOOKS.get_value(task.algorithm, "METRICS"))
        columns += range(len(METRIC_NAMES), column_count)
        for seed_state, seed_values in zip(state, values, strict=True):
            metrics = np.full((steps.size, column_count), np.nan)
            _simulate_seed(task, seed_state, end, steps, metrics)
            table = seed_state.learner.table
            extrapolate_metrics(task.problem, table, seed_state.loop, steps, metrics)
            seed_values[:, : len(columns)] = metrics[:, columns]
        values[:, :, len(columns) :] = list(analysis.bounds.values())

    def get_q_layout(self, task: PacTask) -> QLayout:
        return build_layout(task.problem.mdp, task.problem.available)

    def iter_q_tables(self, task: PacTask, state: list[SeedState]) -> Iterator[QTable]:
        problem = task.problem
        offset = problem.reward_bounds[0] / (1 - problem.gamma)
        for learner, _ in state:
            shape = learner.table.q.shape
            visits = find_field(getattr(learner, "model", None), "visit_counts", shape)
            yield QTable(
                q=offset + problem.reward_span * learner.table.q,
                greedy=mark_actions(learner.table.policy, problem.mdp.action_count),
                visits=find_field(learner, "visits", shape) if visits is None else visits,
            )

    def get_warnings(self, task: PacTask, state: list[SeedState]) -> Iterator[tuple[int, str]]:
        epsilon, budget = task.settings.epsilon, task.settings.steps
        for seed_index, seed_state in enumerate(state):
            for warning in iter_seed_warnings(task.problem, seed_state.loop, epsilon, budget):
                yield seed_index, warning


def _get_analysis(task: PacTask) -> Analysis:
    analyse, options = HOOKS.get_value(task.algorithm, "analyse"), task.settings
    analysis: Analysis = analyse(task.params, task.problem, options.epsilon, options.steps)
    return analysis


def _can_stop_early(task: PacTask) -> bool:
    """Return whether the last steps may be extrapolated, which `measure` cannot be."""
    return task.settings.early_stop and not HOOKS.is_defined(task.algorithm, "measure")


def _get_sampled_steps(task: PacTask) -> float:
    learning_steps, options = _get_analysis(task).learning_steps, task.settings
    return estimate_sampled_steps(options.steps, learning_steps, early_stop=_can_stop_early(task))


def _get_measured_names(options: RunOptions, analysis: Analysis) -> list[str]:
    names: list[str] = list(METRIC_NAMES)
    if not options.rollouts:
        names.remove("true_bad_steps")
    if analysis.escape_margin is None:
        names.remove("escapes")
    return names


def _init_seed(task: PacTask, seed: int, escape_margin: float | None) -> SeedState:
    problem, epsilon = task.problem, task.settings.epsilon
    streams = make_streams(seed, STREAM_COUNT)
    setup = Setup(
        problem=problem,
        epsilon=epsilon,
        streams=streams[LEARNER_STREAM:].copy(),
        rng=make_rng(seed),
    )
    learner = task.algorithm.start(task.params, setup)
    if not isinstance(getattr(learner, "table", None), Table):
        raise InputError(
            f"start returned a {type(learner).__name__} with no Table in a field `table`; "
            "expected a NamedTuple with table=setup.table(U)."
        )
    loop = init_loop_state(problem, learner.table, streams, epsilon, escape_margin)
    return SeedState(learner=learner, loop=loop)


def _simulate_seed(
    task: PacTask, seed_state: SeedState, end_step: int, checkpoint_steps: Ints, metrics: Floats
) -> None:
    """Run one seed to `end_step`, or until its remaining steps can be extrapolated."""
    (learner, loop), problem, options = seed_state, task.problem, task.settings
    counters, table = loop.counters, learner.table
    if counters[STAGE] == STOPPED:
        return
    run_steps = compile_loop(task.algorithm)
    early_stop = _can_stop_early(task)
    if options.rollouts:
        classify_steps = make_rollout_evaluator(
            task.algorithm, problem, learner, loop, options.rollouts
        )
    while counters[STEP] < end_step and counters[STAGE] != STOPPED:
        pause_step = end_step
        if options.rollouts:
            pause_step = min(end_step, int(counters[STEP]) + classify_steps())
        run_steps(
            problem.model,
            problem.sampler,
            learner,
            loop,
            pause_step,
            checkpoint_steps,
            metrics,
            problem.tolerance,
            early_stop,
        )
        if early_stop and counters[STAGE] == FINAL and counters[STEP] % STOP_INTERVAL == 0:
            counters[STAGE] = STOPPED if compute_extrapolation(problem, table, loop) else SAMPLING
    if (table.policy != loop.evaluator.policy).any() or (table.q != loop.reported_q).any():
        raise InputError(
            "The algorithm wrote to table.q or table.policy directly. Use set_q or set_action."
        )


FAMILY = PacFamily()

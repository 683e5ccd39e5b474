"""The episodic family: K episodes of H steps, measured by exact regret and switching cost."""

import sys
from collections.abc import Iterator
from functools import cache
from types import ModuleType
from typing import Any, NamedTuple

import numpy as np

from bellmark.algorithms.common.array_trees import count_bytes, count_nans
from bellmark.algorithms.common.family import CostEstimate, LoopFamily
from bellmark.algorithms.common.q_tables import QLayout, QTable, build_layout
from bellmark.algorithms.episodic.empirical_model import PoolParams, resolve_pool
from bellmark.algorithms.episodic.engine.cost_model import (
    MAX_CACHED_STATES,
    estimate_regret_seconds,
    estimate_seed_cost,
)
from bellmark.algorithms.episodic.engine.description import describe_task
from bellmark.algorithms.episodic.engine.hooks import HOOKS
from bellmark.algorithms.episodic.engine.loop import (
    OPTIMISTIC,
    REGRET,
    build_loop_context,
    compile_loop,
)
from bellmark.algorithms.episodic.engine.presampling import SamplerState, init_sampler_state
from bellmark.algorithms.episodic.engine.problem import EnvOptions, Problem, make_problem
from bellmark.algorithms.episodic.engine.q_tables import iter_q_tables
from bellmark.algorithms.episodic.engine.regret import make_regret_evaluator
from bellmark.algorithms.episodic.engine.regret_growth import (
    MILESTONES,
    get_milestone_indices,
    is_regret_linear,
)
from bellmark.algorithms.episodic.engine.task import EpisodicTask, RunOptions, build_setup
from bellmark.algorithms.episodic.policy import init_counters, init_policy
from bellmark.algorithms.episodic.shared.federated_rounds import AgentParams
from bellmark.algorithms.episodic.shared.params import BonusParams
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.compiling import BOUNDS_CHECK_ENABLED
from bellmark.envs.mdp.model import as_mdp
from bellmark.envs.streams import make_streams
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit
from bellmark.envs.user_code.builtin_hash import is_builtin

# Thresholds of the warnings about a narrow reward range and about slow regret evaluation.
_MIN_REWARD_RANGE = 0.05
_MAX_REGRET_SECONDS = 10

_LINEAR_REGRET_NOTE = (
    "Regret still grows linearly at the end of the run: raise K, or search for better parameters "
    "with `bellmark tune`."
)


class SeedState(NamedTuple):
    """The mutable state of one seed."""

    learner: Any
    actions: Ints  # [H, S]
    counters: Array  # one record, from `init_counters`
    sampler_state: SamplerState
    milestone_regrets: Floats  # the regret at each of `MILESTONES`, in the learner's units


class EpisodicFamily(LoopFamily[Problem, RunOptions]):
    settings_type = RunOptions
    options_type = EnvOptions
    budget_key = "episodes"

    def build_problem(self, model: Any, options: EnvOptions) -> Problem:
        return make_problem(as_mdp(model, "An episodic learner"), options)

    def check(self, task: EpisodicTask) -> list[str]:
        problem, mdp = task.problem, task.problem.mdp
        if _has_unused_bonus(task.algorithm):
            raise InputError(
                "`bonus` is never called, because `update` is imported from a built-in algorithm. "
                "Add `update = update_with(bonus)`."
            )
        if isinstance(task.params, PoolParams):
            resolve_pool(task.params.pool, is_stationary=mdp.layer_count == 1)
        size_keys = (
            "agents or env.horizon" if isinstance(task.params, AgentParams) else "env.horizon"
        )
        memory = estimate_seed_cost(task).memory
        check_memory_limit(memory, "One seed's tables", f"lower {size_keys}")
        warnings = []
        if mdp.bernoulli and not problem.has_sampled_rewards:
            warnings.append(
                "Learners receive expected rewards: set env.rewards=sampled for rewards of 0 or 1."
            )
        if 0 < problem.reward_range_fraction < _MIN_REWARD_RANGE and not mdp.bernoulli:
            warnings.append(
                f"Rewards span less than {_MIN_REWARD_RANGE:.0%} of [0, 1], which slows learning: "
                "see env.stretch."
            )
        is_large = mdp.state_count > MAX_CACHED_STATES
        if is_large and estimate_regret_seconds(task) > _MAX_REGRET_SECONDS:
            warnings.append(
                f"regret=exact is slow on {mdp.nonterminal_state_count:,} states: "
                "set regret=gaps for an unbiased estimate."
            )
        return warnings

    def estimate_cost(self, task: EpisodicTask) -> CostEstimate:
        return estimate_seed_cost(task)

    def describe(self, task: EpisodicTask) -> dict[str, Any]:
        return describe_task(task)

    def get_metric_names(self, task: EpisodicTask) -> tuple[str, ...]:
        regret = "regret" if task.settings.regret == "exact" else "summed_gaps"
        custom_names = HOOKS.get_value(task.algorithm, "METRICS")
        return (regret, "local_switches", "global_switches", "optimistic", *custom_names, "memory")

    def init_state(self, task: EpisodicTask, seeds: range) -> list[SeedState]:
        return [_init_seed_state(task, seed) for seed in seeds]

    def advance(
        self,
        task: EpisodicTask,
        state: list[SeedState],
        begin: int,
        end: int,
        steps: Ints,
        values: Floats,
    ) -> None:
        problem = task.problem
        context = build_loop_context(task)
        evaluator = make_regret_evaluator(problem)
        run_loop = compile_loop(task.algorithm)
        milestone_indices = get_milestone_indices(begin, end)
        all_steps = np.union1d(steps, MILESTONES[milestone_indices])
        checkpoint_rows = np.searchsorted(all_steps, steps)
        milestone_rows = np.searchsorted(all_steps, MILESTONES[milestone_indices])
        for seed_state, seed_values in zip(state, values, strict=True):
            learner, actions, counters, sampler_state, milestone_regrets = seed_state
            rows = np.full((all_steps.size, values.shape[2]), np.nan)
            policy = init_policy(actions, problem.available, counters)
            run_loop(
                context, evaluator, learner, policy, sampler_state, begin, end, all_steps, rows
            )
            if (record := counters[0]).has_invalid_action:
                raise _make_invalid_action_error(
                    problem, record.invalid_step, record.invalid_state, record.invalid_action
                )
            if BOUNDS_CHECK_ENABLED and count_nans(learner):
                raise InputError(
                    f"The learner's tables contain NaN within {end} episodes. "
                    "Look for 0/0, inf - inf, or the root of a negative number."
                )
            rows[:, -1] = count_bytes(learner)
            seed_values[:] = rows[checkpoint_rows]
            milestone_regrets[milestone_indices] = rows[milestone_rows, REGRET]
        values[..., REGRET] *= problem.reward_scale
        if not HOOKS.is_defined(task.algorithm, "first_value"):
            values[..., OPTIMISTIC] = np.nan

    def get_q_layout(self, task: EpisodicTask) -> QLayout:
        return build_layout(task.problem.mdp, task.problem.available)

    def iter_q_tables(self, task: EpisodicTask, state: list[SeedState]) -> Iterator[QTable]:
        return iter_q_tables(task.problem, ((seed.learner, seed.actions) for seed in state))

    def get_warnings(self, task: EpisodicTask, state: list[SeedState]) -> Iterator[tuple[int, str]]:
        key_hint = " (algo.bonus_scale)" if isinstance(task.params, BonusParams) else ""
        reports_optimism = HOOKS.is_defined(task.algorithm, "first_value")
        for index, seed_state in enumerate(state):
            if count_nans(seed_state.learner):
                yield index, "The learner's tables contain NaN: run `bellmark check` on it."
            elif reports_optimism and not seed_state.counters[0].optimistic:
                yield index, f"V_1 ended below V*_1: a larger bonus{key_hint} keeps optimism."
            regret = seed_state.counters[0].regret
            if is_regret_linear(seed_state.milestone_regrets, regret, task.settings.episodes):
                yield index, _LINEAR_REGRET_NOTE
            for note in task.problem.setup_notes:
                yield index, note


@cache
def _has_unused_bonus(algorithm: ModuleType) -> bool:
    """Return whether `algorithm` defines a `bonus` but imports a built-in's `update`.

    A built-in's `update` has its own bonus compiled in. Without this check, a file that imports it
    and redefines `bonus` would report the built-in's results under the user's name. Only imported
    modules can be the origin of `update`, so searching `sys.modules` is sufficient.
    """
    bonus = getattr(algorithm, "bonus", None)
    is_users_bonus = callable(bonus) and not is_builtin(str(getattr(bonus, "__module__", "")))
    return is_users_bonus and any(
        module is not algorithm and getattr(module, "update", None) is algorithm.update
        for name, module in list(sys.modules.items())
        if name.startswith(f"{__package__}.")
    )


def _init_seed_state(task: EpisodicTask, seed: int) -> SeedState:
    problem = task.problem
    learner = task.algorithm.start(task.params, build_setup(task, seed))
    return SeedState(
        learner=learner,
        actions=_get_initial_policy(task, learner),
        counters=init_counters(),
        sampler_state=init_sampler_state(
            problem.sampler, problem.has_sampled_rewards, make_streams(seed)
        ),
        milestone_regrets=np.zeros(MILESTONES.size),
    )


def _get_initial_policy(task: EpisodicTask, learner: Any) -> Ints:
    """Return the validated actions [H, S] of `first_policy`, or the lowest available actions."""
    available = task.problem.available
    if not HOOKS.is_defined(task.algorithm, "first_policy"):
        lowest_actions: Ints = available.argmax(axis=2).astype(np.uint32)
        return lowest_actions
    actions = np.asarray(task.algorithm.first_policy(learner))
    if actions.shape != available.shape[:2] or not np.issubdtype(actions.dtype, np.integer):
        raise InputError(
            f"first_policy returned {actions.dtype} values of shape {actions.shape}; expected "
            f"integers of shape {available.shape[:2]}. Return one action per step and state."
        )
    is_valid = (available & (actions[..., None] == np.arange(available.shape[2]))).any(axis=2)
    if not is_valid.all():
        step, state = np.argwhere(~is_valid)[0]
        raise _make_invalid_action_error(task.problem, step, state, actions[step, state])
    return actions.astype(np.uint32, order="C")


def _make_invalid_action_error(problem: Problem, step: int, state: int, action: int) -> InputError:
    horizon, state_count, _ = problem.shape
    prefix = f"The algorithm chose action {action} in state {state} at step {step}"
    if not (0 <= step < horizon and 0 <= state < state_count):
        return InputError(
            f"{prefix}; expected a step from 0 to {horizon - 1} and a state from 0 to "
            f"{state_count - 1}. Correct the arguments of set_action or follow_best."
        )
    available_actions = np.flatnonzero(problem.available[step, state]).tolist()
    return InputError(
        f"{prefix}, where the available actions are {available_actions}: see setup.available."
    )


FAMILY = EpisodicFamily()

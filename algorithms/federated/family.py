"""The federated family: N agents, K local steps, and exact fixed points to score against."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bellmark.algorithms.common.family import CostEstimate, LoopFamily
from bellmark.algorithms.common.q_tables import QLayout, QTable, build_layout, mark_maxima
from bellmark.algorithms.federated.engine.cost import estimate_cost
from bellmark.algorithms.federated.engine.description import describe_task
from bellmark.algorithms.federated.engine.gains import iter_agent_tables
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.phases import (
    FINETUNING_METRICS,
    advance_federated_phase,
    advance_finetuning_phase,
    init_seed_state,
    list_federated_metrics,
)
from bellmark.algorithms.federated.engine.problem import EnvOptions, FederatedProblem
from bellmark.algorithms.federated.engine.server import compute_averaged_theta
from bellmark.algorithms.federated.engine.state import SeedState
from bellmark.algorithms.federated.engine.targets import hash_fixed_points
from bellmark.algorithms.federated.engine.task import (
    FederatedTask,
    RunOptions,
    get_step_count,
)
from bellmark.algorithms.federated.engine.td_fixed_point import (
    build_feature_matrix,
    compute_action_values,
)
from bellmark.algorithms.federated.engine.theorem import get_step_size_warnings
from bellmark.algorithms.federated.engine.warnings import iter_warnings
from bellmark.algorithms.federated.protocol import Stepping
from bellmark.envs.arrays import Floats, Ints
from bellmark.envs.mdp.agents import align_agent_models
from bellmark.envs.mdp.model import as_mdp, is_agent_models
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit


class Federated(LoopFamily[FederatedProblem, RunOptions]):
    settings_type = RunOptions
    options_type = EnvOptions
    budget_key = "steps"

    def build_problem(self, model: Any, options: EnvOptions) -> FederatedProblem:
        if is_agent_models(model):
            return FederatedProblem(align_agent_models(model), options)
        return FederatedProblem(as_mdp(model, "A federated algorithm"), options)

    def check(self, task: FederatedTask) -> list[str]:
        if not isinstance(task.params, Stepping):
            raise InputError(
                "The algorithm's `Params` does not inherit from `Stepping`, whose fields the "
                "federated loop reads. Write `class Params(Stepping)`."
            )
        task.problem.check_agent_count(task.settings.agents)
        cost = estimate_cost(task)
        check_memory_limit(
            cost.shared_memory + cost.memory,
            f"A federation of {task.settings.agents:,} agents",
            "lower agents, or use a smaller env",
        )
        return get_step_size_warnings(task)

    def get_unused_keys(self, task: FederatedTask) -> dict[str, str]:
        if not task.problem.has_given_agents:
            return {}
        keys = ("env.eps_p", "env.eps_r", "env.agent_seed")
        return dict.fromkeys(keys, "the environment gives a model for each agent")

    def estimate_cost(self, task: FederatedTask) -> CostEstimate:
        return estimate_cost(task)

    def describe(self, task: FederatedTask) -> dict[str, Any]:
        return describe_task(task)

    def hash_targets(self, task: FederatedTask) -> dict[str, str]:
        params = task.problem.resolve_params(task.params)
        return hash_fixed_points(task.problem, task.algorithm, params, task.settings.agents)

    def get_phase_lengths(self, task: FederatedTask) -> tuple[int, ...]:
        if task.params.finetune_steps:
            return (get_step_count(task), task.params.finetune_steps)
        return (get_step_count(task),)

    def records_every_step(self, settings: RunOptions, checkpoints: int) -> bool:
        return False  # The phase lengths also depend on the problem and on algo.finetune_steps.

    def get_metric_names(self, task: FederatedTask) -> tuple[str, ...]:
        if task.params.finetune_steps:
            return list_federated_metrics(task) + FINETUNING_METRICS
        return list_federated_metrics(task)

    def init_state(self, task: FederatedTask, seeds: range) -> list[SeedState]:
        return [init_seed_state(task, seed) for seed in seeds]

    def advance(
        self,
        task: FederatedTask,
        state: list[SeedState],
        begin: int,
        end: int,
        steps: Ints,
        values: Floats,
    ) -> None:
        boundary = get_step_count(task)
        is_federated = steps <= boundary
        metric_count = len(list_federated_metrics(task))
        if begin < boundary:
            phase_steps = range(begin, min(end, boundary))
            values[:, is_federated, :metric_count] = advance_federated_phase(
                task, state, phase_steps, steps[is_federated]
            )
        if end > boundary:
            phase_steps = range(max(begin - boundary, 0), end - boundary)
            values[:, ~is_federated, metric_count:] = advance_finetuning_phase(
                task, state, phase_steps, steps[~is_federated] - boundary
            )

    def get_q_layout(self, task: FederatedTask) -> QLayout:
        available = task.problem.get_features(task.algorithm).available
        return build_layout(task.problem.nominal, available)

    def iter_q_tables(self, task: FederatedTask, state: list[SeedState]) -> Iterator[QTable]:
        features = task.problem.get_features(task.algorithm)
        phi = build_feature_matrix(features.table)
        has_state_values = HOOKS.get_value(task.algorithm, "STATE_FEATURES")
        for seed_state in state:
            with np.errstate(over="ignore", invalid="ignore"):  # The seed may have diverged.
                theta = compute_averaged_theta(seed_state.federated.federation)
            q = compute_action_values(phi, features.available, theta)
            # State values rank no action.
            yield QTable(
                q=q, greedy=np.zeros(q.shape, bool) if has_state_values else mark_maxima(q)
            )

    def get_warnings(
        self, task: FederatedTask, state: list[SeedState]
    ) -> Iterator[tuple[int, str]]:
        return iter_warnings(task, state)

    def get_tables(
        self, task: FederatedTask, state: list[SeedState]
    ) -> Iterator[tuple[int, str, dict[str, Any]]]:
        return iter_agent_tables(task, state)


FAMILY = Federated()

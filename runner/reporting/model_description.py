"""An environment's own exact quantities, for `bellmark describe` without an algorithm."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bellmark.envs.logs import LogSource
from bellmark.envs.mdp.agents import align_agent_models, prefix_agent_errors
from bellmark.envs.mdp.heterogeneity import measure_heterogeneity
from bellmark.envs.mdp.horizons import choose_default_horizon
from bellmark.envs.mdp.model import Mdp, as_mdp, is_agent_models
from bellmark.envs.mdp.solvers import solve_finite_horizon
from bellmark.envs.mdp.undiscounted import solve_infinite_horizon
from bellmark.envs.parameters import Count, Probability
from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.components import Component, ComponentRegistry
from bellmark.runner.config.defaults import collect_environment_sources, resolve_values
from bellmark.runner.config.keys import get_root_key
from bellmark.runner.config.overrides import SweepValues
from bellmark.runner.config.schema import ParamGroup
from bellmark.runner.planning.expansion import check_point_count
from bellmark.runner.planning.key_checks import format_unused_key
lazy from bellmark.algorithms.episodic.engine import problem as episodic_problem
lazy from bellmark.algorithms.episodic.engine import regret_bounds
lazy from bellmark.algorithms.offline.engine import problem as offline_problem
lazy from bellmark.algorithms.offline.family import describe_logs

_MAX_LISTED_STATES = 50
_SHARED_QUANTITIES = ("horizon", "gamma", "states", "actions")


@dataclass(frozen=True)
class ObjectiveOptions:
    horizon: Count | None = None
    gamma: Probability | None = None


@dataclass(frozen=True)
class ListingOptions:
    list_states: bool | None = None
    """Whether to list each state's optimal value and action. null: for small models."""


def describe_environments(axes: SweepValues, registry: ComponentRegistry) -> list[dict[str, Any]]:
    """Return a document for each point of the sweep `axes`, which has only `env` keys.

    Raises `InputError` if a key is unknown or unused, or a value is invalid.
    """
    check_point_count([axes])
    environments = [registry.load_environment(name) for name in axes["env"]]
    known_keys = {"env"}.union(*map(_get_keys, environments))
    for key in axes:
        if get_root_key(key) not in known_keys:
            raise InputError(
                f"{key} is not a key of env={','.join(env.name for env in environments)}. The "
                f"nearest valid key is {catalog.find_closest_match(key, known_keys)}. If an "
                f"algorithm reads {key}, add algo=NAME."
            )
    documents = []
    for env in environments:
        env_axes = {key: axes[key] for key in axes if get_root_key(key) in _get_keys(env)}
        for values in itertools.product(*env_axes.values()):
            override_values = dict(zip(env_axes, values, strict=True))
            documents.append(_describe_environment(env, override_values, registry))
    return documents


def _build_groups(env: Component) -> list[ParamGroup]:
    types = (env.params_type, ObjectiveOptions, ListingOptions)
    return [ParamGroup(params_type, "env.", f"env={env.name}") for params_type in types]


def _get_keys(env: Component) -> set[str]:
    return {key for group in _build_groups(env) for key in group.keys.values()}


def _describe_environment(
    env: Component, override_values: dict[str, Any], registry: ComponentRegistry
) -> dict[str, Any]:
    params_group, objective_group, listing_group = _build_groups(env)
    sources = collect_environment_sources(env, override_values, registry)
    values = resolve_values(sources.merge_overrides(override_values), (params_group,))
    params = params_group.build_params(values)
    config: dict[str, Any] = {"env": env.name}
    unused_keys: dict[str, str] = {}
    params_group.update_config(params, config, unused_keys)
    for key, reason in unused_keys.items():
        if key in override_values:
            raise InputError(format_unused_key(key, reason))
    options = objective_group.build_params(values)
    list_states = listing_group.build_params(values).list_states
    model = env.module.build(params)
    if isinstance(model, LogSource):
        if list_states:
            raise InputError(format_unused_key("env.list_states", f"env={env.name} has only logs"))
        quantities = _describe_log_source(model, options)
    else:
        if options == ObjectiveOptions():  # The environment's Params may have the objective.
            options = objective_group.build_params(config)
        agents = align_agent_models(model) if is_agent_models(model) else []
        mdp = agents[0] if agents else as_mdp(model, "describe")
        has_default_horizon = (sources.presets | override_values).get("env.horizon") is None
        if options.horizon and has_default_horizon and "horizon" not in params_group.keys:
            options = replace(options, horizon=choose_default_horizon(mdp, options.horizon))
        if agents:
            quantities = _describe_agents(agents, options, list_states)
        else:
            quantities = _describe_mdp(mdp, options, list_states)
    objective = {key: quantities[name] for name, key in objective_group.keys.items()}
    return {"config": config | objective, **quantities}


def _describe_log_source(source: LogSource, options: ObjectiveOptions) -> dict[str, Any]:
    problem = offline_problem.make_problem(
        source, offline_problem.Options(options.horizon, options.gamma)
    )
    quantities = describe_logs(problem, source.default_episodes)
    if problem.notes:
        quantities["notes"] = problem.notes
    return quantities


def _describe_agents(
    agents: list[Mdp], options: ObjectiveOptions, list_states: bool | None
) -> dict[str, Any]:
    if options == ObjectiveOptions():  # The values are comparable only over one horizon.
        options = ObjectiveOptions(horizon=max(map(_get_default_horizon, agents)))
    descriptions = {}
    for agent in agents:
        with prefix_agent_errors(agent.name):
            descriptions[agent.name] = _describe_mdp(agent, options, list_states)
    quantities: dict[str, Any] = {}
    for description in descriptions.values():
        quantities = {key: description.pop(key) for key in _SHARED_QUANTITIES}
    quantities["eps_p"], quantities["eps_r"] = measure_heterogeneity(agents)
    return quantities | {"agents": descriptions}


def _get_default_horizon(mdp: Mdp) -> int:
    return episodic_problem.make_problem(mdp, episodic_problem.EnvOptions()).horizon


def _describe_mdp(mdp: Mdp, options: ObjectiveOptions, list_states: bool | None) -> dict[str, Any]:
    horizon = options.horizon
    gamma = 1.0 if options.gamma is None else options.gamma
    if horizon is None and (options.gamma is None or mdp.layer_count > 1):
        horizon = _get_default_horizon(mdp)
    if horizon is not None:
        mdp.check_horizon(horizon)
        q, v = solve_finite_horizon(mdp, horizon, gamma)
        first_actions = q[0].argmax(axis=1)
    else:
        optimum = solve_infinite_horizon(mdp, gamma)
        q, v, first_actions = optimum.q[None], optimum.v[None], optimum.policy
    state_count = mdp.nonterminal_state_count  # The absorbing state is last.
    gaps = (v[: len(q), :, None] - q)[:, :state_count]
    gaps = gaps[np.isfinite(gaps) & (gaps > regret_bounds.ZERO_GAP * np.abs(v).max())]
    quantities: dict[str, Any] = {
        "horizon": horizon,
        "gamma": gamma,
        "states": state_count,
        "actions": mdp.action_count,
        "optimal_value": float(mdp.initial @ v[0]),
        "min_gap": float(gaps.min()) if gaps.size else None,
        "max_gap": float(gaps.max()) if gaps.size else None,
        "reward_range": mdp.reward_range,
    }
    if gamma == 1 and horizon is not None:
        problem = episodic_problem.make_problem(mdp, episodic_problem.EnvOptions(horizon))
        episodic = regret_bounds.compute_instance_quantities(
            problem, regret_bounds.compute_gap_structure(problem)
        )
        quantities |= {key: episodic[key] for key in ("min_gap", "max_variance", "z_opt", "z_mul")}
    if list_states is None:
        list_states = horizon is None and state_count <= _MAX_LISTED_STATES
    if list_states:
        state_labels = list(map(mdp.get_state_label, range(state_count)))
        actions = map(mdp.get_action_label, first_actions.tolist())
        quantities["optimal_values"] = dict(zip(state_labels, v[0].tolist(), strict=False))
        quantities["optimal_policy"] = dict(zip(state_labels, actions, strict=False))
    return quantities

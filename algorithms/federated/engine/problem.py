"""A federation's models, given or generated around a nominal one; features and fixed points."""

from dataclasses import asdict, dataclass, replace
from functools import cached_property, partial
from types import ModuleType
from typing import Annotated, Any, Literal

import numpy as np

from bellmark.algorithms.federated.engine.defaults import choose_step_count, compute_temperature
from bellmark.algorithms.federated.engine.hooks import HOOKS
from bellmark.algorithms.federated.engine.shared_labels import (
    check_state_spellings,
    find_shared_actions,
)
from bellmark.algorithms.federated.engine.state import Dynamics
from bellmark.algorithms.federated.engine.td_fixed_point import FixedPoint, solve_fixed_point
from bellmark.algorithms.federated.linear import Features, make_features
from bellmark.algorithms.federated.protocol import SoftmaxStepping, Stepping
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.mdp.agents import prefix_agent_errors
from bellmark.envs.mdp.heterogeneity import AgentModel, count_agent_transitions, make_agent
from bellmark.envs.mdp.markov_chains import SeveralRecurrentClasses, compute_stationary_distribution
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.sampling import make_sampler
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.mdp.validation import check_reward_magnitude
from bellmark.envs.parameters import Count, Discount, NonNegativeInt, Range, get_field_types
from bellmark.envs.support.cache import ThreadSafeLruCache
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.hashing import compute_hash
from bellmark.envs.support.memory import check_memory_limit

Heterogeneity = Annotated[float, Range(at_least=0, at_most=2)]

#: Peak memory for each entry of the dense feature table and of its covariance.
_BYTES_PER_FEATURE_ENTRY = 60.0


@dataclass(frozen=True)
class EnvOptions:
    """The `env.*` keys that the federated family reads on any environment."""

    gamma: Discount = 0.9
    """Discount factor γ."""
    eps_p: Heterogeneity = 0.0
    """Heterogeneity ε_p of the agents' transition kernels."""
    eps_r: Heterogeneity = 0.0
    """Heterogeneity ε_r of the agents' rewards."""
    features: Literal["own", "table", "random"] = "own"
    """Features φ. own: the model's, or else table. table: one-hot. random: dense, unit norm."""
    dimension: Count = 8
    """Dimension d of random features."""
    seed: NonNegativeInt = 0
    """Random seed of the instance."""
    agent_seed: NonNegativeInt | None = None
    """Random seed of the models of agents 2 to N. null is equivalent to 0."""

    @property
    def is_homogeneous(self) -> bool:
        return not (self.eps_p or self.eps_r)

    def get_unused_fields(self) -> dict[str, str]:
        unused_keys = {}
        if self.features != "random":
            unused_keys["dimension"] = "it needs env.features=random"
        if self.agent_seed is None:
            unused_keys["agent_seed"] = "it is null"
        elif self.is_homogeneous:
            unused_keys["agent_seed"] = "it needs env.eps_p or env.eps_r above 0"
        return unused_keys


class FederatedProblem:
    """Builds and caches the agents' models, the features and the fixed points.

    `models` is the nominal model, from which any number of agents are generated, or an aligned
    list with a model for each agent. Raises `InputError` if a model is not stationary, or if the
    uniform policy has several recurrent classes or only an absorbing state.
    """

    def __init__(self, models: Mdp | list[Mdp], options: EnvOptions) -> None:
        self.has_given_agents = isinstance(models, list)
        #: The environment's models. The first is agent 0's.
        self.models = models if isinstance(models, list) else [models]
        self.nominal = self.models[0]
        self.options = options
        self._agents: dict[int, AgentModel] = {}
        if self.has_given_agents:
            self.options = replace(options, eps_p=0.0, eps_r=0.0)
            self._agents = {
                index: AgentModel(model, shifted=False) for index, model in enumerate(self.models)
            }
        self._dynamics = ThreadSafeLruCache(2)
        self._features = ThreadSafeLruCache(2)
        self._fixed_points = ThreadSafeLruCache(4096)
        self._agent_fixed_points = ThreadSafeLruCache(8)
        self._uniform_occupancy = np.zeros(self.nominal.shape[1:])
        for index, model in enumerate(self.models):
            with prefix_agent_errors(model.name):
                model.check_stationary("A federated algorithm")
                check_reward_magnitude(*model.reward_range)
                self._uniform_occupancy += self._compute_uniform_occupancy(index) / len(self.models)
        if self.has_given_agents:
            check_state_spellings(self.models)
        self._available = find_shared_actions(self.models)

    @property
    def is_homogeneous(self) -> bool:
        return self.options.is_homogeneous and not self.has_given_agents

    @cached_property
    def default_step_count(self) -> int:
        table = self._build_feature_table()
        return choose_step_count(self._uniform_occupancy, table, self.options.gamma)

    @cached_property
    def default_temperature(self) -> float:
        return compute_temperature(self.models, self.options.gamma)

    @cached_property
    def instance_hash(self) -> str:
        """The hash that identifies the instance. A seed that has no effect does not enter it."""
        options = replace(self.options, agent_seed=self.options.agent_seed or 0)
        if options.is_homogeneous:
            seed = options.seed if options.features == "random" else 0
            options = replace(options, seed=seed, agent_seed=0)
        one_sided = bool(options.eps_r) and getattr(self.nominal, "one_sided", False)
        model_hashes = [model.instance_hash for model in self.models]
        if self.has_given_agents:  # The agents' names are in the tables.
            model_hashes += [str(model.name) for model in self.models]
        return compute_hash(repr((*model_hashes, asdict(options), one_sided)))

    def resolve_params(self, params: Any) -> Any:
        """Return `params` with an unset `tau` replaced by this model's default."""
        if isinstance(params, SoftmaxStepping) and params.tau is None:
            return replace(params, tau=self.default_temperature)
        return params

    def count_distinct_agents(self, agent_count: int) -> int:
        """Return the number of different models among `agent_count` agents."""
        return 1 if self.is_homogeneous else agent_count

    def count_transitions(self, agent_count: int) -> int:
        """Return an upper bound on the transitions that `agent_count` agents store."""
        if self.has_given_agents:
            return sum(model.successor.size for model in self.models[:agent_count])
        return self.count_distinct_agents(agent_count) * count_agent_transitions(self.nominal)

    def check_agent_count(self, agent_count: int) -> None:
        """Raise `InputError` if the environment gives fewer than `agent_count` models."""
        if self.has_given_agents and agent_count > len(self.models):
            raise InputError(
                f"agents is {agent_count:,}; expected at most {len(self.models):,}, the number of "
                f"models that the environment gives. Set agents={len(self.models)}."
            )

    def get_agent_name(self, index: int) -> str:
        """Return the name of a given agent, or the number of a generated one, counted from 1."""
        return str(self.models[index].name if self.has_given_agents else index + 1)

    def get_agent(self, index: int) -> AgentModel:
        """Return the model of agent `index`, counted from 0. Agent 0 has the nominal model."""
        options = self.options
        if self.is_homogeneous:
            index = 0
        if index not in self._agents:
            self.check_agent_count(index + 1)
            agent_seed = options.agent_seed or 0
            agent = make_agent(
                self.nominal, index, options.eps_p, options.eps_r, options.seed, agent_seed
            )
            self._agents.setdefault(index, agent)
        return self._agents[index]

    def get_distinct_agents(self, agent_count: int) -> list[AgentModel]:
        """Return the different models among the first `agent_count` agents."""
        return [self.get_agent(index) for index in range(self.count_distinct_agents(agent_count))]

    def get_dynamics(self, agent_count: int) -> Dynamics:
        """Return the models of the first `agent_count` agents, for the compiled loop."""

        def build_dynamics() -> Dynamics:
            agents = self.get_distinct_agents(agent_count)
            model_indices = np.arange(agent_count) % len(agents)
            row_count = agents[0].model.available.size
            return Dynamics(
                sampler=make_sampler(*(agent.model for agent in agents)),
                first_row=model_indices * row_count,
                initial_row=len(agents) * row_count + model_indices,
                shifted=agents[0].shifted,
                terminal=self.nominal.terminal_index,
                gamma=self.options.gamma,
            )

        return self._dynamics.get_or_compute(agent_count, build_dynamics)

    def get_features(self, algorithm: ModuleType) -> Features:
        """Return the features. Under `STATE_FEATURES`, each action has those of the first one."""
        uses_state_features = HOOKS.get_value(algorithm, "STATE_FEATURES")

        def build_features() -> Features:
            table = self._build_feature_table()
            available = self._available
            if uses_state_features:
                state_table = table[np.arange(len(table)), available.argmax(axis=1)]
                table = np.repeat(state_table[:, None], table.shape[1], axis=1)
            return make_features(table, available)

        return self._features.get_or_compute(uses_state_features, build_features)

    def get_fixed_point(self, algorithm: ModuleType, params: Any, agents: range) -> FixedPoint:
        """Return the joint fixed point of `agents` under the `policy` of `algorithm`."""
        if self.is_homogeneous:
            agents = range(1)
        params = self.resolve_params(params)

        def compute_fixed_point() -> FixedPoint:
            features = self.get_features(algorithm)
            return solve_fixed_point(
                agents=[self.get_agent(index) for index in agents],
                feature_table=features.table,
                available=features.available,
                gamma=self.options.gamma,
                policy=partial(algorithm.policy, params),
            )

        key = (algorithm, _format_policy_params(params), agents)
        return self._fixed_points.get_or_compute(key, compute_fixed_point)

    def list_agent_fixed_points(
        self, algorithm: ModuleType, params: Any, agent_count: int
    ) -> list[FixedPoint]:
        """Return the own fixed point of each of the first `agent_count` agents."""
        params = self.resolve_params(params)

        def compute_fixed_points() -> list[FixedPoint]:
            return [
                self.get_fixed_point(algorithm, params, range(index, index + 1))
                for index in range(agent_count)
            ]

        key = (algorithm, _format_policy_params(params), agent_count)
        return self._agent_fixed_points.get_or_compute(key, compute_fixed_points)

    def _compute_uniform_occupancy(self, index: int) -> Floats:
        """Return the stationary distribution [S, A] of the uniform policy on `models[index]`."""
        model = self.models[index]
        policy = model.build_uniform_policy()[0]
        chain = self.get_agent(index).apply_kernel(build_policy_matrix(policy))
        try:
            distribution = compute_stationary_distribution(chain, model.initial, model.terminal)
        except SeveralRecurrentClasses:
            raise InputError(
                "The model has several recurrent classes; expected one, so that the fixed point is "
                "unique. Connect them, or mark the transitions into absorbing states as terminal."
            ) from None
        state = int(distribution.argmax())
        if np.count_nonzero(distribution) == 1 and model.initial[state] < 1:
            raise InputError(
                f"State {model.get_state_label(state)} is absorbing and every agent reaches it. "
                "Mark the transitions into it as terminal, so that agents restart."
            )
        return np.asarray(distribution[:, None] * policy)

    def _build_feature_table(self) -> Array:
        _, state_count, action_count = self.nominal.shape
        options = self.options
        if options.features == "random":
            entry_count = (state_count * action_count + options.dimension) * options.dimension
            check_memory_limit(
                _BYTES_PER_FEATURE_ENTRY * entry_count,
                f"A feature table with env.dimension={options.dimension}",
                "lower env.dimension",
            )
            rng = np.random.default_rng([options.seed, 0, 1])
            table = rng.normal(size=(state_count, action_count, options.dimension))
            return np.asarray(table / np.linalg.norm(table, axis=2, keepdims=True))
        if options.features == "own" and self.nominal.features is not None:
            return self.nominal.features
        return np.arange(state_count * action_count).reshape(state_count, action_count)


def _format_policy_params(params: Any) -> str:
    """Return the values that affect a fixed point: those that are not fields of `Stepping`."""
    return repr([item for item in vars(params).items() if item[0] not in get_field_types(Stepping)])

"""Expanding sweeps into distinct run specifications."""

import itertools
import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from bellmark.envs.mdp.horizons import compute_covering_horizon
from bellmark.envs.mdp.model import Mdp, is_agent_models
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import select_environments
from bellmark.envs.user_code.builtin_hash import is_builtin
from bellmark.runner.config.components import Algorithm, ComponentRegistry
from bellmark.runner.config.defaults import (
    ValueSources,
    collect_value_sources,
    get_default_environment,
    resolve_values,
)
from bellmark.runner.config.interpolation import find_references, has_interpolation
from bellmark.runner.config.keys import DELETED, get_root_key
from bellmark.runner.config.overrides import MAX_POINTS, SweepValues
from bellmark.runner.config.request import EXECUTION_KEYS, Request, build_name_context
from bellmark.runner.config.schema import RunSchema
from bellmark.runner.config.sweeps import Sweep
from bellmark.runner.planning.key_checks import check_keys_known, check_keys_used
from bellmark.runner.planning.run_spec import KeyProvenance, RunSpec, build_run_spec
from bellmark.runner.planning.validation import convert_user_errors
from bellmark.runner.storage.seed_ranges import merge_ranges
from bellmark.runner.storage.sweep_tags import SweepTag


def expand_request(request: Request) -> list[RunSpec]:
    """Return `expand_sweeps` of the sweeps and keys of `request`."""
    return expand_sweeps(request.build_sweeps(), request.registry, request.axes)


def expand_sweeps(
    sweeps: Iterable[Sweep], registry: ComponentRegistry, override_keys: Collection[str] = ()
) -> list[RunSpec]:
    """Return one specification per run id in `sweeps`, with the seeds and tags of its duplicates.

    Raises `InputError` if a value is invalid, if there are more than `MAX_POINTS` points, or if no
    run uses one of `override_keys` or a key that the user's files set.
    """
    grids: list[_Grid] = []
    for sweep in sweeps:
        grids += _iter_grids(sweep, registry)
        if sweep.definition:
            defined_grids = list(_iter_grids(replace(sweep, layers=(sweep.definition,)), registry))
            _check_keys_known(sweep.definition, defined_grids)
            if option_keys := sorted(sweep.definition.keys() & set(EXECUTION_KEYS)):
                raise InputError(
                    f"The sweep {sweep.tag.name} sets {option_keys[0]}, but all sweeps share it: "
                    "set it at the top level of the file, or on the command line."
                )
    file_keys = [key for grid in grids for key in grid.file_keys]
    _check_keys_known([*override_keys, *file_keys], grids)
    check_point_count([grid.axes for grid in grids])
    specs: dict[str, RunSpec] = {}
    extra_seeds: dict[str, list[range]] = defaultdict(list)
    extra_tags: dict[str, set[SweepTag]] = defaultdict(set)
    for grid in grids:
        for spec in grid.iter_run_specs():
            if specs.setdefault(spec.run_id, spec) is not spec:
                extra_seeds[spec.run_id] += spec.seeds
                extra_tags[spec.run_id] |= spec.sweep_tags
                if spec.recording.save_tables:
                    recording = replace(specs[spec.run_id].recording, save_tables=True)
                    specs[spec.run_id] = replace(specs[spec.run_id], recording=recording)
    for run_id, seeds in extra_seeds.items():
        spec = specs[run_id]
        specs[run_id] = replace(
            spec,
            seeds=merge_ranges([*spec.seeds, *seeds]),
            sweep_tags=spec.sweep_tags | extra_tags[run_id],
        )
    distinct_specs = list(specs.values())
    check_keys_used(override_keys, distinct_specs)
    return distinct_specs


def check_point_count(grids: Iterable[SweepValues]) -> None:
    """Raise `InputError` if the Cartesian products of `grids` exceed `MAX_POINTS` in total."""
    point_count = sum(math.prod(map(len, axes.values())) for axes in grids)
    if point_count > MAX_POINTS:
        raise InputError(
            f"The sweep has {point_count:,} points or more, and the limit is {MAX_POINTS:,}: "
            "sweep fewer values, or split it over several directories."
        )


@dataclass(frozen=True)
class _Grid:
    """The points of one algorithm and one environment in one sweep."""

    sweep: Sweep
    schema: RunSchema
    sources: ValueSources
    axes: SweepValues
    #: The keys that interpolations or the command read, and that a run therefore need not.
    referenced_keys: frozenset[str]
    #: The keys that the user's files set, and that no override deletes.
    file_keys: tuple[str, ...]
    _model_defaults: dict[str, dict[str, int]] = field(default_factory=dict)

    def iter_run_specs(self) -> Iterator[RunSpec]:
        schema, sources = self.schema, self.sources
        tags = frozenset([self.sweep.tag])
        file_values = sources.defaults | sources.presets
        needs_resolution = any(
            map(has_interpolation, itertools.chain(file_values.values(), *self.axes.values()))
        )
        names = {"algo": schema.algorithm.name, "env": schema.env.name}
        context = build_name_context(self.sweep.choices | names)
        if k_key := schema.algorithm.family_entry.get("K"):
            context["K"] = f"${{{k_key}}}"
        model_keys = self._list_model_dependent_keys()
        provenance = KeyProvenance(self.file_keys, self.referenced_keys)
        for combination in itertools.product(*self.axes.values()):
            raw_values = sources.merge_overrides(dict(zip(self.axes, combination, strict=True)))
            spec = self._build_spec(raw_values, context if needs_resolution else None)
            # Applied while planning, so that the config and run id have the effective values.
            if model_keys and (model_values := self._get_model_defaults(spec, model_keys)):
                spec = self._build_spec(
                    raw_values | model_values, context if needs_resolution else None
                )
            yield replace(spec, sweep_tags=tags, provenance=provenance)

    def _build_spec(self, values: dict[str, Any], context: dict[str, Any] | None) -> RunSpec:
        if context:
            read_keys = self.schema.keys | self.schema.fixed_values.keys()
            read_values = {key: value for key, value in values.items() if key in read_keys}
            values = resolve_values(read_values, self.schema.groups, context | values)
        return build_run_spec(self.schema, values)

    def _list_model_dependent_keys(self) -> list[str]:
        """Return the keys that are at a default which the model may replace."""
        keys = []
        # A model that has a horizon parameter depends on it.
        if (
            self.sources.defaults.get("env.horizon")
            and "horizon" not in self.schema.env_group.types
        ):
            keys.append("env.horizon")
        # Only a file or the user's code can give a model for each agent.
        is_users_model = "env.path" in self.schema.keys or not is_builtin(
            self.schema.env.module.__name__
        )
        if self.schema.algorithm.family_name == "federated" and is_users_model:
            keys.append("agents")
        return [key for key in keys if key not in self.sources.presets | self.axes]

    def _get_model_defaults(self, spec: RunSpec, keys: list[str]) -> dict[str, int]:
        """Return the values of those of `keys` that the model of `spec` replaces."""
        cache_key = repr(spec.env_params)
        if cache_key not in self._model_defaults:
            with convert_user_errors():
                model = self.schema.env.module.build(spec.env_params)
            values = {}
            if "env.horizon" in keys and isinstance(model, Mdp):
                horizon = compute_covering_horizon(model)
                if horizon > spec.options.horizon:
                    values["env.horizon"] = horizon
            if "agents" in keys and is_agent_models(model) and model:
                values["agents"] = len(model)
            self._model_defaults[cache_key] = values
        return self._model_defaults[cache_key]


def _iter_grids(sweep: Sweep, registry: ComponentRegistry) -> Iterator[_Grid]:
    merged_axes = {key: values for layer in sweep.layers for key, values in layer.items()}
    algorithms = [registry.load_algorithm(name) for name in merged_axes["algo"]]
    env_names = merged_axes.get("env") or [
        get_default_environment(algorithms[0], registry, sweep.choices)
    ]
    for env_name in env_names:
        for algorithm in algorithms:
            for env_value in select_environments(env_name, algorithm.family_name):
                schema = RunSchema(algorithm, registry.load_environment(env_value))
                sources = collect_value_sources(schema, algorithms, registry, sweep.choices)
                yield _build_grid(sweep, schema, sources)


def _build_grid(sweep: Sweep, schema: RunSchema, sources: ValueSources) -> _Grid:
    """Keep the axes of `sweep` that `schema` reads, directly or through an interpolation."""
    axes: SweepValues = {}
    for layer in sweep.layers:
        axes |= _resolve_k_alias(layer, schema.algorithm)
    deleted_keys = {key for layer in sweep.layers for key in layer if layer[key] == [DELETED]}
    file_keys = tuple(key for key in sources.presets if key not in deleted_keys)
    presets = _resolve_k_alias(sources.presets, schema.algorithm)
    axis_items = [(key, value) for key, values in axes.items() for value in values]
    references = set(map(get_root_key, find_references([*presets.items(), *axis_items])))
    read_keys = schema.keys | references
    return _Grid(
        sweep=sweep,
        schema=schema,
        sources=replace(sources, presets=presets),
        axes={key: values for key, values in axes.items() if get_root_key(key) in read_keys},
        referenced_keys=sweep.external_keys | references | deleted_keys & sources.presets.keys(),
        file_keys=file_keys,
    )


def _check_keys_known(keys: Iterable[str], grids: list[_Grid]) -> None:
    referenced_keys = {key for grid in grids for key in grid.referenced_keys}
    check_keys_known(
        [key for key in keys if get_root_key(key) not in referenced_keys],
        [grid.schema for grid in grids],
    )


def _resolve_k_alias(axes: dict[str, Any], algorithm: Algorithm) -> dict[str, Any]:
    key = algorithm.family_entry.get("K")
    if "K" not in axes or not key:
        return axes
    if key in axes:
        raise InputError(f"K and {key} are one key for {algorithm.name}: give only one.")
    return {key if name == "K" else name: values for name, values in axes.items()}

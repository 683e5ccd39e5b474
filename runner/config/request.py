"""A command's request: its sweeps and its execution options."""

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal

from bellmark.envs.parameters import Count, Range, get_field_converters, get_field_types
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.named_objects import NamedObject
from bellmark.runner.config.composition import Composer, Composition, GroupChoices
from bellmark.runner.config.hydra_adapter import HydraAdapter
from bellmark.runner.config.interpolation import find_references, resolve_interpolations
from bellmark.runner.config.keys import COMPONENT_GROUPS, DELETED, apply_overrides
from bellmark.runner.config.overrides import (
    Overrides,
    SweepValues,
    convert_raw_value,
    parse_sweeper_params,
)
from bellmark.runner.config.sweeps import Sweep, SweepBuilder

# Numba must not be imported before `debug` is known.
lazy from bellmark.runner.config.components import ComponentRegistry


@dataclass(frozen=True)
class ExecutionOptions:
    """Keys that do not affect the rows of any run."""

    out: str | None = None
    """Results directory; by default a new timestamped one under outputs/."""
    workers: Count | None = None
    """Number of cores to use; by default all."""
    jobs: Annotated[int, Range(at_least=1, at_most=1000)] | None = None
    """Number of jobs of a launcher."""
    dry_run: bool = False
    """Print the plan and its estimated cost, and run nothing."""
    debug: bool = False
    """Run loops as plain Python, for a debugger."""
    bounds_check: bool = True
    """Check the indices in the user's compiled code."""
    quick: bool = False
    """Shrink an experiment to seconds."""
    figures: bool = True
    """Draw figures after the runs."""
    tune: bool = False
    """Search each algorithm's grid on tuning seeds, and run only its best point."""
    tuning_seeds: Annotated[int, Range(at_least=1, at_most=1e7)] | None = None
    """Number of seeds of each grid point; by default 5."""
    tuning_points: Annotated[int, Range(at_least=2, at_most=1e4)] | None = None
    """Number of grid points of each algorithm; by default those of a swept grid, or else 9."""
    tuning_metric: str | None = None
    """The metric that ranks grid points; by default the family's main one."""
    tuning_better: Literal["lower", "higher"] | None = None
    """Which values of that metric are better; by default as the family declares."""


EXECUTION_KEYS = tuple(get_field_types(ExecutionOptions))


class Request:
    """A command's overrides and config files, divided into `options` and the `axes` of its runs.

    Raises `InputError` if an execution option or a file is invalid, or there is nothing to run.
    """

    def __init__(self, parsed_overrides: Overrides, hydra: HydraAdapter, command: str = "") -> None:
        #: The command line or the Python call, for the record in the results directory.
        self.command = command
        self.hydra = hydra
        self._composer = Composer(hydra)
        #: The overrides of the keys that runs read.
        self.axes = parse_sweeper_params(parsed_overrides.sweeper_params, hydra.list_options)
        self.axes |= parsed_overrides.axes
        option_axes = {key: self.axes.pop(key) for key in EXECUTION_KEYS if key in self.axes}
        self._resolve_group_options()
        self._builders = self._create_builders()
        compositions = [builder.composition for builder in self._builders]
        #: The names of the selected experiments.
        self.experiments = list(
            dict.fromkeys(builder.experiment for builder in self._builders if builder.experiment)
        )
        #: Whether an experiment or `hydra.mode` makes the command a sweep, as `-m` does.
        self.is_multirun = (
            bool(self.experiments)
            or any(source.is_multirun for source in compositions)
            or parsed_overrides.is_multirun
        )
        self._overridden_options = set(option_axes)
        #: The keys that the execution options read through interpolations.
        self._option_references: set[str] = set()
        self.options = self._build_options(option_axes)
        self.hydra_overrides = self._merge_hydra_overrides(parsed_overrides.hydra_overrides)
        if not (self.experiments or compositions[0].experiment):
            if self.options.quick:
                raise InputError("quick=true shrinks an experiment: add experiment=NAME.")
            if "algo" not in self._builders[0].file_axes | self.axes:
                raise InputError(
                    "Name an algorithm, as in `run algo=fedsarsa agents=40`, or an experiment. "
                    "`bellmark list` shows them all."
                )

    @cached_property
    def registry(self) -> ComponentRegistry:
        return ComponentRegistry(self._composer, self.options.bounds_check)

    def build_sweeps(self) -> list[Sweep]:
        """Return the sweeps of each experiment, or else the single sweep over `axes`."""
        sweeps = [
            replace(sweep, external_keys=frozenset({*EXECUTION_KEYS, *self._option_references}))
            for builder in self._builders
            for sweep in builder.build_sweeps(self.registry, self.options.quick)
        ]
        for sweep in sweeps:
            self._check_presets_agree(sweep)
        return sweeps

    def build_follow_up_sweeps(self, experiment: str, commands: Mapping[str, str]) -> list[Sweep]:
        """Return a sweep for each of `commands`, which `experiment` selected from its results."""
        return [
            sweep
            for builder in self._builders
            if builder.experiment == experiment
            for sweep in builder.build_named_sweeps(
                commands, self.registry, self.options.quick, is_follow_up=True
            )
        ]

    def format_group_choices(self) -> list[str]:
        """Return Hydra's overrides that select the built-in groups of the first sweep."""
        choices = self._builders[0].composition.choices
        return [
            f"{group}={choices[group]}"
            for group in (*COMPONENT_GROUPS, "experiment")
            if group in choices
        ]

    def _resolve_group_options(self) -> None:
        collisions = self.hydra.find_collisions()
        for group in self.axes.keys() & {*COMPONENT_GROUPS, "experiment"}:
            if group in COMPONENT_GROUPS and self.axes[group] == [DELETED]:
                raise InputError(f"~{group} leaves nothing to run: give {group}=NAME.")
            options = [resolve_interpolations({"name": item})["name"] for item in self.axes[group]]
            self.axes[group] = options
            for option in options:
                if message := collisions.get((group, str(option))):
                    raise InputError(message)

    def _create_builders(self) -> list[SweepBuilder]:
        """Return a builder for each combination of the groups other than `algo` and `env`."""
        group_axes = self._pop_group_axes(self.axes)
        if self.hydra.primary_path:
            params = self._composer.compose({}).sweeper_params
            file_axes = parse_sweeper_params(params, self.hydra.list_options)
            group_axes = self._pop_group_axes(file_axes) | group_axes
        builders = []
        for options in itertools.product(*group_axes.values()):
            choices: GroupChoices = {
                group: None if option in (None, DELETED) else str(option)
                for group, option in zip(group_axes, options, strict=True)
            }
            builders.append(self._create_builder(choices))
        return builders

    def _create_builder(self, choices: GroupChoices) -> SweepBuilder:
        named_axes = {group: [name] for group, name in self.hydra.primary_choices.items()}
        first_options = {
            group: values[0]
            for group, values in (named_axes | self.axes).items()
            if group in COMPONENT_GROUPS
        }
        composition = self._compose_components(choices, first_options)
        file_axes = named_axes
        if "algo" not in first_options and "algo" in composition.choices:
            file_axes["algo"] = [composition.choices["algo"]]
        file_axes |= parse_sweeper_params(composition.sweeper_params, self.hydra.list_options)
        self._pop_group_axes(file_axes)
        return SweepBuilder(choices, composition, file_axes, self.axes)

    def _compose_components(self, choices: GroupChoices, options: dict[str, Any]) -> Composition:
        """Compose `choices` with those of `options` that are YAML files."""
        return self._composer.compose(
            choices
            | {
                group: str(option)
                for group, option in options.items()
                if not (str(option).endswith(".py") or isinstance(option, NamedObject))
            }
        )

    def _pop_group_axes(self, axes: SweepValues) -> SweepValues:
        groups = [key for key in axes if key == "experiment" or self.hydra.is_user_group(key)]
        return {group: axes.pop(group) for group in groups}

    def _build_options(self, option_axes: SweepValues) -> ExecutionOptions:
        builder = self._builders[0]
        composition = builder.composition
        axes = builder.file_axes | self.axes | option_axes
        values = apply_overrides(
            composition.defaults | composition.explicit_values,
            {key: values[0] for key, values in axes.items() if key not in COMPONENT_GROUPS},
        )
        options = {key: values[key] for key in EXECUTION_KEYS if key in values}
        names = composition.choices | {
            group: Path(str(axes[group][0])).name for group in COMPONENT_GROUPS if group in axes
        }
        self._option_references = find_references(options.items())
        for key, axis in axes.items():
            if len(axis) > 1 and key in options:
                raise InputError(f"{key} cannot be swept: give it one value.")
            if len(axis) > 1 and {key, f"{key}.name"} & self._option_references:
                raise InputError(
                    f"${{{key}}} has {len(axis)} values in this sweep, but its runs share `out` "
                    "and the other execution options: refer to a key that is not swept."
                )
        options = resolve_interpolations(options, values | build_name_context(names))
        converters = get_field_converters(ExecutionOptions)
        return ExecutionOptions(
            **{
                key: convert_raw_value(converters[key], key, value)
                for key, value in options.items()
            }
        )

    def _merge_hydra_overrides(self, command_overrides: list[str]) -> list[str]:
        """Return the files' overrides and the command's. Another launcher discards the files'."""
        file_overrides = self._builders[0].composition.hydra_overrides
        launchers = [item for item in command_overrides if item.startswith("hydra/launcher=")]
        self._overrides_launcher = bool(launchers)
        file_launchers = [item for item in file_overrides if item.startswith("hydra/launcher=")]
        if launchers and file_launchers and launchers[-1] != file_launchers[0]:
            return command_overrides
        return [item for item in file_overrides if item not in launchers] + command_overrides

    def _check_presets_agree(self, sweep: Sweep) -> None:
        """Raise `InputError` if a file of `sweep` sets a launcher or an option differently."""
        if not self.hydra.search_path:
            return
        axes = {key: values for layer in sweep.layers for key, values in layer.items()}
        expected = self._get_command_settings(self._builders[0].composition)
        for algo, env in itertools.product(axes["algo"], axes.get("env", [None])):
            options = {"algo": algo} | ({"env": env} if env else {})
            composition = self._compose_components(sweep.choices, options)
            for key, value in self._get_command_settings(composition).items():
                if value != expected.get(key):
                    raise InputError(
                        f"The files of algo={algo} in the sweep {sweep.tag.name} set {key} to "
                        f"{value}, but all runs of a command share it: set it on the command line."
                    )

    def _get_command_settings(self, composition: Composition) -> dict[str, Any]:
        settings = {
            key: value
            for key, value in composition.explicit_values.items()
            if key in EXECUTION_KEYS and key not in self._overridden_options
        }
        if composition.hydra_overrides and not self._overrides_launcher:
            settings["hydra/launcher"] = composition.hydra_overrides
        return settings


def build_name_context(names: Mapping[str, str | None]) -> dict[str, Any]:
    """Return the values that are not keys but that interpolations may read, for these options."""
    return {
        **{f"{group}.name": names[group] for group in COMPONENT_GROUPS if group in names},
        **{f"hydra.runtime.choices.{group}": name for group, name in names.items()},
        "hydra.runtime.cwd": str(Path.cwd()),
        "hydra.job.name": "bellmark",
    }

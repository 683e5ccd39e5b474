"""The sweeps that a composed config defines, under the overrides of a command."""

import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.runner.config import overrides
from bellmark.runner.config.composition import Composition, GroupChoices
from bellmark.runner.config.keys import is_tunable_key
from bellmark.runner.config.overrides import SweepValues
from bellmark.runner.storage.sweep_tags import SweepTag
lazy from bellmark.runner.config.components import ComponentRegistry

#: The tag of runs that belong to no experiment.
DEFAULT_SWEEP_TAG = SweepTag(experiment="", name="run")


@dataclass(frozen=True)
class Sweep:
    tag: SweepTag
    #: Later layers override earlier ones.
    layers: tuple[SweepValues, ...]
    #: The layer from the experiment's YAML, all of whose keys must be valid.
    definition: SweepValues | None = None
    #: The options of the config groups other than `algo` and `env`.
    choices: GroupChoices = field(default_factory=dict)
    #: The keys that the command reads itself, so that no run has to.
    external_keys: frozenset[str] = frozenset()
    #: Whether the experiment lists the sweep under `tuned`.
    is_tuned: bool = False


@dataclass(frozen=True)
class SweepBuilder:
    """The config of one experiment, or of a command that names none."""

    choices: GroupChoices
    composition: Composition
    #: The axes that the files define for every sweep: their components and `hydra.sweeper.params`.
    file_axes: SweepValues
    command_axes: SweepValues

    @property
    def experiment(self) -> str:
        """The name of the experiment, or an empty string."""
        return self.composition.choices.get("experiment", "")

    def build_sweeps(self, registry: ComponentRegistry, is_quick: bool) -> list[Sweep]:
        """Return a sweep for each entry of `sweeps:`, or else a single one."""
        commands = self.composition.experiment.get("sweeps")
        if commands is not None:
            if not (commands and isinstance(commands, dict)):
                raise InputError(f"{self._owner} needs `sweeps:` to have a command per name.")
            return self.build_named_sweeps(commands, registry, is_quick)
        if "algo" not in self.file_axes | self.command_axes:
            raise InputError(
                f"{self._owner} needs `sweeps:`, a command per name, or an algorithm: add "
                "algo=NAME, or `- override /algo: NAME` under `defaults:`."
            )
        name = DEFAULT_SWEEP_TAG.name
        quick_axes = self._parse_quick_command(name, registry, is_quick)
        return [self._build_sweep(name, (self.file_axes, quick_axes, self.command_axes), None)]

    def build_named_sweeps(
        self,
        commands: Mapping[str, str],
        registry: ComponentRegistry,
        is_quick: bool,
        is_follow_up: bool = False,
    ) -> list[Sweep]:
        """Return a sweep for each of `commands`, by name, overridden by `command_axes`.

        With `is_follow_up`, the commands were selected from earlier results, so an override with
        several values does not replace their values.
        """
        definitions = {
            name: self.file_axes | self._parse_command(name, command, registry)
            for name, command in commands.items()
        }
        if not all("algo" in definition for definition in definitions.values()):
            raise InputError(f"Each sweep of {self._owner} must name its algo.")
        experiment_algorithms = {algo for axes in definitions.values() for algo in axes["algo"]}
        sweeps = []
        for name, definition in definitions.items():
            quick_axes = self._parse_quick_command(name, registry, is_quick)
            user_axes = dict(self.command_axes)
            if is_follow_up:
                quick_axes = _drop_swept_keys(quick_axes, definition)
                user_axes = _drop_swept_keys(user_axes, definition)
            if "algo" in self.command_axes:
                user_axes["algo"] = self._select_algorithms(
                    definition["algo"], None if is_follow_up else experiment_algorithms, registry
                )
                if not user_axes["algo"]:
                    continue
            layers = (definition, quick_axes, user_axes)
            sweeps.append(self._build_sweep(name, layers, None if is_follow_up else definition))
        if not sweeps and not is_follow_up:
            raise InputError(
                f"{self._owner} runs {', '.join(sorted(experiment_algorithms))}: "
                "choose algo among them, or an algorithm of their family."
            )
        return sweeps

    @property
    def _owner(self) -> str:
        return f"experiment={self.experiment}" if self.experiment else "the config"

    def _build_sweep(
        self, name: str, layers: tuple[SweepValues, ...], definition: SweepValues | None
    ) -> Sweep:
        is_tuned = name in self._get_tuned_names()
        is_widened = any(
            len(values) > 1 and key not in ("algo", "seed") and len(layers[0].get(key, ())) < 2
            for key, values in layers[-1].items()
            if not (is_tuned and is_tunable_key(key))
        )
        tag = SweepTag(self.experiment, str(name), is_widened)
        tag = tag if self.experiment else DEFAULT_SWEEP_TAG
        return Sweep(tag, layers, definition, self.choices, is_tuned=is_tuned)

    def _get_tuned_names(self) -> list[str]:
        names = self.composition.experiment.get("tuned", [])
        sweep_names = list(self.composition.experiment.get("sweeps") or ())
        if not isinstance(names, list) or any(name not in sweep_names for name in names):
            raise InputError(
                f"{self._owner} has `tuned: {names}`; expected a list of names under `sweeps:`. "
                "To tune every sweep, use `bellmark tune`."
            )
        if names and not self.experiment:
            raise InputError("`tuned:` needs an experiment. For this config, use `bellmark tune`.")
        return names

    def _parse_quick_command(
        self, name: str, registry: ComponentRegistry, is_quick: bool
    ) -> SweepValues:
        commands = self.composition.experiment.get("quick", "") if is_quick else ""
        command = commands.get(name, "") if isinstance(commands, dict) else commands
        return self._parse_command(name, command, registry)

    def _parse_command(
        self, name: str, command: object, registry: ComponentRegistry
    ) -> SweepValues:
        if not isinstance(command, str):
            raise InputError(
                f"The sweep {name} of {self._owner} is {command}, but must be a string of "
                f"overrides: write `{name}: algo=ucb_hoeffding K=200`."
            )
        try:
            arguments = shlex.split(command)
        except ValueError as error:
            raise InputError(f"Cannot read the sweep `{command}`: {error}.") from None
        parsed = overrides.parse_overrides(arguments, registry.composer.hydra.list_options)
        if parsed.hydra_overrides:
            raise InputError(
                f"The sweep {name} of {self._owner} has {parsed.hydra_overrides[0]}, but all "
                "sweeps share one launcher. Give it on the command line, or write "
                "`- override /hydra/launcher: NAME` under `defaults:` and its keys under `hydra:`."
            )
        return parsed.axes

    def _select_algorithms(
        self,
        sweep_algorithms: list[Any],
        experiment_algorithms: set[Any] | None,
        registry: ComponentRegistry,
    ) -> list[Any]:
        """Return the requested algorithms that are in the sweep, or new and of its family."""
        family_name = registry.load_algorithm(sweep_algorithms[0]).family_name
        return [
            algo
            for algo in self.command_axes["algo"]
            if algo in sweep_algorithms
            or (
                experiment_algorithms
                and algo not in experiment_algorithms
                and registry.load_algorithm(algo).family_name == family_name
            )
        ]


def _drop_swept_keys(axes: SweepValues, definition: SweepValues) -> SweepValues:
    """Return `axes` without the keys of `definition` that have several values."""
    return {
        key: values for key, values in axes.items() if len(values) == 1 or key not in definition
    }

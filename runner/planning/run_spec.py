"""One point of a sweep: its converted parameters, its config and its run id."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bellmark.envs.support.hashing import compute_hash
from bellmark.runner.config.schema import RecordingOptions, RunSchema
from bellmark.runner.storage.added_keys import NEUTRAL_VALUES
from bellmark.runner.storage.seed_ranges import SeedRanges
from bellmark.runner.storage.sweep_tags import SweepTag


@dataclass(frozen=True, eq=False)
class KeyProvenance:
    """What the check for unused keys needs to know of the grid of a run."""

    #: The keys that the user's files set.
    file_keys: tuple[str, ...] = ()
    #: The keys that are read by an interpolation or by the command, and so are used.
    referenced_keys: frozenset[str] = frozenset()


@dataclass(frozen=True, eq=False, slots=True)
class RunSpec:
    """What is known of a run before its problem is built."""

    schema: RunSchema
    params: Any
    env_params: Any
    options: Any
    settings: Any
    recording: RecordingOptions
    #: The value of every key that affects the rows, apart from `seed` and `seeds`.
    config: dict[str, Any]
    #: The reason, by key, for each key that the other values leave unused.
    unused_keys: dict[str, str]
    run_id: str
    seeds: SeedRanges
    sweep_tags: frozenset[SweepTag] = frozenset()
    provenance: KeyProvenance = KeyProvenance()

    @property
    def instance_key(self) -> str:
        """Equal for runs that share a problem."""
        schema = self.schema
        return f"{schema.algorithm.family_name} {schema.env.name} {self.env_params} {self.options}"

    def get_input_files(self) -> list[Path]:
        """Return the value of each `Path` parameter."""
        return [
            value
            for params in (self.params, self.env_params, self.options)
            for value in vars(params).values()
            if isinstance(value, Path)
        ]


def build_run_spec(schema: RunSchema, values: dict[str, Any]) -> RunSpec:
    """Convert raw `values`, by key. Raises `InputError` if one is invalid or missing."""
    instances = [group.build_params(values) for group in schema.groups]
    config: dict[str, Any] = {"algo": schema.algorithm.name, "env": schema.env.name}
    unused_keys: dict[str, str] = {}
    for group, instance in zip(schema.groups, instances, strict=True):
        group.update_config(instance, config, unused_keys)
    params, env_params, options, settings, recording = instances
    del config["seed"], config["seeds"]
    if (
        recording.checkpoint_spacing == "linear"
        or recording.checkpoints == 1
        or schema.family.records_every_step(settings, recording.checkpoints)
    ):
        # Equal rows have equal run ids, and ids of format 1 were computed without this key.
        del config["checkpoint_spacing"]
        recording = replace(recording, checkpoint_spacing="linear")
    return RunSpec(
        schema=schema,
        params=params,
        env_params=env_params,
        options=options,
        settings=settings,
        recording=recording,
        config=config,
        unused_keys=unused_keys,
        run_id=_compute_run_id(config),
        seeds=(range(recording.seed, recording.seed + recording.seeds),),
    )


def derive_run_spec(spec: RunSpec, values: dict[str, Any]) -> RunSpec:
    """Return `spec` with the raw `values`, by key, in place of its own."""
    derived_spec = build_run_spec(spec.schema, vars(spec.recording) | spec.config | values)
    return replace(derived_spec, seeds=spec.seeds, sweep_tags=spec.sweep_tags)


def _compute_run_id(config: dict[str, Any]) -> str:
    hashed_values = {
        key: value
        for key, value in config.items()
        if key not in NEUTRAL_VALUES or value != NEUTRAL_VALUES[key]
    }
    return "r" + hash_json(hashed_values)  # The letter keeps a spreadsheet from parsing a number.


def hash_json(data: object) -> str:
    """Return a hash of the JSON of `data` that does not depend on the order of its keys."""
    return compute_hash(json.dumps(data, sort_keys=True, default=str), length=14)

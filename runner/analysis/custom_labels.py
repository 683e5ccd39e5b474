"""Parsing `--label` and `--colour`, and checking the names that they refer to."""

from collections.abc import Mapping, Sequence
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.frames import FrameFiles
from bellmark.runner.analysis.results import Results
from bellmark.runner.config import catalog
from bellmark.runner.storage.preset_labels import read_preset_labels


def resolve_labels(
    assignments: Mapping[str, Any] | Sequence[str] | str, results: Results
) -> dict[str, str]:
    """Return the labels of the presets in `results`, overridden by the `--label` `assignments`."""
    files = results.files
    preset_labels = {} if isinstance(files, FrameFiles) else read_preset_labels(files.directory)
    return preset_labels | parse_labels("label", assignments, results)


def parse_labels(
    flag: str, assignments: Mapping[str, Any] | Sequence[str] | str, results: Results
) -> dict[str, Any]:
    """Return the `NAME=VALUE` `assignments` of `flag` by name, with aliases such as `N` resolved.

    Raises `InputError` if a name is no key, text value or metric of the runs, and no built-in.
    """
    if not assignments:
        return {}
    if not isinstance(assignments, Mapping):
        items = [assignments] if isinstance(assignments, str) else assignments
        assignments = {item.partition("=")[0]: item.partition("=")[2] for item in items}
    runs = results.files.read_runs()
    all_results = Results(results.files, runs)
    values = {value for key in all_results.keys for value in runs[key].unique()}
    names = {"step", *all_results.keys, *all_results.metrics}
    names |= {value for value in values if isinstance(value, str)}
    # One set of labels may serve every figure of a paper, so a built-in need not be present.
    names |= {*catalog.list_options("algo"), *catalog.list_options("env")}
    resolved = {}
    for raw_name, label in assignments.items():
        if not label or (flag == "label" and not isinstance(label, str)):
            raise InputError(f"{flag} {raw_name}={label}; expected NAME=TEXT.")
        name = raw_name if raw_name in names else results.resolve_alias(raw_name)
        if name not in names:
            raise InputError(
                f"{flag} {raw_name}: these runs have no such algorithm, environment, metric or "
                f"key; try {catalog.find_closest_match(name, names)}."
            )
        resolved[name] = label
    return resolved

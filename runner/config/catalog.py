"""The YAML metadata of the built-in algorithms, environments, families and experiments.

No algorithm is imported here, so listing and plotting need no compiler.
"""

import difflib
import importlib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

import yaml

import bellmark.conf

CONF = Path(bellmark.conf.__file__).parent
_MIN_SIMILARITY = 0.6

#: `K` is missing because its meaning depends on the family.
KEY_ALIASES = {
    "N": "agents",
    "T": "steps",
    "β": "beta",
    "ϐ": "beta",
    "ε": "epsilon",
    "ϵ": "epsilon",
    "δ": "delta",
    "algo.α": "algo.alpha",
    "algo.λ": "algo.lam",
    "algo.χ": "algo.gate",
    "algo.τ": "algo.tau",
    "env.γ": "env.gamma",
}


@cache
def list_options(group: str) -> tuple[str, ...]:
    """Return the built-in names in the `group` `algo`, `env`, `family` or `experiment`."""
    return tuple(sorted(path.stem for path in (CONF / group).glob("*.yaml")))


@cache
def load_entry(group: str, name: str) -> dict[str, Any]:
    """Return the YAML of the option `name` in `group`, or an empty dict if it is not built in.

    For a family, return only its metadata.
    """
    if name not in list_options(group):
        return {}
    entry = yaml.load((CONF / group / f"{name}.yaml").read_bytes(), yaml.CSafeLoader)
    return dict(entry["family"] if group == "family" else entry)


@cache
def get_metric_metadata(metric: str, family: str | None = None) -> dict[str, Any]:
    """Return the YAML of `metric` (`label`, `scale`, `better`) in `family`, or in any family."""
    for name in [family] if family else list_options("family"):
        if metadata := load_entry("family", name).get("metrics", {}).get(metric):
            return dict(metadata)
    return {}


def import_analysis_module(experiment: str) -> ModuleType | None:
    """Import the module with the figures and claims of a built-in `experiment`, if it has one."""
    module = load_entry("experiment", experiment).get("analysis")
    return importlib.import_module(module) if module else None


def find_closest_match(query: str, choices: Iterable[str]) -> str:
    """Return the choice most similar to `query`, by last component first (`algo.alpha`)."""

    def compute_similarity(choice: str) -> tuple[float, ...]:
        pairs = ((query.rpartition(".")[2], choice.rpartition(".")[2]), (query, choice))
        return tuple(difflib.SequenceMatcher(None, *pair).ratio() for pair in pairs)

    return max(sorted(choices), key=compute_similarity)


def find_similar_name(query: str, choices: Iterable[str]) -> str | None:
    """Return the closest match of `query`, or None if it is too different to be a misspelling."""
    match = find_closest_match(query, choices)
    names = (query.rpartition(".")[2].lower(), match.rpartition(".")[2].lower())
    return match if difflib.SequenceMatcher(None, *names).ratio() >= _MIN_SIMILARITY else None


def format_listing() -> str:
    """Return the output of `bellmark list`."""
    sections = {
        f"Algorithms of the {family} family (algo=)": [
            ("algo", name)
            for name in list_options("algo")
            if load_entry("algo", name)["family"] == family
        ]
        for family in list_options("family")
    }
    sections["Environments (env=)"] = [("env", name) for name in list_options("env")]
    sections["Experiments (experiment=)"] = [
        ("experiment", name) for name in list_options("experiment")
    ]
    return "\n\n".join(
        "\n".join([title, *(f"  {key[1]:<17}{load_entry(*key)['summary']}" for key in keys)])
        for title, keys in sections.items()
    )

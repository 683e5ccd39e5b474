"""Each file in conf/ lists every field of its dataclass, with the same default."""

import importlib
import re

import pytest
import yaml
from omegaconf import OmegaConf

from bellmark.envs.parameters import get_field_defaults, get_field_help, get_field_types
from bellmark.runner.config import catalog
from bellmark.runner.config.components import NoParams


def load_file(group, name):
    return OmegaConf.to_container(OmegaConf.load(catalog.CONF / group / f"{name}.yaml"))


def get_listed_default(value):
    """Return `value`, or the fallback of `${oc.select:KEY,FALLBACK}`."""
    match = re.fullmatch(r"\$\{oc\.select:[\w.]+,(.*)\}", str(value))
    return OmegaConf.from_dotlist([f"value={match[1]}"]).value if match else value


def assert_defaults_listed(location, values, params_type, fixed_fields=()):
    defaults = get_field_defaults(params_type)
    expected_lines = []
    for name in get_field_types(params_type):
        text = yaml.safe_dump([defaults.get(name, "???")], default_flow_style=True)
        is_equal = name in values and [get_listed_default(values[name])] == yaml.safe_load(text)
        if not is_equal and name not in fixed_fields:
            help_text = get_field_help(params_type).get(name, "")
            expected_lines.append(f"{name}: {text.strip()[1:-1]}  # {help_text}")
    if expected_lines:
        pytest.fail(
            f"{location} differs from {params_type.__module__}.{params_type.__name__}. "
            "Add or correct these lines, or change the field's default:\n"
            + "\n".join(expected_lines)
        )


@pytest.mark.parametrize(
    ("group", "name"),
    [(group, name) for group in ("algo", "env") for name in catalog.list_options(group)],
)
def test_component_file_lists_field_defaults(group, name):
    entry = load_file(group, name)
    params_type = getattr(importlib.import_module(entry["module"]), "Params", NoParams)
    assert_defaults_listed(f"conf/{group}/{name}.yaml", entry, params_type, entry.get("fixed", ()))


@pytest.mark.parametrize("name", catalog.list_options("family"))
def test_family_file_lists_field_defaults(name):
    entry = load_file("family", name)
    family = importlib.import_module(f"bellmark.algorithms.{name}.family").FAMILY
    assert_defaults_listed(f"conf/family/{name}.yaml", entry, family.settings_type)
    assert_defaults_listed(f"`env:` in conf/family/{name}.yaml", entry["env"], family.options_type)


@pytest.mark.parametrize("name", catalog.list_options("algo"))
def test_algorithm_file_selects_family_and_environment(name):
    entry = load_file("algo", name)
    choices = {key: value for item in entry.get("defaults", ()) for key, value in item.items()}
    default_env = catalog.load_entry("family", entry["family"])["env"]
    message = (
        f"Start conf/algo/{name}.yaml with:\ndefaults:\n"
        f"  - override /family@_global_.family: {entry['family']}\n"
        f"  - override /env@_global_.env: {default_env}"
    )
    assert choices.get("override /family@_global_.family") == entry["family"], message
    assert choices.get("override /env@_global_.env") in catalog.list_options("env"), message

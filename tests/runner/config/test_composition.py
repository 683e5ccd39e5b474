"""The values of a run are those that Hydra composes, in the documented order."""

import shutil
from dataclasses import replace
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf

from bellmark.runner.config import catalog, composition, overrides
from bellmark.runner.config.hydra_adapter import _VERSION_ARGUMENTS, HydraAdapter
from bellmark.runner.config.request import Request
from bellmark.runner.planning.expansion import expand_request, expand_sweeps

GLOBAL = "# @package _global_"
FAMILY_ALGORITHMS = ("ucb_hoeffding", "fedsarsa", "fqe", "rmax", "gated_q")


def assert_equal_to_plain_hydra(arguments, config_dir=None):
    search_path = [f"hydra.searchpath=['file://{config_dir.resolve()}']"] if config_dir else []
    with hydra.initialize_config_dir(str(catalog.CONF), **_VERSION_ARGUMENTS):
        config = hydra.compose("config", [*arguments, *search_path])
    request = Request(overrides.parse_overrides(arguments), HydraAdapter(config_dir))
    (spec,) = expand_request(request)
    assert_values_equal(spec, config)


def assert_values_equal(spec, config):
    values = spec.config | {"seeds": len(spec.seeds[0])}
    tree = OmegaConf.to_container(config, resolve=True)
    expected = tree["algo"].get("fixed", {}) | tree["algo"]
    # A parameter class may resolve a null from its other fields, as `ucbvi` does with its bonus.
    nulls = {name: None for name in vars(spec.params) if expected.get(name, "") is None}
    expected |= {name: getattr(replace(spec.params, **nulls), name) for name in nulls}
    expected = {f"algo.{name}": value for name, value in expected.items()} | {
        **tree,
        **{name: expected[name] for name in ("beta", "delta", "agents") if name in expected},
        **{f"env.{name}": value for name, value in tree["env"].items()},
    }
    # The other keys, such as `keep`, have their defaults only in the runner's dataclass.
    keys = {key for group in spec.schema.groups[:-1] for key in group.keys.values()} & set(values)
    keys |= {"seeds", "checkpoints"}
    assert {key: values[key] for key in keys} == {key: expected[key] for key in keys}


@pytest.mark.parametrize("algo", catalog.list_options("algo"))
def test_algorithm_values_equal_plain_hydra(algo):
    assert_equal_to_plain_hydra([f"algo={algo}"])


@pytest.mark.parametrize(("index", "env"), list(enumerate(catalog.list_options("env"))))
def test_environment_values_equal_plain_hydra(working_directory, index, env):
    Path("input.csv").touch()
    entry = catalog.load_entry("env", env)
    required = [f"env.{key}=input.csv" for key in entry if entry[key] == "???"]
    algo = "fqe" if required or env == "icu_sepsis" else FAMILY_ALGORITHMS[index % 5]
    assert_equal_to_plain_hydra([f"algo={algo}", f"env={env}", *required])


@pytest.mark.parametrize("name", catalog.list_options("experiment"))
def test_experiment_values_equal_plain_hydra(name):
    """Checks the last algorithm of each sweep, on which the first one's defaults could leak."""
    request = Request(overrides.parse_overrides([f"experiment={name}"]), HydraAdapter())
    for sweep in request.build_sweeps():
        point = {key: values[-1:] for key, values in sweep.definition.items()}
        algorithms = sweep.definition["algo"]
        single_point = replace(sweep, layers=(point | {"algo": algorithms},), definition=None)
        spec = expand_sweeps([single_point], request.registry)[-1]
        k_key = spec.schema.algorithm.family_entry.get("K")
        arguments = [f"experiment={name}", f"algo={algorithms[-1]}", f"env={spec.config['env']}"]
        for key, (value,) in point.items():
            key = k_key if key == "K" else key
            if key in spec.schema.keys:
                is_algorithm_key = key in spec.schema.groups[0].keys.values()
                path = f"algo.{key.removeprefix('algo.')}" if is_algorithm_key else key
                arguments.append(f"++{path}={overrides.format_override_value(value)}")
        with hydra.initialize_config_dir(str(catalog.CONF), **_VERSION_ARGUMENTS):
            assert_values_equal(spec, hydra.compose("config", arguments))


def test_a_composition_is_cached_until_a_shipped_file_changes(
    working_directory, replace_text, monkeypatch
):
    shutil.copytree(catalog.CONF, "shipped", ignore=shutil.ignore_patterns("__pycache__"))
    monkeypatch.setattr(catalog, "CONF", Path("shipped").resolve())
    calls, compose = [], hydra.compose
    monkeypatch.setattr(hydra, "compose", lambda *args: calls.append(args) or compose(*args))

    def get_states():
        return HydraAdapter().compose_primary(["algo=wis"])[0].env.states

    assert (get_states(), get_states(), len(calls)) == (10, 10, 1)
    replace_text("shipped/env/garnet.yaml", "states: 10", "states: 17")
    assert get_states() == 17
    (entry,) = Path("shipped/__pycache__").iterdir()
    entry.write_bytes(entry.read_bytes()[:-9])
    assert (get_states(), get_states(), len(calls)) == (17, 17, 3)


def test_preset_values_equal_plain_hydra(write_config):
    write_config("algo/bold", "defaults: [fedsarsa, _self_]", "alpha: 0.5", "tau: ${env.states}")
    write_config("env/tiny", "defaults: [garnet, _self_]", "states: 4", "gamma: 0.3")
    write_config("experiment/own", GLOBAL, "defaults: [override /env: tiny]", "agents: ${seeds}")
    assert_equal_to_plain_hydra(["algo=bold", "experiment=own"], Path("conf"))


def test_editing_a_shipped_file_changes_the_run(list_values, replace_text, monkeypatch):
    shutil.copytree(catalog.CONF, "shipped")
    replace_text("shipped/algo/fedsarsa.yaml", "alpha: 0.01", "alpha: 0.25")
    replace_text("shipped/env/garnet.yaml", "states: 10", "states: 7")
    replace_text("shipped/family/federated.yaml", "\nagents: 10", "\nagents: 3")
    monkeypatch.setattr(catalog, "CONF", Path("shipped").resolve())
    keys = ("algo.alpha", "env.states", "agents")
    assert list_values("algo=fedsarsa env=garnet", *keys) == [(0.25, 7, 3)]


def test_each_source_overrides_the_earlier_ones(write_config, list_values):
    def get_gamma(command):
        return list_values(command, "env.gamma")[0][0]

    write_config("env/own", "defaults: [chain, _self_]", "gamma: 0.1")
    write_config("algo/own", GLOBAL, "defaults: [/algo/fedtd, _self_]", "env: {gamma: 0.2}")
    write_config("experiment/top", GLOBAL, "env: {gamma: 0.3}")
    write_config(
        "experiment/listed",
        GLOBAL,
        "env: {gamma: 0.3}",
        "sweeps: {a: algo=own env=own env.gamma=0.4}",
        "quick: env.gamma=0.5",
    )
    commands = {
        "algo=fedtd env=garnet": 0.9,
        "algo=fedtd env=chain": 0.8,
        "algo=fedtd env=own": 0.1,
        "algo=own env=own": 0.2,
        "algo=own env=own experiment=top": 0.3,
        "experiment=listed": 0.4,
        "experiment=listed quick=true": 0.5,
        "experiment=listed quick=true env.gamma=0.6": 0.6,
    }
    assert {command: get_gamma(command) for command in commands} == commands


@pytest.mark.parametrize(("algo", "expected"), [("ucbvi", 12), ("fqe", 12), ("rmax", 0.6)])
def test_a_python_environment_sets_its_default_objective(list_values, algo, expected):
    Path("own.py").write_text(
        "from dataclasses import dataclass\nimport bellmark\n"
        "@dataclass(frozen=True)\nclass Params:\n    horizon: int = 12\n    gamma: float = 0.6\n"
        "def build(params):\n    return bellmark.from_rows([(0, 0, 0, 1.0, 1.0)], start=0)\n"
    )
    name = "gamma" if algo == "rmax" else "horizon"
    for arguments, value in (([], expected), ([f"env.{name}={expected / 2}"], expected / 2)):
        parsed = overrides.parse_overrides([f"algo={algo}", "env=own.py", *arguments])
        (spec,) = expand_request(Request(parsed, HydraAdapter()))
        assert getattr(spec.options, name) == getattr(spec.env_params, name) == value


def test_each_combination_of_groups_is_composed_once(list_values, monkeypatch):
    calls = []
    build = composition._build_composition
    monkeypatch.setattr(
        composition, "_build_composition", lambda *args: calls.append(args[1]) or build(*args)
    )
    assert len(list_values("algo=fedsarsa,fedtd env=garnet,chain agents=range(1,21)")) == 80
    assert len(calls) == len(set(calls)) == 4

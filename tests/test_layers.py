"""Checks the layers and the layout that docs/architecture.md describes."""

import ast
import graphlib
from pathlib import Path

import pytest
import yaml

ROOT = Path(__file__).parents[1]
FAMILIES = sorted(path.stem for path in (ROOT / "conf/family").glob("*.yaml"))
#: Lowest first. A module imports only from its own layer and from lower ones.
LAYERS = [
    "envs.support",
    "envs.user_code",
    "envs.mdp",
    "envs.readers",
    "envs.simulators",
    "algorithms.common",
    *(f"algorithms.{family}" for family in FAMILIES),
    "runner.storage",
    "runner.config",
    "runner.planning",
    "runner.analysis",
    "runner.figures",
    "runner.reporting",
    "runner.tuning",
    "runner.experiments",
    "runner.execution",
    "runner.commands",
]
#: Modules directly in `envs/` or in a family that users import.
PUBLIC_MODULES = {
    "envs": {"arrays", "compiling", "logs", "parameters", "policies", "streams"},
    "algorithms.episodic": {"empirical_model", "learner", "planner", "policy"},
    "algorithms.federated": {"linear", "policies", "protocol"},
    "algorithms.offline": {"protocol"},
    "algorithms.offline.mnar": set(),
    "algorithms.pac": {"learner"},
    "algorithms.traces": {"expected", "loop", "problem", "table"},
}
MODULE_PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts): path
    for package in ("envs", "algorithms", "runner")
    for path in (ROOT / package).rglob("*.py")
    if path.stem != "__init__"
}


def list_imports(path):
    """Return every name that a file imports, lazily and inside functions too."""
    names = []
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            names += [node.module, *(f"{node.module}.{alias.name}" for alias in node.names)]
    return {name.removeprefix("bellmark.") for name in names}


@pytest.fixture(scope="module")
def imports():
    return {module: list_imports(path) for module, path in MODULE_PATHS.items()}


def find_layer(module):
    return next((layer for layer in LAYERS if module.startswith(f"{layer}.")), None)


def test_imports_have_no_cycle(imports):
    graph = {module: names & MODULE_PATHS.keys() for module, names in imports.items()}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) == len(MODULE_PATHS)


def test_imports_point_to_lower_layers(imports):
    upward_imports = [
        (module, name)
        for module, names in imports.items()
        for name in names & MODULE_PATHS.keys()
        if (layer := find_layer(module)) and (imported_layer := find_layer(name))
        if LAYERS.index(imported_layer) > LAYERS.index(layer)
    ]
    assert upward_imports == []


@pytest.mark.parametrize(
    ("package", "forbidden_packages"),
    [
        ("envs", ["algorithms", "runner", "hydra", "matplotlib"]),
        ("algorithms", ["runner", "hydra", "matplotlib"]),
        *(
            (f"algorithms.{family}", [f"algorithms.{name}" for name in FAMILIES if name != family])
            for family in FAMILIES
        ),
    ],
)
def test_package_avoids_forbidden_imports(imports, package, forbidden_packages):
    prefixes = tuple(f"{name}." for name in forbidden_packages)
    forbidden_imports = [
        (module, name)
        for module, names in imports.items()
        if module.startswith(f"{package}.")
        for name in names
        if f"{name}.".startswith(prefixes)
    ]
    assert forbidden_imports == []


@pytest.mark.parametrize("package", PUBLIC_MODULES)
def test_top_level_modules_are_environments_algorithms_or_public(package):
    configs = (yaml.safe_load(path.read_text()) for path in (ROOT / "conf").glob("*/*.yaml"))
    components = {config.get("module", "").removeprefix("bellmark.") for config in configs}
    modules = {module for module in MODULE_PATHS if module.rpartition(".")[0] == package}
    names = {module.rpartition(".")[2] for module in modules - components}
    assert names - {"family", "template"} == PUBLIC_MODULES[package]

import importlib
import re
from pathlib import Path

import pytest

from bellmark import algorithms
from bellmark.algorithms.common import default_hooks
from bellmark.algorithms.common.hooks import validate_algorithm
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.algorithms.episodic.engine.hooks import HOOKS
from bellmark.envs.support.errors import InputError
from bellmark.envs.user_code.loading import load_user_module
from bellmark.runner.config import catalog

FAMILIES = ["episodic", "pac", "traces", "federated", "offline"]


def write_algorithm(directory, family, addition):
    """The family's template with `addition` appended."""
    template = Path(algorithms.__file__).parent / family / "template.py"
    path = directory / "mine.py"
    path.write_text(f"{template.read_text()}\n\n{addition}\n")
    return path


def validate_template(directory, family, addition):
    module = load_user_module(write_algorithm(directory, family, addition))
    validate_algorithm(module, family, "mine.py")


@pytest.mark.parametrize(
    ("family", "addition", "expected"),
    [
        (
            "offline",
            "METRICS = ('visits',)",
            "`METRICS` would be ignored: it belongs to the episodic",
        ),
        ("traces", "def analyse(params, problem): ...", "`analyse` would be ignored"),
        ("traces", "def fixedpoint(params, problem): ...", "reads `fixed_point`"),
        ("pac", "def analyze(params, problem, epsilon, steps): ...", "reads `analyse`"),
        ("pac", "@inline\ndef first_value(learner, state): ...", "`first_value` would be ignored"),
        ("pac", "def visits_to_change(learner): ...", "visits_to_change(learner, state, action)"),
        ("episodic", "def describe(params, problem): ...", "it belongs to the traces family"),
        ("episodic", "def firstPolicy(learner): ...", "reads `first_policy`"),
        ("episodic", "model_based = True", "reads `MODEL_BASED`"),
        ("episodic", "METRICS = ('a',)", "`METRICS` needs `measure`"),
        ("episodic", "METRICS = 'ab'\ndef measure(learner, out): ...", "`METRICS` is 'ab'"),
        ("episodic", "first_policy = 0", "write `def first_policy(learner)`"),
        ("federated", "STATE_FEATURE = True", "reads `STATE_FEATURES`"),
        ("federated", "SPARSE = 'no'", "set it to True or False"),
        ("federated", "from bellmark.algorithms.traces.gated_q import fixed_point", "be ignored"),
        ("federated", "del Params", "mine.py does not define Params"),
        ("offline", "def estimate(data): ...", "write `def estimate(data, params)`"),
        ("offline", "del NEEDS\nneeds = Needs(horizon=True)", "reads `NEEDS`"),
        ("offline", "NEEDS = {'horizon': True}", "set it to a Needs"),
        ("offline", "def start(params, setup): ...", "`start` would be ignored"),
    ],
)
def test_ignored_or_malformed_name_is_rejected(tmp_path, family, addition, expected):
    with pytest.raises(InputError, match=re.escape(expected)):
        validate_template(tmp_path, family, addition)


@pytest.mark.parametrize("family", FAMILIES)
def test_unrelated_names_are_accepted(tmp_path, family):
    addition = "SCALE = 2\ndef compute_bonus(count): ...\ndef _measure(): ...\ndef update_v2(): ..."
    validate_template(tmp_path, family, addition)


@pytest.mark.parametrize(
    ("family", "addition"),
    [
        ("episodic", "def cost(state): ...\ndef rank(states): return [cost(s) for s in states]"),
        ("traces", "SPARSE = True\nTHRESHOLD = 0.1 if SPARSE else 0"),
        ("pac", "from scipy.stats import describe"),
        ("pac", "from bellmark.algorithms.episodic.policy import Policy"),
        ("pac", "from bellmark.algorithms.episodic import policy"),
        ("traces", "cost = 0.5"),
        ("offline", "def estimate(data, params, weights=None): ..."),
        ("episodic", "def first_policy(*arguments): ..."),
    ],
)
def test_helpers_imports_and_compatible_signatures_are_accepted(tmp_path, family, addition):
    validate_template(tmp_path, family, addition)


def test_a_local_variable_is_not_a_use_of_a_hook(tmp_path):
    # The template's `update` has a parameter called `policy`.
    with pytest.raises(InputError, match="`policy` would be ignored"):
        validate_template(tmp_path, "episodic", "def policy(params, q): ...")


def test_defining_module_is_the_algorithm_or_that_of_the_default():
    assert HOOKS.get_defining_module(ucb_hoeffding, "first_value") is ucb_hoeffding
    assert HOOKS.get_defining_module(ucb_hoeffding, "measure") is default_hooks


def test_built_in_algorithms_are_valid():
    for name in catalog.list_options("algo"):
        entry = catalog.load_entry("algo", name)
        validate_algorithm(importlib.import_module(entry["module"]), entry["family"], name)


@pytest.mark.parametrize(
    ("family", "addition", "expected"),
    [
        ("offline", "METRICS = ('visits',)", "`METRICS` would be ignored"),
        ("offline", "def estimate(data): ...", "`estimate` takes (data)"),
    ],
)
def test_validation_precedes_any_output(run_cli, working_directory, family, addition, expected):
    write_algorithm(working_directory, family, addition)
    assert expected in run_cli("run algo=mine.py out=a", code=1).err
    assert not (working_directory / "a").exists()

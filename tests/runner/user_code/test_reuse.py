"""Compiled code, stored rows and loaded modules are reused only if their inputs are equal."""

import importlib
import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import bellmark

ENVIRONMENT = """
from pathlib import Path

import numpy as np

import bellmark

REWARD = float(Path(__file__).with_suffix(".txt").read_text())


def build(params):
    return bellmark.from_arrays(np.ones((1, 2, 1)), np.array([[0, REWARD]]))
"""


@pytest.fixture
def library(working_directory, monkeypatch):
    """A directory on the import path that is not beside the user's file."""
    directory = working_directory.with_name(f"{working_directory.name}_library")
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    yield directory
    for name in ("tuning", "tuning_base"):
        sys.modules.pop(name, None)


def get_estimate(**keys):
    rows = bellmark.run(algo="constant.py", episodes=5, seeds=1, figures=False, **keys)
    return rows.query("metric == 'estimate'")["value"].item()


def get_regret(**keys):
    rows = bellmark.run(algo="mine.py", K=1000, seeds=3, figures=False, **keys)
    return rows.query("metric == 'regret' and step == 1000")["value"].mean()


def test_an_edit_to_a_library_or_json_file_recompiles_the_hooks(
    run_cli, working_directory, library, replace_text
):
    run_cli("bellmark new episodic mine.py")
    replace_text("mine.py", "bonus = optimism *", "bonus = SCALE * FACTOR * optimism *")
    replace_text(
        "mine.py",
        "FAMILY =",
        "import json\nfrom tuning import SCALE\n"
        "with open('factor.json') as file:\n    FACTOR = json.load(file)\nFAMILY =",
    )
    (library / "tuning.py").write_text("SCALE = 1.0")
    (working_directory / "factor.json").write_text("1.0")
    initial, expected = get_regret(out="a"), get_regret(**{"algo.optimism": 0.1})
    assert (initial, expected) == pytest.approx((255, 24.3), rel=2e-3)
    (library / "tuning.py").write_text("SCALE = 0.1")
    assert get_regret(out="b") == pytest.approx(expected)
    (library / "tuning.py").write_text("SCALE = 1.0")
    (working_directory / "factor.json").write_text("0.1")
    assert get_regret(out="a") == pytest.approx(expected)


def test_a_renamed_algorithm_file_runs_without_the_original_module(run_cli, monkeypatch):
    run_cli("bellmark new episodic mine.py")
    expected = get_regret()
    Path("mine.py").rename("renamed.py")
    for name in [name for name in sys.modules if name.startswith("bellmark_user_")]:
        monkeypatch.delitem(sys.modules, name)  # As in a new process.
    rows = bellmark.run(algo="renamed.py", K=1000, seeds=3, figures=False)
    assert rows.query("metric == 'regret' and step == 1000")["value"].mean() == expected


@pytest.mark.parametrize(
    ("header", "expression", "file"),
    [
        ("import tuning", "tuning.get_level()", "tuning_base.py"),
        (
            "def get_level():\n    import tuning\n    return tuning.LEVEL",
            "get_level()",
            "tuning_base.py",
        ),
        ("LEVEL = int(Path('level.json').read_text())", "LEVEL", "level.json"),
        ("", "int(Path(__file__).with_name('level.json').read_text())", "level.json"),
    ],
)
def test_an_edit_to_an_input_of_a_python_hook_recomputes_the_rows(
    constant_estimator_path, library, replace_text, header, expression, file
):
    (library / "tuning.py").write_text("from tuning_base import LEVEL\nget_level = lambda: LEVEL")
    replace_text(constant_estimator_path, "FAMILY =", f"{header}\nFAMILY =")
    replace_text(constant_estimator_path, "value = params.level", f"value = {expression}")
    for level in (1, 2):
        if file.endswith(".py"):
            (library / file).write_text(f"LEVEL = {level}")
        else:
            Path(file).write_text(str(level))
        assert get_estimate(out="a") == level


def test_an_edit_that_no_hook_reaches_keeps_the_rows(
    run_cli, constant_estimator_path, library, replace_text
):
    replace_text(
        constant_estimator_path, "FAMILY =", "import time, tuning\nSTARTED = time.time()\nFAMILY ="
    )
    replace_text(constant_estimator_path, "value = params.level", "value = tuning.LEVEL")
    command = "run algo=constant.py episodes=5 seeds=1 figures=false out=a"
    (library / "tuning.py").write_text("LEVEL, UNUSED = 1, 1")
    run_cli(command)
    (library / "tuning.py").write_text("LEVEL, UNUSED = 1, 2")
    assert "1 of 1 seeds are already" in run_cli(command).err


def test_the_calling_programs_modules_are_restored(constant_estimator_path, library, replace_text):
    replace_text(constant_estimator_path, "FAMILY =", "from tuning import Model\nFAMILY =")
    replace_text(constant_estimator_path, "value = params.level", "value = Model.level")
    (library / "tuning.py").write_text("class Model:\n    level = 1")
    model = importlib.import_module("tuning").Model()
    (library / "tuning.py").write_text("class Model:\n    level = 2")
    assert get_estimate() == 2
    assert pickle.loads(pickle.dumps(model)).level == 1


def test_environment_files_with_equal_bytes_read_separate_data_files(working_directory):
    for name, reward in (("small", 1), ("large", 100)):
        (working_directory / f"{name}.py").write_text(ENVIRONMENT)
        (working_directory / f"{name}.txt").write_text(str(reward))
    rows = bellmark.run(algo="ucb_hoeffding", env=["small.py", "large.py"], K=100, seeds=1)
    regret = rows.query("metric == 'regret' and step == 100").set_index("env")["value"]
    assert regret["large.py"] == pytest.approx(100 * regret["small.py"])
    assert regret["small.py"] > 0


def test_equal_files_in_two_directories_read_separate_data_files(
    working_directory, constant_estimator_path, replace_text, monkeypatch
):
    replace_text(
        constant_estimator_path,
        "FAMILY =",
        "LEVEL = int(Path(__file__).with_name('n').read_text())\nFAMILY =",
    )
    replace_text(constant_estimator_path, "value = params.level", "value = LEVEL")
    for level in (1, 2):
        (directory := working_directory / str(level)).mkdir()
        shutil.copy(constant_estimator_path, directory)
        (directory / "n").write_text(str(level))
        monkeypatch.chdir(directory)
        assert get_estimate() == level


@pytest.fixture
def run_copy(working_directory):
    """Runs a command with a copy of the package in the directory `site`, and returns its output."""
    for package in ("", "envs", "algorithms", "runner", "conf"):
        source = Path(importlib.import_module(f"bellmark.{package}".rstrip(".")).__file__).parent
        target = working_directory / "site" / "bellmark" / package
        shutil.copytree(source, target, ignore=shutil.ignore_patterns("__pycache__"))

    def run_python(*arguments, **variables):
        inherited = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("NUMBA", "MPL", "XDG"))
        }
        environment = inherited | {"PYTHONPATH": str(working_directory / "site"), **variables}
        process = subprocess.run(
            [sys.executable, *arguments], env=environment, capture_output=True, text=True
        )
        assert process.returncode == 0, process.stderr
        return process.stdout

    return run_python


#: Prints a built-in's hash, and whether a compiled function came from the disk cache.
PROBE = """
import numpy as np
import bellmark
from bellmark.algorithms.episodic import ucb_hoeffding
from bellmark.envs.mdp import sampling
from bellmark.envs.user_code.loading import compute_source_hash

sampling.make_sampler(bellmark.from_arrays(np.ones((1, 1, 1)), np.ones((1, 1))))
print(compute_source_hash(ucb_hoeffding), bool(sampling._build_alias_table.stats.cache_hits))
"""


def test_only_a_code_edit_or_another_cpu_invalidates_a_builtin(
    working_directory, run_copy, replace_text
):
    source_hash, cached = run_copy("-c", PROBE).split()
    assert cached == "False"
    for name in ("envs/mdp/sampling.py", "envs/streams.py"):
        path = working_directory / "site/bellmark" / name
        path.write_text(path.read_text().replace('"""', '# A comment.\n"""Edited.\n', 1))
    assert run_copy("-c", PROBE).split() == [source_hash, "True"]
    run_copy("-c", PROBE, NUMBA_CPU_NAME="generic")
    assert len(list(working_directory.glob("site/**/_build_alias_table*.nbi"))) == 2
    replace_text(
        working_directory / "site/bellmark/envs/streams.py",
        "0x9E3779B97F4A7C15",
        "0x9E3779B97F4A7C17",
    )
    edited_source_hash, cached = run_copy("-c", PROBE).split()
    assert (edited_source_hash != source_hash, cached) == (True, "False")


def test_a_run_needs_no_writable_cache_directory(working_directory, run_copy):
    # Root ignores permissions, so regular files take the paths of the cache directories.
    for init in working_directory.glob("site/**/__init__.py"):
        init.with_name("__pycache__").touch()
    (working_directory / "home").touch()
    script = "import bellmark; bellmark.run(algo='qmmr', episodes=20, seeds=2, out='a')"
    run_copy("-c", script, HOME=str(working_directory / "home"))
    assert bellmark.load("a").runs["seeds_done"].item() == 2
    assert list(working_directory.glob("a/**/*.png"))
    assert not list(working_directory.glob("**/*.nbi"))

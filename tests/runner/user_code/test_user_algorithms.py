import pandas as pd
import pytest

from bellmark.runner.commands import conformance
from bellmark.runner.config import catalog
from bellmark.runner.execution import worker

RUN_COMMAND = "run -m algo=mine.py T=100 seeds=2 figures=false out=a"
VELOCITY_UPDATE = "    learner.velocity[coordinate] = delta\n"


@pytest.fixture
def algorithm_path(run_cli, working_directory):
    run_cli("bellmark new federated mine.py")
    return working_directory / "mine.py"


@pytest.fixture
def run_check(spawn_cli):
    """`bellmark check` needs a process of its own, to compile with bounds checks."""

    def run_process(code):
        process = spawn_cli("bellmark check mine.py")
        out, err = process.communicate()
        assert process.returncode == code, out + err
        return out

    return run_process


def find_line_number(path, text):
    return path.read_text().partition(text)[0].count("\n") + 1


@pytest.mark.parametrize("family", catalog.list_options("family"))
def test_each_template_passes_the_check(run_cli, run_check, family):
    run_cli(f"bellmark new {family} mine.py")
    assert run_check(0).count("ok ") == 5


def test_new_overwrites_nothing(run_cli, algorithm_path):
    algorithm_path.write_text("mine")
    assert "exists already" in run_cli("bellmark new pac mine.py", code=1).err
    assert algorithm_path.read_text() == "mine"


def test_parameters_sweep_and_an_edit_takes_effect(run_cli, algorithm_path, replace_text):
    def get_errors():
        return pd.read_csv("a/summary.csv").query("metric == 'mse'")["mean"].tolist()

    command = RUN_COMMAND.replace("mine.py", "fedsarsa,mine.py algo.momentum=0,0.5 algo.tau=2")
    run_cli(command)
    built_in, without_momentum, with_momentum = get_errors()
    assert without_momentum == pytest.approx(built_in, rel=1e-9)
    assert with_momentum != pytest.approx(built_in)
    replace_text(algorithm_path, "delta = learner.momentum *", "delta = 0 *")
    run_cli(command)
    assert get_errors() == pytest.approx([built_in] * 3, rel=1e-9)


@pytest.mark.parametrize("deferred_import", [None, "import shift", "from shift import OFFSET"])
def test_files_in_two_directories_import_separate_sibling_modules(
    run_cli, working_directory, constant_estimator_path, replace_text, deferred_import
):
    replace_text(
        constant_estimator_path, "value = params.level", "value = shift.OFFSET + params.level"
    )
    replace_text(constant_estimator_path, "FAMILY =", "import shift\nFAMILY =")
    for directory, offset in (("old", 30), ("new", 40)):
        (working_directory / directory).mkdir()
        (working_directory / directory / f"{directory}.py").write_text(
            constant_estimator_path.read_text()
        )
        (working_directory / directory / "shift.py").write_text(f"OFFSET = {offset}")
    command = "run -m algo=old/old.py,new/new.py episodes=5 seeds=1 figures=false out=a"
    if deferred_import:
        replace_text(
            working_directory / "new/new.py", "    value =", f"    {deferred_import}\n    value ="
        )
        assert "new.py imports shift inside a function" in run_cli(command, code=1).err
        replace_text(working_directory / "new/new.py", f"    {deferred_import}\n", "")
    run_cli(command)
    estimates = pd.read_csv("a/summary.csv").query("metric == 'estimate'")
    assert {row.algo[-6:]: row.mean for row in estimates.itertuples()} == {
        "old.py": 30,
        "new.py": 40,
    }


def test_lazy_imports_and_type_statements_work_in_a_users_file(
    run_cli, algorithm_path, replace_text
):
    algorithm_path.write_text(
        algorithm_path.read_text().replace("\nfrom bellmark", "\nlazy from bellmark")
    )
    replace_text(algorithm_path, "@dataclass", "type Momentum = Discount\n\n\n@dataclass")
    replace_text(algorithm_path, "momentum: Discount", "momentum: Momentum")
    assert "at least 0 and below 1" in run_cli(f"{RUN_COMMAND} algo.momentum=2", code=1).err
    run_cli(RUN_COMMAND.replace("mine.py", "fedsarsa,mine.py algo.momentum=0 algo.tau=2"))
    built_in, user_defined = pd.read_csv("a/summary.csv").query("metric == 'mse'")["mean"]
    assert user_defined == pytest.approx(built_in, rel=1e-9)


@pytest.mark.parametrize("statement", ["import shift", "lazy import shift"])
def test_an_edit_to_a_sibling_module_takes_effect(
    run_cli, working_directory, constant_estimator_path, replace_text, statement
):
    replace_text(
        constant_estimator_path, "value = params.level", "value = shift.OFFSET + params.level"
    )
    replace_text(constant_estimator_path, "FAMILY =", f"{statement}\nFAMILY =")
    for offset in (1, 2):
        (working_directory / "shift.py").write_text(f"OFFSET = {offset}")
        run_cli("run algo=constant.py episodes=5 seeds=1 figures=false out=a")
        assert pd.read_csv("a/summary.csv").query("metric == 'estimate'")["mean"].item() == offset


@pytest.mark.parametrize(
    ("invalid_line", "message"),
    [
        ("learner.velocty[coordinate] = delta", "Learner has no field velocty"),
        ("learner.velocity[coordinate] = mvoe", "the name mvoe is not defined"),
        ("learner.velocity[coordinate] = = delta", "invalid syntax"),
        ("learner.tau *= 0.5", "the field tau cannot be assigned"),
        ("import scipy", "imports belong at the top"),
    ],
)
def test_a_compile_error_points_to_the_users_line(
    run_cli, algorithm_path, replace_text, invalid_line, message
):
    replace_text(algorithm_path, VELOCITY_UPDATE, f"    {invalid_line}\n")
    error_output = run_cli(RUN_COMMAND, code=1).err
    assert f"mine.py, line {find_line_number(algorithm_path, invalid_line)}" in error_output
    assert message in error_output
    assert "Traceback" not in error_output


def test_a_state_outside_arrays_restarts_instead_of_resuming(
    run_cli, algorithm_path, replace_text, monkeypatch
):
    monkeypatch.setattr(worker, "MIN_SNAPSHOT_SECONDS", 0)
    replace_text(algorithm_path, "np.zeros(dimension))", "numba.typed.List([0.0] * dimension))")
    replace_text(algorithm_path, "import numpy as np", "import numba\nimport numpy as np")
    for steps, out in ((100, "a"), (200, "a"), (200, "b")):
        run_cli(
            f"run algo=mine.py env=garnet T={steps} seeds=1 checkpoints=1 figures=false out={out}"
        )
    continued, fresh = (pd.read_csv(f"{out}/results.csv").query("step == 200") for out in "ab")
    assert continued["value"].tolist() == fresh["value"].tolist()


def test_check_finds_the_line_of_an_index_out_of_range(algorithm_path, replace_text, run_check):
    replace_text(algorithm_path, VELOCITY_UPDATE, "    learner.velocity[coordinate + 1] = delta\n")
    assert (
        f"mine.py, line {find_line_number(algorithm_path, 'coordinate + 1')}: IndexError"
        in run_check(1)
    )


@pytest.mark.parametrize(
    ("old", "new", "check_name"),
    [
        (
            "np.zeros(dimension))",
            "np.full(dimension, __import__('time').time_ns() % 10**6 / 1e6))",
            "the same result for the same seed",
        ),
        (
            "np.zeros(dimension))",
            "CACHE.setdefault(dimension, np.zeros(dimension)))\n\n\nCACHE = {}",
            "no state carried between seeds",
        ),
        (VELOCITY_UPDATE, "    learner.velocity[coordinate] = delta / 0\n", "finite values"),
        ("return draw_softmax(", "return 99 + draw_softmax(", conformance.EXECUTION_CHECK),
    ],
)
def test_each_check_can_fail(
    algorithm_path, replace_text, spawn_cli, monkeypatch, old, new, check_name
):
    monkeypatch.setenv("NUMBA_DISABLE_JIT", "1")  # These errors need no compilation.
    replace_text(algorithm_path, old, new)
    assert f"FAILED  {check_name}" in spawn_cli("bellmark check mine.py").communicate()[0]

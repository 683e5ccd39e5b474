"""`bellmark check` and the conformance of the built-in algorithms."""

import pytest

from bellmark.runner.commands import conformance
from bellmark.runner.config import catalog


@pytest.mark.parametrize("algo", catalog.list_options("algo"))
def test_built_ins_conform(algo):
    assert list(conformance.iter_failures(algo, {})) == []


def test_check_locates_an_error_raised_in_compiled_code(run_cli, spawn_cli, working_directory):
    run_cli("bellmark new federated mine.py")
    path = working_directory / "mine.py"
    lines = path.read_text().splitlines()
    index = next(index for index, line in enumerate(lines) if "return draw_softmax(" in line)
    lines.insert(index, "    assert state < 0")
    path.write_text("\n".join(lines))
    output, _ = spawn_cli("bellmark check mine.py").communicate()
    assert f"FAILED  {conformance.EXECUTION_CHECK}" in output
    assert f"mine.py, line {index + 1}: AssertionError" in output

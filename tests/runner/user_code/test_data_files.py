"""A stored result is reused only if the data files that its hooks read are unchanged."""

from pathlib import Path

import pytest

COMMAND = "run algo=constant.py episodes=5 seeds=1 figures=false out=a"


@pytest.mark.parametrize(
    ("statement", "file"),
    [
        ("value = {'w': int(Path('level.txt').read_text())}['w']", "level.txt"),
        ("value = int((Path(__file__).parent / 'data' / 'n.txt').read_text())", "data/n.txt"),
        ("value = int(Path('n.txt').read_text())\n    Path('log.txt').touch()", "n.txt"),
        ("for name in ('n.txt',):\n        value = int(Path(name).read_text())", "n.txt"),
        ("value = int(Path(params.name).read_text())", "named.txt"),
    ],
)
def test_an_edit_to_a_data_file_recomputes_the_rows(
    run_cli, constant_estimator_path, replace_text, statement, file
):
    replace_text(constant_estimator_path, "return Estimate", f"{statement}\n    return Estimate")
    Path("data").mkdir()
    for level in (1, 2):
        Path(file).write_text(str(level))
        run_cli(f"{COMMAND} algo.name=named.txt")
        assert f",estimate,{level}" in Path("a/results.csv").read_text()


@pytest.mark.parametrize(
    "statement",
    [
        "with open('log.txt', 'a') as file:\n        print(1, file=file)",
        "path = Path('log.txt')\n    path.write_text('1')",
    ],
)
def test_a_file_that_a_hook_writes_is_not_an_input(
    run_cli, constant_estimator_path, replace_text, statement
):
    replace_text(constant_estimator_path, "return Estimate", f"{statement}\n    return Estimate")
    run_cli(COMMAND)
    assert "1 of 1 seeds are already" in run_cli(COMMAND).err

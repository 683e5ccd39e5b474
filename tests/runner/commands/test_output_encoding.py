import os

import pytest


@pytest.mark.parametrize(
    ("encoding", "command", "expected"),
    [("cp1252", "run --help", r"beta (\u03b2)"), ("ascii", "bellmark list", "fedsarsa")],
)
def test_output_survives_an_encoding_without_greek(spawn_cli, encoding, command, expected):
    process = spawn_cli(command, env=os.environ | {"PYTHONIOENCODING": encoding}, encoding=encoding)
    output, error = process.communicate()
    assert (process.returncode, error) == (0, "")
    assert expected in output

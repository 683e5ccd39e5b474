from pathlib import Path

import pytest

#: An estimator that needs no compilation, and whose estimate its parameters determine.
CONSTANT_ESTIMATOR_SOURCE = """
from dataclasses import dataclass
from pathlib import Path

from bellmark.algorithms.offline.protocol import Estimate, Needs

FAMILY = "offline"
NEEDS = Needs()


@dataclass(frozen=True)
class Params:
    level: float = 0.0
    slope: float = 0.0
    name: str = "plain"


def estimate(data, params):
    if params.level == 13 and not Path("mended").exists():
        raise ValueError("unlucky level")
    value = params.level + params.slope * data.logs.reward.mean()
    return Estimate(value, value - 1, value + 1, ess=1.0)
"""


@pytest.fixture
def constant_estimator_path(working_directory):
    (working_directory / "constant.py").write_text(CONSTANT_ESTIMATOR_SOURCE)
    return working_directory / "constant.py"


@pytest.fixture
def replace_text():
    """Return a function that replaces a string that occurs exactly once in a file."""

    def replace_once(path, old, new):
        text = Path(path).read_text()
        assert text.count(old) == 1
        Path(path).write_text(text.replace(old, new))

    return replace_once


@pytest.fixture
def read_results_bytes():
    return lambda directory: Path(directory, "results.csv").read_bytes()

import re
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


def test_the_cost_of_a_users_algorithm_is_unknown(run_cli):
    run_cli("bellmark new episodic mine.py")
    output = run_cli("run -m algo=mine.py,ucb_hoeffding dry_run=true").out
    assert re.search(r"mine\.py .* unknown +unknown", output)
    assert re.search(r"ucb_hoeffding .* s +[\d.]+ kB", output)
    assert "Estimated time:   unknown" in output
    assert "Estimated memory: unknown" in output


@pytest.mark.parametrize(
    "overrides",
    [
        f"env=logs env.path={EXAMPLES}/rooms.csv env.policy={EXAMPLES}/thermostat.py",
        "algo.regressor=sklearn.ensemble.RandomForestRegressor",
    ],
    ids=["policy", "regressor"],
)
def test_the_cost_of_a_users_policy_or_regressor_is_unknown(run_cli, overrides):
    assert "Estimated time:   unknown" in run_cli(f"run algo=fqe {overrides} dry_run=true").out

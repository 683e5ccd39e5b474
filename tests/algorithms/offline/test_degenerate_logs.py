"""The default kernel on logs that are tiny, constant or badly scaled."""

from dataclasses import replace

import numpy as np
import pytest

from bellmark.envs.logs import Logs
from bellmark.envs.policies import FunctionPolicy

TARGET = FunctionPolicy(lambda state, *_: np.tile([0.3, 0.7], (len(state), 1)), 2)


def make_logs(lengths, columns=3):
    rng, row_count = np.random.default_rng(0), sum(lengths)
    state, action = rng.normal(size=(row_count + 1, columns)), rng.integers(2, size=row_count)
    rows = (state[:-1], action, state[:-1, 0] + action, state[1:])
    return Logs(np.cumsum([0, *lengths]), *rows, np.zeros(len(lengths), bool), None, 2)


BASE = make_logs([2] * 30)
CASES = {
    "one row": make_logs([1]),
    "two episodes": make_logs([3, 3]),
    "one long run": make_logs([40]),
    "one column": make_logs([2] * 30, columns=1),
    "more columns than rows": make_logs([2] * 10, columns=60),
    "uneven": replace(make_logs([1, 2, 9] + [1] * 20), terminated=np.arange(23) % 2 == 0),
    "constant states": replace(BASE, state=0 * BASE.state, next_state=0 * BASE.state),
    "constant rewards": replace(BASE, reward=np.ones(60)),
    "one action logged": replace(BASE, action=np.zeros(60, int)),
    "all terminal": replace(make_logs([1] * 30), terminated=np.ones(30, bool)),
    "two clusters": replace(BASE, cluster=np.arange(30) % 2),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("options", [{}, {"gamma": 0.8}])
@pytest.mark.parametrize("case", CASES)
def test_a_degenerate_log_gives_a_finite_estimate(driver, case, options):
    problem = driver.build_file_problem(CASES[case], TARGET, **options)
    for name in ("drl", "fqe", *(() if options else ("dr", "mnar.prox_fqe"))):
        result = driver.run(problem, name)
        assert np.isfinite(result["estimate"])
        assert result["ci_low"] <= result["estimate"] <= result["ci_high"] or result["notes"]


@pytest.mark.parametrize("pool", [False, True])
def test_the_estimate_follows_the_units_of_the_columns_and_rewards(driver, pool):
    logs, scale = make_logs([2] * 200), np.array([1e-6, 1.0, 1e6])
    state, next_state = (scale * (x + 1000) for x in (logs.state, logs.next_state))
    scaled = replace(logs, state=state, next_state=next_state, reward=1e9 * logs.reward)
    expected, actual = (
        driver.run(driver.build_file_problem(x, TARGET), "drl", pool=pool) for x in (logs, scaled)
    )
    assert actual["estimate"] == pytest.approx(1e9 * expected["estimate"], rel=1e-3)
    # The rewards have no noise, so the logged states determine the value.
    assert expected["estimate"] == pytest.approx(2 * (logs.state[:, 0].mean() + 0.7), abs=0.1)

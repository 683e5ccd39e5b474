"""The output of `describe`, and the warnings before a run."""

import pytest

from bellmark.algorithms.pac import delayed_q, rmax
from bellmark.algorithms.pac.family import FAMILY
from bellmark.envs import chain
from bellmark.envs.mdp.builders import from_rows

ROWS = [("worn", "sell", "sold", 1, -4), ("worn", "run", "worn", 1, -3)]


def test_values_are_listed_under_the_users_labels(harness):
    mdp = from_rows([*ROWS, ("sold", "leave", None, 1, 1, True)])
    task = harness.make_task(mdp, 0.5, delayed_q)
    description = FAMILY.describe(task)
    assert description["optimal_values"] == pytest.approx({"worn": -3.5, "sold": 1})
    assert description["optimal_policy"] == {"worn": "sell", "sold": "leave"}
    assert not any("No action leaves" in warning for warning in FAMILY.check(task))


def test_a_nonterminal_absorbing_state_gives_a_warning(harness):
    mdp = from_rows([*ROWS, ("sold", "wait", "sold", 1, 0)])
    assert "No action leaves state sold" in FAMILY.check(harness.make_task(mdp, 0.5, rmax))[0]


@pytest.mark.parametrize(("params", "expects_warning"), [({}, True), ({"m": 100}, False)])
def test_a_long_run_gives_a_warning_unless_it_will_stop_early(harness, params, expects_warning):
    task = harness.make_task(
        chain.build(chain.Params(states=16)), 0.8, delayed_q, params, steps=10**9
    )
    assert ("may sample 1,000,000,000 steps" in FAMILY.check(task)[-1]) == expects_warning

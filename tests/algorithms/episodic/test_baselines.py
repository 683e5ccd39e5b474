"""What the baselines achieve on the benchmark environments, and their keys."""

import math
from dataclasses import dataclass

import numpy as np
import pytest
import scipy.stats

from bellmark.algorithms.common.array_trees import list_writable_arrays
from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.episodic import psrl, ucb_hoeffding
from bellmark.algorithms.episodic.engine.regret_growth import MILESTONES, is_regret_linear
from bellmark.algorithms.episodic.engine.task import build_setup
from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import deep_sea, garnet, river_swim
from bellmark.envs.support.errors import InputError


@pytest.mark.parametrize("variant", ["strehl", "unit"])
def test_default_ucbvi_loses_under_five_percent_on_river_swim(variant, make_task, run_metrics):
    mdp = river_swim.build(river_swim.Params(variant=variant))
    task = make_task("ucbvi", mdp, 100_000, options={"horizon": 20})
    optimal_return = 100_000 * FAMILY.describe(task)["optimal_value"]
    assert run_metrics(task)["regret"][0, -1] < 0.05 * optimal_return


def test_psrl_solves_deep_sea_in_polynomial_time(make_task, run_metrics):
    """Solved means that the mean regret per episode is below 0.9. Dithering needs about 2^N."""
    sizes, episodes_to_solve = np.array([6, 9, 12, 18]), []
    for size in sizes:
        episodes = 20 * int(size) ** 2
        task = make_task("psrl", deep_sea.build(deep_sea.Params(int(size))), episodes)
        regret = run_metrics(task, checkpoints=episodes)["regret"][0]
        unsolved_indices = np.flatnonzero(regret >= 0.9 * np.arange(1, episodes + 1))
        episodes_to_solve.append(unsolved_indices[-1] + 2)
        assert episodes_to_solve[-1] < episodes
    assert np.polyfit(np.log(sizes), np.log(episodes_to_solve), 1)[0] < 4


def test_psrl_rows_have_the_dirichlet_posterior(make_task):
    mdp = garnet.build(garnet.Params(states=4, actions=2, successors=2))
    batch = BatchRun(
        FAMILY, make_task("psrl", mdp, 4, options={"horizon": 3}), range(1), np.array([4])
    )
    batch.advance(4)
    learner = batch.state[0].learner
    pairs = learner.model.state_actions[0]
    state, action = np.unravel_index(pairs["visits"].argmax(), pairs.shape)
    concentration = np.full(4, 1 / 4)
    for edge in learner.model.edges[int(pairs[state, action].first_edge) :][
        : pairs[state, action].edge_count
    ]:
        concentration[edge.next_state] += edge.count
    samples = np.zeros((1500, 4))
    for sample in samples:
        psrl.first_policy(learner)
        row = learner.rows[0, state, action]
        outcomes = learner.outcomes[row.begin : row.end]
        sample[outcomes["next_state"]] = outcomes["mass"] * row.inverse_mass
    np.testing.assert_allclose(samples.sum(axis=1), 1)
    for column, shape in zip(samples.T, concentration, strict=True):
        marginal = scipy.stats.beta(shape, concentration.sum() - shape)
        edges = np.linspace(0, 1, 6)
        counts, _ = np.histogram(marginal.cdf(column), edges)
        assert scipy.stats.chisquare(counts).pvalue > 1e-3


@pytest.mark.parametrize("name", ["psrl", "rlsvi", "fedq_bernstein"])
def test_a_restored_seed_continues_as_in_one_slice(name, make_task):
    task, steps = make_task(name, None, 1000), np.array([500, 1000])
    expected = FAMILY.run(task, range(3), 2).values[2]
    interrupted, restored = (BatchRun(FAMILY, task, range(2, 3), steps) for _ in range(2))
    interrupted.advance(333)
    sources, targets = map(list_writable_arrays, (interrupted.state, restored.state))
    for source, target in zip(sources, targets, strict=True):
        target[...] = source
    restored.position = 333
    restored.advance(1000)
    np.testing.assert_array_equal(restored.values[0], expected)


@pytest.mark.parametrize("kind", ["hoeffding", "bernstein"])
def test_fedq_has_the_regret_of_one_agent_within_the_bound_on_rounds(kind, make_task, run_metrics):
    """The paper's experiment and its Theorem 4.2."""
    params = {"scale": "literal", "c1": 1.0} | ({"c2": 1.0} if kind == "bernstein" else {})
    federated = run_metrics(make_task(f"fedq_{kind}", None, 300_000, agents=10, **params), 5)
    single = run_metrics(make_task(f"ucb_{kind}", None, 300_000, **params), 5)
    regret_ratio = federated["regret"][:, -1].mean() / single["regret"][:, -1].mean()
    assert regret_ratio == pytest.approx(1, abs=0.05)
    H, S, A, M, T = 5, 3, 2, 10, 5 * 30_000
    growth_rounds = (
        H * S * A * math.log(T / (H**2 * (H + 1) * M)) / math.log1p(1 / (2 * M * H * (H + 1)))
    )
    assert federated["rounds"].max() <= growth_rounds + H**2 * (H + 1) * M * S * A
    # At this budget the bound exceeds the episodes per agent, so test logarithmic growth too.
    assert (federated["rounds"][:, 1] < 1.3 * federated["rounds"][:, 0]).all()


def test_fedq_memory_is_linear_in_the_agents(make_task, run_metrics):
    small, large = (
        run_metrics(make_task("fedq_hoeffding", None, 2000, agents=agents))["memory"][0, -1]
        for agents in (100, 1000)
    )
    assert large - small == 900 * 5 * 3 * 16
    with pytest.raises(InputError, match="lower agents"):
        FAMILY.check(make_task("fedq_hoeffding", agents=10**12))


def test_pooling_needs_a_stationary_model(make_task):
    with pytest.raises(InputError, match=r"algo\.pool=true .* depends on the step"):
        FAMILY.check(make_task("psrl", pool=True))


def test_a_subclass_that_declares_bonus_scale_is_not_scaled_twice(make_task):
    @dataclass(frozen=True)
    class Params(ucb_hoeffding.Params):
        bonus_scale: float = 0.5

    constants = Params().to_constants_record(build_setup(make_task("ucb_hoeffding"), 0))[0]
    assert (constants.bonus_scale, constants.bonus_multiplier) == (0.5, 1)


@pytest.mark.parametrize("episodes", [1000, 1024, 2047, 10**6])
def test_linear_regret_is_told_from_square_root_regret(episodes):
    assert is_regret_linear(0.3 * MILESTONES, 0.3 * episodes, episodes)
    assert not is_regret_linear(np.sqrt(MILESTONES), math.sqrt(episodes), episodes)
    assert not is_regret_linear(0.0 * MILESTONES, 0.0, episodes)


@pytest.mark.parametrize(("name", "is_linear"), [("ucb_hoeffding", True), ("ucbvi", False)])
def test_a_run_with_linear_regret_names_tune(name, is_linear, make_task):
    task = make_task(name, river_swim.build(river_swim.Params()), 5000, options={"horizon": 20})
    warnings = FAMILY.run(task, range(1), 1).warnings
    assert any("`bellmark tune`" in message for _, message in warnings) == is_linear

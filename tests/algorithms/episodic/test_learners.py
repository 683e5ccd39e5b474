import math
from dataclasses import replace

import numpy as np
import pytest

from bellmark.algorithms.common.batch_run import BatchRun
from bellmark.algorithms.common.generators import make_rng
from bellmark.algorithms.episodic.family import FAMILY
from bellmark.envs import garnet, random_mdp
from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.mdp.sampling import sample_entry, sample_initial_state, sample_transition
from bellmark.envs.mdp.solvers import evaluate_finite_horizon, solve_finite_horizon

NAMES = [
    "ucb_hoeffding",
    "ucb_bernstein",
    "ucb_advantage",
    "q_early_settled",
    "ulcb_hoeffding",
    "amb",
    "refined_amb",
    "ucbvi",
    "strong_euler",
]
VARIANTS = {
    **{name: (name, {}) for name in NAMES},
    "ucbvi_bernstein": ("ucbvi", {"bonus": "bernstein"}),
    "ucbvi_hoeffding": ("ucbvi", {"bonus": "hoeffding"}),
    "ucbvi_small_log": ("ucbvi", {"bonus": "bernstein", "iota": 0.002}),
}


def build_mdp(horizon=5, states=3, actions=2, **params):
    return random_mdp.build(random_mdp.Params(states, actions, horizon, **params))


def iter_snapshots(task, interval=1):
    """Yield one seed's mutable state initially and after each `interval` episodes."""
    batch = BatchRun(FAMILY, task, range(1), np.array([task.settings.episodes]))
    yield batch.state[0]
    for end in range(interval, task.settings.episodes + 1, interval):
        batch.advance(end)
        yield batch.state[0]


def peek_episode(task, snapshot):
    """Return the (state, action, reward, next state) that the loop will sample next."""
    sampler_state, mdp = snapshot.sampler_state, task.problem.mdp
    presampled = sampler_state.presampled_transitions.reshape(mdp.shape).copy()
    sampler, streams = task.problem.sampler, sampler_state.streams.copy()
    state, episode = sample_initial_state(sampler, streams, 0), []
    for step in range(task.problem.horizon):
        action = int(snapshot.actions[step, state])
        pair = (mdp.get_layer_index(step), state, action)
        outcome = presampled[pair]
        episode.append((state, action, float(outcome.reward), state := int(outcome.next_state)))
        row = int(np.ravel_multi_index(pair, mdp.shape))
        if task.problem.has_sampled_rewards:
            outcome.reward, outcome.next_state = sample_transition(sampler, row, streams, 0)
        else:
            outcome.next_state = sample_entry(sampler, row, streams, 0)[1]
    return episode


def assert_same_tables(task, reference):
    """Assert that `task` and `reference` have the same Q before each episode."""
    for snapshot in iter_snapshots(task):
        tables = getattr(snapshot.learner, "model", snapshot.learner)
        expected = np.where(reference.active, reference.Q, -np.inf)
        assert np.allclose(tables.state_actions["q"], expected, rtol=0, atol=1e-6)
        played_q = np.take_along_axis(reference.Q, snapshot.actions[..., None], axis=2)[..., 0]
        if not hasattr(reference, "multi_step"):  # Those play the widest interval.
            assert np.allclose(played_q, reference.Q.max(axis=2), rtol=0, atol=1e-6)
        reference.update(peek_episode(task, snapshot))
    assert (reference.Q[np.isfinite(reference.Q)] % 1 > 0).any()


@pytest.mark.parametrize("variant", VARIANTS)
def test_agrees_with_plain_python_on_a_deterministic_mdp(
    variant, make_task, run_metrics, reference_learners
):
    name, params = VARIANTS[variant]
    mdp = replace(build_mdp(3, deterministic=True, seed=4), initial=np.array([0.0, 1, 0]))
    episodes = 1500
    learner = getattr(reference_learners, variant)((3, 3, 2), sampled=False)
    next_states, optimal_value = (
        mdp.successor.reshape(mdp.shape),
        solve_finite_horizon(mdp, 3).v[0, 1],
    )
    regrets, policies = [], []
    for _ in range(episodes):
        policies.append(learner.get_policy())
        episode, state = [], 1
        for step in range(3):
            pair = (step, state, policies[-1][step, state])
            episode.append((*pair[1:], mdp.reward[pair], state := next_states[pair]))
        regrets.append(optimal_value - sum(step[2] for step in episode))
        learner.update(episode)
    switches = np.append(0, (np.diff(policies, axis=0) != 0).sum(axis=(1, 2)))

    metrics = run_metrics(make_task(name, mdp, episodes, **params), checkpoints=episodes)
    assert switches.sum() > 3
    np.testing.assert_allclose(metrics["regret"][0], np.cumsum(regrets), atol=1e-9)
    np.testing.assert_array_equal(metrics["local_switches"][0], switches.cumsum())
    np.testing.assert_array_equal(metrics["global_switches"][0], (switches > 0).cumsum())
    if "settling_error" in metrics:
        assert metrics["settled_references"][0, -1] == len(learner.settled) > 0
        assert metrics["settling_error"][0, -1] == pytest.approx(
            learner.compute_settling_error(), rel=1e-6
        )


@pytest.mark.parametrize("rewards", ["expected", "sampled"])
@pytest.mark.parametrize("variant", VARIANTS)
def test_tables_match_plain_python_on_random_episodes(
    variant, rewards, make_task, reference_learners
):
    name, params = VARIANTS[variant]
    task = make_task(
        name, build_mdp(3, 2, 2, bernoulli=True), 500, options={"rewards": rewards}, **params
    )
    learner = getattr(reference_learners, variant)((3, 2, 2), sampled=rewards == "sampled")
    assert_same_tables(task, learner)


@pytest.mark.parametrize("variant", VARIANTS)
def test_bonus_scale_multiplies_the_whole_bonus(variant, make_task, reference_learners):
    name, params = VARIANTS[variant]
    task = make_task(name, build_mdp(3, 2, 2), 300, bonus_scale=0.3, **params)
    assert_same_tables(task, getattr(reference_learners, variant)((3, 2, 2), False, scale=0.3))


@pytest.mark.parametrize("rewards", ["expected", "sampled"])
@pytest.mark.parametrize("variant", ["ucbvi", "ucbvi_small_log", "strong_euler"])
def test_pooled_tables_match_plain_python(variant, rewards, make_task, reference_learners):
    name, params = VARIANTS[variant]
    mdp = garnet.build(garnet.Params(states=9, actions=2, successors=2, bernoulli=True))
    options = {"horizon": 3, "rewards": rewards}
    task = make_task(name, mdp, 100, options=options, bonus_scale=0.02, **params)
    reference_type = getattr(reference_learners, variant)
    assert_same_tables(task, reference_type((3, 9, 2), rewards == "sampled", 0.02, pooled=True))


@pytest.mark.parametrize("pool", [True, False])
@pytest.mark.parametrize("name", ["psrl", "rlsvi"])
def test_randomised_tables_match_plain_python(name, pool, make_task, reference_learners):
    mdp = garnet.build(garnet.Params(states=4, actions=2, successors=2, bernoulli=True))
    options = {"horizon": 3, "rewards": "sampled"}
    task = make_task(name, mdp, 150, options=options, pool=pool, bonus_scale=0.7)
    learner = getattr(reference_learners, name)((3, 4, 2), make_rng(0), 0.7, pool)
    assert_same_tables(task, learner)


@pytest.mark.parametrize(("agents", "rewards"), [(1, "expected"), (3, "expected"), (4, "sampled")])
@pytest.mark.parametrize("name", ["fedq_hoeffding", "fedq_bernstein"])
def test_fedq_matches_separate_agents_and_a_server(
    name, agents, rewards, make_task, reference_learners
):
    mdp = build_mdp(2, 2, 2, bernoulli=True)
    params = {"agents": agents, "bonus_scale": 0.8}
    if name == "fedq_bernstein":
        params["c2"] = 0.5  # At the default, the Hoeffding bonus is always the smaller one here.
    task = make_task(name, mdp, 1500, options={"rewards": rewards}, **params)
    server = getattr(reference_learners, name)((2, 2, 2), rewards == "sampled", 0.8, agents)
    for snapshot in iter_snapshots(task):
        np.testing.assert_array_equal(snapshot.actions, server.get_policy())
        assert snapshot.learner.progress[0].round_index == server.round_count
        if server.is_between_rounds():
            assert np.allclose(snapshot.learner.state_actions["q"], server.Q, rtol=0, atol=1e-9)
        server.update(peek_episode(task, snapshot))
    assert 20 < server.round_count < 1500 / agents / 2


@pytest.mark.parametrize(
    ("deterministic", "scale", "expected"),
    [
        (False, "remaining", (112, 153, 378, 2159)),
        (True, "remaining", (50, 128, 318, 1514)),
        (False, "literal", (619, 826, 1467, 11600)),
        (True, "literal", (709, 696, 1544, 11438)),
    ],
)
def test_regret_matches_reference_values(deterministic, scale, expected, make_task, run_metrics):
    names = ("q_early_settled", "ucb_advantage", "ucb_hoeffding", "amb")
    for name, value in zip(names, expected, strict=True):
        task = make_task(name, build_mdp(deterministic=deterministic), 300_000, scale=scale)
        regret = np.median(run_metrics(task, seed_count=3)["regret"][:, -1])
        assert regret / math.log(300_001) == pytest.approx(value, rel=0.1), name


@pytest.mark.parametrize(
    ("name", "params", "value"),
    [
        ("ucb_bernstein", {}, 123),
        ("ulcb_hoeffding", {}, 2940),
        ("strong_euler", {}, 100),
        ("ucbvi", {"bonus": "bernstein"}, 733),
        ("ucbvi", {"bonus": "hoeffding"}, 2378),
        ("ucb_advantage", {"n0": 5000}, 350),
        ("q_early_settled", {"power": 0.75}, 235),
    ],
)
def test_other_reference_values(name, params, value, make_task, run_metrics):
    regret = np.median(
        run_metrics(make_task(name, None, 300_000, **params), seed_count=3)["regret"][:, -1]
    )
    assert regret / math.log(300_001) == pytest.approx(value, rel=0.1)


@pytest.mark.parametrize(
    ("horizon", "ends"),
    [
        (2, [2, 5, 9, 15, 24, 37]),
        (5, [5, 11, 18, 26, 35, 45, 57, 71]),
        (47, [47, 95, 144]),  # floating point would keep the length at 47
    ],
)
def test_stage_ends(horizon, ends, make_task):
    task = make_task("ucb_advantage", build_mdp(horizon, 1, 1), ends[-1])
    sums = [snapshot.learner.state_actions[0, 0, 0].value_sum for snapshot in iter_snapshots(task)]
    assert np.flatnonzero(np.array(sums) == 0).tolist() == [0, *ends]


def test_advantage_switches_only_when_stages_end(make_task):
    references = []
    for snapshot in iter_snapshots(make_task("ucb_advantage", None, 20_000), interval=50):
        references.append(snapshot.learner.states["reference"].copy())
    assert (np.diff(references, axis=0) != 0).sum(axis=0).max() == 1
    lengths = [5]
    while sum(lengths) < 20_000:
        lengths.append(lengths[-1] * 6 // 5)
    stages = (snapshot.learner.state_actions["visits"][..., None] >= np.cumsum(lengths)).sum()
    assert 0 < snapshot.counters[0].global_switches <= snapshot.counters[0].local_switches <= stages


@pytest.mark.parametrize(("beta", "n0"), [(0.05, 200), (0.1, 50), (0.01, 5000), (0.3, 6), (2, 1)])
def test_beta_sets_n0_exactly(beta, n0, make_task):
    assert FAMILY.describe(make_task("ucb_advantage", beta=beta))["constants"]["n0"] == n0


def test_theory_constants(make_task):
    task = make_task("ucb_advantage", None, 1000, constants="theory", delta=0.1, beta=0.5)
    iota = math.log(2 * 3 * 2 * 5000 / 0.1)
    n0 = math.ceil(3 * 2 * 5**5 * iota / 0.25)
    expected = {"scale": "literal", "iota": iota, "c1": 2, "c2": 2, "c3": 5, "n0": n0}
    assert FAMILY.describe(task)["constants"] == expected
    task = make_task("ucbvi", None, 1000, constants="theory", delta=0.1)
    assert FAMILY.describe(task)["constants"]["iota"] == pytest.approx(math.log(5 * 6 * 5e4))


@pytest.mark.parametrize("name", NAMES)
def test_theory_constants_keep_q_optimistic_and_cost_regret(name, make_task, run_metrics):
    task = make_task(name, build_mdp(2), 100_000, constants="theory")
    *_, snapshot = iter_snapshots(task, interval=100_000)
    q = snapshot.learner.state_actions["q"]
    optimal = task.problem.gaps == 0
    assert (q >= task.problem.optimum.q - 1e-9)[optimal | (q > -np.inf)].all()
    assert (
        snapshot.counters[0].regret
        > 2 * run_metrics(make_task(name, build_mdp(2), 100_000))["regret"][0, -1]
    )


@pytest.mark.parametrize("variant", ["ucb_advantage", "q_early_settled", "ucbvi_bernstein"])
def test_q_never_increases(variant, make_task):
    name, params = VARIANTS[variant]
    snapshots = iter_snapshots(make_task(name, build_mdp(3), 2000, **params), interval=4)
    changes = np.diff(
        [snapshot.learner.state_actions["q"].copy() for snapshot in snapshots], axis=0
    )
    assert changes.max() == 0 > changes.min()


def test_early_settled_lower_value_never_decreases(make_task):
    snapshots = iter_snapshots(make_task("q_early_settled", build_mdp(3), 2000), interval=4)
    changes = np.diff(
        [snapshot.learner.states["lower_value"].copy() for snapshot in snapshots], axis=0
    )
    assert changes.min() == 0 < changes.max()


@pytest.mark.parametrize(
    ("name", "params", "field", "fraction"),
    [("ucb_bernstein", {}, "q", 0.5), ("q_early_settled", {"c3": 0.0}, "reference_q", 1.0)],
)
def test_accumulated_bonus(name, params, field, fraction, make_task):
    """In a bandit, an estimate minus its weighted mean reward is the accumulated bonus."""
    options = {"horizon": 1, "rewards": "sampled"}
    task = make_task(name, build_mdp(1, 1, 1, bernoulli=True), 200, options=options, **params)
    rewards, average = [], 0.0
    for visits, snapshot in enumerate(iter_snapshots(task)):
        pair = snapshot.learner.state_actions[0, 0, 0]
        if visits:
            target = rewards[-1] if name == "ucb_bernstein" else np.mean(rewards)
            average += 2 / (1 + visits) * (target - average)
            assert pair[field] - average == pytest.approx(fraction * pair.bonus, abs=1e-12)
        rewards.append(snapshot.sampler_state.presampled_transitions[0].reward)
    assert pair.bonus > 0.01


@pytest.mark.parametrize("name", ["ulcb_hoeffding", "amb", "refined_amb"])
def test_active_sets_shrink_and_keep_the_optimal_action(name, make_task):
    task = make_task(name, None, 200_000)
    active = np.array(
        [
            snapshot.learner.state_actions["q"] > -np.inf
            for snapshot in iter_snapshots(task, interval=1000)
        ]
    )
    assert (active[1:] <= active[:-1]).all()
    assert active[-1][task.problem.gaps == 0].all()
    assert active[-1].sum() < active[0].sum() - 5


@pytest.mark.parametrize("name", NAMES)
def test_regret_is_sublinear_with_bernoulli_rewards(name, make_task, run_metrics):
    bandit = from_arrays(np.ones((1, 2, 1)), [[0.3, 0.7]], bernoulli=True)
    for horizon, seed_count in ((1, 20), (2, 2)):
        options = {"horizon": horizon, "rewards": "sampled"}
        regret = run_metrics(make_task(name, bandit, 40_000, options=options), seed_count)["regret"]
        linear_regret = 0.4 * 20_000  # the second half's regret under the suboptimal arm
        assert (regret[:, 1] - regret[:, 0] < 0.01 * linear_regret).all()


@pytest.mark.parametrize("name", [*NAMES, "psrl", "rlsvi", "fedq_hoeffding", "template"])
def test_degenerate_sizes(name, make_task, run_metrics):
    one_action = run_metrics(make_task(name, build_mdp(4, 3, 1)))
    assert not one_action["regret"].any() and not one_action["local_switches"].any()
    for horizon, states in ((1, 4), (3, 1), (1, 1)):
        task = make_task(
            name, build_mdp(horizon, states, 2, seed=2), 20_000, options={"horizon": horizon}
        )
        *_, snapshot = iter_snapshots(task, interval=20_000)
        uniform = evaluate_finite_horizon(task.problem.mdp, np.full((states, 2), 0.5), horizon).v[0]
        uniform_regret = 20_000 * (task.problem.optimum.v[0] - uniform).mean()
        assert 0 < snapshot.counters[0].regret < 0.5 * uniform_regret


@pytest.mark.parametrize("name", ["ucbvi", "strong_euler"])
def test_incremental_backups_equal_full_backward_induction(name, make_task, reference_learners):
    mdp = garnet.build(garnet.Params(states=8, actions=2, successors=2))
    *_, snapshot = iter_snapshots(
        make_task(name, mdp, 20_000, options={"horizon": 3}, pool=False), interval=20_000
    )
    model = snapshot.learner
    reference = getattr(reference_learners, name)((3, 8, 2), sampled=False)
    for index, pair in np.ndenumerate(model.state_actions):
        for edge in model.edges[int(pair["first_edge"]) :][: pair["edge_count"]]:
            reference.N[index][edge.next_state] = edge.count
        reference.rewards[index] = [pair["mean_reward"]]
    reference.update([])
    assert reference.N.sum() == 3 * 20_000
    np.testing.assert_allclose(model.state_actions["q"], reference.Q, atol=1e-9)
    np.testing.assert_array_equal(snapshot.actions, reference.get_policy())

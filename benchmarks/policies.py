"""The joint coverage of the paired intervals of `bellmark.evaluate_policies`, and its speed."""

import contextlib
import io
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

import bellmark
from benchmarks.measure import Row, measure_interleaved

#: Seeds below this one are for development and tests.
FIRST_SEED = 10_000
LOG_COUNT = 400
MIN_COVERAGE = 0.92


@dataclass(frozen=True)
class Scenario:
    """A distribution of tabular models and logs. Each seed draws a new model."""

    state_count: int = 5
    action_count: int = 3
    step_count: int = 5
    episode_count: int = 600
    gamma: float = 1.0
    #: Each cluster adds its own offset to the reward of each action.
    cluster_count: int = 0
    #: The maximum, over the next states, of the probability that logging stops after a step.
    max_censoring: float = 0.0
    #: Rewards are then a function of the next state, and higher ones are recorded more often.
    has_missing_rewards: bool = False

    @property
    def horizon(self) -> int | None:
        return self.step_count if self.gamma == 1 else None


SCENARIOS = {
    "plain": Scenario(),
    "small": Scenario(episode_count=100),
    "clustered": Scenario(cluster_count=20),
    "censored": Scenario(max_censoring=0.3),
    "discounted": Scenario(gamma=0.7, step_count=20, episode_count=300),
    "fitted tail": Scenario(gamma=0.9),
    "missing rewards": Scenario(3, 2, 3, episode_count=2000, has_missing_rewards=True),
}


class Sample(NamedTuple):
    log: pd.DataFrame
    policies: dict[str, pd.DataFrame]
    #: The exact value of each policy, and of the behaviour.
    values: pd.Series


def sample_log(scenario: Scenario, seed: int) -> Sample:
    """Return a log, and four candidates from nearly the behaviour to a deterministic policy."""
    rng = np.random.default_rng(seed)
    shape = (scenario.state_count, scenario.action_count)
    # The last next state terminates the episode.
    transitions = 0.92 * rng.dirichlet(np.full(shape[0], 2.0), shape)
    transitions = np.concatenate([transitions, np.full((*shape, 1), 0.08)], axis=-1)
    rewards = np.broadcast_to(rng.permutation(shape[0] + 1) / shape[0], transitions.shape)
    if not scenario.has_missing_rewards:
        rewards = rewards + rng.uniform(size=(*shape, 1))
    behaviour = 0.6 / shape[1] + 0.4 * rng.dirichlet(np.ones(shape[1]), shape[0])
    greedy = np.eye(shape[1])[rng.integers(shape[1], size=shape[0])]
    tables = {
        "near": 0.9 * behaviour + 0.1 * greedy,
        "mixed": 0.5 * behaviour + 0.5 * greedy,
        "random": rng.dirichlet(np.ones(shape[1]), shape[0]),
        "deterministic": greedy,
    }
    values = {}
    for name, table in (tables | {"behaviour": behaviour}).items():
        state_values = np.zeros(shape[0] + 1)
        for _ in range(scenario.horizon or 300):
            q = (transitions * (rewards + scenario.gamma * state_values)).sum(axis=-1)
            state_values[:-1] = (table * q).sum(axis=-1)
        values[name] = state_values[:-1].mean()
    state, action = np.indices(shape).reshape(2, -1)
    policies = {
        name: pd.DataFrame({"state": state, "action": action, "probability": table.ravel()})
        for name, table in tables.items()
    }
    log = _simulate_episodes(scenario, transitions, rewards, behaviour, rng)
    return Sample(log, policies, pd.Series(values))


def _simulate_episodes(scenario, transitions, rewards, behaviour, rng) -> pd.DataFrame:
    def sample_indices(probabilities):
        uniform = rng.random((len(probabilities), 1))
        return (probabilities.cumsum(axis=1)[:, :-1] < uniform).sum(axis=1)

    offsets = rng.normal(0, 0.3, (scenario.cluster_count, scenario.action_count))
    episode = np.arange(scenario.episode_count)
    state, steps = rng.integers(scenario.state_count, size=episode.size), []
    for step in range(scenario.step_count):
        action = sample_indices(behaviour[state])
        next_state = sample_indices(transitions[state, action])
        reward = rewards[state, action, next_state]
        if scenario.has_missing_rewards:
            reward = np.where(rng.random(state.size) < 0.5 + 0.4 * reward, reward, np.nan)
        else:
            reward = reward + rng.normal(0, 0.5, state.size)
        rows = {"episode": episode, "step": step, "state": state, "action": action}
        if scenario.cluster_count:
            rows["cluster"] = episode % scenario.cluster_count
            reward = reward + offsets[rows["cluster"], action]
        terminated = next_state == scenario.state_count
        rows |= {"reward": reward, "next_state": next_state, "terminated": terminated}
        steps.append(pd.DataFrame(rows))
        censoring = scenario.max_censoring * next_state / (scenario.state_count - 1)
        continues = ~terminated & (rng.random(state.size) >= censoring)
        episode, state = episode[continues], next_state[continues]
    return pd.concat(steps, ignore_index=True)


def evaluate_sample(scenario: Scenario, sample: Sample) -> pd.DataFrame:
    """Return the table of `evaluate_policies`, indexed by policy."""
    with contextlib.redirect_stderr(io.StringIO()):
        table = bellmark.evaluate_policies(
            sample.log,
            sample.policies,
            algo="prox_fqe" if scenario.has_missing_rewards else "drl",
            horizon=scenario.horizon,
            gamma=scenario.gamma,
        )
    return table.set_index("policy")


class Coverage(NamedTuple):
    #: The fraction of logs on which all differences' intervals contain the truth.
    joint: float
    #: The fraction on which the behaviour's own interval does.
    behaviour: float
    #: The median width of a difference's interval, in root mean squared errors of its policy.
    width: float


def measure_coverage(scenario: Scenario, seeds: range) -> Coverage:
    """Return the coverage over one log for each of `seeds`. An absent interval is a miss."""
    tables = []
    for seed in seeds:
        sample = sample_log(scenario, seed)
        truth, true_difference = sample.values, sample.values - sample.values["behaviour"]
        table = evaluate_sample(scenario, sample)
        tables.append(table.assign(seed=seed, truth=truth, true_difference=true_difference))
    rows = pd.concat(tables).reset_index()
    behaviour, rows = rows.query("policy == 'behaviour'"), rows.query("policy != 'behaviour'")
    low, high = rows["difference_ci_low"], rows["difference_ci_high"]
    is_covered = rows["true_difference"].between(low, high)
    squared_errors = (rows["difference"] - rows["true_difference"]) ** 2
    typical_errors = np.sqrt(squared_errors.groupby(rows["policy"]).transform("mean"))
    return Coverage(
        joint=is_covered.groupby(rows["seed"]).all().mean(),
        behaviour=behaviour["truth"].between(behaviour["ci_low"], behaviour["ci_high"]).mean(),
        width=((high - low) / typical_errors).median(),
    )


def measure_speed(episode_count: int) -> Row:
    """Return the CPU time for four candidates, against one `pandas` sort of the log for each."""
    scenario = Scenario(state_count=20, step_count=4, episode_count=episode_count)
    evaluate_sample(scenario, sample_log(Scenario(step_count=4), FIRST_SEED))  # Import and compile.
    sample = sample_log(scenario, FIRST_SEED)
    seconds, sort_seconds = measure_interleaved(
        lambda: evaluate_sample(scenario, sample),
        lambda: [sample.log.sort_values(["episode", "step"]) for _ in sample.values],
        repeats=1,
    )
    name = f"4 policies, {episode_count:,} episodes, {len(sample.log):,} rows"
    return Row(name, f"{seconds:.3g} s", sort_seconds / seconds, "5 sorts of the log")


def measure_rows() -> list[Row]:
    rows = []
    for name, scenario in SCENARIOS.items():
        coverage = measure_coverage(scenario, range(FIRST_SEED, FIRST_SEED + LOG_COUNT))
        measured = (
            f"{coverage.joint:.1%} jointly, {coverage.width:.1f} errors wide; the behaviour "
            f"{coverage.behaviour:.1%}"
        )
        rows.append(Row(name, measured, coverage.joint, f"all {LOG_COUNT} logs", MIN_COVERAGE))
    return [*rows, measure_speed(1000), measure_speed(1_000_000)]

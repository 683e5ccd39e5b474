"""Writes the example logs into the working directory. The data are synthetic."""

import numpy as np
import pandas as pd

STATES = ["mild", "moderate", "severe"]
ACTIONS = ["wait", "treat"]
STEP_COUNT = 4
#: [state, action, next state]; the fourth next state is recovery, which ends the episode.
TRANSITIONS = np.array(
    [
        [[0.5, 0.2, 0.0, 0.3], [0.5, 0.1, 0.0, 0.4]],
        [[0.2, 0.4, 0.4, 0.0], [0.5, 0.3, 0.1, 0.1]],
        [[0.0, 0.2, 0.8, 0.0], [0.2, 0.5, 0.3, 0.0]],
    ]
)
TREATMENT_PROBABILITY = np.array([0.4, 0.5, 0.6])  # of the behaviour policy, by state
HEALTH_REWARD = np.array([1.0, 0.0, -1.0, 3.0])  # the reward, by next state
TREATMENT_COST = 0.5


def simulate_visits(rng, episode_count):
    for episode in range(1, episode_count + 1):
        state = rng.integers(3)
        for step in range(STEP_COUNT):
            action = int(rng.random() < TREATMENT_PROBABILITY[state])
            next_state = rng.choice(4, p=TRANSITIONS[state, action])
            yield {
                "episode": episode,
                "step": step,
                "state": STATES[state],
                "action": ACTIONS[action],
                "reward": HEALTH_REWARD[next_state] - TREATMENT_COST * action,
                "next_state": [*STATES, "recovered"][next_state],
                "terminated": int(next_state == 3),
                "propensity": TREATMENT_PROBABILITY[state]
                if action
                else 1 - TREATMENT_PROBABILITY[state],
            }
            if next_state == 3:
                break
            state = next_state


def simulate_rooms(rng, episode_count):
    for episode in range(1, episode_count + 1):
        inside, outside = rng.normal([19, 8], [2, 4]).round(1)
        for step in range(STEP_COUNT):
            heat = int(rng.random() < 0.5)
            mean = [inside + 0.1 * (outside - inside) + 2.5 * heat, outside]
            next_state = rng.normal(mean, 0.5).round(1)
            yield {
                "episode": episode,
                "step": step,
                "state_inside": inside,
                "state_outside": outside,
                "action": ["off", "heat"][heat],
                "reward": -abs(next_state[0] - 20) - 0.3 * heat,
                "next_state_inside": next_state[0],
                "next_state_outside": next_state[1],
                "propensity": 0.5,
            }
            inside, outside = next_state


def export_visits(rng, log):
    """Return `log` as a clinic's database might export it, with a new policy as two columns."""
    patient_count = log["episode"].max() + 1
    ages = np.where(rng.random(patient_count) < 0.1, np.nan, rng.integers(30, 90, patient_count))
    days = pd.to_timedelta(log["episode"] + 7 * log["step"], "D")
    new_treat = log["state"].map({"mild": 0.2, "moderate": 0.7, "severe": 0.9})
    columns = {
        "patient": log["episode"],
        "clinic": log["episode"] % 40,
        "visit_time": pd.Timestamp("2024-01-01 09:30") + days,
        "severity": log["state"],
        "age": ages[log["episode"]],
        "ward": rng.choice(["east", "west"], patient_count)[log["episode"]],
        "drug": log["action"],
        "outcome": log["reward"],
        "discharged": log["terminated"],
        "propensity": log["propensity"],
        "new_wait": 1 - new_treat,
        "new_treat": new_treat,
    }
    return pd.DataFrame(columns).sort_values(["visit_time", "patient"])


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    complete_log = pd.DataFrame(simulate_visits(rng, 300))
    # The probability that a reward is observed increases with the reward.
    observed_mask = rng.random(len(complete_log)) < 1 / (1 + np.exp(-1 - complete_log["reward"]))
    logs = {
        "visits.csv": complete_log,
        "visits_missing.csv": complete_log.assign(
            reward=complete_log["reward"].where(observed_mask)
        ),
        "rooms.csv": pd.DataFrame(simulate_rooms(rng, 200)),
        "clinic.csv": export_visits(rng, complete_log),
    }
    for name, log in logs.items():
        log.round(dict.fromkeys(log.select_dtypes("number"), 6)).to_csv(
            name, index=False, float_format="%g"
        )

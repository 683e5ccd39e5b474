"""Writes the example logs into the current folder. They are synthetic: no real people or rooms."""

import numpy as np
import pandas as pd

STATES = ["mild", "moderate", "severe"]
ACTIONS = ["wait", "treat"]
STEPS = 4
#: [state, action, next state]; the fourth next state is recovery, which ends the episode.
MOVES = np.array(
    [
        [[0.5, 0.2, 0.0, 0.3], [0.5, 0.1, 0.0, 0.4]],
        [[0.2, 0.4, 0.4, 0.0], [0.5, 0.3, 0.1, 0.1]],
        [[0.0, 0.2, 0.8, 0.0], [0.2, 0.5, 0.3, 0.0]],
    ]
)
TREATED = np.array([0.4, 0.5, 0.6])  # the behaviour's chance of treating in each state
WELLBEING = np.array([1.0, 0.0, -1.0, 3.0])  # the reward for reaching each next state
TREATMENT_COST = 0.5


def visits(rng, episodes):
    for episode in range(1, episodes + 1):
        state = rng.integers(3)
        for step in range(STEPS):
            action = int(rng.random() < TREATED[state])
            after = rng.choice(4, p=MOVES[state, action])
            yield {
                "episode": episode,
                "step": step,
                "state": STATES[state],
                "action": ACTIONS[action],
                "reward": WELLBEING[after] - TREATMENT_COST * action,
                "next_state": [*STATES, "recovered"][after],
                "terminated": int(after == 3),
                "propensity": TREATED[state] if action else 1 - TREATED[state],
            }
            if after == 3:
                break
            state = after


def rooms(rng, episodes):
    for episode in range(1, episodes + 1):
        inside, outside = rng.normal([19, 8], [2, 4]).round(1)
        for step in range(STEPS):
            heat = int(rng.random() < 0.5)
            expected = [inside + 0.1 * (outside - inside) + 2.5 * heat, outside]
            after = rng.normal(expected, 0.5).round(1)
            yield {
                "episode": episode,
                "step": step,
                "state_inside": inside,
                "state_outside": outside,
                "action": ["off", "heat"][heat],
                "reward": -abs(after[0] - 20) - 0.3 * heat,
                "next_state_inside": after[0],
                "next_state_outside": after[1],
                "propensity": 0.5,
            }
            inside, outside = after


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    complete = pd.DataFrame(visits(rng, 300))
    # The worse a reward, the less likely it is to be recorded.
    seen = rng.random(len(complete)) < 1 / (1 + np.exp(-1 - complete["reward"]))
    logs = {
        "visits.csv": complete,
        "visits_missing.csv": complete.assign(reward=complete["reward"].where(seen)),
        "rooms.csv": pd.DataFrame(rooms(rng, 200)),
    }
    for name, log in logs.items():
        log.round(6).to_csv(name, index=False, float_format="%g")

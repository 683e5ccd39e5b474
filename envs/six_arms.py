"""SixArms (Strehl and Littman, 2008): a hub and six rooms; the best are the hardest to enter."""

from dataclasses import dataclass

import numpy as np

from bellmark.envs.mdp.builders import from_arrays
from bellmark.envs.mdp.model import Mdp

HUB = 0
ENTRY_PROBABILITIES = (1.0, 0.15, 0.10, 0.05, 0.03, 0.01)
ROOM_REWARDS = (50, 133, 300, 800, 1660, 6000)


@dataclass(frozen=True)
class Params:
    pass


def build(params: Params) -> Mdp:
    arms = np.arange(len(ROOM_REWARDS))
    transitions = np.zeros((arms.size + 1, arms.size, arms.size + 1))
    rewards = np.zeros(transitions.shape[:2])
    for arm, (probability, reward) in enumerate(
        zip(ENTRY_PROBABILITIES, ROOM_REWARDS, strict=True)
    ):
        room = arm + 1
        transitions[HUB, arm, [room, HUB]] = probability, 1 - probability
        # In the first room every action but one is a self-loop; in the others, only one is.
        stays = arms != 4 if room == 1 else arms == arm
        transitions[room, arms, np.where(stays, room, HUB)] = 1
        rewards[room, stays] = reward
    return from_arrays(transitions, rewards, initial=HUB)

"""Q-MMR's finite-sample bound. It holds if no weight depends on its pair's future.

If Q_h is in the class, then with probability 1 - δ the error is at most Σ γ^h L_h, the moment
mismatch that remains, plus a term for noise. With a_h = γ^h R_h ‖w_h‖, R_h the width of the
returns from step h, and one more a = R_0 for the start states:

    hoeffding    √(ln(2(H + 1)/δ) / 2n) Σ a_h
    martingale   √((U + ρ) ln((U + ρ)/(ρ δ²))),    U = Σ a_h² / 4n,    ρ = Σ (γ^h R_h)² / 16n
"""

from typing import Literal

import numpy as np

from bellmark.algorithms.offline.protocol import Data
from bellmark.envs.arrays import Floats

Inequality = Literal["martingale", "hoeffding"]


def compute_noise_bound(data: Data, norms: Floats, inequality: Inequality) -> float:
    """Return the noise term. `norms` is [steps]: ‖w_h‖, the root mean square of the weights."""
    by_step = [
        data.gamma**step * np.ptp(data.bounds.get_return_range(step)) for step in range(norms.size)
    ]
    widths = np.array([by_step[0], *by_step])
    scaled = widths * np.append(1.0, norms)
    episode_count = data.logs.episode_count
    if inequality == "hoeffding" or not widths.any():
        return float(
            np.sqrt(np.log(2 * widths.size / data.delta) / (2 * episode_count)) * scaled.sum()
        )
    prior = widths @ widths / (16 * episode_count)
    total = scaled @ scaled / (4 * episode_count) + prior
    return float(np.sqrt(total * np.log(total / (prior * data.delta**2))))

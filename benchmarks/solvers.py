"""The exact solvers against QuantEcon's, and the import of a Gymnasium environment."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits
lazy import gymnasium
lazy from quantecon.markov import DiscreteDP, backward_induction

from bellmark.envs import garnet, gym
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import solve_discounted, solve_finite_horizon
from benchmarks.measure import Row, compare_functions

GAMMA = 0.99
HORIZON = 100
MIN_RATIO = 0.7


@threadpool_limits.wrap(1)  # As under `run`.
def measure_rows() -> list[Row]:
    taxi = gym.Params(max(key for key in gymnasium.registry if key.startswith("Taxi-")))
    build_taxi, make_taxi = partial(gym.build, taxi), partial(gymnasium.make, taxi.id)
    return [
        compare_functions("Taxi, with validation", build_taxi, "gymnasium.make", make_taxi, 0.02),
        *compare_solvers("10 states", garnet.build(garnet.Params(10, 3, 3))),
        *compare_solvers("Taxi", build_taxi()),
        *compare_solvers("300 states, dense", garnet.build(garnet.Params(300, 10, 300))),
        *compare_solvers("20,000 states, sparse", garnet.build(garnet.Params(20_000, 5, 5))),
    ]


def compare_solvers(name: str, mdp: Mdp) -> Iterator[Row]:
    """Yield the rows of the discounted and the finite-horizon solver on `mdp`."""
    pairs = np.flatnonzero(mdp.available)
    states, actions = np.divmod(pairs, mdp.action_count)
    kernel = mdp.kernels[0][pairs]
    if mdp.state_count <= 300:
        kernel = kernel.toarray()
    quantecon_mdp = DiscreteDP(mdp.reward.ravel()[pairs], kernel, GAMMA, states, actions)
    # QuantEcon's exact method factorises a sparse system, which takes minutes on the largest.
    method = "policy_iteration" if mdp.state_count < 1000 else "modified_policy_iteration"
    solver = partial(solve_discounted, mdp, GAMMA)
    baseline_solver = partial(quantecon_mdp.solve, method, epsilon=1e-10)
    np.testing.assert_allclose(solver().v, baseline_solver().v, atol=1e-8)
    baseline = f"QuantEcon, {method.replace('_', ' ')}"
    yield compare_functions(
        f"Discounted optimum, {name}", solver, baseline, baseline_solver, MIN_RATIO
    )
    solver = partial(solve_finite_horizon, mdp, HORIZON, GAMMA)
    baseline_solver = partial(backward_induction, quantecon_mdp, HORIZON)
    yield compare_functions(
        f"Optimum over {HORIZON} steps, {name}", solver, "QuantEcon", baseline_solver, MIN_RATIO
    )

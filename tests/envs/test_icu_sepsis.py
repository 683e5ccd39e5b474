import numpy as np
import pytest

from bellmark.envs import icu_sepsis
from bellmark.envs.mdp.solvers import evaluate_finite_horizon
from bellmark.envs.simulators import sepsis_data
from bellmark.envs.simulators.behaviour_policies import get_base_policy


def test_the_clinicians_survival_rate_matches_the_package_arrays():
    data, mdp = sepsis_data.load_sepsis_data(), icu_sepsis.build(icu_sepsis.Params())
    chain, patients = np.einsum("sa,sat->st", data.expert, data.transitions), slice(713)
    survival = np.linalg.solve(np.eye(713) - chain[patients, patients], chain[patients, 714])
    value = mdp.initial @ evaluate_finite_horizon(mdp, get_base_policy(mdp)[0], 150).v[0]
    assert value == pytest.approx(data.initial[patients] @ survival, abs=1e-5)
    assert round(value, 2) == 0.78
    assert (mdp.shape, mdp.reward_range) == ((1, 714, 25), (0, 1))

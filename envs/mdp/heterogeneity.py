"""Agents whose models differ. Agent 0 is nominal, and agent i is the same in every federation.

`shifted_mdp` is perturbed as in its paper. Any other model is mixed with a random sparse
kernel at weight eps_p / 2, and each reward moves by up to ± eps_r R / 2, where R = max |r|. Two
agents then differ by at most eps_p in L1 and eps_r R in reward.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse

from bellmark.envs.arrays import Bools, Floats, Ints, Sparse
from bellmark.envs.compiling import jit_cached
from bellmark.envs.mdp.builders import from_arrays, from_transitions
from bellmark.envs.mdp.linear_systems import solve_affine_fixed_point
from bellmark.envs.mdp.markov_chains import find_reachable_states
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.random_kernels import sample_distinct_successors
from bellmark.envs.mdp.row_distances import compute_max_row_distance
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.mdp.sparse_products import multiply_sparse
from bellmark.envs.shifted_mdp import ShiftedMdp

_RANDOM_SUCCESSORS = 3


@dataclass(frozen=True, eq=False)
class AgentModel:
    """One agent's model."""

    #: If `shifted`, it stores action 0 only: action a adds a to the next state, modulo S.
    model: Mdp
    shifted: bool

    @cached_property
    def reward(self) -> Floats:
        """Expected rewards of all pairs, [S A]."""
        return np.repeat(self.model.reward.ravel(), self.model.state_count if self.shifted else 1)

    def apply_kernel(self, weights: Sparse) -> Sparse:
        """Return CSR `weights` [k, S A] times the kernel [S A, S]; dense if shifted or small."""
        if not self.shifted:
            return multiply_sparse(weights, self.model.kernels[0])
        product = np.zeros((weights.shape[0], 2 * self.model.state_count))
        _apply_shifted_kernel(
            weights.indptr, weights.indices, weights.data, self._dense_kernel, product
        )
        return product[:, : self.model.state_count] + product[:, self.model.state_count :]

    def evaluate_policy(self, policy: Floats, gamma: float) -> float:
        """Return the discounted value of `policy` [S, A] from the initial distribution."""
        weights = build_policy_matrix(policy)
        values = solve_affine_fixed_point(gamma * self.apply_kernel(weights), weights @ self.reward)
        return float(self.model.initial @ values)

    @cached_property
    def _dense_kernel(self) -> Floats:
        return np.asarray(self.model.kernels[0].toarray())


def make_agent(
    nominal: Mdp, index: int, eps_p: float, eps_r: float, seed: int, agent_seed: int = 0
) -> AgentModel:
    """Return the model of agent `index`: `nominal` for 0, and otherwise a random perturbation.

    `eps_p` and `eps_r` are the heterogeneity of transitions and rewards. The perturbation is a
    function of `seed`, `index` and `agent_seed`.
    """
    rng = np.random.default_rng([seed, index, agent_seed])
    if not isinstance(nominal, ShiftedMdp):
        return AgentModel(
            _perturb_mdp(nominal, rng, eps_p, eps_r) if index else nominal, shifted=False
        )
    kernel, reward = nominal.kernel, nominal.state_reward
    if index:
        kernel, reward = nominal.sample_perturbation(rng, eps_p, eps_r)
    return AgentModel(from_arrays(kernel[:, None], reward[:, None], nominal.initial), shifted=True)


def count_agent_transitions(nominal: Mdp) -> int:
    """Return an upper bound on the number of transitions that one agent stores."""
    if isinstance(nominal, ShiftedMdp):
        return nominal.kernel.size
    return nominal.successor.size + _RANDOM_SUCCESSORS * nominal.available.size


def measure_heterogeneity(models: Sequence[Mdp]) -> tuple[float, float]:
    """Return (ε_p, ε_r) of `models`, which have one shape, by the FedSARSA paper's definitions.

    ε_p is the maximum L1 distance of two models' rows, and ε_r the maximum difference of their
    expected rewards over max |r|. A row is compared among the models that define it.
    """
    is_defined = np.array(list(map(_find_defined_rows, models)))
    kernel = scipy.sparse.vstack([layer for model in models for layer in model.kernels], "csr")
    kernel.sum_duplicates()
    eps_p = compute_max_row_distance(kernel, is_defined)
    rewards = np.ma.array([model.reward.ravel() for model in models], mask=~is_defined)
    return eps_p, float(rewards.ptp(axis=0).max() / (compute_reward_bound(models) or 1))


def compute_reward_bound(models: Sequence[Mdp]) -> float:
    """Return R, the maximum absolute expected reward of `models`."""
    return max(float(np.abs(model.reward).max()) for model in models)


def _find_defined_rows(model: Mdp) -> Bools:
    """Return the mask [L S A] of available actions, without the states that `model` lacks.

    Alignment makes such a state unreachable, with one transition to the terminal state.
    """
    is_defined = model.available.copy()
    if model.terminal is not None and model.layer_count == 1:
        chain = build_policy_matrix(model.build_uniform_policy()[0]) @ model.kernels[0]
        is_terminating = chain[:, [model.terminal]].toarray().ravel() == 1
        is_defined[0, is_terminating & ~find_reachable_states(chain, model.initial)] = False
    return is_defined.ravel()


def _perturb_mdp(nominal: Mdp, rng: np.random.Generator, eps_p: float, eps_r: float) -> Mdp:
    state_count = nominal.nonterminal_state_count
    rows = np.flatnonzero(nominal.available[0, :state_count])
    successor_count = min(_RANDOM_SUCCESSORS, state_count)
    successors = sample_distinct_successors(rng, rows.size, state_count, successor_count)
    probabilities = rng.dirichlet(np.ones(successor_count), rows.size)
    weight, noise = np.zeros((2, nominal.available.size))
    weight[rows] = eps_p / 2
    noise[rows] = eps_r / 2 * np.abs(nominal.reward).max() * rng.uniform(-1, 1, rows.size)
    row = np.concatenate([nominal.entry_row, np.repeat(rows, successor_count)])
    reward = np.append(
        nominal.entry_reward, np.repeat(nominal.reward.ravel()[rows], successor_count)
    )
    reward += noise[row]
    mixed = from_transitions(
        nominal.shape,
        row,
        np.append(nominal.successor, successors),
        np.append(nominal.probability * (1 - weight[nominal.entry_row]), eps_p / 2 * probabilities),
        np.clip(reward, 0, 1) if nominal.bernoulli else reward,
        initial=nominal.initial,
    )
    return replace(mixed, terminal=nominal.terminal, bernoulli=nominal.bernoulli)


@jit_cached
def _apply_shifted_kernel(
    row_start: Ints, pairs: Ints, weights: Floats, kernel: Floats, product: Floats
) -> None:
    """`product` is twice as wide as the kernel, so that no index wraps around."""
    size = len(kernel)
    for row in range(len(product)):
        for entry in range(row_start[row], row_start[row + 1]):
            state, action = divmod(pairs[entry], size)
            source, target, weight = kernel[state], product[row, action:], weights[entry]
            for column in range(size):
                target[column] += weight * source[column]

"""Reachability, occupancies, stationary distributions and absorbing states of Markov chains."""

import numpy as np
import scipy.sparse
lazy from scipy.sparse.csgraph import connected_components, dijkstra

from bellmark.envs.arrays import Bools, Floats, Ints, Sparse
from bellmark.envs.compiling import jit_cached
from bellmark.envs.mdp.linear_systems import (
    densify_if_small,
    solve_affine_fixed_point,
    solve_linear,
    subtract_from_identity,
)
from bellmark.envs.mdp.model import Mdp
from bellmark.envs.mdp.solvers import build_policy_matrix
from bellmark.envs.support.errors import truncate_text

#: Keeps round-off from giving probability 0 to a rare recurrent state.
_MIN_STATIONARY_PROBABILITY = 1e-18
#: The occupancy system is singular at a discount of 1, so its limit from below is used.
_MAX_OCCUPANCY_DISCOUNT = 1 - 1e-9


class SeveralRecurrentClasses(Exception):
    """The chain can reach more than one recurrent class: no unique stationary distribution."""


def find_reachable_states(chain: Sparse, initial: Floats) -> Bools:
    """Return the mask [S] of the states that `chain` [S, S] can reach from `initial` [S]."""
    distance = dijkstra(chain, indices=np.flatnonzero(initial), unweighted=True, min_only=True)
    return np.asarray(np.isfinite(distance))


def find_visited_states(mdp: Mdp) -> Bools:
    """Return the mask [S] of the nonterminal states of a stationary `mdp` that a policy reaches."""
    mask: Bools = mdp.initial > 0
    if not mask.all():
        chain = build_policy_matrix(mdp.build_uniform_policy()[0]) @ mdp.kernels[0]
        mask = find_reachable_states(chain, mdp.initial)
    mask[mdp.nonterminal_state_count :] = False
    return mask


def compute_occupancy(mdp: Mdp, policy: Floats, discount: float) -> Floats:
    """Return the occupancy (1 - β) Σ_t β^t P(s_t = s, a_t = a) of `policy`; both are [S, A].

    β is `discount`. For β = 1 the result is the limiting distribution from `mdp.initial`.
    """
    chain = build_policy_matrix(policy) @ mdp.kernels[0]
    discount = min(discount, _MAX_OCCUPANCY_DISCOUNT)
    visits = np.maximum(solve_affine_fixed_point(discount * chain.T, mdp.initial), 0.0)
    occupancy: Floats = (visits / visits.sum())[:, None] * policy
    return occupancy


def compute_stationary_distribution(chain: Sparse, initial: Floats, terminal: int | None) -> Floats:
    """Return the stationary distribution [S] of `chain` [S, S], which is dense or sparse.

    The chain starts from `initial` [S], and restarts from it on entering `terminal`, the last
    state, which gets probability 0. Raises `SeveralRecurrentClasses` if the result is not unique.
    """
    chain = densify_if_small(chain)
    if scipy.sparse.issparse(chain):
        chain = scipy.sparse.csr_array(chain)
        if terminal is not None:
            chain = scipy.sparse.vstack([chain[:terminal], scipy.sparse.csr_array(initial[None])])
        recurrent_states = _find_recurrent_class(chain, initial)
    else:
        if terminal is not None:
            chain = np.vstack([chain[:terminal], initial])
        recurrent_states = _find_dense_recurrent_class(np.ascontiguousarray(chain > 0), initial)
    if recurrent_states.size < initial.size:
        chain = chain[recurrent_states][:, recurrent_states]
    distribution = np.zeros(initial.size)
    distribution[recurrent_states] = np.maximum(
        _solve_balance_equations(chain), _MIN_STATIONARY_PROBABILITY
    )
    if terminal is not None:
        distribution[terminal] = 0
    distribution /= distribution.sum()
    return distribution


def get_absorbing_state_warnings(mdp: Mdp) -> list[str]:
    """Return a warning for the first nonterminal state that can be entered but not left, if any."""
    source = mdp.entry_row // mdp.action_count
    changes_state = source != mdp.successor
    absorbing = np.zeros(mdp.state_count, bool)
    absorbing[mdp.successor[changes_state]] = True
    absorbing[source[changes_state]] = False
    return [
        f"No action leaves state {truncate_text(mdp.get_state_label(state))}, so a learner that "
        "enters it stays for the rest of the run: to restart instead, mark the transitions into it "
        "as terminal."
        for state in np.flatnonzero(absorbing[: mdp.terminal])[:1].tolist()
    ]


def _find_recurrent_class(chain: Sparse, initial: Floats) -> Ints:
    graph = scipy.sparse.csr_array(chain > 0)
    component_count, component = connected_components(graph, connection="strong")
    sources, targets = (component[states] for states in graph.nonzero())
    closed = np.setdiff1d(np.arange(component_count), sources[sources != targets])
    if closed.size > 1:
        closed = np.intersect1d(closed, component[find_reachable_states(graph, initial)])
    if closed.size > 1:
        raise SeveralRecurrentClasses
    return np.flatnonzero(component == closed[0])


def _find_dense_recurrent_class(graph: Bools, initial: Floats) -> Ints:
    """`_find_recurrent_class` without SciPy's overhead, which dominates on small models."""
    if graph.all():
        return np.arange(len(graph))
    reverse_graph = np.ascontiguousarray(graph.T)
    reachable, visited, ancestors, descendants = np.zeros((4, len(graph)), bool)
    stack = np.empty(len(graph), np.int64)
    _mark_reachable(graph, np.flatnonzero(initial), reachable, stack)
    # The last root of a search of the reverse graph is in a closed class.
    root = np.array([_mark_reachable(reverse_graph, np.flatnonzero(reachable), visited, stack)])
    _mark_reachable(reverse_graph, root, ancestors, stack)
    if not ancestors[reachable].all():
        raise SeveralRecurrentClasses
    _mark_reachable(graph, root, descendants, stack)
    return np.flatnonzero(descendants)


@jit_cached
def _mark_reachable(graph: Bools, sources: Ints, mask: Bools, stack: Ints) -> int:
    """Set `mask` [S] where `sources` reach. Return the last source that no earlier one reaches."""
    root = -1
    for source in sources:
        if mask[source]:
            continue
        root, mask[source], stack[0], stack_size = source, True, source, 1
        while stack_size:
            stack_size -= 1
            state = stack[stack_size]
            for target in range(len(mask)):
                if graph[state, target] and not mask[target]:
                    mask[target], stack[stack_size] = True, target
                    stack_size += 1
    return root


def _solve_balance_equations(chain: Sparse) -> Floats:
    """Solve μ = μ P for an irreducible P. Adding Σ μ = 1 to the first equation makes it regular."""
    size = chain.shape[0]
    system = subtract_from_identity(densify_if_small(chain).T)
    if scipy.sparse.issparse(system):
        first_row = (np.ones(size), (np.zeros(size, int), np.arange(size)))
        system = (system + scipy.sparse.coo_array(first_row, (size, size))).tocsr()
    else:
        system[0] += 1
    return solve_linear(system, np.eye(1, size)[0])

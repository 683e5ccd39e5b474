"""Default horizons that are long enough to reach every reachable transition of a model."""

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import dijkstra

from bellmark.envs.mdp.model import Mdp


def compute_covering_horizon(mdp: Mdp) -> int:
    """Return the minimum number of steps in which an episode can take each reachable transition.

    A terminal transition counts with one step after it, because ending the episode changes the
    return only if a step remains: where every step costs 1, all policies would otherwise tie.
    """
    if mdp.layer_count > 1:
        return mdp.layer_count
    edges = (mdp.probability, mdp.successor, mdp.row_start[:: mdp.action_count].astype(np.int32))
    graph = scipy.sparse.csr_array(edges, shape=(mdp.state_count, mdp.state_count))
    distance = dijkstra(graph, indices=np.flatnonzero(mdp.initial), unweighted=True, min_only=True)
    if mdp.terminal is not None:
        can_terminate = mdp.entry_row[mdp.successor == mdp.terminal] // mdp.action_count
        distance[can_terminate[can_terminate != mdp.terminal]] += 1
    return int(distance[np.isfinite(distance)].max()) + 1


def choose_default_horizon(mdp: Mdp, minimum: int) -> int:
    """Return a step-dependent model's layer count, or the covering horizon, at least `minimum`."""
    return mdp.layer_count if mdp.layer_count > 1 else max(minimum, compute_covering_horizon(mdp))

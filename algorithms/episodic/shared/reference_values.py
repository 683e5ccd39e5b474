"""The reference values of the two reference-advantage learners, and their metrics.

The settling error after k episodes is Σ_{j ≤ k} Σ_h (V^{ref,j}_h - V^{ref,k+1}_h)(s_h^j): the total
by which the reference at each visit exceeded the current one.
"""

import math
from typing import Any, NamedTuple

from bellmark.algorithms.common.records import Record, allocate_records
from bellmark.algorithms.episodic.learner import Setup
from bellmark.algorithms.episodic.shared.tables import allocate_state_table, get_value_bounds
from bellmark.envs.arrays import Array, Floats
from bellmark.envs.compiling import inline

METRICS = ("settled_references", "settling_error")


class ReferenceLearner(NamedTuple):
    constants: Array  # one record
    state_actions: Array  # [H, S, A]
    states: Array  # [H + 1, S]
    metrics: Array  # one record


def init_reference_learner(
    constants: Array, setup: Setup, state_actions: Array, initial_values: Floats, **fields: Any
) -> ReferenceLearner:
    """Return a learner with V = `initial_values`, V^ref = C, and further state `fields`."""
    states = allocate_state_table(
        setup,
        initial_values,
        second_best_q=math.inf,
        reference=get_value_bounds(constants),
        visits=0.0,
        **fields,
    )
    metrics = allocate_records(1, settled_references=0, settling_error=0.0)
    return ReferenceLearner(
        constants=constants, state_actions=state_actions, states=states, metrics=metrics
    )


@inline
def update_reference(learner: ReferenceLearner, entry: Record, is_final: bool) -> None:
    """Set V^ref = V in the state's record `entry`. `is_final` counts the reference as settled."""
    metrics = learner.metrics[0]
    metrics.settling_error += (entry.reference - entry.value) * entry.visits
    metrics.settled_references += int(is_final)
    entry.reference = entry.value


@inline
def measure(learner: ReferenceLearner, out: Floats) -> None:
    """The hook that writes `METRICS` into `out`, in the environment's units."""
    out[0] = learner.metrics[0].settled_references
    out[1] = learner.metrics[0].settling_error * learner.constants[0].reward_scale

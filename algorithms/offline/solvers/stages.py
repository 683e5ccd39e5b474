"""The stages of a finite horizon: each step's rows, function class and input states."""

from dataclasses import dataclass

import numpy as np

from bellmark.algorithms.offline.approximation.design_matrices import DesignMatrix
from bellmark.algorithms.offline.approximation.function_classes import FunctionClass
from bellmark.algorithms.offline.approximation.params import ModelParams, make_function_class
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.transition_groups import (
    TransitionGroups,
    group_equal_transitions,
)
from bellmark.envs.arrays import Array, Bools, Floats, Ints


@dataclass(frozen=True)
class Stage:
    """One step's regression."""

    step: int
    rows: Ints | slice
    function_class: FunctionClass
    #: The initial states at step 0, and otherwise the next states of the previous stage.
    input_states: Array
    target_design: DesignMatrix  # φ(s, π) for `input_states`
    nonterminal: Bools  # [rows]
    groups: TransitionGroups | None = None  # if each of `rows` represents a group of equal rows

    def mask_terminal(self, weights: Floats) -> Floats:
        """Return `weights` [rows] with zero at the terminal rows."""
        return np.where(self.nonterminal, weights, 0.0)


def make_stages(
    data: Data, params: ModelParams, *, pool: bool = False, ratios: bool = False
) -> list[Stage]:
    """Return a stage for each logged step; with `pool`, one for each step with all rows.

    With `ratios`, the function class is that of the log occupancy ratio instead of Q.
    """
    if pool:
        return _make_pooled_stages(data, params)
    logs = data.logs
    stages, input_states, is_imputed = [], logs.starts, not logs.observed.all()
    for step, rows in enumerate(logs.rows_by_step):
        if step:
            input_states = logs.next_state.take(logs.rows_by_step[step - 1], axis=0)
        function_class = make_function_class(data, params, rows, step, ratios=ratios)
        flags = logs.observed[logs.rows_by_step[step - 1]] if step and is_imputed else None
        target_design = function_class.build_target_design(input_states, step, flags)
        stages.append(
            Stage(
                step=step,
                rows=rows,
                function_class=function_class,
                input_states=input_states,
                target_design=target_design,
                nonterminal=~logs.terminal[rows],
            )
        )
    return stages


def _make_pooled_stages(data: Data, params: ModelParams) -> list[Stage]:
    logs = data.logs
    groups = None if logs.state_count is None else group_equal_transitions(logs)
    rows = slice(None) if groups is None else groups.rows
    function_class = make_function_class(data, params, rows)
    next_states, nonterminal = logs.next_state[rows], ~logs.terminal[rows]
    stages = []
    for step in range(data.horizon or 1):
        input_states = next_states if step else logs.starts
        if step < 2 or not data.target.stationary:
            flags = logs.observed if step and not logs.observed.all() else None
            target_design = function_class.build_target_design(input_states, step, flags)
        stages.append(
            Stage(
                step=step,
                rows=rows,
                function_class=function_class,
                input_states=input_states,
                target_design=target_design,
                nonterminal=nonterminal,
                groups=groups,
            )
        )
    return stages

"""Fitted Q-evaluation with any scikit-learn regressor that takes sample weights.

Its inputs are the state, one-hot if it is discrete, then the action, one-hot if it is discrete.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from types import FunctionType
from typing import Any

import numpy as np
lazy from sklearn.base import RegressorMixin, clone
lazy from sklearn.pipeline import Pipeline
lazy from sklearn.utils.validation import has_fit_parameter

from bellmark.algorithms.common.grouping import factorise
from bellmark.algorithms.offline.protocol import Data
from bellmark.algorithms.offline.solvers.fixed_point_iteration import DIVERGENCE_FACTOR
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.keyword_arguments import check_keyword_arguments
from bellmark.envs.support.memory import check_memory_limit
from bellmark.envs.user_code.code_hash import Traversal
from bellmark.envs.user_code.loading import resolve_user_name
from bellmark.envs.user_code.seeding import get_states, seed_generators

#: A regressor may never converge exactly, so it is iterated until the discount falls to this.
_MIN_DISCOUNT = 1e-4


def import_regressor(name: str) -> Any:
    """Import `name`: a regressor class, an instance such as a `Pipeline`, or a factory function."""
    try:
        from sklearn.base import BaseEstimator
    except ImportError:
        raise InputError("algo.regressor needs: pip install 'bellmark[sklearn]'.") from None
    try:
        resolved = resolve_user_name(name)
    except ImportError, AttributeError, ValueError:
        resolved = None
    is_regressor_class = isinstance(resolved, type) and issubclass(resolved, RegressorMixin)
    if not (is_regressor_class or isinstance(resolved, BaseEstimator | FunctionType)):
        raise _make_type_error(name)
    return resolved


def make_regressor(name: str, arguments: dict[str, Any], seed: int = 0) -> Any:
    """Construct the regressor `name` from `arguments`. Each `random_state` defaults to `seed`.

    Raise `InputError` unless it is a regressor that takes sample weights.
    """
    resolved = import_regressor(name)
    if callable(resolved) and not _is_from_sklearn(resolved):  # Those validate theirs in `fit`.
        check_keyword_arguments("algo.regressor_args", resolved, arguments)
    try:
        if callable(resolved):
            regressor = resolved(**arguments)
        else:
            regressor = clone(resolved).set_params(**arguments)
    except (TypeError, ValueError) as error:
        raise InputError(f"algo.regressor_args is invalid for {name}: {error}.") from None
    final_step, _ = _get_final_step(regressor)
    if not isinstance(final_step, RegressorMixin):
        raise _make_type_error(name)
    if not has_fit_parameter(final_step, "sample_weight"):
        raise InputError(f"algo.regressor={name} takes no sample weights: choose one that does.")
    if isinstance(resolved, type):
        if arguments.get("random_state") is None and hasattr(regressor, "random_state"):
            regressor.random_state = seed % 2**32
        return regressor
    unset_keys = [
        key
        for key, value in regressor.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    return regressor.set_params(**dict.fromkeys(unset_keys, seed % 2**32))


def _make_type_error(name: str) -> InputError:
    return InputError(
        f"algo.regressor={name} is not a scikit-learn regressor: give the full name of a class, "
        "such as sklearn.ensemble.HistGradientBoostingRegressor, or of a Pipeline or a function "
        "that returns one, such as my_models.pipeline."
    )


def _get_final_step(regressor: Any) -> tuple[Any, str]:
    """Return the estimator that ends any pipelines, and the keyword of its sample weights."""
    prefix = ""
    while isinstance(regressor, Pipeline):
        step_name, regressor = regressor.steps[-1]
        prefix += f"{step_name}__"
    return regressor, f"{prefix}sample_weight"


def _is_from_sklearn(resolved: Any) -> bool:
    return isinstance(resolved, type) and resolved.__module__.startswith("sklearn.")


def _make_seeding_context(name: str, seed: int) -> Callable[[], AbstractContextManager[Any]]:
    """Return a context in which a regressor that ignores `random_state` follows `seed`."""
    resolved = import_regressor(name)
    if _is_from_sklearn(resolved):
        return nullcontext
    with seed_generators(None):  # No other thread is drawing from the generators now.
        states = get_states(Traversal([resolved]).objects)
    return partial(seed_generators, seed, states)


class SklearnFqe:
    """FQE with a regressor, on the rewards minus `data.bounds.default_reward`."""

    def __init__(
        self, data: Data, name: str, arguments: dict[str, Any], weights: Floats | None
    ) -> None:
        self.data, self.logs = data, data.logs
        self._seeding_context = _make_seeding_context(name, data.seed)
        with self._seeding_context():
            self.regressor = make_regressor(name, arguments, data.seed)
        self.weights = np.ones(self.logs.row_count) if weights is None else weights
        self.rewards = self.logs.reward - data.bounds.default_reward
        self.shift = data.bounds.default_reward * data.objective.get_effective_horizon()
        column_count = (self.logs.state_count or self.logs.state.shape[1]) + (
            self.logs.action_count or 1
        )
        description = f"A regressor's input of {column_count} columns"
        check_memory_limit(
            24.0 * self.logs.row_count * column_count, description, "leave out algo.regressor"
        )

    def fit_finite_horizon(self, pool: bool) -> tuple[Floats, Floats]:
        """Over a horizon: the value of each start, and each row's residual at its own step."""
        logs, rows_by_step, all_rows = (
            self.logs,
            self.logs.rows_by_step,
            np.arange(self.logs.row_count),
        )
        residual, next_values = np.zeros(logs.row_count), np.zeros(logs.row_count)
        for step in reversed(range((self.data.horizon or 0) if pool else len(rows_by_step))):
            rows = all_rows if pool else rows_by_step[step]
            targets = self.rewards[rows] + self.data.gamma * next_values[rows]
            q = self._fit(rows, targets)
            if step < len(rows_by_step):
                step_rows = rows_by_step[step]
                fitted = q(logs.state[step_rows], logs.action[step_rows])
                residual[step_rows] = (
                    self.rewards[step_rows] + self.data.gamma * next_values[step_rows] - fitted
                )
            if step:
                previous_rows = all_rows if pool else rows_by_step[step - 1]
                values = self._predict_state_values(q, logs.next_state[previous_rows], step)
                terminal_value = (
                    -self.data.bounds.default_reward
                    * self.data.objective.get_effective_horizon(step)
                )
                next_values[previous_rows] = np.where(
                    logs.terminal[previous_rows], terminal_value, values
                )
        return self._predict_state_values(q, logs.starts, 0) + self.shift, residual

    def iterate(
        self,
        max_iterations: int | None,
        tolerance: float,
        callback: Callable[[float, float | None], None] | None,
    ) -> tuple[list[float], float | None]:
        """Without a horizon: the value after each iteration, and the last one's error in Q."""
        logs, gamma = self.logs, self.data.gamma
        default_iterations = 20 + (
            math.ceil(math.log(_MIN_DISCOUNT) / math.log(gamma)) if gamma else 0
        )
        rows, next_values, values = np.arange(logs.row_count), np.zeros(logs.row_count), []
        for _ in range(max_iterations or default_iterations):
            q = self._fit(rows, self.rewards + gamma * next_values)
            previous_values, next_values = (
                next_values,
                np.where(logs.terminal, 0.0, self._predict_state_values(q, logs.next_state, 1)),
            )
            values.append(float(self._predict_state_values(q, logs.starts, 0).mean()) + self.shift)
            if callback is not None:
                callback(values[-1], self._compute_q_error(q))
            max_magnitude = np.abs(next_values).max()
            if (
                np.abs(next_values - previous_values).max()
                <= tolerance * (1 - gamma) * max_magnitude
            ):
                values.append(values[-1])
                break
            if not max_magnitude <= DIVERGENCE_FACTOR * np.abs(self.rewards).max():
                break
        return values, self._compute_q_error(q)

    def _compute_q_error(self, q: Callable[[Array, Array], Floats]) -> float | None:
        return self.data.source.q_error(self.data.objective, lambda *pair: q(*pair) + self.shift)

    def _fit(self, rows: Ints, targets: Floats) -> Callable[[Array, Array], Floats]:
        """Return the fitted function, which is valid until the next fit."""
        mask = self.weights[rows] > 0
        if not mask.any():
            return lambda state, action: np.zeros(len(state))
        rows = rows[mask]
        inputs, weights = (
            self._encode_inputs(self.logs.state[rows], self.logs.action[rows]),
            self.weights[rows],
        )
        weight_argument = {_get_final_step(self.regressor)[1]: weights / weights.mean()}
        try:
            with self._seeding_context():
                self.regressor.fit(inputs, targets[mask], **weight_argument)
        except ValueError as error:
            raise InputError(f"algo.regressor could not be fitted: {error}") from None
        return self._predict

    def _predict(self, state: Array, action: Array) -> Floats:
        with self._seeding_context():
            predictions: Floats = self.regressor.predict(self._encode_inputs(state, action))
        return predictions

    def _predict_state_values(
        self, q: Callable[[Array, Array], Floats], state: Array, step: int
    ) -> Floats:
        index: Ints | slice = slice(None)
        if self.logs.state_count is not None:
            state, index = factorise(state)
        target = self.data.target
        probabilities = target.probabilities(state, step, step > 0 or self.logs.first_observed)
        columns = zip(
            target.get_action_support(state, probabilities.shape[1]).T, probabilities.T, strict=True
        )
        return np.asarray(sum(probability * q(state, action) for action, probability in columns))[
            index
        ]

    def _encode_inputs(self, state: Array, action: Array) -> Floats:
        variables = ((state, self.logs.state_count), (action, self.logs.action_count))
        columns = [x if count is None else x[:, None] == np.arange(count) for x, count in variables]
        return np.column_stack(columns).astype(float)

"""A target policy as one vectorised function.

    def policy(state, step, previous_observed):   # the last two are optional
        return probabilities                      # [rows, actions], or one action for each row

The result's columns are the actions 0, 1, ..., or the labels in `ACTIONS`. The optional
`FEATURES` sets the column order of a continuous state.
"""

import inspect
import threading
import warnings
from annotationlib import Format
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
lazy import pandas as pd

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.policies import FunctionPolicy, TablePolicy
from bellmark.envs.readers.covariates import Covariate, decode_covariates
from bellmark.envs.readers.log_columns import normalise_covariate_name
from bellmark.envs.readers.policy_table import check_policy_size
from bellmark.envs.readers.tables.labels import (
    encode_labels,
    get_boolean_spellings,
    parse_integer_labels,
)
from bellmark.envs.support.errors import InputError, format_value
from bellmark.envs.user_code.loading import find_user_frame

_OPTIONAL_PARAMETERS = ("step", "previous_observed")
_MAX_NUMBERED_ACTIONS = 10_000
#: Enough repeated evaluations to detect a function that explores with probability 0.01.
_MIN_REPEATED_ROWS = 1000
_WARNING_FILTER_LOCK = threading.Lock()  # `catch_warnings` changes state that threads share.


class PolicyFunction:
    """A user's function. The constructor and all methods raise `InputError` if it is invalid.

    `name` is what messages call it. `features` and `actions` are its `FEATURES` and `ACTIONS`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        name: str,
        features: list[str] | None,
        actions: list[str] | None,
    ) -> None:
        self.name, self.features, self.actions = name, features, actions
        self._function = function
        parameters = _get_parameters(name, function)
        self._keyword_names = [
            parameter.name for parameter in parameters[1:] if parameter.name in _OPTIONAL_PARAMETERS
        ]
        self._takes_data_frame = "DataFrame" in str(parameters[0].annotation)
        self._has_fitted_order = False
        self.stationary = "step" not in self._keyword_names
        self.covariates: Sequence[Covariate] = ()

    def set_covariates(self, covariates: Sequence[Covariate]) -> None:
        """Set the encoding of the continuous states that the policy is evaluated on."""
        self.covariates = covariates
        keys = [normalise_covariate_name(covariate.name) for covariate in covariates]
        self._has_fitted_order = keys in _find_fitted_feature_keys(self._function)

    def convert_states(self, states: Array) -> Any:
        """Return a copy of `states` as the function receives them: an array or a DataFrame."""
        is_encoded = any(item.width > 1 or item.categories is not None for item in self.covariates)
        if not self.covariates or not (is_encoded or self._takes_data_frame):
            return states.copy()  # The function may modify it, and estimators share the log's.
        columns = decode_covariates(self.covariates, states)
        if self._takes_data_frame or any(column.dtype.kind == "O" for column in columns):
            names = [covariate.name for covariate in self.covariates]
            return pd.DataFrame(dict(zip(names, columns, strict=True)))
        return np.column_stack(columns)

    @staticmethod
    def convert_booleans(actions: Array, action_labels: Sequence[str]) -> Array:
        """Spell Boolean `actions` as `action_labels` do."""
        if actions.dtype.kind != "b":
            return actions
        spellings = get_boolean_spellings(action_labels)
        return np.where(actions, spellings["true"], spellings["false"])

    def resolve_action_labels(
        self, logged_labels: Sequence[str], sample_states: Array
    ) -> list[str]:
        """Return the label of each column of the function's result.

        Without `ACTIONS`, the function is called on `sample_states`. Its result must name the
        actions, or else `logged_labels` must be the indices of its columns.
        """
        if (declared_labels := self.actions) is not None:
            labels = encode_labels(declared_labels).names if declared_labels else []
            if not labels or len(labels) < len(declared_labels):
                raise InputError(
                    f"{self.name}: ACTIONS is {format_value(declared_labels)}, but must list each "
                    "action once."
                )
            return labels
        row_count = len(sample_states)
        result, column_names = self._call_function(
            sample_states, np.zeros(row_count, int), np.ones(row_count, bool)
        )
        indices = parse_integer_labels(logged_labels)
        if indices is None and result.ndim == 1 and result.dtype.kind in "OU":
            return sorted(logged_labels)
        if indices is None and column_names is not None:
            labels = encode_labels([str(name) for name in column_names]).names
            if len(labels) == len(column_names) and set(logged_labels) <= set(labels):
                return labels
        if indices is None or indices.min() < 0 or indices.max() >= _MAX_NUMBERED_ACTIONS:
            raise InputError(
                f"{self.name}: the log's actions are not numbered 0, 1, ..., so list them in the "
                f"order of the policy's columns, as in ACTIONS = {list(logged_labels[:8])}. "
                "Continuous actions are not supported."
            )
        action_count = result.shape[1] if result.ndim == 2 else int(indices.max()) + 1
        return list(map(str, range(action_count)))

    def build_policy(self, action_labels: list[str]) -> FunctionPolicy:
        """Return the function as a policy over `action_labels`."""
        return FunctionPolicy(
            partial(self._compute_probabilities, action_labels),
            len(action_labels),
            stationary=self.stationary,
            name=self.name,
        )

    def check_deterministic(
        self, policy: FunctionPolicy, states: Array, previous_observed: bool
    ) -> None:
        """Reject a `policy` that samples its action: one sample is not the intended policy."""
        rows = np.arange(max(len(states), _MIN_REPEATED_ROWS)) % len(states)
        probabilities = policy.probabilities(states[np.tile(rows, 2)], 0, previous_observed)
        if not np.allclose(probabilities[: rows.size], probabilities[rows.size :], atol=1e-4):
            raise InputError(
                f"{self.name} returned different results for the same state. If it draws an "
                "action at random, return the probabilities [rows, actions] instead."
            )

    def tabulate_policy(
        self, action_labels: list[str], states: Array, step_count: int
    ) -> TablePolicy:
        """Evaluate the function on all discrete `states`, for `step_count` steps if it has any."""
        layer_count = 1 if self.stationary else step_count
        observed_values = (False, True) if "previous_observed" in self._keyword_names else (True,)
        check_policy_size(
            self.name, (layer_count, len(observed_values), len(states), len(action_labels))
        )
        policy = self.build_policy(action_labels)
        layers = [
            [policy.probabilities(states, step, observed) for observed in observed_values]
            for step in range(layer_count)
        ]
        return TablePolicy(np.array(layers))

    def _compute_probabilities(
        self, action_labels: list[str], states: Array, steps: Ints, previous_observed: Bools
    ) -> Floats:
        result, column_names = self._call_function(states, steps, previous_observed)
        if result.ndim == 1:
            return self._encode_one_hot(result, action_labels)
        if column_names is None:
            return result
        # A DataFrame's columns are matched by name if they are a permutation of the actions.
        indices = encode_labels([str(name) for name in column_names]).map_codes(action_labels)
        is_permutation = np.array_equal(np.sort(indices), np.arange(len(action_labels)))
        return result[:, np.argsort(indices)] if is_permutation else result

    def _encode_one_hot(self, actions: Array, action_labels: list[str]) -> Floats:
        actions = self.convert_booleans(actions, action_labels)
        if actions.dtype.kind == "O":
            actions = actions.astype(str)
        unique_actions, codes = np.unique(actions, return_inverse=True)
        labels = encode_labels([str(action) for action in unique_actions.tolist()])
        indices = labels.map_codes(action_labels)
        if indices.min() < 0:
            raise InputError(
                f"{self.name} returned the action {unique_actions.tolist()[indices.argmin()]!r}; "
                f"expected one of {action_labels[:8]}. Return probabilities [rows, actions], or "
                "list every action in ACTIONS."
            )
        one_hot: Floats = (indices[codes, None] == np.arange(len(action_labels))).astype(float)
        return one_hot

    def _call_function(
        self, states: Array, steps: Ints, previous_observed: Bools
    ) -> tuple[Array, Any]:
        """Return the result as [rows] or [rows, actions], and its column names or None."""
        arguments = {"step": steps, "previous_observed": previous_observed}
        keywords = {name: arguments[name] for name in self._keyword_names}
        argument = self.convert_states(states)
        form = "an array" if isinstance(argument, np.ndarray) else "a DataFrame"
        hint = f"It receives {len(states)} states at once, as {form} of shape {argument.shape}"
        try:
            with _ignore_feature_name_warning(self._has_fitted_order):
                raw_result = self._function(argument, **keywords)
            result = np.asarray(raw_result)
            if result.ndim == 2:
                result = result.astype(float, copy=False)
        except Exception as error:
            location = find_user_frame(error) or self.name
            raise InputError(f"{location}: {type(error).__name__}: {error}. {hint}.") from None
        if result.ndim not in (1, 2) or len(result) != len(states):
            raise InputError(
                f"{self.name} returned shape {result.shape}. {hint}, and must return a row of "
                "probabilities, or an action, for each state."
            )
        return result, getattr(raw_result, "columns", None)


def _get_parameters(name: str, function: Callable[..., Any]) -> list[inspect.Parameter]:
    try:
        signature = inspect.signature(function, annotation_format=Format.STRING)
    except ValueError:
        raise InputError(f"{name} has no signature. Wrap it in def policy(state).") from None
    parameters = list(signature.parameters.values())
    required_names = {
        parameter.name for parameter in parameters[1:] if parameter.default is parameter.empty
    }
    if not parameters or required_names - set(_OPTIONAL_PARAMETERS):
        names = ", ".join(parameter.name for parameter in parameters)
        raise InputError(
            f"{name}: the function's parameters are ({names}). It must take the states, then only "
            "step or previous_observed: def policy(state, step)."
        )
    return parameters


def _find_fitted_feature_keys(function: Callable[..., Any]) -> list[list[str]]:
    """Return the normalised column names of each fitted estimator that `function` refers to."""
    if not inspect.isfunction(function):
        return []
    variables = inspect.getclosurevars(function)
    return [
        list(map(normalise_covariate_name, value.feature_names_in_))
        for value in (*variables.nonlocals.values(), *variables.globals.values())
        if isinstance(getattr(value, "feature_names_in_", None), np.ndarray)
    ]


@contextmanager
def _ignore_feature_name_warning(has_fitted_order: bool) -> Iterator[None]:
    """scikit-learn warns that it cannot check the order of an array's columns, which is known."""
    if not has_fitted_order:
        yield
        return
    with _WARNING_FILTER_LOCK, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "X does not have valid feature names")
        yield

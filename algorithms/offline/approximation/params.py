"""The parameters that select a function class, and its construction for a log."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np

from bellmark.algorithms.offline.approximation.feature_maps import (
    Basis,
    compute_inverse_sqrt,
    make_nystrom_features,
    make_polynomial_features,
)
from bellmark.algorithms.offline.approximation.function_classes import (
    DiscreteClass,
    FunctionClass,
    JointFeatureClass,
    PairFeatures,
    PerActionClass,
    get_sample_size,
)
from bellmark.algorithms.offline.approximation.q_kernel import tune_q_kernel
from bellmark.algorithms.offline.protocol import Data, Problem
from bellmark.envs.arrays import Array, Floats, Ints
from bellmark.envs.logs import LogSource
from bellmark.envs.parameters import NonNegative, Positive, Range
from bellmark.envs.support.errors import InputError

#: A kernel's default ridge, times the number of episodes or transitions that it averages over.
KERNEL_RIDGE = 0.01
#: A value averages out the noise of q but not its shrinkage, so it takes a smaller ridge.
_UNDERSMOOTHING = 5
_MAX_FEATURES = 5000


@dataclass(frozen=True)
class ModelParams:
    model: Literal["auto", "tabular", "linear", "kernel"] = "auto"
    """Function class; auto is a table, or for continuous states a kernel chosen by validation."""
    ridge: NonNegative | None = None
    """Ridge penalty λ on the mean Gram matrix; null is 0, 0.01/n for kernel, or validated."""
    degree: Annotated[int, Range(at_least=1, at_most=8)] = 1
    """Degree of the polynomial in a continuous state."""
    landmarks: Annotated[int, Range(at_least=1, at_most=5000)] = 100
    """Rank of the kernel's Nyström features."""
    bandwidth: Positive = 1.0
    """Kernel bandwidth, in standard deviations of the state."""

    def get_unused_fields(self) -> dict[str, str]:
        return {} if self.model == "auto" else _get_unused_fields(self.model)

    def find_unused_fields(self, problem: Problem) -> dict[str, str]:
        """Return the reason, by field name, for each field that has no effect on `problem`."""
        source = problem.source
        unused_fields = _get_unused_fields(resolve_function_class(source, self))
        if source.properties.discrete or source.features is not None:
            unused_fields["degree"] = (
                "it is for continuous states that have no features of their own"
            )
        return unused_fields


def get_discounted_only_keys(problem: Problem, *names: str) -> dict[str, str]:
    """Return the reason why each field in `names` has no effect, if `problem` has a horizon."""
    if problem.objective.horizon is None:
        return {}
    return dict.fromkeys(names, "it is for a discounted value, with env.gamma and no env.horizon")


def resolve_function_class(source: LogSource, params: ModelParams) -> str:
    """Return `params.model`, with `auto` resolved for `source`."""
    if params.model != "auto":
        return params.model
    return source.default_model or ("tabular" if source.properties.discrete else "kernel")


def is_default_table(source: LogSource, params: ModelParams) -> bool:
    """Return whether `auto` selects the table, which may pool steps and fills unlogged pairs."""
    return params.model == "auto" and resolve_function_class(source, params) == "tabular"


def is_validated_kernel(data: Data, params: ModelParams) -> bool:
    """Return whether `auto` selects the kernel that is chosen by validation on the log."""
    logs = data.logs
    is_default = params.model == "auto" and data.source.default_model is None
    return is_default and logs.state_count is None and logs.action_count is not None


def check_model(source: LogSource, params: ModelParams) -> None:
    """Raise `InputError` if the function class does not apply to the states of `source`."""
    model = resolve_function_class(source, params)
    if model == "tabular" and not source.properties.discrete:
        raise InputError(
            "algo.model=tabular needs discrete states, but the states are continuous: "
            "use linear or kernel."
        )


def _get_unused_fields(model: str) -> dict[str, str]:
    model_by_field = {"degree": "linear", "landmarks": "kernel", "bandwidth": "kernel"}
    return {
        name: f"it is for algo.model={values}"
        for name, values in model_by_field.items()
        if values != model
    }


def make_function_class(
    data: Data, params: ModelParams, rows: Ints | slice, step: int = 0, *, ratios: bool = False
) -> FunctionClass:
    """Return the function class for `rows` of the log, with the features of `step`.

    With `ratios`, it is the class of the log occupancy ratio: each group's first column is
    constant.
    """
    logs, source = data.logs, data.source
    state = logs.state[rows] if isinstance(rows, slice) else logs.state.take(rows, axis=0)
    action, model = logs.action[rows], resolve_function_class(source, params)
    if is_validated_kernel(data, params) and not ratios:
        return _make_validated_class(data, params, state, action, step)
    feature_map = (source.ratio_features if ratios else None) or source.features
    function_class: FunctionClass
    if model == "linear" and feature_map is not None:

        def compute_features(states: Array, actions: Array) -> Floats:
            values = np.asarray(feature_map(states, actions, step), float)
            return np.column_stack([np.ones(len(values)), values]) if ratios else values

        if logs.state_count is None:
            function_class = JointFeatureClass(data, state, action, compute_features, smooth=False)
        else:
            function_class = DiscreteClass(data, state, action).set_features(compute_features)
        function_class.has_constants = ratios
    elif logs.state_count is not None:
        function_class = discrete_class = DiscreteClass(data, state, action)
        if model == "kernel":
            discrete_class.set_features(_make_discrete_kernel(discrete_class, params))
    elif logs.action_count is None:
        joint = _make_basis(np.column_stack([state, action]), model, params, data)
        function_class = JointFeatureClass(
            data, state, action, lambda *pair: joint(np.column_stack(pair)), model == "kernel"
        )
    else:
        basis = _make_basis(state, model, params, data)
        function_class = PerActionClass(data, state, action, basis, model == "kernel")
    default_ridge = KERNEL_RIDGE / get_sample_size(data) if model == "kernel" else 0.0
    function_class.ridge = default_ridge if params.ridge is None else params.ridge
    function_class.is_debiased = is_validated_kernel(data, params)
    function_class.has_free_intercept = ratios and not function_class.is_tabular
    return function_class


def _make_validated_class(
    data: Data, params: ModelParams, state: Floats, action: Ints, step: int
) -> FunctionClass:
    kernel, penalties = tune_q_kernel(data, params.landmarks)
    basis = kernel.scale_bandwidth(params.bandwidth).make_basis(state, params.landmarks, data.rng())
    function_class = PerActionClass(data, state, action, basis, smooth=True)
    if params.ridge is None:
        function_class.validated_penalty = penalties[step]
        penalty = max(penalties[step] / _UNDERSMOOTHING, KERNEL_RIDGE)
        function_class.ridge = penalty / get_sample_size(data)
    else:
        function_class.ridge = params.ridge
    function_class.has_free_intercept = function_class.is_validated = True
    function_class.is_debiased = True
    return function_class


def _make_basis(points: Floats, model: str, params: ModelParams, data: Data) -> Basis:
    if model == "kernel":
        return make_nystrom_features(points, params.landmarks, params.bandwidth, data.rng())
    feature_count = math.comb(points.shape[1] + params.degree, params.degree)
    if feature_count > _MAX_FEATURES:
        raise InputError(
            f"algo.degree={params.degree} gives {feature_count} features; expected at most "
            f"{_MAX_FEATURES}. Decrease algo.degree."
        )
    return make_polynomial_features(points, params.degree)


def _make_discrete_kernel(discrete_class: DiscreteClass, params: ModelParams) -> PairFeatures:
    """Exact features of 1 + exp(-(differing coordinates of two pairs) / bandwidth²)."""
    if discrete_class.logged_pairs.size > params.landmarks:
        raise InputError(
            f"algo.landmarks={params.landmarks}, but a kernel on discrete states needs one for "
            f"each of the {discrete_class.logged_pairs.size} logged pairs: increase "
            "algo.landmarks, or use algo.model=tabular."
        )
    states, actions = np.divmod(discrete_class.logged_pairs, discrete_class.action_count)

    def compute_kernel(state: Array, action: Array) -> Floats:
        differing = (state[:, None] != states).astype(float) + (action[:, None] != actions)
        values: Floats = np.exp(-differing / params.bandwidth**2)
        return values

    whitening = compute_inverse_sqrt(compute_kernel(states, actions))

    def compute_features(state: Array, action: Array) -> Floats:
        spanned = compute_kernel(state, action) @ whitening
        # The norm of what the logged pairs do not span, which marks an unlogged pair as uncovered.
        residual_variance = 1 - np.einsum("ij,ij->i", spanned, spanned)
        return np.column_stack(
            [
                np.ones(len(state)),
                spanned,
                np.sqrt(np.where(residual_variance > 1e-8, residual_variance, 0.0)),
            ]
        )

    return compute_features

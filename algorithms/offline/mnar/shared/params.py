"""The parameters that the missing-reward estimators share."""

from dataclasses import dataclass
from typing import Annotated, Literal

from bellmark.algorithms.offline.approximation.params import ModelParams, is_validated_kernel
from bellmark.algorithms.offline.approximation.state_action_features import StateActionFeatures
from bellmark.algorithms.offline.inference.debiasing import estimate_debiasing_seconds
from bellmark.algorithms.offline.mnar.shared.partitions import RowPartition
from bellmark.algorithms.offline.protocol import Data, Needs, Problem
from bellmark.envs.arrays import Floats
from bellmark.envs.parameters import Positive, Range
from bellmark.envs.support.errors import InputError
from bellmark.envs.support.memory import check_memory_limit

NEEDS = Needs(horizon=True, rewards=False)

FunctionClassName = Literal["auto", "tabular", "linear", "nystrom", "kernel"]
_MAX_KERNEL_ROWS = 4096


@dataclass(frozen=True)
class JackknifeParams:
    resamples: Annotated[int, Range(at_least=0, at_most=1000)] = 20
    """Number of jackknife groups; 0 gives no interval."""

    def __post_init__(self) -> None:
        if self.resamples == 1:
            raise InputError("algo.resamples=1 gives no variance: use at least 2, or 0 for none.")


@dataclass(frozen=True)
class FqeParams(JackknifeParams):
    regression: FunctionClassName = "auto"
    """Function class of Q; auto is a table, or else a kernel chosen by validation."""
    landmarks: Annotated[int, Range(at_least=1, at_most=_MAX_KERNEL_ROWS)] = 64
    """Rank of the nystrom class, and of the validated kernel if it is above 100."""
    trend: bool = True
    """Add linear features to a kernel."""
    pool: bool = False
    """Fit to the rows of all steps. The dynamics must not depend on the step."""

    def get_function_classes(self) -> dict[str, FunctionClassName]:
        """Return the function class that each key selects."""
        return {"regression": self.regression}

    def get_unused_fields(self) -> dict[str, str]:
        class_names, unused_keys = set(self.get_function_classes().values()), {}
        if not class_names & {"auto", "nystrom"}:
            unused_keys["landmarks"] = "only a nystrom class has landmarks"
        if class_names <= {"tabular", "linear"}:
            unused_keys["trend"] = "only a kernel takes a trend"
        return unused_keys

    def get_validated_model(self, data: Data) -> ModelParams | None:
        """Return the parameters of Q's class if it is the validated kernel, else None."""
        model = ModelParams(landmarks=max(self.landmarks, ModelParams.landmarks))
        return model if self.regression == "auto" and is_validated_kernel(data, model) else None

    def make_features(
        self, class_name: FunctionClassName, points: Floats, partition: RowPartition
    ) -> StateActionFeatures:
        """Return the features of a non-tabular class, fitted to the partition's `points`.

        Raise `InputError` if the fit would exceed the kernel's row limit or the memory limit.
        """
        landmarks = {"linear": 0, "kernel": len(partition)}.get(class_name, self.landmarks)
        if landmarks > _MAX_KERNEL_ROWS:
            raise InputError(
                f"An exact kernel takes at most {_MAX_KERNEL_ROWS:,} rows per fit; this log has "
                f"{landmarks:,}: choose nystrom instead of kernel."
            )
        feature_count = landmarks + points.shape[1] + partition.action_count
        byte_count = (
            40.0
            * feature_count
            * (len(partition) + 2 * feature_count * (partition.group_count + 1))
        )
        description = f"A fit of {feature_count:,} features to {len(partition):,} rows"
        check_memory_limit(byte_count, description, "lower algo.landmarks or algo.resamples")
        return StateActionFeatures(
            points, partition.action, partition.action_count, landmarks, self.trend or not landmarks
        )


@dataclass(frozen=True)
class BridgeParams(FqeParams):
    bridge: FunctionClassName = "auto"
    """Function class of the bridge; auto is tabular for discrete states, else nystrom."""
    ridge: Positive | None = None
    """c in the penalty c δ⁴; null cross-validates it, or is 0.03 for a tabular bridge."""
    bandwidths: Annotated[int, Range(at_least=1, at_most=100)] = 3
    """Number of bandwidths to cross-validate; 1 uses the median distance."""

    def get_function_classes(self) -> dict[str, FunctionClassName]:
        return {"regression": self.regression, "bridge": self.bridge}

    def get_unused_fields(self) -> dict[str, str]:
        unused_keys = super().get_unused_fields()
        if self.bridge in ("tabular", "linear"):
            unused_keys["bandwidths"] = f"a {self.bridge} bridge has no kernel"
        return unused_keys


def is_tabular(class_name: FunctionClassName, partition: RowPartition) -> bool:
    return class_name == "tabular" or (
        class_name == "auto" and partition.logs.state_count is not None
    )


def check_function_classes(problem: Problem, params: FqeParams) -> None:
    """Raise `InputError` if a function class does not apply to the states."""
    source = problem.source
    for key, class_name in params.get_function_classes().items():
        if class_name == "tabular" and not source.properties.discrete:
            raise InputError(
                f"algo.{key}=tabular needs discrete states: choose nystrom, kernel or linear."
            )
        has_coordinates = (
            not source.properties.discrete or getattr(source, "covariates", None) is not None
        )
        if class_name not in ("auto", "tabular") and not has_coordinates:
            raise InputError(
                f"algo.{key}={class_name} needs states with coordinates, and these are labels: "
                "choose tabular, or give the log state_* and next_state_* columns."
            )


def cost(problem: Problem, params: FqeParams, row_count: int) -> tuple[float, float]:
    """Estimate seconds and bytes: a pass for each table, and a Gram matrix for each other class."""
    step_count = problem.objective.horizon or problem.source.episode_length(problem.objective)
    discrete, replicate_count = problem.source.properties.discrete, params.resamples + 2
    seconds = (
        2e-8 * replicate_count * row_count * (step_count if params.pool else 1) + 2e-4 * step_count
    )
    memory = row_count * (250.0 + (40 if params.pool else 24) * replicate_count)
    for class_name in params.get_function_classes().values():
        if class_name == "tabular" or (class_name == "auto" and discrete):
            seconds += 3e-7 * row_count
            continue
        rows_per_fit = row_count / (1 if params.pool else step_count)
        feature_count = {"linear": 16, "kernel": min(rows_per_fit, _MAX_KERNEL_ROWS)}.get(
            class_name, params.landmarks
        )
        seconds += (
            2e-9
            * row_count
            * feature_count**2
            * (1 + replicate_count * feature_count / max(rows_per_fit, 1) / 4)
        )
        memory += 20.0 * feature_count * (rows_per_fit + 2 * feature_count * replicate_count)
    if params.regression == "auto" and not discrete:
        seconds += estimate_debiasing_seconds(row_count)
    return seconds, memory

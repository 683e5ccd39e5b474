"""The parameters of every built-in learner, and their conversion to compiled code's `constants`."""

import math
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from bellmark.algorithms.common.records import allocate_records
from bellmark.algorithms.episodic.empirical_model import PoolParams
from bellmark.algorithms.episodic.learner import Setup
from bellmark.envs.arrays import Array
from bellmark.envs.parameters import NonNegative, OpenUnitInterval, Positive
from bellmark.envs.support.errors import InputError

DEFAULT_BETA = 0.05
DEFAULT_DELTA = 0.05


class Preset(NamedTuple):
    """The default of a bonus constant under each value of `algo.constants`."""

    practical: float
    theory: float


@dataclass(frozen=True)
class BonusParams:
    """A parameter that is null takes its value from the preset that `constants` selects."""

    constants: Literal["practical", "theory"] = "practical"
    """Preset for the parameters that are null."""
    scale: Literal["remaining", "literal"] | None = None
    """Bound on values: the number of remaining steps, or H (literal)."""
    iota: Positive | None = None
    """Logarithmic factor ι; null: 1 (practical), or computed from delta (theory)."""
    delta: OpenUnitInterval = DEFAULT_DELTA
    """Failure probability δ, which determines the theory's ι."""
    bonus_scale: NonNegative = field(default=1.0, kw_only=True, metadata={"in_constants": False})
    """Factor on the whole bonus."""

    #: By field name.
    PRESETS: ClassVar[dict[str, Preset]] = {}

    @property
    def uses_theory_constants(self) -> bool:
        return self.constants == "theory"

    @property
    def uses_literal_scale(self) -> bool:
        return self.scale == "literal" if self.scale else self.uses_theory_constants

    def get_unused_fields(self) -> dict[str, str]:
        if self.uses_theory_constants and self.iota is None:
            return {}
        return {"delta": "it only sets algo.iota, under algo.constants=theory"}

    def compute_theory_iota(self, setup: Setup) -> float:
        """Return ι = log(2 S A T / δ), with T = K H."""
        step_count = setup.horizon * setup.episodes
        return math.log(2 * setup.states * setup.actions * step_count / self.delta)

    def resolve_constants(self, setup: Setup) -> dict[str, float]:
        """Return the value of every numeric parameter that may be null."""
        default_iota = self.compute_theory_iota(setup) if self.uses_theory_constants else 1.0
        values = {"iota": self.iota or default_iota}
        for name, preset in self.PRESETS.items():
            configured = getattr(self, name)
            default = preset.theory if self.uses_theory_constants else preset.practical
            values[name] = float(default if configured is None else configured)
        return values

    def to_constants_record(self, setup: Setup, **extra_fields: Any) -> Array:
        """Return the numeric parameters, the problem's sizes and `extra_fields` as one record.

        Raises `InputError` if a parameter has the name of a size or another reserved field.
        """
        is_literal = self.uses_literal_scale
        params = {
            param.name: getattr(self, param.name)
            for param in fields(self)
            if param.metadata.get("in_constants", True)
        }
        reserved: dict[str, Any] = {
            # A subclass that declares its own `bonus_scale` applies it in its own bonus.
            "bonus_multiplier": 1.0 if "bonus_scale" in params else float(self.bonus_scale),
            "horizon": float(setup.horizon),
            "states": float(setup.states),
            "actions": float(setup.actions),
            "sampled": np.float32(setup.sampled),
            "reward_scale": setup.reward_scale,
            "first_span": float(
                setup.horizon if is_literal or setup.sampled else setup.horizon - 1
            ),
            "span_per_step": np.float32(0 if is_literal else 1),
        }
        if conflicts := reserved.keys() & params.keys():
            name = min(conflicts)
            raise InputError(
                f"Params.{name} conflicts with the reserved field `constants.{name}`; expected a "
                f"name other than {', '.join(reserved)}. Rename the parameter."
            )
        values = {name: value for name, value in params.items() if isinstance(value, int | float)}
        values |= reserved | self.resolve_constants(setup) | extra_fields
        # One order of fields, so that one compiled loop serves every setting.
        return allocate_records(1, **dict(sorted(values.items())))


@dataclass(frozen=True)
class ModelBasedParams(PoolParams, BonusParams):
    """The bonuses of the model-based papers use H at every step."""

    scale: Literal["remaining", "literal"] | None = "literal"
    """Bound on values: the number of remaining steps, or H (literal)."""

"""An algorithm's default grid: values of one parameter, at equal ratios over a range."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count, pairwise
from typing import Any, Self

import numpy as np

from bellmark.envs.parameters import Positive, convert_value
from bellmark.envs.support.errors import InputError
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import get_config_key
from bellmark.runner.planning.run_spec import RunSpec, derive_run_spec

#: Keys that define the problem or the guarantee, although they are fields of `Params`.
_PROBLEM_KEYS = ("agents", "epsilon", "delta")
#: Factors on a parameter's value that give its range. The first valid pair is used.
_RANGE_FACTORS = ((0.01, 10.0), (0.001, 1.0), (1.0, 1000.0))


@dataclass(frozen=True)
class TuningRange:
    key: str
    min_value: float
    max_value: float
    is_integer: bool

    @classmethod
    def from_entry(cls, entry: Any, spec: RunSpec) -> Self:
        """Return the range of a YAML `tuning_range`. Raises `InputError` if it is invalid."""
        owner = f"tuning_range of {spec.config['algo']}"
        if not (isinstance(entry, dict) and entry.keys() == {"key", "min", "max"}):
            raise InputError(
                f"{owner} is {entry}; expected a mapping such as "
                "{key: bonus_scale, min: 0.001, max: 1}."
            )
        key = get_config_key("algo.", str(entry["key"]).removeprefix("algo."))
        low, high = (
            convert_value(f"{owner}: {end}", entry[end], Positive) for end in ("min", "max")
        )
        if low >= high:
            raise InputError(f"{owner} has min={low:g} and max={high:g}; expected min below max.")
        if key not in spec.schema.keys or key not in spec.config:
            raise InputError(
                f"{owner} has the key {key}; expected a parameter that the run uses. Correct it, "
                "or give a grid as algo.KEY=A,B,C."
            )
        is_integer = not is_valid_value(spec, key, math.sqrt(low * high) * (1 + 1e-9))
        return cls(key, low, high, is_integer)

    def compute_values(self, point_count: int) -> list[float]:
        """Return `point_count` distinct increasing values from `min_value` to `max_value`."""
        values = np.geomspace(self.min_value, self.max_value, point_count)
        if self.is_integer:  # Where rounding merges neighbours, count upwards.
            offsets = np.arange(point_count)
            return list((np.maximum.accumulate(values.round() - offsets) + offsets).tolist())
        for digit_count in range(2, 16):
            inner_values = [_round_significant(value, digit_count) for value in values[1:-1]]
            rounded = [self.min_value, *inner_values, self.max_value]
            if all(left < right for left, right in pairwise(rounded)):
                break
        return rounded

    def iter_next_values(self, values: Sequence[float], best_value: float) -> Iterator[float]:
        """Yield values to add to the increasing `values`, the most promising first.

        Beyond `best_value` if it is at an edge, then between neighbours, then beyond both edges.
        A value may be a duplicate, or outside the parameter's bounds.
        """
        ratio = (values[-1] / values[0]) ** (1 / (len(values) - 1))
        candidates = []
        if best_value in (values[0], values[-1]):
            factor = ratio if best_value == values[-1] else 1 / ratio
            candidates += [best_value * factor, best_value * factor**2]
        midpoints = [math.sqrt(left * right) for left, right in pairwise(values)]
        candidates += sorted(midpoints, key=lambda value: abs(math.log(value / best_value)))
        candidates += [values[-1] * ratio, values[-1] * ratio**2, values[0] / ratio]
        digit_count = next(digits for digits in count(2) if ratio > 1 + 10 ** (1.5 - digits))
        for value in candidates:
            yield round(value) if self.is_integer else _round_significant(value, digit_count)


def find_tuning_range(spec: RunSpec) -> TuningRange | None:
    """Return the default range of the algorithm of `spec`; None if it has no numeric parameter.

    The first that applies: its config's `tuning_range`; that of a built-in of its family whose key
    it also has; three decades around its only positive parameter. Otherwise raises `InputError`.
    """
    algorithm = spec.schema.algorithm
    if (entry := algorithm.metadata.get("tuning_range")) is not None:
        return TuningRange.from_entry(entry, spec)
    values = {
        key: value
        for key in spec.schema.groups[0].keys.values()
        if key in spec.schema.keys and key not in _PROBLEM_KEYS
        if type(value := spec.config.get(key)) in (int, float)
    }
    for name in catalog.list_options("algo"):
        builtin = catalog.load_entry("algo", name)
        if builtin["family"] == algorithm.family_name and (entry := builtin.get("tuning_range")):
            key = get_config_key("algo.", entry["key"])
            if key in values and all(
                is_valid_value(spec, key, entry[end]) for end in ("min", "max")
            ):
                return TuningRange.from_entry(entry, spec)
    if not values:
        return None
    key, value = next(iter(values.items()))
    if len(values) == 1 and isinstance(value, float) and value > 0:
        for factors in _RANGE_FACTORS:
            low, high = (_round_significant(value * factor, 15) for factor in factors)
            if is_valid_value(spec, key, low) and is_valid_value(spec, key, high):
                return TuningRange(key, low, high, is_integer=False)
    raise InputError(
        f"{algorithm.name} has no default grid. Its numeric parameters are {', '.join(values)}: "
        f"give the values to search, as in {key}=A,B,C."
    )


def is_valid_value(spec: RunSpec, key: str, value: float) -> bool:
    """Return whether the parameter `key` of `spec` accepts `value`."""
    try:
        derive_run_spec(spec, {key: value})
    except InputError:
        return False
    return True


def _round_significant(value: float, digit_count: int) -> float:
    return float(f"{value:.{digit_count}g}")

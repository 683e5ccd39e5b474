"""The search of one algorithm on one problem: its grid, its scores and its best point."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.support.errors import InputError
from bellmark.runner.config.sweeps import DEFAULT_SWEEP_TAG
from bellmark.runner.planning.run_spec import RunSpec, derive_run_spec
from bellmark.runner.storage.csv_format import format_value
from bellmark.runner.storage.statistics import compute_mean_sem_count, compute_t_half_width
from bellmark.runner.tuning.ranges import TuningRange, is_valid_value

#: The values of the metric on the tuning seeds, by run id. NaN where a seed has none.
type Scores = Mapping[str, Floats]


class GridPoint:
    """One setting of the parameters. `reported_specs` has a run for each instance (`env.seed`)."""

    def __init__(self, reported_specs: list[RunSpec], tuning_seeds: range) -> None:
        self.reported_specs = reported_specs
        self.config = reported_specs[0].config
        recording = {"checkpoints": 1, "keep": "seeds", "save_tables": False}
        self.tuning_specs = [
            replace(
                derive_run_spec(spec, recording),
                seeds=(tuning_seeds,),
                sweep_tags=frozenset([DEFAULT_SWEEP_TAG]),
            )
            for spec in reported_specs
        ]

    def get_values(self, scores: Scores) -> Floats:
        """Return the metric for each tuning seed, averaged over the instances."""
        with np.errstate(invalid="ignore"):
            return np.asarray(np.mean([scores[spec.run_id] for spec in self.tuning_specs], axis=0))


@dataclass
class Search:
    #: Equal for one algorithm, problem and sweep, whatever the grid and the seeds.
    search_id: str
    #: The keys whose values differ between `points`.
    keys: list[str]
    points: list[GridPoint]
    #: The source of `points`, unless the command swept them.
    tuning_range: TuningRange | None
    tuning_seeds: range
    metric: str
    is_lower_better: bool

    @property
    def label(self) -> str:
        config = self.points[0].config
        return f"{config['algo']} on {config['env']}"

    def add_points(self, scores: Scores, point_count: int) -> list[GridPoint]:
        """Extend or refine the default grid to `point_count` points, and return the new ones."""
        if not self.tuning_range or len(self.points) >= point_count:
            return []
        key, specs = self.tuning_range.key, self.points[0].reported_specs
        values = [point.config[key] for point in self.points]
        best_point = self._find_best_point(scores) or self.points[0]
        candidates = self.tuning_range.iter_next_values(values, best_point.config[key])
        new_values = [
            value
            for value in dict.fromkeys(candidates)
            if value > 0 and value not in values and is_valid_value(specs[0], key, value)
        ]
        new_points = build_points(
            specs, key, new_values[: point_count - len(values)], self.tuning_seeds
        )
        self.points = sorted([*self.points, *new_points], key=lambda point: point.config[key])
        return new_points

    def select_point(self, scores: Scores) -> GridPoint:
        """Return the point with the best mean. Raises `InputError` if no mean is finite."""
        if best_point := self._find_best_point(scores):
            return best_point
        raise InputError(
            f"{self.label} has no grid point with a finite {self.metric} on every tuning seed; "
            "expected at least one. Give another grid or tuning_metric."
        )

    def find_edge_keys(self, point: GridPoint) -> dict[str, int]:
        """Return -1 or 1 for each numeric key whose value in `point` is its minimum or maximum."""
        directions = {}
        for key, values in self._get_numeric_axes().items():
            if point.config.get(key) in (values[0], values[-1]):
                directions[key] = -1 if point.config[key] == values[0] else 1
        return directions

    def format_edge_warnings(self, point: GridPoint) -> list[str]:
        """Return a warning for each edge of `point` that is not a bound of the parameter itself."""
        warnings = []
        for key, direction in self.find_edge_keys(point).items():
            value = point.config[key]
            step = 1 if isinstance(value, int) else 1e-9 * (abs(value) or 1)
            if is_valid_value(point.reported_specs[0], key, value + direction * step):
                warnings.append(
                    f"{self.label}: the best {key}={format_value(value)} is at the edge of its "
                    f"grid. Sweep {'higher' if direction > 0 else 'lower'} values of {key}."
                )
        return warnings

    def build_rows(self, scores: Scores, best_point: GridPoint) -> list[dict[str, Any]]:
        """Return the statistics of each of `points`, as columns of tuning.csv."""
        rows = []
        for point in self.points:
            values = point.get_values(scores)
            mean, standard_error, seed_count = compute_mean_sem_count(values).tolist()
            margin = float(compute_t_half_width(standard_error, seed_count))
            rows.append(
                {
                    "metric": self.metric,
                    "mean": mean,
                    "ci_low": mean - margin,
                    "ci_high": mean + margin,
                    "seeds": int(seed_count),
                    "first_seed": self.tuning_seeds.start,
                    "selected": point is best_point,
                    "at_edge": point is best_point and bool(self.find_edge_keys(point)),
                }
            )
        return rows

    def _find_best_point(self, scores: Scores) -> GridPoint | None:
        """Of equally good points, return the middle one of those with the fewest edges."""
        sign = 1 if self.is_lower_better else -1
        with np.errstate(invalid="ignore"):
            losses = {point: sign * point.get_values(scores).mean() for point in self.points}
        losses = {point: loss for point, loss in losses.items() if math.isfinite(loss)}
        if not losses:
            return None
        min_loss = min(losses.values())
        tied_points = [point for point, loss in losses.items() if loss == min_loss]
        axes = self._get_numeric_axes()
        edge_counts = {
            point: sum(point.config.get(key) in (axis[0], axis[-1]) for key, axis in axes.items())
            for point in tied_points
        }
        min_edge_count = min(edge_counts.values())
        inner_points = [point for point in tied_points if edge_counts[point] == min_edge_count]
        return inner_points[len(inner_points) // 2]

    def _get_numeric_axes(self) -> dict[str, list[Any]]:
        axes = {}
        for key in self.keys:
            values = (point.config.get(key) for point in self.points)
            numbers = {
                value for value in values if isinstance(value, Real) and not isinstance(value, bool)
            }
            if len(numbers) > 1:
                axes[key] = sorted(numbers)
        return axes


def build_points(
    specs: list[RunSpec], key: str, values: list[float], tuning_seeds: range
) -> list[GridPoint]:
    """Return a point for each of the `values` of `key`, on the instances `specs`."""
    return [
        GridPoint([derive_run_spec(spec, {key: value}) for spec in specs], tuning_seeds)
        for value in values
    ]

"""The searches of a command, with equal budgets, and the follow-up runs that each stage selects."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import pandas as pd

from bellmark.envs.arrays import Floats
from bellmark.envs.support.errors import InputError
from bellmark.runner.analysis.comparability import identify_runs
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import INSTANCE_KEY
from bellmark.runner.config import catalog
from bellmark.runner.config.keys import is_tunable_key
from bellmark.runner.config.overrides import MAX_POINTS
from bellmark.runner.config.request import ExecutionOptions
from bellmark.runner.config.sweeps import Sweep
from bellmark.runner.planning.run_spec import RunSpec, hash_json
from bellmark.runner.reporting import terminal
from bellmark.runner.storage.selections import Selection
from bellmark.runner.storage.sweep_tags import SweepTag
from bellmark.runner.tuning.ranges import TuningRange, find_tuning_range
from bellmark.runner.tuning.search import GridPoint, Scores, Search, build_points

#: Far above the seeds of any sweep, so that adding reported seeds later reaches no tuning seed.
FIRST_TUNING_SEED = 1_000_000_000
_DEFAULT_SEED_COUNT = 5
_DEFAULT_POINT_COUNT = 9
#: The points of a default grid that are chosen after the others have run, if at least 3 remain.
_ADAPTIVE_POINT_COUNT = 2
_RECORDING_KEYS = ("checkpoints", "checkpoint_spacing", "keep", "save_tables")


class Tuner:
    """A search for each algorithm and problem in those `specs` that belong to the tuned `sweeps`.

    Raises `InputError` if the budgets would be unequal, an algorithm has no grid, or the reported
    seeds include a tuning seed.
    """

    def __init__(
        self,
        specs: list[RunSpec],
        sweeps: list[Sweep],
        options: ExecutionOptions,
        log: Callable[[str], None],
    ) -> None:
        self._options, self._log = options, log
        seed_count = options.tuning_seeds or _DEFAULT_SEED_COUNT
        self.seeds = range(FIRST_TUNING_SEED, FIRST_TUNING_SEED + seed_count)
        self._check_seeds_disjoint(specs)
        self._overridden_keys = {
            (sweep.tag, key) for sweep in sweeps for layer in sweep.layers for key in layer
        }
        grids = _group_specs(specs, {sweep.tag for sweep in sweeps})
        self.point_count = self._choose_point_count(list(grids.values()))
        self.searches = [self._build_search(*item) for item in grids.items()]
        untuned_names = {item.points[0].config["algo"] for item in self.searches if not item.keys}
        if all(not search.keys for search in self.searches):
            raise InputError(
                f"{', '.join(sorted(untuned_names))} has no numeric parameter to tune: give a "
                "grid as algo.KEY=A,B,C, or use `run`."
            )
        for name in sorted(untuned_names):
            log(f"{name} has no numeric parameter, so it runs untuned.")
        #: By search id. Set by `select_best_runs`.
        self.selections: dict[str, Selection] = {}
        #: Set by `select_best_runs`.
        self.warnings: list[str] = []

    def list_tuning_runs(self) -> list[RunSpec]:
        """Return the runs of every grid point that is known so far, on the tuning seeds."""
        points = (point for search in self.searches for point in search.points)
        return list({spec.run_id: spec for point in points for spec in point.tuning_specs}.values())

    def list_placeholder_runs(self) -> list[RunSpec]:
        """Return runs that cost as much as those that the two `select_` methods will return."""
        specs = []
        for search in self.searches:
            specs += search.points[len(search.points) // 2].reported_specs
            if search.tuning_range:
                for point in search.points[: self.point_count - len(search.points)]:
                    specs += point.tuning_specs
        return specs

    def select_further_points(self, results: Results) -> list[RunSpec]:
        """Return the runs that complete the default grids, given the `results` of the others."""
        scores = self._read_scores(results)
        specs = {
            spec.run_id: spec
            for search in self.searches
            for point in search.add_points(scores, self.point_count)
            for spec in point.tuning_specs
        }
        return list(specs.values())

    def select_best_runs(self, results: Results) -> list[RunSpec]:
        """Return the runs of each search's best point in `results`, on the reported seeds."""
        scores = self._read_scores(results)
        targets = self._read_targets(results)
        specs: dict[str, RunSpec] = {}
        for search in self.searches:
            best_point = search.select_point(scores)
            self.warnings += search.format_edge_warnings(best_point)
            if len({targets[point.tuning_specs[0].run_id] for point in search.points}) > 1:
                self.warnings.append(
                    f"{search.label}: the grid changes the target of {search.metric}, so each "
                    "point is scored against another one. Search keys that keep the target."
                )
            self.selections[search.search_id] = Selection(
                run_ids=[spec.run_id for spec in best_point.reported_specs],
                problem=_get_problem(best_point.config),
                points=[
                    {key: point.config.get(key) for key in search.keys} for point in search.points
                ],
                statistics=search.build_rows(scores, best_point),
            )
            for spec in best_point.reported_specs:
                tags = spec.sweep_tags | specs.get(spec.run_id, spec).sweep_tags
                specs[spec.run_id] = replace(spec, sweep_tags=tags)
        return list(specs.values())

    def _check_seeds_disjoint(self, specs: list[RunSpec]) -> None:
        for seeds in {seeds for spec in specs for seeds in spec.seeds}:
            if seeds.start < self.seeds.stop and self.seeds.start < seeds.stop:
                raise InputError(
                    f"seed={seeds.start} and seeds={len(seeds)} include tuning seeds, which start "
                    f"at {self.seeds.start}; expected fresh seeds. Choose another seed."
                )

    def _choose_point_count(self, grids: list[list[list[RunSpec]]]) -> int:
        """Return the size of the swept grids, which must equal each other and `tuning_points`."""
        sources = {len(grid): grid[0][0].config["algo"] for grid in grids if len(grid) > 1}
        if self._options.tuning_points:
            sources.setdefault(self._options.tuning_points, "tuning_points")
        if len(sources) > 1:
            counts = ", ".join(f"{count} for {name}" for count, name in sources.items())
            raise InputError(
                f"The grids have unequal numbers of points ({counts}); expected one number, so "
                "that the comparison is fair. Sweep equally many values for each algorithm."
            )
        point_count = next(iter(sources), _DEFAULT_POINT_COUNT)
        if (run_count := point_count * sum(len(grid[0]) for grid in grids)) > MAX_POINTS:
            raise InputError(
                f"The search has {run_count:,} runs, and the limit is {MAX_POINTS:,}: lower "
                "tuning_points, or sweep fewer values."
            )
        return point_count

    def _build_search(self, search_id: str, grid: list[list[RunSpec]]) -> Search:
        first_spec = grid[0][0]
        metric, is_lower_better = self._choose_objective(first_spec)
        tuning_range = find_tuning_range(first_spec) if len(grid) == 1 else None
        if tuning_range:
            points = self._build_default_points(grid[0], tuning_range)
        else:
            points = [GridPoint(specs, self.seeds) for specs in grid]
        return Search(
            search_id=search_id,
            keys=_find_varying_keys([point.config for point in points]),
            points=points,
            tuning_range=tuning_range,
            tuning_seeds=self.seeds,
            metric=metric,
            is_lower_better=is_lower_better,
        )

    def _build_default_points(
        self, specs: list[RunSpec], tuning_range: TuningRange
    ) -> list[GridPoint]:
        key, config = tuning_range.key, specs[0].config
        if any((tag, key) in self._overridden_keys for tag in specs[0].sweep_tags):
            raise InputError(
                f"{key}={config[key]} fixes the parameter that {config['algo']} is tuned by; "
                f"expected several values. Omit {key}, or give a grid as algo.KEY=A,B,C."
            )
        point_count = self.point_count
        if point_count >= _ADAPTIVE_POINT_COUNT + 3:
            point_count -= _ADAPTIVE_POINT_COUNT
        return build_points(specs, key, tuning_range.compute_values(point_count), self.seeds)

    def _choose_objective(self, spec: RunSpec) -> tuple[str, bool]:
        """Return the metric that ranks the grid of `spec`, and whether lower values are better."""
        algorithm = spec.schema.algorithm
        entry = algorithm.family_entry
        metric = self._options.tuning_metric or entry.get("compare") or entry["table"][0]
        if not self._options.tuning_metric and spec.config.get("regret") == "gaps":
            metric = "summed_gaps"
        metadata = catalog.get_metric_metadata(metric, algorithm.family_name)
        if not (better := self._options.tuning_better or metadata.get("better")):
            names = ", ".join(name for name, item in entry["metrics"].items() if "better" in item)
            raise InputError(
                f"tuning_metric={metric} has no declared direction; expected one of {names}. "
                "For another metric, add tuning_better=lower or tuning_better=higher."
            )
        return metric, better == "lower"

    def _read_scores(self, results: Results) -> Scores:
        """Raises `InputError` if a run is unfinished: its algorithm would have a smaller budget."""
        results = results.where(run=[spec.run_id for spec in self.list_tuning_runs()])
        if failures := terminal.format_unfinished_runs(results):
            raise InputError(
                "\n  ".join(["Some grid points failed, so nothing is selected:", *failures])
                + "\nFinished points are kept. Correct the cause or the grid, and run again."
            )
        scores: dict[str, Floats] = {}
        for metric, run_ids in self._group_runs_by_metric().items():
            rows = results.where(run=run_ids).final(metric, []).astype({"run": str})
            # A run keeps the seeds of earlier commands, which may have had more of them.
            table = rows.pivot(index="run", columns="seed", values="value")
            table = table.reindex(index=run_ids, columns=pd.Index(self.seeds))
            scores |= dict(zip(run_ids, table.to_numpy(), strict=True))
        return scores

    def _read_targets(self, results: Results) -> dict[str, str]:
        return {
            str(run_id): target
            for metric, run_ids in self._group_runs_by_metric().items()
            for run_id, target in identify_runs(results.where(run=run_ids), metric)[
                "target"
            ].items()
        }

    def _group_runs_by_metric(self) -> dict[str, list[str]]:
        run_ids: dict[str, list[str]] = defaultdict(list)
        for search in self.searches:
            for point in search.points:
                run_ids[search.metric] += [spec.run_id for spec in point.tuning_specs]
        return run_ids


def _group_specs(specs: list[RunSpec], tags: set[SweepTag]) -> dict[str, list[list[RunSpec]]]:
    """Return, by search id, the specifications [grid point][instance] in the sweeps `tags`."""
    grids: dict[str, dict[str, list[RunSpec]]] = defaultdict(lambda: defaultdict(list))
    for spec in specs:
        parameters = {key: value for key, value in spec.config.items() if is_tunable_key(key)}
        for tag in sorted(spec.sweep_tags & tags):
            search_id = hash_json([tag.label, _get_problem(spec.config)])
            tagged_spec = replace(spec, sweep_tags=frozenset([tag]))
            grids[search_id][hash_json(parameters)].append(tagged_spec)
    return {search_id: list(grid.values()) for search_id, grid in grids.items()}


def _get_problem(config: dict[str, Any]) -> dict[str, Any]:
    """Return `algo`, and the keys of `config` whose values each have their own search."""
    return {
        key: value
        for key, value in config.items()
        if not (is_tunable_key(key) or key == INSTANCE_KEY or key in _RECORDING_KEYS)
    }


def _find_varying_keys(configs: list[dict[str, Any]]) -> list[str]:
    keys = dict.fromkeys(key for config in configs for key in config)
    return [key for key in keys if len({repr(config.get(key)) for config in configs}) > 1]

"""The outcome of each search of `bellmark tune`, kept between commands, and tuning.csv."""

import json
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass
from typing import Any

from bellmark.envs.support.errors import InputError
from bellmark.runner.storage.atomic_write import write_atomically
from bellmark.runner.storage.csv_format import format_row, format_value
from bellmark.runner.storage.output_directory import OutputDirectory

TUNING_CSV_NAME = "tuning.csv"


@dataclass(frozen=True)
class Selection:
    #: The reported runs of the best point.
    run_ids: list[str]
    #: `algo`, `env` and the other keys that all points share and that are not tunable.
    problem: dict[str, Any]
    #: The values of the searched keys at each point.
    points: list[dict[str, Any]]
    #: The remaining columns of tuning.csv for each point.
    statistics: list[dict[str, Any]]

    @property
    def best_point(self) -> dict[str, Any]:
        return self.points[[row["selected"] for row in self.statistics].index(True)]


def read_selections(directory: OutputDirectory) -> dict[str, Selection]:
    """Return the selections of earlier commands, by search id."""
    if not (path := directory.selections).exists():
        return {}
    try:
        return {key: Selection(**fields) for key, fields in json.loads(path.read_bytes()).items()}
    except ValueError, TypeError, AttributeError:
        raise InputError(
            f"{path} is damaged: delete it and repeat the `bellmark tune` commands, which reuse "
            "their finished runs."
        ) from None


def write_selections(directory: OutputDirectory, selections: Mapping[str, Selection]) -> None:
    """Replace the stored selections."""
    with write_atomically(directory.selections) as file:
        fields = {key: asdict(selection) for key, selection in selections.items()}
        file.write(json.dumps(fields, default=str).encode())


def find_problem_keys(selections: Collection[Selection]) -> list[str]:
    """Return `algo`, `env`, and the keys that differ between the searches that share those two."""
    values: dict[tuple[str, str, str], set[str]] = defaultdict(set)
    for selection in selections:
        problem = selection.problem
        for key, value in problem.items():
            values[problem["algo"], problem["env"], key].add(format_value(value))
    varying_keys = (key for (_, _, key), texts in values.items() if len(texts) > 1)
    return list(dict.fromkeys(["algo", "env", *varying_keys]))


def export_tuning_csv(directory: OutputDirectory, selections: Collection[Selection]) -> None:
    """Write tuning.csv, with a row for each grid point of `selections`; delete it without any."""
    path = directory.path / TUNING_CSV_NAME
    if not selections:
        path.unlink(missing_ok=True)
        return
    columns = [
        *find_problem_keys(selections),
        *dict.fromkeys(key for selection in selections for key in selection.points[0]),
        *next(iter(selections)).statistics[0],
    ]
    with write_atomically(path) as file:
        file.write(format_row(columns))
        for selection in selections:
            for point, statistics in zip(selection.points, selection.statistics, strict=True):
                file.write(format_row(map((selection.problem | point | statistics).get, columns)))

"""What `bellmark tune` prints about its selections."""

from collections.abc import Collection

from bellmark.runner.reporting import terminal
from bellmark.runner.storage.csv_format import format_value
from bellmark.runner.storage.selections import TUNING_CSV_NAME, Selection, find_problem_keys

_MAX_TABLE_LINES = 49


def format_selections(selections: Collection[Selection]) -> str:
    """Return a table of the best point of each of `selections`, which have one budget."""
    keys = find_problem_keys(selections)
    rows = []
    for selection in selections:
        point = selection.best_point
        text = " ".join(f"{key}={format_value(value) or 'null'}" for key, value in point.items())
        is_at_edge = any(row["at_edge"] for row in selection.statistics)
        problem_cells = (format_value(selection.problem.get(key)) for key in keys)
        rows.append([*problem_cells, (text or "-") + (" (at the edge)" if is_at_edge else "")])
    lines = terminal.format_table([*keys, "selected"], rows).splitlines()
    point_count, seed_count = max(map(_get_budget, selections))
    metrics = ", ".join(dict.fromkeys(item.statistics[0]["metric"] for item in selections))
    return "\n".join(
        [
            *terminal.truncate_lines(lines, TUNING_CSV_NAME, _MAX_TABLE_LINES),
            f"Each is the best of {point_count:,} grid points by {metrics}, on {seed_count:,} "
            "tuning seeds. The results are from fresh seeds.",
        ]
    )


def format_budget_warnings(selections: Collection[Selection]) -> list[str]:
    """Return a warning if `selections`, from any commands, had different budgets."""
    algorithms = {
        _get_budget(item): item.problem["algo"] for item in selections if len(item.points) > 1
    }
    if len(algorithms) < 2:
        return []
    budgets = "; ".join(
        f"{name}: {point_count:,} points on {seed_count:,} seeds"
        for (point_count, seed_count), name in algorithms.items()
    )
    return [
        f"This directory has searches with unequal budgets ({budgets}). For a fair comparison, "
        "tune the algorithms in one command."
    ]


def _get_budget(selection: Selection) -> tuple[int, int]:
    return len(selection.points), max(row["seeds"] for row in selection.statistics)

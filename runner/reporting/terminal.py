"""The tables and warnings that a command prints when it ends."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from bellmark.runner.analysis.claims import Claim
from bellmark.runner.analysis.interval_metrics import load_interval_metrics
from bellmark.runner.analysis.policy_runs import POLICY_KEY, format_policy
from bellmark.runner.analysis.results import Results
from bellmark.runner.analysis.swept_keys import format_config_value, format_run_label
from bellmark.runner.config import catalog
from bellmark.runner.reporting.disagreement import format_disjoint_intervals
from bellmark.runner.storage.csv_format import format_value

_MAX_TABLE_RUNS = 24
_MAX_LINES = 8
_MAX_NOTE_KINDS = 24
_NUMBER_PATTERN = re.compile(r"[-+]?\d[\d,.]*(?:e[-+]?\d+)?")


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Return `header` and `rows`, all of one length, as left-aligned columns."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(
        "  ".join(map(str.ljust, line, widths, strict=True)).rstrip() for line in lines
    )


def format_mean_with_margin(mean: float, margin: float, resolution: float = 0) -> str:
    """Return `mean ± margin`, rounded to two significant digits of `margin`.

    If `margin` is zero or NaN, return `mean` with enough digits to show a change of `resolution`.
    """
    if math.isinf(mean) or math.isinf(margin):
        return "diverged"
    if not margin > 1e-12 * abs(mean):
        if 1e-12 * abs(mean) < resolution < min(1e-4 * abs(mean), 10):
            return f"{mean:,.{count_decimals(resolution)}f}"
        return f"{mean:,.0f}" if 1e6 <= abs(mean) < 1e15 else f"{mean:.6g}"
    if not 1e-4 <= max(abs(mean), margin) < 1e12:
        return f"{mean:.3g} ± {margin:.2g}"
    decimal_count = count_decimals(margin)
    return f"{mean:,.{decimal_count}f} ± {margin:,.{decimal_count}f}"


def format_infinite_mean(mean: float, metric: str) -> str:
    """Return "diverged", or the number if the YAML of `metric` declares it `unbounded`."""
    return f"{mean:g}" if catalog.get_metric_metadata(metric).get("unbounded") else "diverged"


def format_results_tables(results: Results) -> Iterator[str]:
    """Yield, for each family in `results`, a table of its main metrics at the last step."""
    return map(_format_family_table, results.split_by_family())


def format_claims_table(claims: list[Claim]) -> str:
    """Return two lines for each of `claims`: its outcome, and the measured and expected values."""
    return "\n".join(
        f"{'holds' if claim.holds else 'FAILS'}  {claim.claim}\n"
        f"       measured {format_value(claim.measured)}; expected {claim.expected}"
        for claim in claims
    )


def format_notes(results: Results) -> list[str]:
    """Return the lines on disjoint intervals in `results`, then those of its notes."""
    notes = results.notes
    if POLICY_KEY in results.swept_keys:
        policies = notes["run"].map(results.runs.set_index("run")[POLICY_KEY].map(format_policy))
        labels = [
            f"{algo} {policy}".rstrip()
            for algo, policy in zip(notes["algo"], policies, strict=True)
        ]
        notes = notes.assign(algo=labels)
    return [*truncate_lines(format_disjoint_intervals(results)), *format_note_rows(notes)]


def format_note_rows(notes: pd.DataFrame) -> list[str]:
    """Return a line per distinct note in `notes`, with its algorithms and seed count.

    Notes that differ only in their numbers are of one kind. The first note of every kind precedes
    the repeats, and the line limit grows with the number of kinds, so repeats hide no other kind.
    """
    kind_counts = Counter[str]()
    ranked_lines = []
    for note, rows in notes.groupby("note", sort=False):
        algorithms = rows["algo"].unique()
        seed_count = int(rows["seeds"].sum())
        prefix = ", ".join(algorithms)
        if seed_count > len(algorithms):
            run_suffix = f" in {len(rows):,} runs" if len(rows) > 1 else ""
            prefix += f" ({seed_count:,} seeds{run_suffix})"
        kind = _NUMBER_PATTERN.sub("#", str(note))
        ranked_lines.append((kind_counts[kind], f"{prefix}: {note}"))
        kind_counts[kind] += 1
    lines = [line for _, line in sorted(ranked_lines, key=lambda ranked_line: ranked_line[0])]
    max_lines = max(_MAX_LINES, min(len(kind_counts), _MAX_NOTE_KINDS))
    return truncate_lines(lines, "notes.csv", max_lines)


def format_unfinished_runs(results: Results) -> list[str]:
    """Return a line per run of `results` that lacks seeds: failed runs first, with their errors."""
    failed_lines, unfinished_lines = [], []
    for run in results.unfinished.to_dict("records"):
        label = format_run_label(run, results.swept_keys)
        prefix = f"{label} ({run['seeds_done']} of {run['seeds']} seeds done)"
        if isinstance(run["error"], str):
            failed_lines.append(f"{prefix} failed: {run['error']}")
        else:
            unfinished_lines.append(f"{prefix} is unfinished")
    return truncate_lines(failed_lines + unfinished_lines, "runs.csv")


def format_version_warnings(results: Results) -> list[str]:
    """Return a warning per algorithm and environment whose runs have different code hashes."""
    version_counts = results.runs.groupby(["algo", "env"])["code"].nunique().reset_index()
    return [
        f"The runs of {algo} on {env} come from {version_count} versions of its code (the column "
        "code of runs.csv). Repeat the earlier commands to recompute them."
        for algo, env, version_count in version_counts.itertuples(index=False)
        if version_count > 1
    ]


def truncate_lines(
    lines: list[str], file_name: str | None = None, max_lines: int = _MAX_LINES
) -> list[str]:
    """Return the first `max_lines` of `lines`, then a count of the others and their `file_name`."""
    if len(lines) <= max_lines:
        return lines
    location = f", in {file_name}" if file_name else ""
    return [*lines[:max_lines], f"... and {len(lines) - max_lines:,} more{location}."]


def count_decimals(value: float) -> int:
    """Return the number of decimal places that shows two significant digits of `value`."""
    return max(0, 1 - math.floor(math.log10(value)))


def _format_family_table(results: Results) -> str:
    horizons = results.runs.reindex(columns=["env.horizon"])["env.horizon"].drop_duplicates()
    keys = list(dict.fromkeys(["algo", "env", *results.swept_keys]))
    # `swept_keys` omits a default horizon that another key determines.
    if len(horizons) > 1 and "env.horizon" not in keys:
        keys.append("env.horizon")
    displayed = results.where(run=list(results.runs["run"][:_MAX_TABLE_RUNS]))
    cells = _format_cells(displayed)
    recorded_metrics = {metric for _, metric in cells}
    main_metrics = catalog.load_entry("family", results.family)["table"]
    metrics = [name for name in main_metrics if name in recorded_metrics]
    rows = [
        [
            *(format_config_value(run[key]) for key in keys),
            str(run["seeds_done"]),
            *(cells.get((run["run"], metric), "-") for metric in metrics),
        ]
        for run in displayed.runs.to_dict("records")
    ]
    lines = [format_table([*keys, "seeds", *metrics], rows)]
    if omitted_count := len(results.runs) - len(displayed.runs):
        lines.append(f"... and {omitted_count:,} more runs, in summary.csv.")
    if len(horizons) == 1 and horizons.notna().all():
        lines.append(f"The horizon is {format_config_value(horizons.iloc[0])} steps (env.horizon).")
    if any("±" in cell for cell in cells.values()):
        lines.append("± is a 95% interval over seeds.")
    return "\n".join(lines)


def _format_cells(results: Results) -> dict[tuple[str, str], str]:
    """Return the text of each table cell, keyed by (run, metric)."""
    finished_counts = dict(zip(results.runs["run"], results.runs["seeds_done"], strict=True))
    rows = {(row["run"], row["metric"]): row for row in results.summary.to_dict("records")}
    interval = load_interval_metrics(results.family)
    cells = {}
    for (run, metric), row in rows.items():
        resolution = 0.0
        # Values near the run's interval need enough digits to distinguish its endpoints.
        if interval and metric in interval.value_metrics:
            low, high = rows.get((run, interval.low)), rows.get((run, interval.high))
            if low and high:
                resolution = high["mean"] - low["mean"]
        text = format_mean_with_margin(row["mean"], row["ci_high"] - row["mean"], resolution)
        if math.isinf(row["mean"]):
            is_limit = interval and metric in interval.value_metrics - {interval.centre}
            text = f"{row['mean']:g}" if is_limit else format_infinite_mean(row["mean"], metric)
        if row["seeds"] < finished_counts[run]:
            text += f" ({row['seeds']} of the seeds)"
        cells[run, metric] = text
    return cells

"""Finding the stored seeds that `save_tables=true` must repeat, because they have no table."""

from dataclasses import replace

from bellmark.algorithms.common.q_tables import TABLE_NAME
from bellmark.runner.planning.validation import ValidatedRun
from bellmark.runner.storage.seed_ranges import SeedRanges, subtract_ranges
from bellmark.runner.storage.store import ResultDatabase


def plan_missing_tables(
    runs: list[ValidatedRun], store: ResultDatabase
) -> tuple[list[ValidatedRun], dict[str, SeedRanges]]:
    """Return runs that store only tables, and by key their requested seeds that have only rows.

    The stored rows are not touched, so an interruption loses nothing.
    """
    runs = [run for run in runs if run.saves_tables]
    missing_rows = store.find_missing_seeds({run.key: run.seeds for run in runs}) if runs else {}
    missing_tables = {}
    for run in runs:
        excluded_seeds = store.get_table_seeds(run.key, TABLE_NAME) + missing_rows.get(run.key, ())
        if seeds := subtract_ranges(run.spec.seeds, excluded_seeds):
            missing_tables[run.key] = seeds
    table_runs = [replace(run, has_stored_rows=True) for run in runs if run.key in missing_tables]
    return table_runs, missing_tables

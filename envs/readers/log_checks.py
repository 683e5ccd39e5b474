"""Checks of what a log's absent or aliased columns are assumed to mean."""

import re

import numpy as np

from bellmark.envs.arrays import Floats
from bellmark.envs.readers.episodes import EpisodeIndex
from bellmark.envs.readers.tables.columns import ColumnMapping
from bellmark.envs.readers.tables.formats import TableInput
from bellmark.envs.readers.tables.labels import Labels
from bellmark.envs.readers.tables.reader import ColumnType, read_table
from bellmark.envs.readers.tables.table import ParsedTable
from bellmark.envs.support.errors import InputError, truncate_text

_UNIT_NAME = re.compile(
    r"(?:.+_|[psu]|uu)?id|(?:.+_)?(?:ep|episode|traj|trajectory|rollout|run|game|session|patient"
    r"|subject|participant|person|user|customer|student|player|case|unit|(?:icu_?)?stay|admission"
    r"|encounter)s?(?:_?(?:id|idx|index|key|no|nr|num|number))?"
)
_RUN_NAME = re.compile(r"(?:run|seed|worker|env|agent|replicate|repetition)(?:_(?:id|idx|index))?")
_TIME_NAME = re.compile(
    r"(?:.*_)?(?:timestamp|datetime|date)|.*_at|ts|(?:visit|event|chart|log|start)_?time"
    r"|(?:visit_)?(?:day|week|month|year|round|stage|visit|period|turn|frame|seq|sequence|trial)"
    r"(?:_(?:idx|index|no|num|number))?"
)
_ORDER_FIX = (
    "Set 'env.columns={{step:{}}}' to order the steps by it, or 'env.columns={{step:null}}' to use "
    "the order of the rows"
)
_MAX_Z_SCORE = 6
#: Rounded or estimated propensities are slightly unbalanced, which a large log would detect.
_MAX_RELATIVE_IMBALANCE = 0.1


def check_decisions_are_independent(
    data: TableInput, table: ParsedTable, has_next_states: bool
) -> None:
    """Raise `InputError` if `table`, which has no episode column, appears to contain episodes."""
    steps = table.values.get("step")
    ends = table.values.get("terminated")
    if ends is None and "truncated" in table and table.values["truncated"].any():
        ends = table.values["truncated"]
    fix = "If every row is an independent decision, set 'env.columns={episode:null}'."
    has_later_steps = steps is not None and steps.min() < steps.max()
    if has_later_steps or (has_next_states if ends is None else not ends.all()):
        raise InputError(
            f"{table.header_location}: the column episode is missing. The header has "
            f"{truncate_text(', '.join(table.column_names), 600)}. Rename the column, or set "
            f"'env.columns={{episode:COLUMN}}'. {fix}"
        )
    if "cluster" in table:
        return
    for name in filter(_UNIT_NAME.fullmatch, table.ignored_columns):
        units = _read_labels(data, name)
        if len(units.categories) < units.codes.size:
            raise InputError(
                f"{table.header_location}: there is no episode column, and {name} has repeated "
                f"values. Set 'env.columns={{episode:{name}}}' if its rows are consecutive steps, "
                f"or 'env.columns={{cluster:{name}}}' if they are separate decisions. {fix}"
            )


def check_row_order(data: TableInput, table: ParsedTable, episodes: EpisodeIndex) -> None:
    """Raise `InputError` if an ignored column of times contradicts the order of the rows."""
    for name in filter(_TIME_NAME.fullmatch, table.ignored_columns):
        fix = _ORDER_FIX.format(name)
        try:
            time_table = read_table(data, {"time": ColumnType.TIME}, columns={"time": name})
        except InputError:
            time_table = None
        if time_table is None or time_table.row_count != table.row_count:
            raise InputError(
                f"{table.path} has no step column, and {name} is not a number or an ISO 8601 "
                f"timestamp in every row, so it cannot confirm the order of the rows. {fix}."
            )
        if (row := episodes.find_step(time_table.values["time"], np.less)) is not None:
            raise table.make_row_error(
                row,
                f"there is no step column, and {name} decreases within "
                f"{table.format_cells(row, 'episode')}. {fix}",
            )


def check_time_alias(table: ParsedTable, episodes: EpisodeIndex) -> None:
    """Raise `InputError` if numbers in `time`, which may be durations or hours, reorder steps."""
    if table.get_display_name("step").lower() != "time" or table.values["step"].dtype.kind != "f":
        return
    if (row := episodes.find_step(np.arange(table.row_count), np.less)) is not None:
        raise table.make_row_error(
            row,
            f"time exceeds that of a later row of {table.format_cells(row, 'episode')}, so it may "
            f"be a duration or a time of day. {_ORDER_FIX.format('time')}",
        )


def check_single_run(data: TableInput, table: ParsedTable, episodes: EpisodeIndex) -> None:
    """Raise `InputError` if the episodes of several runs have equal labels, and would be joined."""
    for name in filter(_RUN_NAME.fullmatch, table.ignored_columns):
        codes = _read_labels(data, name).codes
        row = episodes.find_step(codes, np.not_equal) if codes.size == table.row_count else None
        if row is not None:
            episode_name = table.source_names["episode"]
            raise table.make_row_error(
                row,
                f"{name} changes within {table.format_cells(row, 'episode')}. Set "
                f"'env.columns={{episode:[{name},{episode_name}]}}' if each {name} has its own "
                f"episodes, or else 'env.columns={{episode:{episode_name}}}'",
            )


def check_propensity_alias(table: ParsedTable, mapping: ColumnMapping, values: Floats) -> None:
    """Reject an alias, such as `pscore`, that holds the probability of one of two actions."""
    action = table.labels["action"]
    name = table.get_display_name("propensity")
    if name == "propensity" or "propensity" in mapping or len(action.categories) != 2:
        return
    # If p is the logged action's probability, the sum of 1 - p has one expectation for both.
    sums = np.bincount(action.codes, 1 - values)
    noise = _MAX_Z_SCORE * float(np.linalg.norm(1 - values))
    if np.ptp(sums) > max(noise, _MAX_RELATIVE_IMBALANCE * sums.sum()):
        raise InputError(
            f"{table.header_location}: {name} does not match the frequencies of the two actions; "
            "expected the probability of the logged action. If it is that of one action in every "
            f"row, use 1 - {name} in the other action's rows. Otherwise confirm the column with "
            f"'env.columns={{propensity:{name}}}'."
        )


def _read_labels(data: TableInput, name: str) -> Labels:
    table = read_table(data, {"label": ColumnType.LABEL_OR_EMPTY}, columns={"label": name})
    return table.labels["label"]

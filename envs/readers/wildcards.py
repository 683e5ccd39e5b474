"""Rejecting labels that were probably intended to match every state or every action."""

import numpy as np

from bellmark.envs.arrays import Bools
from bellmark.envs.readers.tables.table import ParsedTable

_WILDCARD_LABELS = {"any", "all", "default", "else", "other", "otherwise", "every", "_", "?", ".*"}


def check_no_asterisk(table: ParsedTable, column: str, row_mask: Bools | bool = True) -> None:
    """Raise `InputError` if `column` is `*` in a row selected by `row_mask`.

    `*` is accepted as a label if the column contains another symbol, such as `+`.
    """
    labels = table.labels[column]
    if "*" not in (names := labels.names):
        return
    row_mask = np.broadcast_to(row_mask, table.row_count)
    used_names = labels.get_used_labels(row_mask).to_pylist()
    if all(name == "*" or any(map(str.isalnum, name)) for name in used_names):
        _raise_first_wildcard(table, column, row_mask & (labels.codes == names.index("*")))


def check_no_wildcard_state(table: ParsedTable, reachable_mask: Bools) -> None:
    """Raise `InputError` for a state such as `any` that is not in `reachable_mask` [states]."""
    labels = table.labels["state"]
    wildcard_mask = np.zeros(len(labels.categories), bool)
    for code in np.flatnonzero(~reachable_mask[: wildcard_mask.size]):
        wildcard_mask[code] = labels.categories[code].as_py().lower() in _WILDCARD_LABELS
    _raise_first_wildcard(table, "state", wildcard_mask[labels.codes])


def _raise_first_wildcard(table: ParsedTable, column: str, row_mask: Bools) -> None:
    table.raise_first_invalid(
        row_mask,
        lambda row: (
            f"{table.format_cells(row, column)} looks like a wildcard, but would be read as a "
            f"label. Write a row for each {column} that it should match, or rename it"
        ),
    )

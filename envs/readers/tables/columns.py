"""Matching the columns of a table to a schema: by `env.columns`, by name, or by an alias."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from bellmark.envs.readers.aliases import find_misspellings, find_suggestive_names
from bellmark.envs.readers.tables.header import normalise_column_name
from bellmark.envs.support.errors import InputError, format_value, truncate_text

#: The type of `env.columns`. Maps a name in the schema to the table's column, to several of its
#: columns, or to None if the table has no such column.
type ColumnMapping = dict[str, str | list[str] | None]


class Column(NamedTuple):
    name: str  # in the schema; `KEY.INDEX` for an item of a list in the mapping
    index: int  # type: ignore[assignment]  # in the table


def get_item_name(key: str, index: int) -> str:
    """Return the schema name of the item at `index` of the list that `key` is mapped to."""
    return f"{key}.{index}"


def flatten_mapping(mapping: ColumnMapping) -> dict[str, str]:
    """Return the table's column for each schema name that `mapping` defines."""
    names = {}
    for key, value in mapping.items():
        if isinstance(value, str):
            names[key] = value
        elif value is not None:
            names |= {get_item_name(key, index): item for index, item in enumerate(value)}
    return names


def check_mapping_keys(mapping: ColumnMapping, valid_keys: Collection[str]) -> None:
    """Raise `InputError` if `mapping` has a key outside `valid_keys`, or an empty list."""
    for key, value in mapping.items():
        if key not in valid_keys:
            raise InputError(
                f"env.columns has the key {format_value(key)}; expected one of "
                f"{', '.join(valid_keys)}. The key is Bellmark's name and the value is the "
                "table's, as in {action:drug}."
            )
        if not isinstance(value, str | None) and not value:
            raise InputError(f"env.columns maps {key} to an empty list; expected column names.")


def select_present_entries(mapping: ColumnMapping, names: Collection[str]) -> ColumnMapping:
    """Return the entries of `mapping` that have all columns, and not the key, among `names`."""
    return {
        key: value
        for key, value in mapping.items()
        if value
        and key not in names
        and all(
            normalise_column_name(name) in names for name in flatten_mapping({key: value}).values()
        )
    }


def resolve_columns(
    location: str, raw_names: Sequence[str], mapping: ColumnMapping, aliases: Mapping[str, str]
) -> list[Column]:
    """Return the table's columns under their schema names. A column may have several names.

    A mapped column that the table lacks is omitted, and `match_columns` reports it. Raises
    `InputError` if a mapped name matches two columns, or two columns are aliases of one name.
    """
    names = list(map(normalise_column_name, raw_names))
    columns = []
    renamed_indices = set()
    for name, raw_name in flatten_mapping(mapping).items():
        indices = [index for index, other in enumerate(raw_names) if other == raw_name]
        if not indices and (normalised_name := normalise_column_name(raw_name)):
            indices = [index for index, other in enumerate(names) if other == normalised_name]
        if len(indices) > 1:
            raise InputError(f"{location}: two columns are named {raw_name}. Remove or rename one.")
        columns += [Column(name, index) for index in indices]
        # A cluster or an item of a list may also be the episode or the step.
        if name in mapping and name != "cluster":
            renamed_indices.update(indices)
    unmapped_columns = [
        Column(name, index)
        for index, name in enumerate(names)
        if index not in renamed_indices and name not in mapping
    ]
    defined_names = {*mapping, *(column.name for column in unmapped_columns)}
    mapped_indices = {column.index for column in columns}
    alias_by_name: dict[str, str] = {}
    for column in unmapped_columns:
        name = aliases.get(column.name, "")
        if not name or name in defined_names or column.index in mapped_indices:
            columns.append(column)
            continue
        if (other_alias := alias_by_name.setdefault(name, column.name)) != column.name:
            raise InputError(
                f"{location}: both {other_alias} and {column.name} could be the column {name}. "
                f"Select one, as in 'env.columns={{{name}:{other_alias}}}'."
            )
        columns.append(Column(name, column.index))
    return columns


def match_columns(
    location: str,
    raw_names: Sequence[str],
    columns: Sequence[Column],
    expected_names: Collection[str],
    optional_names: Collection[str],
    mapping: ColumnMapping,
) -> tuple[dict[str, int], list[str]]:
    """Return the index of each of `expected_names` that is present, and the ignored names.

    Raises `InputError`, prefixed with `location`, if an expected column is duplicated, if columns
    that are mapped or not in `optional_names` are missing, or if an ignored column resembles an
    absent optional one.
    """
    indices: dict[str, int] = {}
    for name, index in columns:
        if name in indices:
            raise InputError(f"{location}: two columns are named {name}. Remove or rename one.")
        if name in expected_names:
            indices[name] = index
    used_indices = set(indices.values())
    ignored_names = [name for name, index in columns if name and index not in used_indices]
    mapped_names = flatten_mapping(mapping)
    similar_names = {
        name: find_misspellings(ignored_names, name) + find_suggestive_names(ignored_names, name)
        for name in expected_names
        if name not in indices and name not in mapped_names
    }
    missing_names = [
        name
        for name in expected_names
        if name not in indices and (name in mapped_names or name not in optional_names)
    ]
    if missing_names:
        raise _make_missing_error(location, raw_names, missing_names, similar_names, mapped_names)
    for name, candidates in similar_names.items():
        if candidates and name not in mapping:
            raise InputError(
                f"{location}: the column {candidates[0]} would be ignored, but it resembles "
                f"{name}. Set 'env.columns={{{name}:{candidates[0]}}}' if that is its meaning, or "
                f"else 'env.columns={{{name}:null}}'. Or rename the column."
            )
    return indices, ignored_names


def _make_missing_error(
    location: str,
    raw_names: Sequence[str],
    missing_names: list[str],
    similar_names: dict[str, list[str]],
    mapped_names: dict[str, str],
) -> InputError:
    descriptions = [
        f"{mapped_names[name]} (mapped to {name.partition('.')[0]})"
        if name in mapped_names
        else name
        for name in missing_names
    ]
    subject = "the column {} is" if len(descriptions) == 1 else "the columns {} are"
    guesses = {name: similar_names[name][0] for name in missing_names if similar_names.get(name)}
    hints = "".join(f" If {guess} is meant, map it to {name}." for name, guess in guesses.items())
    example = ",".join(
        f"{key}:{guesses.get(key, 'COLUMN')}"
        for key in dict.fromkeys(name.partition(".")[0] for name in missing_names)
    )
    header = truncate_text(", ".join(filter(None, map(str.strip, raw_names))), 600)
    if absent_names := [name for name in similar_names if name not in missing_names]:
        hints += f" It also lacks the optional {', '.join(absent_names)}."
    return InputError(
        f"{location}: {subject.format(', '.join(descriptions))} missing. The header has {header}."
        f"{hints} Rename the columns, or set 'env.columns={{{example}}}'."
    )

"""Labels of states, actions and episodes. They are strings: `NA` is valid, and `007` is not `7`."""

import re
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from bellmark.envs.arrays import Array, Bools, Floats, Ints
from bellmark.envs.readers.tables.cell_parsing import (
    MISSING_SPELLINGS,
    ArrowArray,
    get_string_buffer,
    get_string_offsets,
    is_string,
    strip_padding,
)
from bellmark.envs.support.errors import format_value

#: Floats that have a shorter equivalent, such as 3.0 and 3.000e+00.
_PADDED_FLOAT = r"^-?(0|[1-9][0-9]*)\.(0+|[0-9]+[eE][-+][0-9][0-9])$"
_NUMBER = r"^-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+][0-9]+)?$"
_BOOLEAN_DIGITS = {"true": "1", "false": "0"}


class Labels(NamedTuple):
    """A dictionary-encoded column of labels."""

    codes: Ints  # [rows]: indices into `categories`; -1 for an empty cell
    categories: ArrowArray  # the distinct labels, in the order and spelling of first appearance

    @property
    def names(self) -> list[str]:
        names: list[str] = self.categories.to_pylist()
        return names

    def get_label(self, row: int) -> str:
        return str(self.categories[self.codes[row]].as_py()) if self.codes[row] >= 0 else ""

    def get_used_labels(self, row_mask: Bools) -> ArrowArray:
        """Return the categories that occur in the rows selected by `row_mask`."""
        used_mask = np.zeros(len(self.categories) + 1, bool)  # The last element is for code -1.
        used_mask[self.codes[row_mask]] = True
        return self.categories.filter(used_mask[:-1])

    def find_missing_rows(self) -> Bools:
        """Return whether each row is empty, or spelled like a missing value, such as `NA`."""
        category_mask = pc.is_in(self.categories, pa.array(MISSING_SPELLINGS))
        if not category_mask.true_count:
            return self.codes < 0
        return np.append(category_mask.to_numpy(zero_copy_only=False), True)[self.codes]

    def select_rows(self, row_mask: Bools) -> Labels:
        """Return the rows of `row_mask`, with only the categories that they use."""
        codes = self.codes[row_mask]
        encoded = pa.array(codes, mask=codes < 0).dictionary_encode()
        return Labels(
            codes=encoded.indices.fill_null(-1).to_numpy(),
            categories=self.categories.take(encoded.dictionary),
        )

    def find_label_indices(self, known_labels: Sequence[str] | ArrowArray) -> Ints:
        """Return the index of each category in `known_labels`, or -1: [categories]."""
        known_keys = _get_label_keys(pa.array(known_labels, pa.string()))
        matches = pc.index_in(_get_label_keys(self.categories), known_keys)
        indices: Ints = matches.fill_null(-1).to_numpy()
        return indices

    def map_codes(self, known_labels: Sequence[str] | ArrowArray) -> Ints:
        """Return the index of each row's label in `known_labels`, or -1: [rows]."""
        return np.append(self.find_label_indices(known_labels), np.int32(-1))[self.codes]


class LabelEncoder:
    """Accumulates the batches of a column into `Labels`.

    While all labels are small integers, a lookup array replaces hashing and no strings are
    buffered. Without this path, a log of a million episodes takes about 25% longer to read.
    """

    def __init__(self, estimated_row_count: float) -> None:
        # An integer's code plus 1, so that 0 means "not yet encoded".
        self._code_lookup = np.zeros(int(4 * estimated_row_count), np.int32)
        self._integer_count = 0
        self._integer_batches: list[ArrowArray] = []
        self._code_batches: list[Ints] = []
        self._unencoded_batches: list[ArrowArray] = []
        self.buffered_bytes = 0

    def add_batch(self, cells: ArrowArray) -> None:
        if not self._unencoded_batches and _are_canonical_integers(cells):
            integers = cells.cast(pa.int64()).to_numpy()
            if integers.max() < self._code_lookup.size:
                self._code_batches.append(self._encode_integers(integers))
                return
        self._unencoded_batches.append(cells)
        self.buffered_bytes += cells.nbytes

    def build_labels(self) -> Labels:
        if not self._code_batches:
            return _encode_batches(self._unencoded_batches)
        integers = pa.concat_arrays(self._integer_batches)
        if not self._unencoded_batches:
            return Labels(
                codes=np.concatenate(self._code_batches), categories=integers.cast(pa.string())
            )
        integers = integers.cast(self._unencoded_batches[0].type)
        return _encode_batches([*map(integers.take, self._code_batches), *self._unencoded_batches])

    def _encode_integers(self, integers: Ints) -> Ints:
        codes = self._code_lookup.take(integers)
        if not codes.all():
            new_integers = pc.unique(integers[codes == 0])
            new_codes = self._integer_count + 1 + np.arange(len(new_integers))
            self._code_lookup[new_integers.to_numpy()] = new_codes
            self._integer_count += len(new_integers)
            self._integer_batches.append(new_integers)
            codes = self._code_lookup.take(integers)
        return codes - 1


def encode_labels(labels: Sequence[str]) -> Labels:
    """Encode Python strings by the same rules as the cells of a table."""
    return _encode_batches([pa.array(labels, pa.string())])


def join_labels(parts: Sequence[Labels]) -> Labels:
    """Return the labels `A|B|...` of several columns. A row with an empty part is empty."""
    strings = []
    for part in parts:
        keys = _get_label_keys(part.categories)
        escaped_keys = pc.replace_substring_regex(keys, r"[|\\]", r"\\\0")
        strings.append(escaped_keys.take(pa.array(part.codes, mask=part.codes < 0)))
    return _encode_batches([pc.binary_join_element_wise(*strings, "|").fill_null("")])


def find_label_index(label: str, known_labels: Sequence[str]) -> int:
    """Return the index of `label` in `known_labels`, or -1."""
    return int(encode_labels([label]).map_codes(known_labels)[0])


def merge_labels(*label_arrays: ArrowArray) -> ArrowArray:
    """Return the distinct labels of `label_arrays`, in order of first appearance."""
    return _factorise_labels(pa.concat_arrays(label_arrays)).categories


def argsort_natural(labels: ArrowArray) -> Ints:
    """Return the indices that sort `labels` by length and then bytewise, so 9 precedes 10."""
    keys = _get_label_keys(labels)
    if _are_canonical_integers(keys):
        return np.argsort(keys.cast(pa.int32()).to_numpy())
    sort_keys = pa.table({"length": pc.binary_length(keys), "text": keys})
    order = pc.sort_indices(sort_keys, [("length", "ascending"), ("text", "ascending")])
    return np.asarray(order.to_numpy(), np.int64)


def parse_integer_labels(labels: Sequence[str]) -> Ints | None:
    """Return `labels` as integers, or None if any is not an integer."""
    keys = _get_label_keys(pa.array(labels, pa.string()))
    if not pc.all(pc.match_substring_regex(keys, r"^(0|-?[1-9][0-9]{0,17})$")).as_py():
        return None
    return np.asarray(keys.cast(pa.int64()), np.int64)


def parse_float_labels(labels: Sequence[str]) -> Floats | None:
    """Return `labels` as floats, or None if any is not a number. `007` is not a number."""
    strings = pc.replace_substring(pa.array(labels, pa.string()), ",", ".")
    if not pc.all(pc.match_substring_regex(strings, _NUMBER)).as_py():
        return None
    return np.asarray(strings.cast(pa.float64()), float)


def parse_labels(labels: Sequence[str]) -> Array:
    """Return `labels` as numbers if all are numeric: `state == 0.5` is false for any string."""
    if (integers := parse_integer_labels(labels)) is not None:
        return integers
    floats = parse_float_labels(labels)
    return np.array(labels) if floats is None else floats


def get_boolean_spellings(known_labels: Sequence[str]) -> dict[str, str]:
    """Return how `known_labels` spell `true` and `false`: as words in any case, or as 1 and 0."""
    spellings = {label.lower(): label for label in known_labels if label.lower() in _BOOLEAN_DIGITS}
    return (
        {word: spellings.get(word, word) for word in _BOOLEAN_DIGITS}
        if spellings
        else _BOOLEAN_DIGITS
    )


def respell_booleans(labels: Labels, known_labels: Sequence[str]) -> Labels:
    """Return `labels` as `known_labels` spell Booleans, if they are only `true` and `false`."""
    words = [name.lower() for name in labels.categories[:3].to_pylist()]
    if len(set(words) & set(_BOOLEAN_DIGITS)) < len(words):
        return labels
    spellings = get_boolean_spellings(known_labels)
    return labels._replace(categories=pa.array([spellings[word] for word in words]))


def canonicalise_label(label: str) -> str:
    """Return the form that probable typos have in common: `Low` and `low.` give `low`."""
    folded_label = unicodedata.normalize("NFKC", label).casefold()
    return re.sub(r"\s+", " ", folded_label).rstrip(".") or folded_label


def suggest_labels(labels: Sequence[str], known_labels: Sequence[str]) -> list[str]:
    """Return, for each label, a hint that names a similar one of `known_labels`, or ""."""
    # Spreadsheets drop leading zeros.
    label_by_key = {canonicalise_label(label).lstrip("0"): label for label in known_labels}
    matches = [label_by_key.get(canonicalise_label(label).lstrip("0"), label) for label in labels]
    return [
        "" if match == label else f" It may be {format_value(match)}, with another spelling."
        for label, match in zip(labels, matches, strict=True)
    ]


def suggest_label(label: str, known_labels: Sequence[str]) -> str:
    """Return the hint of `suggest_labels` for one label."""
    return suggest_labels([label], known_labels)[0]


def _encode_batches(batches: list[ArrowArray]) -> Labels:
    encoded = pa.chunked_array(batches).dictionary_encode("encode").combine_chunks()
    strings = strip_padding(pc.cast(encoded.dictionary, pa.string()).fill_null(""))
    if not get_string_buffer(strings).isascii():
        strings = pa.array([unicodedata.normalize("NFC", text) for text in strings.to_pylist()])
    codes = encoded.indices.to_numpy()
    keys = _get_label_keys(strings)
    if keys.equals(encoded.dictionary) and pc.min(pc.binary_length(keys)).as_py():
        return Labels(codes=codes, categories=strings)
    merged = _factorise_labels(strings)
    return Labels(codes=merged.codes[codes], categories=merged.categories)


def _are_canonical_integers(cells: ArrowArray) -> bool:
    """Return whether all cells are integers in [0, 10^9), without sign or leading zeros."""
    if not is_string(cells):
        is_integer = pa.types.is_integer(cells.type) and not cells.null_count
        return bool(is_integer and pc.min(cells).as_py() >= 0 and pc.max(cells).as_py() < 10**9)
    offsets = get_string_offsets(cells)
    lengths = np.diff(offsets)
    if not (get_string_buffer(cells).isdigit() and lengths.min() > 0 and lengths.max() <= 9):
        return False
    first_bytes = np.frombuffer(cells.buffers()[2], np.uint8).take(offsets[:-1])
    return not ((first_bytes == ord("0")) & (lengths > 1)).any()


def _factorise_labels(labels: ArrowArray) -> Labels:
    keys = _get_label_keys(labels)
    encoded = pc.if_else(pc.equal(keys, ""), None, keys).dictionary_encode()
    codes = encoded.indices.fill_null(-1).to_numpy()
    # Codes are assigned in order of first appearance, so each new one raises the running maximum.
    first_indices = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    return Labels(codes=codes, categories=labels.take(first_indices))


def _get_label_keys(labels: ArrowArray) -> ArrowArray:
    """Return the equality keys. `3.0` equals `3`: pandas writes it in a column with NaNs."""
    if b"." not in get_string_buffer(labels):
        return labels
    float_mask = pc.match_substring_regex(labels, _PADDED_FLOAT)
    keys = [_normalise_float_label(label) for label in labels.filter(float_mask).to_pylist()]
    return pc.replace_with_mask(labels, float_mask, pa.array(keys, pa.string()))


def _normalise_float_label(label: str) -> str:
    if "e" not in label.lower():
        return label.partition(".")[0]
    value = float(label)
    return str(int(value)) if value.is_integer() else repr(value)

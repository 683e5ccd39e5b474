import pandas as pd
import pytest

from bellmark.runner.reporting.terminal import format_note_rows


def format_note_texts(notes):
    rows = pd.DataFrame({"algo": "a", "seeds": 1, "note": notes})
    return [line.removeprefix("a: ") for line in format_note_rows(rows)]


@pytest.mark.parametrize("warning_count", [1, 7])
def test_notes_that_differ_only_in_numbers_do_not_hide_warnings(warning_count):
    setup_notes = [
        note
        for size in range(1, 21)
        for note in (f"The horizon is {size} steps.", f"Rewards in [{1 - size}, {size * 1e-5:g}].")
    ]
    warnings = [f"Warning {letter}." for letter in "ABCDEFG"[:warning_count]]
    *lines, last_line = format_note_texts(setup_notes + warnings)
    assert lines[: 2 + warning_count] == setup_notes[:2] + warnings
    assert last_line == f"... and {40 + warning_count - len(lines)} more, in notes.csv."


def test_notes_of_many_kinds_are_truncated():
    lines = format_note_texts(["x" * length for length in range(1, 101)])
    assert lines[24:] == ["... and 76 more, in notes.csv."]

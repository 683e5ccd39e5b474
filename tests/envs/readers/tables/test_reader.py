import gzip

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bellmark.envs.readers.tables import csv_source
from bellmark.envs.readers.tables.reader import ColumnType, read_table
from bellmark.envs.support import memory
from bellmark.envs.support.errors import InputError

COLUMNS = {
    "next_state": ColumnType.LABEL,
    "step": ColumnType.INTEGER,
    "reward": ColumnType.NUMBER_OR_EMPTY,
    "terminal": ColumnType.BOOLEAN,
}
HEADER = "next_state,step,reward,terminal\n"
CLEAN = HEADER + "NA,0,0.5,false\n007,1,,false\n7,2,-1200.25,true\ncafé,3,0.25,false\nNA,4,3,true\n"


@pytest.fixture
def read_content(tmp_path):
    def read_content(content, name="t.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / name, COLUMNS, optional=["terminal"])

    return read_content


def assert_equals_clean_table(table):
    assert table.labels["next_state"].names == ["NA", "007", "7", "café"]
    assert table.labels["next_state"].codes.tolist() == [0, 1, 2, 3, 0]
    assert table.values["step"].tolist() == [0, 1, 2, 3, 4]
    np.testing.assert_array_equal(table.values["reward"], [0.5, np.nan, -1200.25, 0.25, 3])
    assert table.values["terminal"].tolist() == [False, False, True, False, True]


def map_lines(transform, text=CLEAN):
    return "".join(transform(line) + "\n" for line in text.splitlines())


def quote_cells(line):
    return '"' + line.replace(",", '","') + '"'


EQUIVALENT_CONTENTS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": map_lines(quote_cells).replace(".", ","),
    "spaces": CLEAN.replace(",", " , "),
    "spaces before quotes": map_lines(quote_cells).replace(",", ", "),
    "header with spaces": CLEAN.replace(HEADER, " Next State,STEP ,Reward,Terminal\n"),
    "header in camel case": CLEAN.replace("next_state", "nextState"),
    "header of numpy.savetxt": "# " + CLEAN,
    "titles": 'sep=,\n"Reward, by\nstep"\nreward,high\n\n' + CLEAN,
    "empty rows": CLEAN.replace("\n007", "\n\n  \n,,,\n,\n007") + "\n,,,\n",
    "comments": CLEAN.replace("\n007", "\n# checked\n007"),
    "extra columns": map_lines(lambda line: f'site,{line},"seen, twice,\nand more, and so on"'),
    "columns reversed": map_lines(lambda line: ",".join(line.split(",")[::-1])),
    "delimiter after every row": map_lines(lambda line: line + ","),
    "delimiter after the header only": CLEAN.replace("terminal", "terminal,"),
    "delimiter after the data only": map_lines(lambda line: line + ",").replace("al,", "al"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "missing value markers": CLEAN.replace("1,,", "1,NaN,"),
    "Boolean words": CLEAN.replace("false", "").replace("true", "YES"),
    "numeric Booleans": CLEAN.replace("false", "0.0").replace("true", "1.0"),
    "fractions and percentages": CLEAN.replace("0.5", "1/2")
    .replace("0.25,f", "25 %,f")
    .replace("-", "−"),
    "exponents": CLEAN.replace("0.5", "+5E-1").replace(",2,", ",2.0,"),
    "a legacy encoding outside the table": b"Donn\xe9es\n" + CLEAN.encode(),
}


@pytest.mark.parametrize("content", EQUIVALENT_CONTENTS.values(), ids=EQUIVALENT_CONTENTS)
def test_format_variants_equal_the_clean_table(read_content, content):
    assert_equals_clean_table(read_content(content))


def test_gzip_file_is_decompressed(read_content):
    assert_equals_clean_table(read_content(gzip.compress(CLEAN.encode()), "t.csv.gz"))


@pytest.mark.parametrize("dtype", [object, "category", "string"])
def test_parquet_columns_are_converted_and_validated(read_content, dtype):
    frame = pd.DataFrame(
        {
            "Next State": pd.Series(["NA", "007", None, "7", "café", "NA "], dtype=dtype),
            "step": pd.array([0, 1, None, 2, 3, 4], "Int8"),
            "reward": np.float32([0.5, np.nan, np.nan, -1200.25, 0.25, 3]),
            "terminal": pd.array([False, None, None, True, False, True], "boolean"),
            "vector": [[1.0]] * 6,
        }
    )
    assert_equals_clean_table(read_content(frame.to_parquet(), "t.parquet"))
    with pytest.raises(InputError, match=r"t\.parquet, row 4: step .* must be an integer"):
        read_content(frame.assign(step=[0, 1, None, 2.5, 3, 4]).to_parquet(), "t.parquet")
    with pytest.raises(InputError, match="reward has type list"):
        read_content(frame.assign(reward=frame["vector"]).to_parquet(), "t.parquet")
    with pytest.raises(InputError, match="cannot be read as a table"):
        read_content(frame.to_parquet()[:-20], "t.parquet")


def test_integer_label_equals_its_float_spelling(read_content):
    cells = ["3", "3.0", "3.000e+00", "03", "3.10", "3.1"]
    labels = read_content(
        "next_state,step,reward\n" + "".join(f"{cell},0,0\n" for cell in cells)
    ).labels
    assert labels["next_state"].names == ["3", "03", "3.10", "3.1"]
    assert labels["next_state"].codes.tolist() == [0, 0, 0, 1, 2, 3]


HEADER_WITH_NOTE = "next_state,step,reward,note\n"
INVALID_CONTENTS = [
    ("", "is empty"),
    (HEADER, "row 1: the table has a header but no rows"),
    (HEADER.rstrip(), "row 1: the table has a header but no rows"),
    (HEADER + "\n# note\n", "row 1: the table has a header but no rows"),
    (HEADER + "# note\n", "row 1: the table has a header but no rows"),
    (CLEAN.replace("true", "WAHR"), "row 4: terminal .* must be true or false"),
    (CLEAN.replace("0.5", "５"), "row 2: reward .* is not a number"),
    (CLEAN + "```\n", "row 7: .* has a cell count of 1; expected 4"),
    ("a,0,1,true\n", "row 1: found no header"),
    (CLEAN.replace("reward", "rewards"), "row 1: the column reward is missing.*rewards is meant"),
    (CLEAN.replace("terminal", "done"), "row 1: the column done would be ignored"),
    (CLEAN.replace("terminal", "Reward"), "row 1: two columns are named reward"),
    (CLEAN.encode("utf-16"), 'Save it as "CSV UTF-8"'),
    (CLEAN.encode("cp1252"), 'row 5: .*Save it as "CSV UTF-8"'),
    (HEADER.encode() + b"a,0,1,true\ncaf\xe9,1\n", 'caf.*Save it as "CSV UTF-8"'),
    (CLEAN.replace("0.5", "0,5"), "row 2: .* has a cell count of 5; expected 4"),
    (CLEAN + "a,5", "row 7: .* has a cell count of 2; expected 4"),
    (HEADER + "a,0,1,true,\na,0,1,0,true\n", "row 3: there is a value beyond"),
    (
        HEADER_WITH_NOTE + 'a,0,1,\na,1,1,"\na,2,1,"\na,3,1,\n',
        "row 3: a quoted field is unterminated",
    ),
    (HEADER_WITH_NOTE + 'a,0,1,\na,1,1,"tall\na,2,1,\n', "row 3: a quoted field is unterminated"),
    (HEADER_WITH_NOTE + 'a,0,1,\n"a,1,1,\na,2,1,\n', "row 3: a quoted field is unterminated"),
    (CLEAN.replace("0.25,f", "#DIV/0!,f"), r"row 5: reward \('#DIV/0!'\) is not a number"),
    (CLEAN.replace("0.5", "10²"), "row 2: reward .* is not a number"),
    (CLEAN.replace("0.5", "-inf"), "row 2: reward .* is not a finite number"),
    (CLEAN.replace(",2,", ",,"), r"row 4: step \(an empty cell\) must be a number"),
    (CLEAN.replace(",2,", ",2.5,"), "row 4: step .* must be an integer"),
    (CLEAN.replace("3,true", "3,maybe"), "row 6: terminal .* must be true or false"),
    (CLEAN.replace("007", " "), "row 3: next_state is empty"),
    (CLEAN.replace("0.5", '"1,500"'), "row 2: reward is '1,500', but the file also has"),
    (HEADER + 'a,0,2,\na,1,"1,500",\n', "row 3: .*decimals or thousands. Write 1500 or 1,5000"),
    ("next_state;step;reward\na;0;1.500\n", "row 2: .*decimals or thousands"),
    ("Title\n\n" + HEADER + "a,0,1,\n\n \n,,,\n#\na,x,1,\n", "row 9: step"),
]


@pytest.mark.parametrize(
    ("content", "message"), INVALID_CONTENTS, ids=[message for _, message in INVALID_CONTENTS]
)
def test_error_gives_file_row_and_cause(read_content, content, message):
    with pytest.raises(InputError, match=rf"t\.csv.*{message}"):
        read_content(content)


def test_row_over_the_length_limit_is_rejected(read_content):
    with pytest.raises(InputError, match=r"row 7: .*longer than 2 MB"):
        read_content(CLEAN + "a" * 5_000_000 + ",5,0,true\n")


def test_file_over_the_memory_limit_is_rejected(read_content, monkeypatch):
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 300)
    with pytest.raises(InputError, match=r"rows of .*t\.csv needs about"):
        read_content(CLEAN)


@given(
    rows=st.lists(
        st.tuples(
            st.sampled_from(["1", "0", "01", "12", "NA", "=1+1", "$x_", 'a,"b"', "é;"]),
            st.floats(allow_infinity=False),
            st.sampled_from(["", "", "\n", " \n", "{0}{0}\n"]),
        ),
        min_size=1,
        max_size=60,
    ),
    delimiter=st.sampled_from(",;\t"),
)
def test_values_and_row_numbers_are_independent_of_batch_boundaries(
    tmp_path_factory, rows, delimiter
):
    text = delimiter.join(["next_state", "step", "reward"]) + "\n"
    row_numbers = []
    for step, (label, reward, empty_row) in enumerate(rows):
        text += empty_row.format(delimiter)
        row_numbers.append(text.count("\n") + 1)
        reward_text = repr(reward).replace(".", "," if delimiter == ";" else ".")
        text += (
            delimiter.join(['"' + label.replace('"', '""') + '"', str(step), reward_text]) + "\n"
        )
    path = tmp_path_factory.mktemp("batches") / "t.csv"
    path.write_bytes(text.encode())
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(csv_source, "_BLOCK_BYTES", 128)
        table = read_table(path, COLUMNS, optional=["terminal"])
    labels = [label for label, _, _ in rows]
    assert table.labels["next_state"].names == list(dict.fromkeys(labels))
    assert [table.labels["next_state"].get_label(row) for row in range(table.row_count)] == labels
    np.testing.assert_array_equal(table.values["reward"], [reward for _, reward, _ in rows])
    assert [table.get_row_number(row) for row in range(table.row_count)] == row_numbers


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40))
def test_integer_labels_are_encoded_in_order_of_first_appearance(tmp_path_factory, numbers):
    path = tmp_path_factory.mktemp("numbers") / "t.csv"
    path.write_text("state\n" + "\n".join(map(str, numbers)))
    labels = read_table(path, {"state": ColumnType.LABEL}).labels["state"]
    assert labels.names == list(dict.fromkeys(map(str, numbers)))
    assert [int(labels.names[code]) for code in labels.codes] == numbers

import gzip
import io
import lzma
import pickle
import uuid
import zipfile
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.io
import yaml

from bellmark.envs.log_file import build_log_source
from bellmark.envs.readers.tables import workbooks
from bellmark.envs.readers.tables.reader import ColumnType, read_table
from bellmark.envs.support import memory
from bellmark.envs.support.errors import InputError

SCHEMA = {"state": ColumnType.LABEL, "reward": ColumnType.NUMBER_OR_EMPTY}
XML_NAMESPACE = "http://schemas.openxmlformats.org"


def format_cell(value):
    if isinstance(value, str):
        if value.startswith("#"):
            return f'<c t="e"><v>{value}</v></c>'
        return f'<c t="inlineStr"><is><t>{escape(value)}</t></is></c>'
    return f"<c><v>{value}</v></c>"


def write_workbook(path, *sheets):
    """Write a minimal .xlsx file, in which each of `sheets` is a list of rows."""
    relationship = f"{XML_NAMESPACE}/officeDocument/2006/relationships"
    entries = links = ""
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for index, rows in enumerate(sheets, 1):
            data = "".join(f"<row>{''.join(map(format_cell, row))}</row>" for row in rows)
            content = f"<worksheet><sheetData>{data}</sheetData></worksheet>"
            archive.writestr(f"xl/worksheets/sheet{index}.xml", content)
            entries += f'<sheet name="Sheet{index}" sheetId="{index}" r:id="rId{index}"/>'
            links += (
                f'<Relationship Id="rId{index}" Type="{relationship}/worksheet" '
                f'Target="worksheets/sheet{index}.xml"/>'
            )
        archive.writestr(
            "xl/workbook.xml",
            f'<workbook xmlns:r="{relationship}"><sheets>{entries}</sheets></workbook>',
        )
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        archive.writestr(
            "_rels/.rels",
            f'<Relationships><Relationship Id="rId1" Type="{relationship}/officeDocument" '
            'Target="xl/workbook.xml"/></Relationships>',
        )
    return path


def write_stream(frame, path):
    table = pa.table(frame)
    with pa.ipc.new_stream(path, table.schema) as writer:
        writer.write_table(table)


def write_uuid_episodes(frame, path):
    episodes = pa.array(
        [uuid.UUID(int=2**127 + number).bytes for number in frame.episode], pa.uuid()
    )
    table = pa.table(frame.drop(columns="episode")).append_column("episode", episodes)
    pyarrow.parquet.write_table(table, path)


WRITERS = {
    "log.parquet.gz": lambda frame, path: frame.to_parquet(path, compression="gzip"),
    "dataset": lambda frame, path: frame.to_parquet(path, partition_cols=["action"]),
    "uuid.parquet": write_uuid_episodes,
    "log.feather": lambda frame, path: frame.to_feather(path),
    "log.arrows": write_stream,
    "log.xlsx": lambda frame, path: write_workbook(
        path,
        [["A note on each state"]],
        [],
        [["Export"], [], frame.columns, *frame.values.tolist()],
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_format_gives_the_hash_of_the_data_frame(visits, target, tmp_path, name):
    WRITERS[name](visits, tmp_path / name)
    expected_hash = build_log_source(visits, target).instance_hash
    assert build_log_source(tmp_path / name, target).instance_hash == expected_hash


def test_dataset_directory_runs_on_the_command_line(visits, target, run_cli):
    visits.to_parquet("dataset", partition_cols=["action"])
    target.to_csv("target.csv")
    run_cli("run algo=pdis env=logs env.path=dataset env.policy=target.csv")


@pytest.mark.parametrize("labels", [[0, 1], [False, True], ["false", "true"]])
def test_boolean_rewards_and_actions_are_read(tmp_path, labels):
    log = pd.DataFrame({"state": 0, "action": [True, False], "reward": [True, False]})
    log.to_parquet(tmp_path / "log.parquet")
    log.to_csv(tmp_path / "log.csv")
    policy = pd.DataFrame({"state": 0, "action": labels, "probability": [0.25, 0.75]})
    for data in (tmp_path / "log.parquet", tmp_path / "log.csv"):
        for form in (policy, lambda state: np.tile([0.25, 0.75], (len(state), 1))):
            source = build_log_source(data, form)
            logs = source.fixed
            assert logs.reward.tolist() == [1, 0]
            probabilities = source.target.probability_of(logs.state, logs.action, 0, True)
            assert probabilities.tolist() == [0.75, 0.25]


def test_model_in_a_workbook_is_described(run_cli):
    rows = [["State", "Action", "Next state", "Probability", "Reward"], [1, "stay", 1, 1, 1]]
    write_workbook("model.xlsx", rows)
    result = run_cli("bellmark describe env=file env.path=model.xlsx env.gamma=0.9")
    assert yaml.safe_load(result.out)["optimal_values"] == {"1": pytest.approx(10)}


def test_invalid_workbook_is_rejected(tmp_path, monkeypatch):
    path, rows = tmp_path / "t.xlsx", [["Title"], ["state", "reward"], ["007", 1]]
    assert read_table(write_workbook(path, rows), SCHEMA).labels["state"].names == ["007"]
    with pytest.raises(InputError, match=r"row 4: reward \('#DIV/0!'\) is not a number"):
        read_table(write_workbook(path, [*rows, ["b", "#DIV/0!"]]), SCHEMA)
    with pytest.raises(InputError, match="'Sheet1' and 'Sheet2' both contain"):
        read_table(write_workbook(path, rows, rows), SCHEMA)
    with pytest.raises(InputError, match=r"reward are missing\. The header has ward, cost"):
        read_table(write_workbook(path, [["ward", "cost"], ["a", 1]]), SCHEMA)
    path.write_text("state,reward\na,1\n")
    with pytest.raises(InputError, match="cannot be read as a workbook"):
        read_table(path, SCHEMA)
    monkeypatch.setattr(memory, "get_memory_limit", lambda: 1e4)
    with pytest.raises(InputError, match="save the table as CSV or Parquet"):
        read_table(write_workbook(path, rows * 100), SCHEMA)
    monkeypatch.setattr(workbooks, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"pip install 'bellmark\[excel\]'"):
        read_table(path, SCHEMA)


def test_unsupported_format_has_its_own_advice(tmp_path):
    text = b"state,reward\na,1\n"
    matlab, archive = io.BytesIO(), io.BytesIO()
    scipy.io.savemat(matlab, {"reward": [1]})
    with zipfile.ZipFile(archive, "w") as file:
        file.writestr("t.csv", text)
    contents = {
        "Run unxz": lzma.compress(text),
        "Extract the table": archive.getvalue(),
        "Add .gz": gzip.compress(text),
        "writetable": matlab.getvalue(),
        "pandas.read_hdf": b"\x89HDF\r\n\x1a\n" + bytes(64),
        "never loaded": pickle.dumps([text]),
    }
    for advice, content in contents.items():
        (tmp_path / "t").write_bytes(content)
        with pytest.raises(InputError, match=advice):
            read_table(tmp_path / "t", SCHEMA)
    (tmp_path / "empty").mkdir()
    with pytest.raises(InputError, match="a directory without Parquet files"):
        read_table(tmp_path / "empty", SCHEMA)

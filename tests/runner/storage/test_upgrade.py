"""Runs that release 0.1.0 stored stay in the CSVs, and comparable, when runs are added."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import bellmark

FORMAT_1 = Path(__file__).parents[1] / "format_1"


def test_an_added_key_does_not_separate_old_runs_from_new_ones(run_cli):
    shutil.copytree(FORMAT_1, "a")
    run_cli(
        "run algo=fedsarsa env=garnet agents=1 T=20 checkpoints=2 seeds=2 algo.tau=1 "
        "algo.alpha=0.5 figures=false out=a"
    )
    results = bellmark.load("a").where(agents=1, keep="seeds")
    assert results.swept_keys == ["algo.alpha"]
    assert results.runs["participation"].tolist() == [1, 1]
    assert "participation" not in Path("a/results.csv").read_text()


@pytest.mark.parametrize("algo", ["constant.py", "preset"])
def test_runs_of_an_unchanged_file_stay_in_the_csvs(run_cli, constant_estimator_path, algo):
    Path("conf/algo").mkdir(parents=True)
    Path("conf/algo/preset.yaml").write_text("module: constant.py")
    command = f"run --config-dir conf algo={algo} episodes=5 seeds=1 figures=false out=a"
    run_cli(f"{command} algo.level=1")
    with closing(sqlite3.connect("a/store/rows.sqlite", autocommit=True)) as store:
        store.execute("DROP TABLE integrity")
        hashes = {algo: "hash of 0.1.0", "data.csv": "hash of the content"}
        store.execute("UPDATE runs SET inputs = ?", (json.dumps(hashes),))
    Path("a/bellmark.json").write_text('{"format": 1}')
    assert "changed" not in run_cli(f"{command} algo.level=2").err
    assert bellmark.load("a").runs["algo.level"].tolist() == [1, 2]
    with closing(sqlite3.connect("a/store/rows.sqlite")) as store:
        (inputs,) = store.execute("SELECT inputs FROM runs ORDER BY rowid").fetchone()
    assert json.loads(inputs) == {"data.csv": "hash of the content"}

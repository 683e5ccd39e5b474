"""A mutated input file gives a result or an `InputError`, and never another exception."""

import gzip
import io
import os
import random
from collections import Counter

import numpy as np
import pandas as pd
import pytest

from bellmark.envs import file
from bellmark.envs.log_file import build_log_source
from bellmark.envs.support.errors import InputError

MUTATION_COUNT = int(os.environ.get("MUTATION_COUNT", "100"))
MODEL = """state,action,next_state,probability,reward,terminal,step
a,go,b,0.5,1,0,0
a,go,a,0.5,2,0,0
b,go,,1,-1,1,0
a,stay,a,1,0,0,1
b,go,a,1,3,0,1
"""
LOG = """episode,step,state,action,reward,next_state,terminated,propensity,cluster
1,0,a,0,1,b,0,0.5,x
1,1,b,1,,a,1,0.25,x
2,0,b,0,-2.5,a,0,0.5,y
2,1,a,1,3,a,0,1,y
"""
EXPORTED_LOG = """patient,time,age,ward,sex,action,reward,done,p0,p1
u,2024-03-01 08:00,61.5,east,f,0,1,0,0.5,0.5
u,2024-03-02 08:00,,west,f,1,0,1,0.2,0.8
v,2024-03-01 09:30,40,west,m,1,2,0,0.1,0.9
v,2024-03-03 09:30,41,,m,0,2,0,1,0
w,2024-03-03 09:30,41,east,m,1,2,0,1,0
"""
CONTINUOUS_LOG = """episode,state_0,state_1,action,reward,next_state_0,next_state_1,truncated
1,0.5,a,0,1,2,b,0
1,2,b,1,1,,,1
2,-1,a,1,0,3,a,0
"""
POLICY = "state,action,probability,step\na,0,0.5,0\na,1,0.5,0\nb,1,1,0\na,1,1,1\nb,0,1,1\n"
COLUMNS = {"episode": "patient", "state": ["age", "ward", "sex"]}
CELLS = [
    *("", " ", "NA", "0", "1", "-1", "2.5", "1e308", "-1e308", "1e-320", "inf", "1/0", "true"),
    *("9" * 30, "9" * 400, "a", "é", "*", '"', "#", "\0", "1,5", "2024-03-01", "9999-12-31"),
    *("2024-03-01T08:00Z", "state", "next_state", "state_0", "obs", "step", "done", "cost"),
]


def read_frame(text):
    return pd.read_csv(io.StringIO(text))


def read_model(path):
    return file.build(file.Params(path))


READERS = {
    "model": (MODEL, read_model),
    "log": (LOG, lambda path: build_log_source(path, read_frame(POLICY))),
    "policy": (POLICY, lambda path: build_log_source(read_frame(LOG), path)),
    "exported": (EXPORTED_LOG, lambda path: build_log_source(path, ["p0", "p1"], columns=COLUMNS)),
    "continuous": (CONTINUOUS_LOG, lambda path: build_log_source(path, lambda s: np.zeros(len(s)))),
}


def mutate_cells(text, rng):
    rows = [line.split(",") for line in text.splitlines()]
    for _ in range(rng.randint(1, 3)):
        row, column = rng.randrange(len(rows)), rng.randrange(len(rows[0]))
        match rng.randrange(7):
            case 0:
                rows.insert(rng.randrange(len(rows)), list(rows[row]))
            case 1:
                del rows[row]
            case 2:
                rows = [cells[:column] + cells[column + 1 :] for cells in rows]
            case 3:
                value = rng.choice(CELLS)
                for cells in rows[1:]:
                    cells[column] = value
            case _:
                rows[row][column] = rng.choice(CELLS)
    return "".join(",".join(cells) + "\n" for cells in rows).encode()


def mutate_bytes(content, rng):
    start = rng.randrange(len(content))
    length = rng.choice([1, 1, 1, 4, len(content)])
    return content[:start] + rng.randbytes(rng.choice([1, 1, 1, 0])) + content[start + length :]


def generate_mutations(text, rng):
    """Yield file names and contents."""
    stream = io.BytesIO()
    read_frame(text).to_feather(stream)
    contents = {
        "t.csv": text.encode(),
        "t.csv.gz": gzip.compress(text.encode(), mtime=0),
        "t.parquet": read_frame(text).to_parquet(),
        "t.arrow": stream.getvalue(),
    }
    for _ in range(MUTATION_COUNT):
        yield "t.csv", mutate_cells(text, rng)
        name = rng.choice(list(contents))
        yield name, mutate_bytes(contents[name], rng)


# pyarrow reports, and does not raise, its failure to decode a malformed row for the row handler.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("kind", READERS)
def test_mutated_table_gives_a_result_or_an_input_error(tmp_path, kind):
    text, read_file = READERS[kind]
    outcomes = Counter()
    for name, content in generate_mutations(text, random.Random(0)):
        (tmp_path / name).write_bytes(content)
        try:
            read_file(tmp_path / name)
            outcomes["read"] += 1
        except InputError:
            outcomes["rejected"] += 1
        except Exception as error:
            error.add_note(f"{name}: {content[:400]!r}")
            raise
    assert min(outcomes["read"], outcomes["rejected"]) > MUTATION_COUNT / 10


def test_mutated_archive_gives_a_result_or_an_input_error(tmp_path):
    path, rng = tmp_path / "m.npz", random.Random(0)
    np.savez(path, P=np.full((3, 2, 3), 1 / 3), R=np.ones((3, 2)), initial=[1, 0, 0])
    content, expected_hash = path.read_bytes(), read_model(path).instance_hash
    for _ in range(2 * MUTATION_COUNT):
        path.write_bytes(mutate_bytes(content, rng))
        try:
            assert read_model(path).instance_hash == expected_hash  # The archive has checksums.
        except InputError:
            continue

"""Runs examples/notebook.ipynb in a Jupyter kernel."""

import json
from pathlib import Path

import nbformat
import numpy as np
from nbclient import NotebookClient

import bellmark

NOTEBOOK = Path(__file__).parents[1] / "examples/notebook.ipynb"
PRINT_RESULTS = """
import json
print(json.dumps([first_q.to_numpy().tolist(), edited_q.to_numpy().tolist()]))
"""
#: The notebook's model, with the states new, worn and broken, and the actions run and repair.
P = np.array([[[0.7, 0.3, 0], [1, 0, 0]], [[0, 0.6, 0.4], [1, 0, 0]], [[0, 0, 1], [1, 0, 0]]])
R = np.array([[4.0, -2.0], [2.0, -2.0], [0.0, -5.0]])


def iterate_values(reduce_actions):
    q = np.zeros_like(R)
    for _ in range(200):
        q = R + 0.8 * P @ reduce_actions(q, axis=1)
    return q


def test_edited_algorithm_gives_the_new_result(working_directory, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(working_directory / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(PRINT_RESULTS))
    NotebookClient(notebook, timeout=600).execute()
    first_q, edited_q = json.loads(notebook.cells[-1].outputs[0].text)
    np.testing.assert_allclose(first_q, iterate_values(np.mean), atol=0.1)
    np.testing.assert_allclose(edited_q, iterate_values(np.max), atol=0.1)
    runs = bellmark.load("outputs/notebook").runs
    assert runs[["algo", "env"]].to_numpy().tolist() == [["OneStep", "machine"]]
    assert any("image/png" in output.get("data", {}) for output in notebook.cells[-2].outputs)

import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import bellmark


@pytest.fixture
def write_table(run_cli, constant_estimator_path):
    """Return a function that saves `values` [seeds, H, S, A] as the table of directory `a`."""
    run_cli("run algo=constant.py episodes=2 seeds=1 out=a figures=false")
    run = pd.read_csv("a/runs.csv").iloc[0]

    def write_values(values, steps, states, actions):
        cells = itertools.product(range(len(values)), steps, states, actions)
        table = pd.DataFrame(cells, columns=["seed", "step", "state", "action"]).assign(
            run=run["run"],
            algo=run["algo"],
            env=run["env"],
            q=values.ravel(),
            greedy=np.where(values == values.max(axis=3, keepdims=True), "true", "false").ravel(),
        )
        Path("a/tables").mkdir()
        table.dropna(subset="q").to_csv("a/tables/q_values.csv", index=False)

    return write_values


def test_few_states_show_means_and_box_the_majority_action(run_cli, write_table, saved_figures):
    values = np.array([[[[1, 0], [0, 3]]], [[[1, 0], [0, 3]]], [[[1, 9], [0, 3]]]], float)
    write_table(values, [None], ["$low$", "007"], ["wait", "treat"])
    run_cli("bellmark plot a")
    (axes,) = saved_figures["q_values"].panels
    np.testing.assert_allclose(axes.images[0].get_array(), [[1, 0], [3, 3]])
    assert [text.get_position() for text in axes.texts if text.get_bbox_patch()] == [(0, 0), (1, 1)]
    assert [text.get_text() for text in axes.get_xticklabels()] == [r"\$low\$", "007"]
    assert [text.get_text() for text in axes.get_yticklabels()] == ["wait", "treat"]


def test_many_states_are_wrapped_in_strips(write_table):
    values = np.random.default_rng(0).normal(size=(1, 1, 130, 3))
    write_table(values, [None], range(130), range(3))
    panels = bellmark.plot("a", "q_values").panels
    grid = np.hstack([axes.images[0].get_array() for axes in panels])
    np.testing.assert_allclose(grid, values[0, 0].T)
    marked_actions = np.concatenate([axes.lines[0].get_ydata() for axes in panels])
    np.testing.assert_array_equal(marked_actions, values[0, 0].argmax(axis=1))
    assert len(panels) == 3


def test_steps_give_maps_of_the_greedy_value_and_action(write_table):
    values = np.random.default_rng(0).normal(size=(1, 12, 200, 3))
    write_table(values, range(1, 13), range(200), range(3))
    value_axes, policy_axes = bellmark.plot("a", "q_values").panels
    np.testing.assert_allclose(value_axes.images[0].get_array(), values[0].max(axis=2))
    np.testing.assert_array_equal(policy_axes.images[0].get_array(), values[0].argmax(axis=2))


def test_missing_and_diverged_cells_are_grey(write_table):
    write_table(np.array([[[[1, np.inf], [2, np.nan]]]]), [None], "ab", "xy")
    figure = bellmark.plot("a", "q_values")
    assert figure.panels[0].images[0].get_array().mask.tolist() == [[False, False], [True, True]]
    assert "grey" in figure.caption

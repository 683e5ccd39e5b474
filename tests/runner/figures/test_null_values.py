"""A key that is swept over null and other values shows every run once."""

import pytest

import bellmark


@pytest.fixture(scope="module")
def rows():
    return bellmark.run(
        "algo.pool=null,false,true", algo=["fqe", "wis"], episodes=[20, 40], seeds=2
    )


def test_null_has_its_own_panel_and_a_baseline_is_in_every_panel(rows):
    figure = bellmark.plot(rows, panel="algo.pool")
    labels = {axes.get_title(): [line.get_label() for line in axes.lines] for axes in figure.panels}
    titles = ("pool unset", "pool = false", "pool = true")
    assert labels == {title: ["FQE", "WIS"] for title in titles}


def test_null_on_the_x_axis_is_a_horizontal_line(rows):
    rows = rows.query("step == 20")
    lines = {line.get_label(): line for line in bellmark.plot(rows, x="algo.pool").panels[0].lines}
    errors = rows[rows["algo.pool"].isna()].query("algo == 'fqe' and metric == 'squared_error'")
    assert lines["FQE, pool unset"].get_ydata()[0] == pytest.approx(errors["value"].mean())
    assert len(lines["FQE"].get_xdata()) == 2


def test_null_has_its_own_row_in_a_heat_map(rows):
    for axes in bellmark.plot(rows, x="episodes", y="algo.pool").panels:
        labels = {label.get_text() for label in axes.get_yticklabels()}
        assert labels == {"pool unset", "false", "true"}

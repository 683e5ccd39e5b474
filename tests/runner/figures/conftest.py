import pytest

from bellmark.runner.figures.panel_figure import PanelFigure


@pytest.fixture
def saved_figures(monkeypatch):
    """Record each saved figure, by file stem."""
    saved, save = {}, PanelFigure.save

    def record_save(figure, stem):
        save(figure, stem)
        saved[stem.name] = figure

    monkeypatch.setattr(PanelFigure, "save", record_save)
    return saved

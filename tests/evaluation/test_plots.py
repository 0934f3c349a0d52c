import os

from duoscope.evaluation.report.plots import plot


def test_plotting_leaves_the_environment_as_it_was(monkeypatch):
    monkeypatch.delenv("MPLCONFIGDIR", raising=False)
    before = dict(os.environ)
    figures = []
    with plot(figures, "A line") as axes:
        axes.plot([0, 1])
    assert b"<svg" in figures[0].content
    assert dict(os.environ) == before

import io

import pytest
from PIL import Image

from analysis.report.manuscript import flow_figure, plots
from analysis.report.manuscript.draft import FigureFiles
from tests.analysis.archive.conftest import exported  # noqa: F401
from tests.analysis.views.conftest import finished_study  # noqa: F401


@pytest.fixture
def canvases(monkeypatch):
    """Return each plot's matplotlib figure by title. They are not rasterized, which takes a second each."""
    canvases_by_title = {}
    Image.new("L", (1, 1)).save(png := io.BytesIO(), "PNG")

    def record_canvas(canvas, title, caption):
        canvases_by_title[title] = canvas
        return FigureFiles(title, caption, png.getvalue(), b"", canvas.get_figwidth())

    for module in (plots, flow_figure):
        monkeypatch.setattr(module, "save_canvas", record_canvas)
    return canvases_by_title

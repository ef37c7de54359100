"""Creates matplotlib figures in the manuscript's style, and saves them as PNG and PDF."""

import io
import textwrap

import matplotlib
from matplotlib.figure import Figure

from analysis.report.manuscript.draft import FigureFiles

DPI = 300
FONT_SIZE = 8
MAX_HEIGHT_INCHES = 8.0
NOTICE_CHARACTERS_PER_INCH = 15

# Set once, because `rc_context` is not thread-safe. Font type 42 keeps the text of a PDF editable.
matplotlib.rcParams.update(
    {
        "font.size": FONT_SIZE,
        "axes.titlesize": FONT_SIZE,
        "axes.spines.top": False,
        "axes.spines.right": False,
        "legend.frameon": False,
        "pdf.fonttype": 42,
        "text.parse_math": False,
    }
)


def create_canvas(width_inches: float, height_inches: float, notice: str = "") -> Figure:
    """Return an empty figure. `notice` is printed in it, because its files can be used without the manuscript."""
    canvas = Figure((width_inches, min(height_inches, MAX_HEIGHT_INCHES)), layout="constrained")
    if notice:
        canvas.supxlabel(
            textwrap.fill(notice, round(NOTICE_CHARACTERS_PER_INCH * width_inches)),
            x=0.99,
            ha="right",
            fontsize=FONT_SIZE - 1,
            fontweight="bold",
        )
    return canvas


def save_canvas(canvas: Figure, title: str, caption: str, *, is_preview: bool = False) -> FigureFiles:
    """If `is_preview`, the PDF is left empty: embedding its fonts takes longer than drawing the PNG."""
    png, pdf = io.BytesIO(), io.BytesIO()
    canvas.savefig(png, format="png", dpi=DPI, metadata={"Software": None})
    if not is_preview:
        canvas.set_layout_engine("none")  # Both files then have the same layout.
        canvas.savefig(pdf, format="pdf", dpi=DPI, metadata={"CreationDate": None})
    return FigureFiles(title, caption, png.getvalue(), pdf.getvalue(), canvas.get_figwidth())

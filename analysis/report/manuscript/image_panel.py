"""Draws one slice of each arm side by side, lettered, with a zoomed inset."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_uppercase
from typing import Any

import numpy as np

from analysis.report.manuscript.canvas import FONT_SIZE, create_canvas, save_canvas
from analysis.report.manuscript.draft import TEXT_WIDTH_INCHES, FigureFiles
from imaging.modalities import Window

MAX_COLUMN_COUNT = 4
MAX_PANE_WIDTH_INCHES = 3.2
# The inset's side, as a fraction of the pane's.
INSET_FRACTION = 0.4
OUTLINE_COLOUR = "#ffe14d"


@dataclass(frozen=True)
class Pane:
    """One arm's slice. `spacing` is (row, column) in mm."""

    name: str
    pixels: np.ndarray
    spacing: tuple[float, float]


@dataclass(frozen=True)
class Inset:
    """`x` and `y` are its centre, as fractions of the image's width and height from the top left."""

    x: float
    y: float
    zoom: float


def render_image_panel(
    panes: Sequence[Pane], window: Window, inset: Inset, *, detail: str, notice: str, is_preview: bool
) -> FigureFiles:
    """Draw all `panes` at one scale and in one window. `detail` is the caption's sentence on series and window."""
    row_count = math.ceil(len(panes) / MAX_COLUMN_COUNT)
    column_count = math.ceil(len(panes) / row_count)
    pane_width = min(MAX_PANE_WIDTH_INCHES, TEXT_WIDTH_INCHES / column_count)
    canvas = create_canvas(pane_width * column_count, pane_width * row_count + (0.2 if notice else 0), notice)
    canvas.set_layout_engine("constrained", w_pad=0.015, h_pad=0.015, wspace=0, hspace=0)
    grid = canvas.add_gridspec(row_count, column_count)
    sizes = [np.multiply(pane.pixels.shape, pane.spacing) for pane in panes]
    half_side = np.max(sizes) / 2
    half_region = half_side * INSET_FRACTION / inset.zoom
    # The inset takes the corner that is farthest from its region.
    corner = [0.0 if is_far else 1 - INSET_FRACTION for is_far in (inset.x >= 0.5, inset.y < 0.5)]
    for index, (pane, (height, width)) in enumerate(zip(panes, sizes, strict=True)):
        axes = canvas.add_subplot(grid[index])
        inset_axes = axes.inset_axes((corner[0], corner[1], INSET_FRACTION, INSET_FRACTION))
        x, y = (inset.x - 0.5) * width, (inset.y - 0.5) * height
        for target, center_x, center_y, radius in ((axes, 0, 0, half_side), (inset_axes, x, y, half_region)):
            target.imshow(
                pane.pixels,
                cmap="gray",
                vmin=window.center - window.width / 2,
                vmax=window.center + window.width / 2,
                extent=(-width / 2, width / 2, height / 2, -height / 2),
                interpolation="bilinear",
                interpolation_stage="data",
            )
            target.set(xlim=(center_x - radius, center_x + radius), ylim=(center_y + radius, center_y - radius))
            target.set(xticks=[], yticks=[], facecolor="black")
        inset_axes.spines[:].set(visible=True, color=OUTLINE_COLOUR, linewidth=0.8)
        axes.spines[:].set_visible(False)
        outline = np.array([[-1, 1, 1, -1, -1], [-1, -1, 1, 1, -1]]) * half_region + [[x], [y]]
        axes.plot(*outline, color=OUTLINE_COLOUR, linewidth=0.8)
        letter_style: dict[str, Any] = {
            "color": "white",
            "size": FONT_SIZE + 4,
            "weight": "bold",
            "va": "top",
            "zorder": 6,
        }
        letter_box = {"facecolor": "black", "linewidth": 0, "pad": 1.5}
        axes.text(0.03, 0.97, _get_letter(index), transform=axes.transAxes, bbox=letter_box, **letter_style)
    legend = "; ".join(f"({_get_letter(index)}) {pane.name}" for index, pane in enumerate(panes))
    caption = f"{legend}. {detail} The inset magnifies the outlined region {inset.zoom:g} times."
    return save_canvas(canvas, "Images of one case", caption, is_preview=is_preview)


def _get_letter(index: int) -> str:
    cycle_count, letter_index = divmod(index, len(ascii_uppercase))
    return ascii_uppercase[letter_index] * (cycle_count + 1)

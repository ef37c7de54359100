"""A square panel of curves that rise from the origin, one for each arm or pair of arms."""

from collections.abc import Mapping

import numpy as np

from analysis.report.figures import (
    COLOURS,
    DASHES,
    GRID_COLOUR,
    MAX_CURVE_POINTS,
    MAX_INSET_LEGEND_ENTRIES,
    Json,
    build_line_trace,
    build_plot,
    escape_label,
)
from analysis.stats.curves import Curve

DIAGONAL = {
    "type": "line",
    "layer": "below",
    "x0": 0,
    "y0": 0,
    "x1": 1,
    "y1": 1,
    "line": {"color": GRID_COLOUR, "width": 1},
}


def build_curve_panel(
    curves: Mapping[str, Curve], *, title: str, x_title: str, y_title: str, has_diagonal: bool = False
) -> Json:
    """`curves` is keyed by legend entry. y runs from 0 to 1, and x to the end of the longest curve."""
    lines = []
    for index, (name, curve) in enumerate(curves.items()):
        indices = np.unique(np.linspace(0, len(curve.x) - 1, MAX_CURVE_POINTS).round().astype(int))
        style = {"color": COLOURS[index % len(COLOURS)], "dash": DASHES[index % len(DASHES)]}
        lines.append(build_line_trace(curve.x[indices], curve.y[indices], **style) | {"name": escape_label(name)})
    max_x = float(max(curve.x[-1] for curve in curves.values())) or 1.0
    legend, legend_height = {"x": 1, "xanchor": "right", "y": 0.02}, 0
    if len(lines) > MAX_INSET_LEGEND_ENTRIES:
        legend = {"x": 0, "xanchor": "left", "yref": "container", "y": 0, "yanchor": "bottom"}
        legend_height = 20 * len(lines)

    def build_axis(text: str, max_value: float) -> Json:
        axis_title = {"text": escape_label(text), "font": {"size": 11}, "standoff": 4}
        return {"range": [-0.02 * max_value, 1.02 * max_value], "automargin": False, "title": axis_title}

    return build_plot(
        lines,
        height=235 + legend_height,
        title={"text": escape_label(title), "font": {"size": 12}, "y": 0.97},
        xaxis=build_axis(x_title, max_x),
        yaxis=build_axis(y_title, 1) | {"dtick": 0.5},
        shapes=[DIAGONAL] if has_diagonal else [],
        legend=legend | {"font": {"size": 10}, "bgcolor": "rgba(0,0,0,0)"},
        margin={"l": 45, "r": 8, "t": 26, "b": 40 + legend_height},
        showlegend=True,
    )

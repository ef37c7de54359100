"""Draws the report's Plotly figures with matplotlib, so that each figure's data is defined once.

It supports what the report uses: lines, filled bands, markers with error bars, stacked bars, line shapes and
annotations. Series differ in dash, marker or lightness, so that they are legible in greyscale.
"""

import html
import math
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.ticker import MultipleLocator, PercentFormatter

from analysis.report.documents import replace_unprintable
from analysis.report.elements import Figure
from analysis.report.figures import GRID_COLOUR, TEXT_COLOUR, Json
from analysis.report.manuscript.canvas import FONT_SIZE, MAX_HEIGHT_INCHES, create_canvas, save_canvas
from analysis.report.manuscript.draft import TEXT_WIDTH_INCHES, FigureFiles

PIXELS_PER_INCH = 115
SQUARE_COLUMN_COUNT = 3
MAX_LABEL_LENGTH = 42
LINE_STYLES = {"solid": "-", "dash": "--", "dot": ":", "dashdot": "-."}
MARKERS = {"circle": "o", "square": "s", "diamond": "D", "triangle-up": "^"}


def render_figure(figure: Figure, notice: str) -> Iterator[FigureFiles]:
    """Yield `figure` as files, in several parts if its panels do not fit on one page."""
    column_count = min(SQUARE_COLUMN_COUNT, len(figure.panels)) if figure.square else 1
    if figure.square and len(figure.panels) == 4:
        column_count = 2
    layouts = [panel["layout"] for panel in figure.panels]
    row_height = max(layout["height"] for layout in layouts) / PIXELS_PER_INCH
    width = min(TEXT_WIDTH_INCHES, layouts[0].get("width", math.inf) / PIXELS_PER_INCH)
    if figure.square:
        width = TEXT_WIDTH_INCHES * column_count / SQUARE_COLUMN_COUNT
    page_size = column_count * max(1, int(MAX_HEIGHT_INCHES / row_height))
    for start in range(0, len(figure.panels), page_size):
        panels = figure.panels[start : start + page_size]
        row_count = math.ceil(len(panels) / column_count)
        canvas = create_canvas(width, row_count * row_height + 0.15, notice)
        grid = canvas.add_gridspec(row_count, column_count)
        for index, panel in enumerate(panels):
            draw_panel(canvas.add_subplot(grid[index]), panel)
        yield save_canvas(canvas, figure.title + (", continued" if start else ""), figure.caption)


def _decode_label(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    return textwrap.fill(replace_unprintable(html.unescape(text)).strip(), max_length)


def draw_panel(axes: Axes, panel: Json) -> None:
    layout, traces = panel["layout"], panel["data"]
    _draw_stacked_bars(axes, [trace for trace in traces if trace["type"] == "bar"])
    for trace in traces:
        if trace["type"] != "bar":
            _draw_scatter(axes, trace)
    for shape in layout.get("shapes", []):
        _draw_shape(axes, shape)
    for annotation in layout.get("annotations", []):
        x_coordinates = "axes fraction" if annotation.get("xref") == "paper" else "data"
        position, text = (annotation["x"], annotation["y"]), _decode_label(annotation["text"])
        axes.annotate(text, position, (6, 0), (x_coordinates, "data"), "offset points", va="center")
    _format_axis(axes, "x", layout["xaxis"])
    _format_axis(axes, "y", layout["yaxis"])
    if "title" in layout:
        axes.set_title(_decode_label(layout["title"]["text"], 80 if "annotations" in layout else 32))
    _draw_legend(axes, panel)


def _draw_legend(axes: Axes, panel: Json) -> None:
    layout, (handles, labels) = panel["layout"], axes.get_legend_handles_labels()
    if not handles or not layout.get("showlegend", True):
        return
    if layout["legend"].get("orientation") == "h":
        column_count = min(len(labels), max(1, 60 // (max(map(len, labels)) + 6)))
        axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=column_count, borderaxespad=0.1, columnspacing=1)
    else:
        axes.legend(loc="lower right", fontsize=FONT_SIZE - 1, borderaxespad=0.1)


def _get_legend_label(trace: Json) -> str:
    """Return the label of `trace`, or "" to omit it. matplotlib would omit one that starts with an underscore."""
    name = _decode_label(trace.get("name", "")) if trace.get("showlegend", True) else ""
    return f" {name}" if name.startswith("_") else name


def _get_line_style(line: Json) -> dict[str, Any]:
    return {
        "color": line.get("color", TEXT_COLOUR),
        "linestyle": LINE_STYLES[line.get("dash", "solid")],
        "linewidth": 0.7 * line.get("width", 2),
    }


def _draw_scatter(axes: Axes, trace: Json) -> None:
    x, y, label, opacity = trace["x"], trace["y"], _get_legend_label(trace), trace.get("opacity")
    if trace.get("fill") == "toself":
        axes.fill(x, y, color=trace["fillcolor"], alpha=opacity, linewidth=0)
        return
    if "lines" in trace["mode"]:
        axes.plot(x, y, label=label, alpha=opacity, **_get_line_style(trace.get("line", {})))
        label = ""
    if "markers" in trace["mode"]:
        _draw_markers(axes, trace, label)


def _draw_markers(axes: Axes, trace: Json, label: str) -> None:
    x, y, marker = np.array(trace["x"]), np.array(trace["y"]), trace.get("marker", {})
    colour = marker.get("color") or trace.get("line", {}).get("color", TEXT_COLOUR)
    if errors := trace.get("error_x"):
        axes.hlines(y, x - errors["arrayminus"], x + errors["array"], colour, linewidth=1)
    symbols = np.broadcast_to(marker.get("symbol", "circle"), x.shape)
    for index, symbol in enumerate(sorted(set(symbols))):
        axes.plot(
            x[symbols == symbol],
            y[symbols == symbol],
            MARKERS[symbol.removesuffix("-open")],
            color=colour,
            markerfacecolor="white" if symbol.endswith("-open") else colour,
            markersize=0.55 * marker.get("size", 6),
            alpha=marker.get("opacity"),
            label="" if index else label,
        )


def _draw_stacked_bars(axes: Axes, traces: Sequence[Json]) -> None:
    """Lightness falls with the score, because both ends of the report's diverging palette are the same grey."""
    offsets: Any = 0
    for trace, shade in zip(traces, np.linspace(0.05, 0.95, len(traces)), strict=True):
        style: Json = {"color": colormaps["Blues"](shade), "edgecolor": TEXT_COLOUR, "linewidth": 0.4}
        bars = axes.barh(trace["y"], trace["x"], left=offsets, label=_get_legend_label(trace), **style)
        text_colour = "white" if shade > 0.6 else "black"
        for label in axes.bar_label(bars, trace["text"], label_type="center", color=text_colour, size=FONT_SIZE - 1):
            label.set_in_layout(False)
        offsets = offsets + np.array(trace["x"])


def _draw_shape(axes: Axes, shape: Json) -> None:
    style: dict[str, Any] = _get_line_style(shape["line"]) | {"zorder": 1}
    if shape.get("yref") == "paper":
        axes.axvline(shape["x0"], **style)
    elif shape.get("xref") == "paper":
        axes.axhline(shape["y0"], **style)
    else:
        style["color"] = "0.7"
        axes.plot([shape["x0"], shape["x1"]], [shape["y0"], shape["y1"]], **style)


def _format_axis(axes: Axes, name: str, settings: Json) -> None:
    axis, set_limits = (axes.xaxis, axes.set_xlim) if name == "x" else (axes.yaxis, axes.set_ylim)
    if "tickvals" in settings:
        axis.set_ticks(settings["tickvals"], list(map(_decode_label, settings["ticktext"])))
    elif "dtick" in settings:
        axis.set_major_locator(MultipleLocator(settings["dtick"]))
    if settings.get("tickformat", "").endswith("%"):
        axis.set_major_formatter(PercentFormatter(1))
    if "range" in settings:
        set_limits(*settings["range"])
    elif settings.get("rangemode") == "tozero":
        set_limits(min(0, *axis.get_view_interval()), max(0, *axis.get_view_interval()))
    if "title" in settings:
        axis.set_label_text(_decode_label(settings["title"]["text"]))
    if settings.get("showgrid", True):
        axis.grid(color=GRID_COLOUR, linewidth=0.5)
    axes.set_axisbelow(True)

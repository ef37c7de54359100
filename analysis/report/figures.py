"""Plotly figures built as plain dictionaries, which avoids the cost of plotly's validation."""

import html
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from analysis.report.context import ReportContext
from analysis.report.elements import Figure, format_interval, format_number, format_percent
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.base import Endpoint
from analysis.stats.endpoints.registry import DEFAULT_ENDPOINTS
from analysis.stats.estimate import Estimate, Scale
from analysis.stats.roc import BAND_GRID

Json = dict[str, Any]

# Okabe and Ito's colour-blind-safe palette, with the paper's blue and orange first.
COLOURS = ("#0072b2", "#e07b00", "#009e73", "#cc79a7", "#56b4e9", "#7f7f7f")
DASHES = ("solid", "dash", "dot", "dashdot")
SYMBOLS = ("circle", "square", "diamond", "triangle-up")
DIVERGING_PALETTE = np.array([[178, 24, 43], [239, 160, 120], [222, 222, 222], [120, 175, 214], [33, 102, 172]])
TEXT_COLOUR, GRID_COLOUR = "#222222", "#e6e6e6"
MAX_CURVE_POINTS = 400
MAX_INSET_LEGEND_ENTRIES = 3


def escape_label(label: str) -> str:
    """HTML-escape `label`, because Plotly interprets tags in text."""
    return html.escape(label, quote=False)


def build_plot(data: list[Json], *, height: int, xaxis: Json, yaxis: Json, **layout: Any) -> Json:
    axis = {"gridcolor": GRID_COLOUR, "zeroline": False, "automargin": True, "fixedrange": True}
    return {
        "data": data,
        "layout": {
            "height": height,
            "font": {"family": "Helvetica, Arial, sans-serif", "size": 12, "color": TEXT_COLOUR},
            "margin": {"l": 10, "r": 10, "t": 10, "b": 40},
            "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom", "traceorder": "normal"},
            "xaxis": axis | xaxis,
            "yaxis": axis | yaxis,
            **layout,
        },
    }


def _build_category_axis(labels: list[str]) -> Json:
    """Return a y-axis with `labels` from top to bottom. Tick values are indices, so that 007 is not parsed as 7."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [f"{escape_label(label)} " for label in labels]}
    return ticks | {"range": [len(labels) - 0.5, -0.5], "showgrid": False}


def _build_error_bar_trace(
    points: Sequence[tuple[float, Estimate]], colour: str, symbol: str = "square", digits: int = 3
) -> Json:
    points = [(y, estimate) for y, estimate in points if estimate.is_known]
    estimates = [estimate for _, estimate in points]
    symbols = [symbol if estimate.has_interval else f"{symbol}-open" for estimate in estimates]
    return {
        "type": "scatter",
        "mode": "markers",
        "x": [estimate.value for estimate in estimates],
        "y": [y for y, _ in points],
        "text": [_format_estimate(estimate, digits) for estimate in estimates],
        "hoverinfo": "text",
        "marker": {"color": colour, "size": 8, "symbol": symbols},
        "error_x": {
            "array": [e.high - e.value if e.has_interval else 0 for e in estimates],
            "arrayminus": [e.value - e.low if e.has_interval else 0 for e in estimates],
            "color": colour,
            "thickness": 1.5,
            "width": 0,
        },
    }


def _format_estimate(estimate: Estimate, digits: int) -> str:
    if not estimate.is_known:
        return "not estimable"
    return (
        f"{format_number(estimate.value, digits)} "
        f"({format_interval(estimate, digits) if estimate.has_interval else 'no interval'})"
    )


def _build_vertical_line(x: float, **line: Any) -> Json:
    return {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": {"width": 1, **line}}


def format_forest_title(endpoint_label: str) -> str:
    return f"Difference in {endpoint_label}"


def build_forest_plots(context: ReportContext) -> Iterator[Figure]:
    plan, dataset = context.plan, context.dataset
    for endpoint in dict.fromkeys([plan.comparison_endpoint, *DEFAULT_ENDPOINTS.values()]):
        differences = {
            pair: estimates for pair in dataset.pairs if (estimates := _get_differences(context, endpoint, pair))
        }
        if not any(
            estimate.is_known for estimates_by_item in differences.values() for estimate in estimates_by_item.values()
        ):
            continue
        margin = plan.margin if endpoint is plan.primary_endpoint else None
        favored_arm = context.name_arm(dataset.pairs[0][1]) if len(dataset.pairs) == 1 else "the arm named first"
        caption = f"Right of the line favours {favored_arm}. Bars are {context.ci_label}s."
        if reversed_items := [
            item for item in context.plan.get_endpoint_items(endpoint) if dataset.get_sign(item, endpoint) < 0
        ]:
            caption += f" The sign is reversed{context.format_items(reversed_items)}, where lower is better."
        if margin:
            caption += " The dashed line is the non-inferiority margin."
        panels = [
            _build_forest_panel(
                context, endpoint, pair, estimates_by_item, margin if dataset.is_directed(pair) else None
            )
            for pair, estimates_by_item in differences.items()
        ]
        if len(panels) > 1:
            bounds = [
                bound
                for estimates_by_item in differences.values()
                for estimate in estimates_by_item.values()
                for bound in estimate[:3]
            ]
            low, high = np.nanmin([*bounds, -(margin or 0)]), np.nanmax([*bounds, 0])
            padding = 0.05 * (high - low) or 0.05
            for panel in panels:
                panel["layout"]["xaxis"]["range"] = [float(low - padding), float(high + padding)]
        yield Figure(format_forest_title(endpoint.label), caption, panels)


def _get_differences(context: ReportContext, endpoint: Endpoint, pair: tuple[str, ...]) -> dict[str, Estimate]:
    """Return the differences by item, signed so that a positive value favors the second arm of `pair`."""
    return {
        item: row.estimate.apply_sign(context.dataset.get_sign(item, endpoint))
        for item in context.plan.get_endpoint_items(endpoint)
        if (
            row := context.results.get(endpoint.table, item, build_comparison_key(*pair), endpoint.difference_statistic)
        )
    }


def _build_forest_panel(
    context: ReportContext,
    endpoint: Endpoint,
    pair: tuple[str, ...],
    differences: dict[str, Estimate],
    margin: float | None,
) -> Json:
    digits, points = endpoint.digits, list(enumerate(differences.values()))
    shapes = [
        _build_vertical_line(0, color=TEXT_COLOUR),
        *([_build_vertical_line(-margin, color="#b2182b", dash="dash")] if margin else []),
    ]
    labels = [
        context.get_label(item) + (", reversed" if context.dataset.get_sign(item, endpoint) < 0 else "")
        for item in differences
    ]
    annotation_style = {"xref": "paper", "x": 1, "xanchor": "left", "showarrow": False}
    title = escape_label(f"{context.format_difference(*pair)}, {endpoint.label}")
    return build_plot(
        [_build_error_bar_trace(points, COLOURS[0], digits=digits)],
        height=65 + 26 * len(points),
        title={
            "text": title,
            "font": {"size": 13},
            "xref": "paper",
            "yref": "paper",
            "y": 1,
            "yanchor": "bottom",
            "pad": {"b": 6},
        },
        xaxis={},
        yaxis=_build_category_axis(labels),
        shapes=shapes,
        annotations=[annotation_style | {"y": y, "text": _format_estimate(estimate, digits)} for y, estimate in points],
        margin={"l": 180, "r": 180, "t": 35, "b": 25},
        showlegend=False,
    )


def build_roc_figures(context: ReportContext) -> Iterator[Figure]:
    panels = []
    for item in context.dataset.lesion_sets:
        bands: list[Json] = []
        lines: list[Json] = []
        for index, arm in enumerate(context.dataset.test_arms):
            curve, colour = context.results.curves[item, arm], COLOURS[index % len(COLOURS)]
            if not curve.auc.is_known:
                continue
            if curve.band is not None:
                x, y = np.r_[BAND_GRID, BAND_GRID[::-1]], np.r_[curve.band[0], curve.band[1, ::-1]]
                fill = {"fill": "toself", "fillcolor": colour, "opacity": 0.18, "hoverinfo": "skip"}
                bands.append(build_line_trace(x, y, width=0) | fill | {"showlegend": False})
            indices = np.unique(np.linspace(0, len(curve.sensitivity) - 1, MAX_CURVE_POINTS).round().astype(int))
            line = build_line_trace(
                curve.false_positive_rate[indices], curve.sensitivity[indices], color=colour, dash=DASHES[index % 4]
            )
            lines.append(
                line | {"name": escape_label(f"{context.get_arm_heading(arm)} {format_number(curve.auc.value)}")}
            )
        if lines:
            unit_axis = {"range": [-0.02, 1.02], "dtick": 0.5, "automargin": False}
            panel = build_plot(
                bands + lines,
                height=235,
                title={"text": escape_label(context.get_label(item)), "font": {"size": 12}, "y": 0.97},
                xaxis=unit_axis | {"title": {"text": "1 − specificity", "font": {"size": 11}, "standoff": 4}},
                yaxis=unit_axis | {"title": {"text": "Sensitivity", "font": {"size": 11}, "standoff": 4}},
                shapes=[
                    {"type": "line", "x0": 0, "y0": 0, "x1": 1, "y1": 1, "line": {"color": GRID_COLOUR, "width": 1}}
                ],
                legend={"x": 1, "xanchor": "right", "y": 0.02, "font": {"size": 10}, "bgcolor": "rgba(0,0,0,0)"},
                margin={"l": 45, "r": 8, "t": 26, "b": 40},
                showlegend=True,
            )
            if len(lines) > MAX_INSET_LEGEND_ENTRIES:
                legend_height = 20 * len(lines)
                panel["layout"]["height"] += legend_height
                panel["layout"]["margin"]["b"] += legend_height
                panel["layout"]["legend"] |= {
                    "x": 0,
                    "xanchor": "left",
                    "yref": "container",
                    "y": 0,
                    "yanchor": "bottom",
                }
            panels.append(panel)
    if len(panels) == 1:
        panels[0]["layout"] |= {"width": 420, "height": panels[0]["layout"]["height"] + 195}
    if panels:
        yield Figure(
            "ROC curves",
            f"The curves of {'single reads' if context.plan.unit == 'read' else 'median scores'}, with their AUCs. "
            f"Bands are pointwise {context.ci_label}s.",
            panels,
            square=len(panels) > 1,
        )


def build_line_trace(x: np.ndarray, y: np.ndarray, **line: Any) -> Json:
    return {"type": "scatter", "mode": "lines", "x": x.round(4).tolist(), "y": y.round(4).tolist(), "line": line}


def build_likert_figures(context: ReportContext) -> Iterator[Figure]:
    dataset = context.dataset
    for sign in (1, -1):
        for scale in dict.fromkeys(dataset.scales[item] for item in dataset.quality_items):
            yield from _build_likert_figure(context, sign, scale)


def _build_likert_figure(context: ReportContext, sign: int, scale: Scale | None) -> Iterator[Figure]:
    """Yield the figure for the items with direction `sign` and `scale`, so that a colour has one meaning."""
    fractions: dict[tuple[str, str], dict[float, float]] = {}
    for row in context.results:
        if (
            row.table == "distribution"
            and row.n
            and (context.dataset.get_sign(row.item), context.dataset.scales[row.item]) == (sign, scale)
        ):
            fractions.setdefault((row.item, row.arm), {})[float(row.statistic.removeprefix("score_"))] = (
                row.value / row.n
            )
    if not fractions:
        return
    levels = sorted({level for fractions_by_level in fractions.values() for level in fractions_by_level})
    items = list(dict.fromkeys(item for item, _ in fractions))
    low, high = context.plan.get_stated_scale(items[0]) or (min(levels[0], 1), max(levels[-1], 5))
    y_positions = [row + 0.5 * items.index(item) for row, (item, _) in enumerate(fractions)]
    bars = []
    for level in levels:
        colour = [
            round(np.interp(level, np.linspace(low, high, 5), channel)) for channel in DIVERGING_PALETTE[::sign].T
        ]
        bars.append(
            {
                "type": "bar",
                "orientation": "h",
                "name": f"{level:g}",
                "x": [fractions_by_level.get(level, 0) for fractions_by_level in fractions.values()],
                "y": y_positions,
                "marker": {"color": "rgb({}, {}, {})".format(*colour)},
                "text": [
                    format_percent(fractions_by_level[level], 0) if fractions_by_level.get(level, 0) >= 0.07 else ""
                    for fractions_by_level in fractions.values()
                ],
                "insidetextanchor": "middle",
                "hoverinfo": "x+name",
            }
        )
    labels = [f"{context.get_label(item)}: {context.arm_labels.get(arm, arm)}" for item, arm in fractions]
    panel = build_plot(
        bars,
        height=int(90 + 23 * (y_positions[-1] + 1)),
        xaxis={"tickformat": ".0%", "range": [0, 1], "title": {"text": "Share of reads"}},
        yaxis=_build_category_axis(labels) | {"tickvals": y_positions, "range": [y_positions[-1] + 0.5, -0.5]},
        barmode="stack",
        margin={"l": 10, "r": 20, "t": 30, "b": 40},
    )
    title, better_direction = (
        ("Quality scores", "higher") if sign > 0 else ("Quality scores on which lower is better", "lower")
    )
    yield Figure(title, f"Every single read, by score; {better_direction} is better.", [panel])


def build_icc_figures(context: ReportContext) -> Iterator[Figure]:
    items, arms, traces = context.dataset.ratings.items, context.dataset.arms, []
    for index, arm in enumerate(arms):
        offset = 0.7 * ((index + 0.5) / len(arms) - 0.5)
        rows = [context.results.get("icc", item, arm, "icc2_1") for item in items]
        points = [(y + offset, row.estimate) for y, row in enumerate(rows) if row]
        trace = _build_error_bar_trace(points, COLOURS[index % len(COLOURS)], SYMBOLS[index % len(SYMBOLS)])
        traces.append(trace | {"name": escape_label(context.get_arm_heading(arm))})
    if any(trace["x"] for trace in traces):
        panel = build_plot(
            traces,
            height=90 + (12 + 8 * len(arms)) * len(items),
            xaxis={"title": {"text": "ICC(2,1)"}, "rangemode": "tozero"},
            yaxis=_build_category_axis([context.get_label(item) for item in items]),
            margin={"l": 10, "r": 10, "t": 30, "b": 40},
        )
        yield Figure(
            "Reader agreement", f"1 is perfect agreement and 0 is chance. Bars are {context.ci_label}s.", [panel]
        )

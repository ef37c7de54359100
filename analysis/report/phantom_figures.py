"""The figures of a phantom check as inline SVG, which prints and needs no script."""

from django.template.loader import render_to_string

from analysis.phantom.protocols import SCANS
from analysis.phantom.verdicts import get_scans
from analysis.report.elements import Markup
from analysis.report.phantom_tables import get_modulations

# Overlay sizes, as fractions of the image width.
LABEL_FONT_FRACTION = 1 / 35
LABEL_OUTLINE_FRACTION = 1 / 200
# Higher modulations are clipped to the chart's y range.
MAX_PLOTTED_MODULATION = 1.03


def render_slice_figures(result: dict, figures: list[dict]) -> Markup:
    """Render `figures`, the output of `analysis.phantom.figures.build_figures`, with one image per scan."""
    scans = get_scans(result)
    figure_contexts = [
        figure | {"images": [_build_image_context(figure["pictures"][scan], SCANS[scan]) for scan in scans]}
        for figure in figures
    ]
    context = {"figures": figure_contexts, "is_paired": len(scans) > 1}
    return Markup(render_to_string("phantom/_slice_figures.html", context))


def _build_image_context(image: dict, scan_name: str) -> dict:
    width = image["view"][2]
    sizes = {"font_size": width * LABEL_FONT_FRACTION, "outline_width": width * LABEL_OUTLINE_FRACTION}
    return image | sizes | {"scan_name": scan_name}


def render_modulation_chart(result: dict) -> Markup:
    curves = [
        {
            "scan": scan,
            "name": SCANS[scan],
            "legend_y": 22 + 16 * index,
            "points": [
                (_compute_x(frequency), _compute_y(modulation))
                for frequency, modulation in get_modulations(measurements).items()
            ],
        }
        for index, (scan, measurements) in enumerate(get_scans(result).items())
    ]
    context = {
        "curves": curves,
        "x_ticks": [(_compute_x(int(frequency)), frequency) for frequency in result["modulation"]],
        "y_ticks": [(_compute_y(percent / 100), percent) for percent in range(0, 101, 20)],
        "threshold_y": _compute_y(result["resolved_modulation"]),
        "threshold_percent": f"{100 * result['resolved_modulation']:g}",
    }
    return Markup(render_to_string("phantom/_modulation_chart.html", context))


def _compute_x(frequency: int) -> int:
    """Return the chart's x coordinate of `frequency`: 4 lp/cm is at 60, and 12 lp/cm at 420."""
    return 60 + 45 * (frequency - 4)


def _compute_y(modulation: float) -> float:
    """Return the chart's y coordinate of `modulation`: 0 is at 210, and 1 at 10."""
    return round(210 - 200 * min(modulation, MAX_PLOTTED_MODULATION), 1)

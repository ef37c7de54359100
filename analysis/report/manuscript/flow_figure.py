"""Draws the case flow, in the layout of the app's flow chart."""

from dataclasses import replace
from itertools import pairwise

from matplotlib.patches import Rectangle

from analysis.report.documents import replace_unprintable
from analysis.report.manuscript.canvas import FONT_SIZE, MAX_HEIGHT_INCHES, create_canvas, save_canvas
from analysis.report.manuscript.draft import FigureFiles, format_blank
from readerstudy.cases.importing.flow_chart import compute_flow_layout
from readerstudy.cases.importing.flow_stage import Stage

PIXELS_PER_INCH = 115
ARROW_STYLE = {"arrowstyle": "-|>", "color": "black", "linewidth": 0.8, "shrinkA": 0, "shrinkB": 0}


def render_flow_figure(stages: list[Stage], analysed_count: int, notice: str) -> FigureFiles:
    """Draw `stages`, which are the study's current ones. `analysed_count` is the number of cases in the results."""
    caption, last_stage = "", stages[-1]
    if analysed_count < last_stage.count:
        excluded = {"No score in this analysis": last_stage.count - analysed_count}
        scheduled_stage = replace(last_stage, title="Cases scheduled", excluded=excluded)
        stages = [*stages[:-1], scheduled_stage, Stage(last_stage.title, analysed_count)]
    elif analysed_count > last_stage.count:
        caption = format_blank(f"cases were excluded after this analysis, which still has {analysed_count}")
    layout = compute_flow_layout(stages)
    scale = min(1, MAX_HEIGHT_INCHES * PIXELS_PER_INCH / layout.height)
    width_inches, height_inches = (scale * size / PIXELS_PER_INCH + 0.25 for size in (layout.width, layout.height))
    canvas = create_canvas(width_inches, height_inches, notice)
    axes = canvas.add_subplot(xlim=(0, layout.width), ylim=(layout.height, 0))
    axes.set_axis_off()
    for alignment, boxes in (("center", layout.stage_boxes), ("left", layout.exclusion_boxes)):
        for box in boxes:
            axes.add_patch(Rectangle((box.x, box.y), box.width, box.height, fill=False, linewidth=0.8))
            for baseline, line in box.lines:
                axes.text(box.text_x, baseline, replace_unprintable(line), ha=alignment, size=scale * FONT_SIZE)
    for upper_box, lower_box in pairwise(layout.stage_boxes):
        axes.annotate("", (layout.center_x, lower_box.y), (layout.center_x, upper_box.bottom), arrowprops=ARROW_STYLE)
    for box in layout.exclusion_boxes:
        axes.annotate("", (box.x, box.center_y), (layout.center_x, box.center_y), arrowprops=ARROW_STYLE)
    return save_canvas(canvas, "Flow of cases", caption)

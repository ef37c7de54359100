"""Renders the case flow as plain SVG, which journals' tools can edit."""

import textwrap
from itertools import pairwise
from typing import NamedTuple

from django.template.loader import render_to_string
from django.utils.safestring import SafeString

from readerstudy.cases.importing.flow_stage import Stage

LINE_HEIGHT, PADDING, GAP = 19, 11, 22
STAGE_LEFT, STAGE_WIDTH = 2, 290
EXCLUSION_LEFT, EXCLUSION_WIDTH, EXCLUSION_LINE_LENGTH = 230, 430, 52


class Box(NamedTuple):
    """A box of the chart. `text_x` is the text's centre for a stage, and its left edge for an exclusion."""

    x: int
    y: int
    width: int
    height: int
    text_x: int
    lines: list[tuple[int, str]]

    @property
    def center_y(self) -> int:
        return self.y + self.height // 2

    @property
    def bottom(self) -> int:
        return self.y + self.height


def _build_box(x: int, y: int, width: int, text_x: int, lines: list[str]) -> Box:
    baselines = [(y + PADDING + LINE_HEIGHT * number - 5, line) for number, line in enumerate(lines, start=1)]
    return Box(x, y, width, 2 * PADDING + LINE_HEIGHT * len(lines), text_x, baselines)


def _format_exclusion_lines(excluded: dict[str, int]) -> list[str]:
    lines = [f"Excluded (n = {sum(excluded.values())})"]
    for reason, count in excluded.items():
        # XML cannot represent control characters. The spaces around = are non-breaking.
        text = f"{''.join(filter(str.isprintable, reason))} (n\xa0=\xa0{count})"
        lines += textwrap.wrap(text, EXCLUSION_LINE_LENGTH, initial_indent="• ", subsequent_indent="\xa0\xa0")
    return lines


class FlowLayout(NamedTuple):
    """The chart's geometry in pixels. The arrows between stages run along `center_x`."""

    width: int
    height: int
    center_x: int
    stage_boxes: list[Box]
    exclusion_boxes: list[Box]


def compute_flow_layout(stages: list[Stage]) -> FlowLayout:
    center_x, top = STAGE_LEFT + STAGE_WIDTH // 2, 2
    stage_boxes, exclusion_boxes = [], []
    for stage in stages:
        stage_boxes.append(
            _build_box(STAGE_LEFT, top, STAGE_WIDTH, center_x, [f"{stage.title} (n = {stage.count})", *stage.notes])
        )
        top = stage_boxes[-1].bottom + GAP
        if stage.excluded:
            exclusion_boxes.append(
                _build_box(
                    EXCLUSION_LEFT,
                    top,
                    EXCLUSION_WIDTH,
                    EXCLUSION_LEFT + PADDING,
                    _format_exclusion_lines(stage.excluded),
                )
            )
            top = exclusion_boxes[-1].bottom
        top += GAP
    width = EXCLUSION_LEFT + EXCLUSION_WIDTH + 2 if exclusion_boxes else STAGE_WIDTH + 4
    return FlowLayout(width, stage_boxes[-1].bottom + 2, center_x, stage_boxes, exclusion_boxes)


def render_flow_svg(stages: list[Stage]) -> SafeString:
    layout = compute_flow_layout(stages)
    context = layout._asdict() | {
        "stage_pairs": list(pairwise(layout.stage_boxes)),
        "groups": [("middle", layout.stage_boxes), ("start", layout.exclusion_boxes)],
    }
    return render_to_string("importing/flow.svg", context)

"""Fits a table to the width of a portrait page, in the same way for Word and LaTeX."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from analysis.report.elements import Cell, ReportTable
from analysis.report.manuscript.draft import TEXT_WIDTH_INCHES

TEXT_WIDTH_POINTS = 72 * TEXT_WIDTH_INCHES
CELL_PADDING_POINTS = 3
# The mean width of a character, as a fraction of the font size.
CHARACTER_WIDTH = 0.53
BOLD_WIDTH_RATIO = 1.2
FONT_SIZES = (9, 8, 7, 6)
# A longer word, such as a hash, is broken.
MAX_WORD_LENGTH = 24
MIN_WRAPPED_LENGTH = 14


@dataclass(frozen=True)
class TableLayout:
    """`widths` are in points, with padding. If `is_stacked`, a cell's detail goes on a second line."""

    widths: list[float]
    font_size: int
    is_stacked: bool


def _measure_longest_word(text: str) -> int:
    return min(MAX_WORD_LENGTH, max(map(len, text.split()), default=0))


def _measure_cell(cell: Cell, *, is_text: bool, is_stacked: bool) -> int:
    """Return the minimum width of `cell` in characters. Only text columns wrap."""
    if is_text:
        return max(_measure_longest_word(cell.full_text) + 1, min(len(cell.full_text), MIN_WRAPPED_LENGTH))
    if is_stacked and cell.detail:
        return max(len(cell.text) + len(cell.marker), len(cell.detail) + 1)
    return len(cell.full_text) + len(cell.marker) + 1


def compute_table_layout(table: ReportTable) -> TableLayout:
    """Return the layout with the largest font that fits. If none does, the columns shrink and their cells wrap."""
    columns = list(zip(*table.rows, strict=True))
    available_width = TEXT_WIDTH_POINTS - 2 * CELL_PADDING_POINTS * len(columns)
    for font_size, is_stacked in product(FONT_SIZES, (False, True)):
        lengths = [
            max(
                BOLD_WIDTH_RATIO * _measure_longest_word(heading) + 1,
                *(_measure_cell(cell, is_text=index < table.label_columns, is_stacked=is_stacked) for cell in cells),
            )
            for index, (heading, cells) in enumerate(zip(table.header, columns, strict=True))
        ]
        widths = CHARACTER_WIDTH * font_size * np.array(lengths)
        if widths.sum() <= available_width:
            break
    unwrapped_lengths = [max(len(cell.full_text) for cell in cells) for cells in columns[: table.label_columns]]
    shortfalls = np.zeros(len(columns))
    shortfalls[: table.label_columns] = CHARACTER_WIDTH * font_size * np.array(unwrapped_lengths)
    shortfalls = (shortfalls - widths).clip(0, available_width)
    if shortfalls.any():
        widths += shortfalls * np.clip((available_width - widths.sum()) / shortfalls.sum(), 0, 1)
    widths = widths * available_width / widths.sum() + 2 * CELL_PADDING_POINTS
    return TableLayout(widths.tolist(), font_size, is_stacked)

"""Report tables of each item's source of truth and each case table column's role."""

from collections.abc import Iterator

import numpy as np

from analysis.report.context import ReportContext, decapitalize
from analysis.report.elements import Cell, ReportTable
from readerstudy.cases.case_tables.columns import CASE, SEX, SUBGROUP, Column
from readerstudy.common.text import format_count


def build_truth_tables(context: ReportContext) -> Iterator[ReportTable]:
    header = ["Item", "Source of truth", "Positive", "Negative", "Unknown"]
    caption = "Numbers of cases. A case whose truth is unknown is left out of that item's accuracy."
    table = ReportTable("Truth", "Truth by item", header, caption, label_columns=2)
    for item in context.dataset.lesion_items:
        counts = (Cell(f"{count:,}", value=count) for count in _count_truth(context, item))
        table.add_row(context.get_label(item), _describe_source(context, item), *counts)
    yield table
    table = ReportTable("Case table", "Columns of the case table", ["Column", "Used as"], label_columns=2)
    for column in _list_nonempty_columns(context):
        table.add_row(column.heading, _describe_use(context, column))
    yield table


def summarize_columns(context: ReportContext) -> Iterator[str]:
    """Yield one line per non-empty column of the case table, for command-line output."""
    for column in _list_nonempty_columns(context):
        line = f"Column “{column.heading}”: {decapitalize(_describe_use(context, column))}"
        if _is_truth_in_use(context, column):
            line += " ({:,} positive, {:,} negative, {:,} unknown)".format(*_count_truth(context, column.item_key))
        yield line


def list_truth_cautions(context: ReportContext) -> Iterator[str]:
    dataset = context.dataset
    counts = {item: _count_truth(context, item) for item in dataset.lesion_items if dataset.has_external_truth(item)}
    if incomplete_items := [item for item, (*_, unknown_count) in counts.items() if unknown_count]:
        case_count = np.isnan(dataset.get_truth(incomplete_items)).any(axis=0).sum()
        yield (
            f"The truth{context.format_items(incomplete_items)} is unknown in {format_count(case_count, 'case')}. "
            "Those reads are left out of the accuracy."
        )
    if all_positive_items := [
        item for item, (positive_count, negative_count, _) in counts.items() if positive_count and not negative_count
    ]:
        yield f"The truth{context.format_items(all_positive_items)} has no negative case."


def _list_nonempty_columns(context: ReportContext) -> list[Column]:
    return [
        column
        for column in context.dataset.ratings.case_attributes.columns
        if column.use != CASE and not column.is_blank
    ]


def _count_truth(context: ReportContext, item: str) -> tuple[int, int, int]:
    """Return the numbers of positive, negative and unknown cases for `item`."""
    truth = context.dataset.get_truth([item])[0]
    return int((truth == 1).sum()), int((truth == 0).sum()), int(np.isnan(truth).sum())


def _is_truth_in_use(context: ReportContext, column: Column) -> bool:
    return column.item_key in context.dataset.lesion_items and context.dataset.has_external_truth(column.item_key)


def _describe_source(context: ReportContext, item: str) -> str:
    dataset = context.dataset
    if dataset.has_external_truth(item):
        headings = [column.heading for column in _list_nonempty_columns(context) if column.item_key == item]
        return f"Case table, column “{headings[0]}”" if headings else "Ratings file"
    if dataset.reference:
        scale = " on the reversed scale" if item in dataset.lower_is_better else ""
        return f"{context.get_arm_heading(dataset.reference)}: median of {context.plan.present:g} or more{scale}"
    return "No truth"


def _describe_use(context: ReportContext, column: Column) -> str:
    if column.item_key:
        return f"Truth{context.format_items([column.item_key])}" if _is_truth_in_use(context, column) else "Not used"
    if column.use in (SUBGROUP, SEX) and column.name in (context.plan.subgroups or ()):
        return "Subgroup"
    return column.use.capitalize() if column.is_used and column.use != SUBGROUP else "Not used"

"""The report's counts, curves and sentences on free-response marks."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from analysis.report.context import ReportContext
from analysis.report.curves import build_curve_panel
from analysis.report.elements import Figure, ReportTable, format_interval, format_number
from analysis.stats.curves import Curve
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.base import Endpoint
from analysis.stats.endpoints.registry import AFROC, FALSE_MARKS, LESION_SENSITIVITY, WEIGHTED_AFROC
from analysis.stats.estimate import Mask
from analysis.stats.localization import Marks, compute_afroc_curve, compute_froc_curve
from analysis.stats.rows.inference import build_model

COUNT_HEADINGS = {
    "reads": "Reads",
    "lesions_shown": "Lesions shown",
    "lesions_marked": "Lesions marked",
    "false_marks": "False marks",
}


def build_count_tables(context: ReportContext) -> Iterator[ReportTable]:
    table = ReportTable(
        "Marks",
        "Lesions and marks",
        ["Item", "Arm", *COUNT_HEADINGS.values()],
        "Totals over readers. Several marks on one lesion count once.",
        label_columns=2,
    )
    for item in context.dataset.mark_items:
        get_row = partial(context.results.get, "marks", item)
        if not (
            totals := [
                row.value
                for name in ("lesions", "cases_with_lesions", "cases_without_lesions")
                if (row := get_row("all", name))
            ]
        ):
            continue
        table.caption += " {}: {:,.0f} lesions in {:,.0f} cases, and {:,.0f} cases without.".format(
            context.get_label(item), *totals
        )
        for arm in context.dataset.test_arms:
            cells = [table.format_value(get_row(arm, name), 0) for name in COUNT_HEADINGS]
            table.add_row(context.get_label(item), context.get_arm_heading(arm), *cells)
    yield table


def _compute_curves(
    context: ReportContext, item: str, endpoint: Endpoint, compute_curve: Callable[[Marks, int, Mask], Curve]
) -> dict[str, Curve]:
    """Return each arm's curve by its legend entry, for the readers who are in the estimate of `endpoint`."""
    dataset, curves = context.dataset, {}
    merit = build_model(dataset, endpoint, item).accuracy
    for arm, values in zip(dataset.test_arms, merit.values, strict=True) if merit.reader_mask.any() else ():
        area = "" if endpoint is LESION_SENSITIVITY else f" {format_number(values.mean())}"
        curves[context.get_arm_heading(arm) + area] = compute_curve(
            dataset.ratings.marks[item], dataset.ratings.arms.index(arm), merit.reader_mask
        )
    return curves


def build_curve_figures(context: ReportContext) -> Iterator[Figure]:
    false_fraction = "False-positive fraction"
    for item in context.dataset.ratings.marks if context.dataset.test_arms else ():
        panels = [
            build_curve_panel(curves, title=title, x_title=x_title, y_title=y_title)
            for title, x_title, y_title, endpoint, compute_curve in (
                (
                    "wAFROC",
                    false_fraction,
                    "Weighted lesion sensitivity",
                    WEIGHTED_AFROC,
                    partial(compute_afroc_curve, weighted=True),
                ),
                ("AFROC", false_fraction, "Lesion sensitivity", AFROC, partial(compute_afroc_curve, weighted=False)),
                ("FROC", "False marks per case", "Lesion sensitivity", LESION_SENSITIVITY, compute_froc_curve),
            )
            if (curves := _compute_curves(context, item, endpoint, compute_curve))
        ]
        if panels:
            caption = (
                "Means over readers, with the areas. The false-positive fraction is that of lesion-free cases with a "
                "false mark; beyond the lowest rating, each reader's curve runs straight to (1, 1)."
            )
            yield Figure(f"Localisation curves{context.format_items([item])}", caption, panels, square=True)


def describe_marks(context: ReportContext) -> Iterator[str]:
    """Yield a paragraph per item on the primary pair's differences, apart from the primary result."""
    plan, pair = context.plan, context.dataset.pairs[0]
    first, second = map(context.name_arm, pair)
    for item in context.dataset.mark_items:
        clauses = []
        for endpoint in (WEIGHTED_AFROC, LESION_SENSITIVITY, FALSE_MARKS):
            row = context.results.get(endpoint.table, item, build_comparison_key(*pair), endpoint.difference_statistic)
            if row and row.estimate.has_interval and (endpoint, item) != (plan.primary_endpoint, plan.primary_item):
                clauses.append(
                    f"{format_number(row.value, endpoint.digits, signed=True)} in {endpoint.label} "
                    f"({context.ci_label} {format_interval(row.estimate, endpoint.digits)})"
                )
        if clauses:
            yield f"In localisation{context.format_items([item])}, {second} minus {first} is {'; '.join(clauses)}."


def check_unmarked_reads(context: ReportContext) -> Iterator[str]:
    """Warn if reads without marks seem to have been omitted, which would inflate every figure of merit."""
    for item, marks in context.dataset.ratings.marks.items():
        is_read = marks.read_mask
        is_expected = is_read.any(axis=2, keepdims=True) & is_read.any(axis=(0, 1))
        if (is_expected & ~is_read).any() and not np.isneginf(marks.highest_ratings).any():
            yield (
                f"Every read{context.format_items([item])} has a mark, and {(is_expected & ~is_read).sum():,} reads "
                "are absent and taken as not done. A read that found nothing needs a row with an empty rating."
            )

"""Report tables and conclusion text for rankings of arms."""

from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext
from analysis.report.elements import ReportTable, format_number, join_names
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.registry import MEAN_RANK


def build_rank_tables(context: ReportContext) -> Iterator[ReportTable]:
    for item in context.dataset.rank_items:
        get_mean_row, get_share_row = (partial(context.results.get, name, item) for name in (MEAN_RANK.table, "ranks"))
        table = ReportTable(
            "Ranks",
            f"Ranking: {context.get_label(item)}",
            ["Arm", "Cases", "Mean rank", "Ranked first"],
            f"Mean over readers ({context.ci_label}). 1 is the best rank.",
        )
        for arm in context.dataset.get_compared_arms(item):
            row = get_mean_row(arm, MEAN_RANK.key)
            cells = [
                table.format_estimate(estimate_row, 2) for estimate_row in (row, get_share_row(arm, "share_first"))
            ]
            table.add_row(context.get_arm_heading(arm), table.format_n(row), *cells)
        yield table
        table = ReportTable(
            "Rank pairs",
            f"Ranking, pair by pair: {context.get_label(item)}",
            ["Pair", "Cases", "Difference in mean rank", "Ranked better", "p", "Holm p"],
            "A negative difference favours the arm named first. Ranked better is the share of rankings that put it "
            f"ahead ({context.ci_label}), ties counting a half. Holm p is adjusted over the pairs.",
        )
        for pair in context.dataset.get_compared_pairs(item):
            key = build_comparison_key(*pair)
            table.add_row(
                context.format_difference(*pair),
                table.format_n(get_mean_row(key, "p_or")),
                table.format_estimate(get_mean_row(key, MEAN_RANK.difference_statistic), 2, signed=True),
                table.format_estimate(get_share_row(key, "share_better"), 2),
                *(table.format_p(get_mean_row(key, name), context.plan.alpha) for name in ("p_or", "p_or_holm_pairs")),
            )
        yield table


def describe_rankings(context: ReportContext) -> Iterator[str]:
    for item in context.dataset.rank_items:
        rows = [
            row
            for arm in context.dataset.get_compared_arms(item)
            if (row := context.results.get(MEAN_RANK.table, item, arm, MEAN_RANK.key)) and row.estimate.is_known
        ]
        rows.sort(key=lambda row: row.value)
        if rows:
            ranks = join_names([f"{format_number(row.value, 2)} for {context.name_arm(row.arm)}" for row in rows])
            yield f"In the ranking “{context.get_label(item)}”, where 1 is best, the mean rank is {ranks}."

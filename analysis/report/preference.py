"""Report tables and conclusion text for side-by-side items."""

from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext
from analysis.report.elements import ReportTable, format_interval, format_number, format_p_clause, format_percent
from analysis.stats.dataset import build_comparison_key


def build_preference_tables(context: ReportContext) -> Iterator[ReportTable]:
    groups = {"all": "All", **{f"reader={reader}": reader for reader in context.dataset.ratings.readers}}
    for item, (first_arm, second_arm) in context.dataset.preference_pairs.items():
        pair = build_comparison_key(first_arm, second_arm)
        table = ReportTable(
            "Preference",
            f"Side by side: {context.get_label(item)}",
            [
                "Reader",
                "Cases",
                context.get_arm_heading(first_arm),
                "Neither",
                context.get_arm_heading(second_arm),
                "Net",
                "Left − right",
                "p",
                "Sign p",
            ],
            f"The share of answers that prefer each arm ({context.ci_label}). Net is {context.name_arm(second_arm)} "
            f"minus {context.name_arm(first_arm)}; left − right shows a liking for one side. "
            f"p: Obuchowski-Rockette, {context.plan.readers} readers, "
            f"{context.plan.cases} cases. Sign p: exact test of each case's majority, for these readers alone.",
        )
        for group, label in groups.items():
            get_row = partial(context.results.get, "preference", item, subgroup=group)
            if net_row := get_row(pair, "net_share"):
                table.add_row(
                    label,
                    table.format_n(net_row),
                    *(
                        table.format_estimate(row, 2)
                        for row in (
                            get_row(first_arm, "share"),
                            get_row("all", "share_tied"),
                            get_row(second_arm, "share"),
                        )
                    ),
                    *(
                        table.format_estimate(row, 2, signed=True)
                        for row in (net_row, get_row("all", "net_share_left"))
                    ),
                    *(table.format_p(get_row(pair, test), context.plan.alpha) for test in ("p_or", "p_sign")),
                )
        yield table


def describe_preferences(context: ReportContext) -> Iterator[tuple[str, str]]:
    """Yield (headline, paragraph) for each side-by-side item."""
    for item, (first_arm, second_arm) in context.dataset.preference_pairs.items():
        get_row, pair = partial(context.results.get, "preference", item), build_comparison_key(first_arm, second_arm)
        rows = (
            get_row(first_arm, "share"),
            get_row(second_arm, "share"),
            get_row(pair, "net_share"),
            get_row(pair, "p_or_holm"),
        )
        first_fraction, second_fraction, net_preference, p = (row.estimate for row in rows if row)
        if not net_preference.is_known:
            continue
        text = (
            f"Side by side (“{context.get_label(item)}”), {format_percent(second_fraction.value, 0)} of answers "
            f"preferred {context.name_arm(second_arm)} and {format_percent(first_fraction.value, 0)} "
            f"{context.name_arm(first_arm)}."
        )
        preferred_arm, other_arm = map(
            context.name_arm, (second_arm, first_arm) if net_preference.value > 0 else (first_arm, second_arm)
        )
        if not net_preference.has_interval:
            unanimous_headline = f"Every answer preferred {preferred_arm} to {other_arm}."
            yield (
                unanimous_headline if abs(net_preference.value) == 1 else "No conclusion can be drawn on preference.",
                f"{text} {net_preference.note}",
            )
            continue
        holm_clause = " after Holm's adjustment" if len(context.dataset.preference_pairs) > 1 else ""
        text += (
            f" The difference is {format_number(net_preference.value, 2, signed=True)} ({context.ci_label} "
            f"{format_interval(net_preference, 2)}; {format_p_clause(p.value, context.plan.alpha)}{holm_clause})."
        )
        inconclusive_headline = "The study does not settle which arm readers prefer."
        yield (
            f"Readers prefer {preferred_arm} to {other_arm}."
            if p.value < context.plan.alpha
            else inconclusive_headline,
            text,
        )

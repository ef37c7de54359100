"""Tables of each reader's decisions and reading time, and of the decisions that changed between arms."""

from collections.abc import Iterator, Sequence
from functools import partial

from analysis.report.context import ReportContext
from analysis.report.elements import Cell, ReportTable
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.registry import ENDPOINTS, READING_TIME
from analysis.stats.plan import ALL_LESIONS, ALL_READS
from analysis.stats.rows.decisions import CHANGES, OUTCOMES
from readerstudy.common.text import format_count

RATE_HEADINGS = {"sensitivity": "Sensitivity", "specificity": "Specificity", "ppv": "PPV", "npv": "NPV"}


def get_main_lesion(context: ReportContext) -> str:
    """Return the primary item if it is a lesion, or else all lesions, or else the only one, or else ""."""
    items = context.dataset.lesion_sets
    return next((item for item in (context.plan.primary_item, ALL_LESIONS, *items) if item in items), "") or ""


def _get_reader_labels(context: ReportContext) -> dict[str, str]:
    return {**{f"reader={reader}": reader for reader in context.dataset.ratings.readers}, "all": "All"}


def _build_decision_table(context: ReportContext, item: str, *, with_time: bool) -> ReportTable:
    table = ReportTable(
        "Decisions",
        f"Each reader's decisions{context.format_items([item])}",
        ["Arm", "Reader", "TP", "FN", "TN", "FP", *RATE_HEADINGS.values(), *(["Seconds"] if with_time else [])],
        f"True and false positives and negatives, and rates ({context.ci_label}). “All” sums the counts and averages "
        f"the rates.{ENDPOINTS['ppv'].format_caption_suffix(context.plan.cut)} PPV and NPV hold only at this study's "
        f"prevalence.{' Seconds is the mean time of a read.' if with_time else ''}",
        label_columns=2,
    )
    for arm in context.dataset.test_arms:
        arm_label = context.get_arm_heading(arm)
        for group, label in _get_reader_labels(context).items():
            get_row = partial(context.results.get, item=item, arm=arm, subgroup=group)
            if not get_row("decisions", statistic="true_positives"):
                continue
            cells = [table.format_value(get_row("decisions", statistic=statistic), 0) for statistic in OUTCOMES]
            for endpoint in map(ENDPOINTS.__getitem__, RATE_HEADINGS):
                key = (endpoint.table, endpoint.reported_statistic) if group == "all" else ("decisions", endpoint.key)
                cells.append(table.format_estimate(get_row(key[0], statistic=key[1]), 2))
            if with_time:
                time_row = context.results.get(READING_TIME.table, ALL_READS, arm, READING_TIME.key, group)
                cells.append(table.format_value(time_row, READING_TIME.digits))
            table.add_row(arm_label, label, *cells)
            arm_label = ""
    return table


def _build_change_tables(
    context: ReportContext, rows: Sequence[tuple[str, str, str]], title: str
) -> Iterator[ReportTable]:
    """Yield a table for each pair of arms. `rows` has the label, item and subgroup of each line."""
    for pair in context.dataset.pairs:
        first, second = map(context.name_arm, pair)
        table = ReportTable(
            "Changes of decision",
            context.format_title(title, pair),
            ["", "Pairs", "To positive", "To negative", "To TP", "To TN", "To FN", "To FP", "Net gain", "p"],
            f"A pair is one reader's decision on one finding in {first} and in {second}. Net gain is the share of "
            f"pairs that changed for the better minus that for the worse, averaged over readers ({context.ci_label}). "
            "p is not adjusted.",
            spans=[("", 4), ("Better", 2), ("Worse", 2), ("", 2)],
        )
        for label, item, group in rows:
            get_row = partial(
                context.results.get, "decision_changes", item, build_comparison_key(*pair), subgroup=group
            )
            if get_row("pairs") or get_row("net_gain"):
                table.add_row(
                    label,
                    *(
                        table.format_value(get_row(name), 0)
                        for name in ("pairs", "to_positive", "to_negative", *CHANGES)
                    ),
                    table.format_estimate(get_row("net_gain"), signed=True),
                    table.format_p(get_row("p_or"), context.plan.alpha) if group == "all" else Cell(""),
                )
        yield table


def build_main_tables(context: ReportContext) -> Iterator[ReportTable]:
    if item := get_main_lesion(context):
        yield _build_decision_table(context, item, with_time=context.dataset.has_reading_times)
        rows = [(label, item, group) for group, label in _get_reader_labels(context).items()]
        yield from _build_change_tables(context, rows, f"Changes of decision{context.format_items([item])}")


def build_other_lesion_tables(context: ReportContext) -> Iterator[ReportTable]:
    items = [item for item in context.dataset.lesion_sets if item != get_main_lesion(context)]
    yield from (_build_decision_table(context, item, with_time=False) for item in items)
    rows = [(context.get_label(item), item, "all") for item in items]
    yield from _build_change_tables(context, rows, "Changes of decision by lesion")


def describe_decision_changes(context: ReportContext) -> str:
    pair, item = context.dataset.pairs[0], get_main_lesion(context)
    pairs, better, worse = (
        context.results.get("decision_changes", item, build_comparison_key(*pair), statistic)
        for statistic in ("pairs", "better", "worse")
    )
    if not (pairs and better and worse and pairs.value):
        return ""
    first, second = map(context.name_arm, pair)
    return (
        f"Of the readers' {format_count(pairs.value, 'decision')}{context.format_items([item])} in {first}, "
        f"{better.value:,.0f} changed for the better in {second} and {worse.value:,.0f} for the worse."
    )

"""The paper's Tables 1, 2, 3, 4 and C, and the list of the cases reclassified in Table C."""

import math
from collections.abc import Iterator
from functools import partial

from analysis.report.context import ReportContext, get_subgroup_label
from analysis.report.elements import NO_VALUE, Cell, ReportTable, format_number, format_percent
from analysis.stats.dataset import build_comparison_key
from analysis.stats.plan import ALL_LESIONS
from analysis.stats.ratings import DEFAULT_ITEM
from analysis.stats.results import Row
from analysis.stats.rows.paper import CHANGES, POOLED_READS_NOTE
from readerstudy.common.text import format_count

FIXED_READERS_CLAUSE = "; it holds for these readers alone."
CHANGE_LABELS = {
    "down_event": "Lesion lost",
    "up_nonevent": "False lesion added",
    "up_event": "Lesion gained",
    "down_nonevent": "False lesion removed",
}


def _describe_unit(context: ReportContext) -> str:
    return f"Unit: the single read. {POOLED_READS_NOTE}" if context.plan.unit == "read" else "Unit: the case's median."


def build_read_count_tables(context: ReportContext) -> Iterator[ReportTable]:
    headings = {"readers": "Readers", "cases": "Cases", "reads": "Reads", "reads_missing": "Reads absent"}
    headings["scores_missing"] = "Items unanswered"
    if context.dataset.has_shared_patients:
        headings = {"patients": "Patients", **headings}
    caption = "Absent reads are counted against every reader reading every case in every arm."
    table = ReportTable("Reading", "What was read", ["Arm", *headings.values()], caption)
    for arm in (*context.dataset.arms, "all") if context.dataset.ratings.items or context.dataset.ratings.marks else ():
        cells = [table.format_value(context.results.get("design", "all", arm, statistic), 0) for statistic in headings]
        table.add_row("All arms" if arm == "all" else context.get_arm_heading(arm), *cells)
    yield table


def get_age_digits(mean_age: float) -> int:
    """Return the decimals to show. Children, infants and newborns need 1, 2 and 3."""
    return sum(mean_age < years for years in (18, 2, 0.2))


def build_patient_tables(context: ReportContext) -> Iterator[ReportTable]:
    caption = "Count (%), or mean ± SD (range). Lesions are counted by the truth."
    if context.dataset.has_shared_patients:
        caption += " A patient with several cases is counted once for each."
    table = ReportTable(
        "Table 1", "Table 1. Patient characteristics", ["Characteristic", "Value", "Cases known"], caption
    )
    mean, sd, min_age, max_age = (
        context.results.get("patients", "age", "all", statistic) for statistic in ("mean", "sd", "min", "max")
    )
    if mean and sd and min_age and max_age:
        digits = get_age_digits(mean.value)
        sd_text = f" ± {format_number(sd.value, digits)}" if sd.estimate.is_known else ""
        age_range = f"{min_age.value:.3g}–{max_age.value:.3g}"
        table.add_row("Age, years", Cell(format_number(mean.value, digits) + sd_text, age_range), table.format_n(mean))
    for row in context.results:
        if (row.table, row.statistic) == ("patients", "count"):
            cell = (
                Cell(f"{row.value:,.0f}", format_percent(row.value / row.observation_count))
                if row.n
                else table.format_value(row)
            )
            label = context.get_label(row.item) if row.subgroup == "all" else get_subgroup_label(row.subgroup)
            table.add_row("Finding present" if row.item == DEFAULT_ITEM else label, cell, table.format_n(row))
    yield table


def _build_mean_sd_cell(table: ReportTable, mean: Row | None, sd: Row | None, count_row: Row | None) -> Cell:
    """Return a “mean ± SD” cell, with its n appended if that differs from `count_row.n`."""
    if not (mean and sd and count_row and sd.estimate.is_known):
        return table.format_value(mean, 2)
    detail = f"n = {mean.observation_count:,}" if mean.observation_count != count_row.observation_count else ""
    return Cell(f"{format_number(mean.value, 2)} ± {format_number(sd.value, 2)}", detail)


def build_quality_tables(context: ReportContext) -> Iterator[ReportTable]:
    alpha = context.plan.alpha
    for pair in context.arm_groups:
        arms, is_comparison = (*pair, *filter(None, [context.dataset.reference])), len(pair) == 2
        header = ["Item", "n", *map(context.get_arm_heading, arms)]
        direction = context.describe_direction(context.dataset.quality_items) or " Higher scores are better."
        caption = f"Mean ± SD.{direction} {_describe_unit(context)}"
        if is_comparison:
            header += [f"{context.format_difference(*pair)} ({context.ci_label})", "p", "Holm p"]
            first_arm, second_arm = map(context.name_arm, pair)
            alternative = (
                f"one-sided, that {second_arm} is better than {first_arm}"
                if context.dataset.is_directed(pair)
                else "two-sided"
            )
            caption += f" p: Wilcoxon signed-rank test, {alternative}{FIXED_READERS_CLAUSE}"
        table = ReportTable("Table 2", context.format_title("Table 2. Image quality", pair), header, caption)
        for item in context.dataset.quality_items:
            get_row = partial(context.results.get, "quality", item)
            count_row = (
                get_row(build_comparison_key(*pair), "p_wilcoxon") if is_comparison else get_row(pair[0], "mean")
            )
            cells = [_build_mean_sd_cell(table, get_row(arm, "mean"), get_row(arm, "sd"), count_row) for arm in arms]
            if not is_comparison:
                table.add_row(context.get_label(item), table.format_n(count_row), *cells)
                continue
            get_difference_row = partial(get_row, build_comparison_key(*pair))
            cells.append(table.format_estimate(get_difference_row("mean_difference"), 2, signed=True))
            cells += [
                table.format_p(get_difference_row(statistic), alpha) for statistic in ("p_wilcoxon", "p_wilcoxon_holm")
            ]
            table.add_row(context.get_label(item), table.format_n(count_row), *cells)
            if exact_test_row := get_difference_row("p_wilcoxon_exact"):
                label = Cell(
                    f"{context.get_label(item)}, exact",
                    marker=table.add_footnote("Fewer than 20 pairs differ: all sign flips, ties included."),
                )
                table.add_row(label, *[""] * (len(arms) + 2), table.format_p(exact_test_row, alpha), "")
        yield table


def describe_low_confidence(context: ReportContext) -> Iterator[str]:
    item = context.plan.confidence_item or ""
    for first_arm, second_arm in context.dataset.pairs:
        row = context.results.get(
            "quality", item, build_comparison_key(first_arm, second_arm), "improved_rate", "low_confidence"
        )
        if row and row.n:
            scale = " on the reversed scale" if item in context.dataset.lower_is_better else ""
            yield (
                f"{context.get_label(item)} was below {context.plan.low_confidence:g}{scale} "
                f"in {context.name_arm(first_arm)} for "
                f"{format_count(row.observation_count, 'case')}. "
                f"Of these, {round(row.value * row.observation_count)} ({format_percent(row.value)}; "
                f"{context.ci_label} {format_percent(row.estimate.low)} to {format_percent(row.estimate.high)}) "
                f"gained a point or more in {context.name_arm(second_arm)}. "
                "Cases chosen for a low score tend to score higher on any second look, so this overstates the effect."
            )


def _build_agreement_caption(context: ReportContext) -> str:
    plan = context.plan
    reference = context.name_arm(context.dataset.reference)
    caption = f"The share of cases whose median lies within {plan.tolerance:g} of that in {reference}."
    if context.dataset.severity_groups:
        item = context.get_label(plan.severity_item or "").lower()
        scale = " on the reversed scale" if plan.severity_item in context.dataset.lower_is_better else ""
        arm = context.name_arm(context.dataset.test_arms[0])
        caption += f" Severe: a median for {item} of {plan.severe:g} or less{scale}, in {arm}."
    return f"{caption} p: McNemar's exact test{FIXED_READERS_CLAUSE}"


def build_agreement_tables(context: ReportContext) -> Iterator[ReportTable]:
    if not context.dataset.reference or context.plan.tolerance is None:
        return
    for pair in context.arm_groups:
        columns, subgroups = (
            [*map(context.get_arm_heading, pair), *["p"] * (len(pair) - 1)],
            ["all", *context.dataset.severity_groups],
        )
        title = context.format_title("Table 3. Agreement with the reference", pair)
        table = ReportTable("Table 3", title, ["Lesion", *columns * len(subgroups)], _build_agreement_caption(context))
        sizes: dict[str, set[int]] = {subgroup: set() for subgroup in subgroups}
        for item in context.dataset.lesion_items:
            get_row = partial(context.results.get, "agreement", item)
            cells: list[Cell] = []
            for subgroup in subgroups:
                rates = [get_row(arm, "rate", subgroup) for arm in pair]
                sizes[subgroup] |= {row.observation_count for row in rates if row}
                cells += map(table.format_value, rates)
                if len(pair) == 2:
                    cells.append(
                        table.format_p(get_row(build_comparison_key(*pair), "p_mcnemar", subgroup), context.plan.alpha)
                    )
            table.add_row(context.get_label(item), *cells)
        if table.rows:
            ranges = {
                name: "–".join(map(str, sorted({min(case_counts), max(case_counts)})))
                for name, case_counts in sizes.items()
            }
            table.spans = [
                ("", 1),
                *((f"{get_subgroup_label(name)} (n = {ranges[name]})", len(columns)) for name in ranges),
            ]
        yield table


def build_agreement_interval_tables(context: ReportContext) -> Iterator[ReportTable]:
    dataset = context.dataset
    for pair in dataset.pairs if dataset.reference and context.plan.tolerance is not None else ():
        header = [
            "Lesion",
            "Cases",
            "n",
            *map(context.get_arm_heading, pair),
            context.format_difference(*pair),
            "p",
            "Holm p",
        ]
        caption = (
            f"{_build_agreement_caption(context)} In brackets, {context.ci_label}s: Wilson's, and Newcombe's for "
            "differences."
        )
        title = context.format_title("Agreement with the reference, with intervals", pair)
        table = ReportTable("Agreement", title, header, caption, label_columns=2)
        for item in dataset.lesion_items:
            for subgroup in ("all", *dataset.severity_groups, *dataset.subgroups):
                get_row = partial(context.results.get, "agreement", item, subgroup=subgroup)
                table.add_row(
                    context.get_label(item) if subgroup == "all" else "",
                    get_subgroup_label(subgroup),
                    table.format_n(get_row(build_comparison_key(*pair), "p_mcnemar")),
                    *(table.format_estimate(get_row(arm, "rate")) for arm in pair),
                    table.format_estimate(get_row(build_comparison_key(*pair), "rate_difference"), signed=True),
                    table.format_p(get_row(build_comparison_key(*pair), "p_mcnemar"), context.plan.alpha),
                    table.format_p(get_row(build_comparison_key(*pair), "p_mcnemar_holm"), context.plan.alpha),
                )
        yield table


def build_auc_tables(context: ReportContext) -> Iterator[ReportTable]:
    is_case_unit = context.plan.unit == "case"
    for pair in context.arm_groups:
        header = ["Lesion", "n", *map(context.get_arm_heading, pair)]
        caption = f"AUC (bootstrap {context.ci_label}). {_describe_unit(context)}"
        if len(pair) == 2:
            header += [context.format_difference(*pair), "p", "Holm p"]
            caption += f" p: DeLong's test{FIXED_READERS_CLAUSE}"
        table = ReportTable("Table 4", context.format_title("Table 4. Lesion detectability", pair), header, caption)
        for item in context.dataset.lesion_sets:
            get_row = partial(context.results.get, "auc", item)
            cells = [table.format_estimate(get_row(arm, "auc")) for arm in pair]
            if len(pair) == 1:
                table.add_row(context.get_label(item), table.format_n(get_row(pair[0], "auc")), *cells)
                continue
            get_difference_row, is_clustered = (
                partial(get_row, build_comparison_key(*pair)),
                item == ALL_LESIONS and is_case_unit,
            )
            footnote = f"Interval and test are clustered by {context.dataset.unit_name}." if is_clustered else ""
            table.add_row(
                Cell(context.get_label(item), marker=table.add_footnote(footnote)),
                table.format_n(get_difference_row("p_delong")),
                *cells,
                table.format_estimate(get_difference_row("auc_difference"), signed=True),
                table.format_p(get_difference_row("p_clustered" if is_clustered else "p_delong"), context.plan.alpha),
                table.format_p(get_difference_row("p_delong_holm"), context.plan.alpha),
            )
        yield table


def build_reclassification_tables(context: ReportContext) -> Iterator[ReportTable]:
    count_headings = ["Gained", "Lost", "Removed", "Added", "Present", "Absent", "Uncertain"]
    for first_arm, second_arm in context.dataset.pairs:
        table = ReportTable(
            "Table C",
            context.format_title("Table C. Reclassification", (first_arm, second_arm)),
            ["Lesion", "n", *count_headings, f"NRI ({context.ci_label})"],
            f"Changes between absent and present from {context.name_arm(first_arm)} to {context.name_arm(second_arm)}. "
            "Unit: the case's median. "
            "Gained is up|event, lost down|event, removed down|non-event and added up|non-event.",
            spans=[("", 2), ("True lesions", 2), ("False lesions", 2), ("Truth", 3), ("", 1)],
        )
        for item in context.dataset.lesion_sets:
            get_row = partial(context.results.get, "nri", item, build_comparison_key(first_arm, second_arm))
            cells = [
                table.format_value(get_row(statistic), 0) for statistic in (*CHANGES, "present", "absent", "uncertain")
            ]
            table.add_row(
                context.get_label(item),
                table.format_n(get_row("nri")),
                *cells,
                table.format_estimate(get_row("nri"), 4, signed=True),
            )
            if clustered_row := get_row("nri_clustered"):
                table.add_row(
                    f"All, clustered by {context.dataset.unit_name}",
                    *[""] * 8,
                    table.format_estimate(clustered_row, 4, signed=True),
                )
        yield table


def build_reclassified_case_tables(context: ReportContext) -> Iterator[ReportTable]:
    for pair in context.dataset.pairs:
        header = ["Change", "Case", "Lesion", *map(context.get_arm_heading, pair), "Reference"]
        caption = "Median scores."
        if context.case_urls:
            caption += " Each case opens with its arms side by side."
        table = ReportTable(
            "Reclassified", context.format_title("Reclassified cases", pair), header, caption, label_columns=3
        )
        for change, label in CHANGE_LABELS.items():
            for case in context.results.reclassified:
                if (case.arm, case.change) == (build_comparison_key(*pair), change):
                    scores = [Cell(NO_VALUE if math.isnan(score) else f"{score:g}", value=score) for score in case[-3:]]
                    link = Cell(case.case, url=context.case_urls.get(case.case, ""))
                    table.add_row(label, link, context.get_label(case.item), *scores)
        yield table

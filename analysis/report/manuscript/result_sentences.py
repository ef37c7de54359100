"""The sentences of the manuscript's Results. Every number in them is formatted from a row of results.csv."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from analysis.report.context import ReportContext, capitalize_first
from analysis.report.decision_tables import get_main_lesion
from analysis.report.elements import format_interval, format_number, format_p_clause, join_names
from analysis.report.paper_tables import get_age_digits
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint
from analysis.stats.endpoints.registry import AUC, ENDPOINTS, MEAN_SCORE
from analysis.stats.estimate import Estimate
from readerstudy.common.text import format_count

# The verbs of `analysis.report.conclusion`, which is in the present tense.
PAST_TENSES = {
    "is": "was",
    "are": "were",
    "has": "had",
    "does not": "did not",
    "cannot": "could not",
    "can be": "could be",
    "gives": "gave",
    "shows": "showed",
    "rules out": "ruled out",
    "remains": "remained",
    "reaches": "reached",
    "requires": "required",
    "prefer": "preferred",
}


def convert_to_past_tense(context: ReportContext, text: str) -> str:
    """Return a paragraph of the conclusion in the past tense. Users' labels and definitions are left unchanged."""
    dataset, endpoint = context.dataset, context.plan.primary_endpoint
    labels = [
        *map(context.get_label, (*dataset.ratings.items, *dataset.ratings.preferences, *context.item_labels)),
        *(context.arm_labels.get(arm, arm) for arm in dataset.arms),
        *([endpoint.explanation] if isinstance(endpoint, AgreementEndpoint) else []),
    ]
    label_pattern = "|".join(map(re.escape, sorted(filter(None, labels), key=len, reverse=True)))
    pattern = rf"(?<!\w)(?:(?i:{label_pattern})|1 is|scores are|(?P<verb>{'|'.join(PAST_TENSES)}))(?!\w)"
    return re.sub(pattern, lambda match: PAST_TENSES.get(match["verb"], match[0]), text)


def _format_estimate(context: ReportContext, estimate: Estimate, digits: int, *, signed: bool = False) -> str:
    interval = f" ({context.ci_label} {format_interval(estimate, digits)})" if estimate.has_interval else ""
    return format_number(estimate.value, digits, signed=signed) + interval


def describe_cases(context: ReportContext) -> Iterator[str]:
    get_design_row = partial(context.results.get, "design", "all", "all")
    cases, patients, readers, reads = map(get_design_row, ("cases", "patients", "readers", "reads"))
    if cases and readers and reads and reads.value:
        patient_text = f" of {format_count(patients.value, 'patient')}" if patients else ""
        yield (
            f"The analysis included {format_count(reads.value, 'read')} of {format_count(cases.value, 'case')}"
            f"{patient_text} by {format_count(readers.value, 'reader')}."
        )
    elif cases:
        yield f"The analysis included {format_count(cases.n, 'case')}."
    mean, sd = (context.results.get("patients", "age", "all", statistic) for statistic in ("mean", "sd"))
    if mean and sd and sd.estimate.is_known:
        mean_text, sd_text = (format_number(row.value, get_age_digits(mean.value)) for row in (mean, sd))
        yield f"The mean age was {mean_text} years (SD {sd_text}; known for {format_count(mean.n, 'case')})."
    sex_counts = [
        f"{row.subgroup.removeprefix('sex=')} in {format_count(row.value, 'case')}"
        for row in context.results
        if (row.table, row.item, row.statistic) == ("patients", "sex", "count")
    ]
    if sex_counts:
        yield f"The patient's sex was {join_names(sex_counts)}."
    prevalences = [
        f"{row.value:,.0f} of {row.observation_count:,}{context.format_items([item])}"
        for item in context.dataset.lesion_items
        if (row := context.results.get("patients", item, "all", "count")) and row.estimate.is_known
    ]
    if prevalences:
        yield f"The cases that were positive by the reference standard numbered {join_names(prevalences)}."


def _describe_arms(context: ReportContext, endpoint: Endpoint, item: str, arms: tuple[str, ...]) -> str:
    """Return a sentence without its full stop, or "" if no arm has an estimate."""
    values = [
        f"{_format_estimate(context, row.estimate, endpoint.digits)} in {context.name_arm(arm)}"
        for arm in arms
        if (row := context.results.get(endpoint.table, item, arm, endpoint.reported_statistic))
        and row.estimate.is_known
    ]
    return (
        f"{capitalize_first(endpoint.label)}{context.format_items([item])} was {join_names(values)}" if values else ""
    )


def describe_primary_arms(context: ReportContext) -> Iterator[str]:
    endpoint, item = context.plan.primary_endpoint, context.plan.primary_item
    if item and not isinstance(endpoint, AgreementEndpoint):
        text = _describe_arms(context, endpoint, item, context.dataset.get_compared_arms(item))
        yield from [f"{text}."] if text else []


def _describe_comparison(context: ReportContext, endpoint: Endpoint, item: str) -> Iterator[str]:
    """Yield a sentence on the first pair of arms, unless it is the primary result."""
    arms = next(iter(context.arm_groups), ())
    text = _describe_arms(context, endpoint, item, arms)
    if not text or (endpoint, item) == (context.plan.primary_endpoint, context.plan.primary_item):
        return
    if len(arms) == 2:
        get_row = partial(context.results.get, endpoint.table, item, build_comparison_key(*arms))
        difference, adjusted_p = get_row(endpoint.difference_statistic), get_row("p_or_holm")
        p = adjusted_p or get_row("p_or")
        if difference and p and p.estimate.is_known:
            text += (
                f", a difference of {format_number(difference.value, endpoint.digits, signed=True)} "
                f"({context.ci_label} {format_interval(difference.estimate, endpoint.digits)}; "
                f"{'Holm ' if adjusted_p else ''}{format_p_clause(p.value, context.plan.alpha)})"
            )
    yield f"{text}."


def _describe_quality(context: ReportContext) -> Iterator[str]:
    for item in context.dataset.quality_items:
        yield from _describe_comparison(context, MEAN_SCORE, item)
    yield context.describe_direction(context.dataset.quality_items).strip()


def _describe_detection(context: ReportContext) -> Iterator[str]:
    if item := get_main_lesion(context):
        for endpoint in (AUC, ENDPOINTS["sensitivity"], ENDPOINTS["specificity"]):
            yield from _describe_comparison(context, endpoint, item)


def _describe_reader_agreement(context: ReportContext) -> Iterator[str]:
    rows = [context.results.get("icc", item, "all", "icc2_1") for item in context.dataset.ratings.items]
    known_rows = sorted((row for row in rows if row and row.estimate.is_known), key=lambda row: row.value)
    values = [_format_estimate(context, row.estimate, 2) + context.format_items([row.item]) for row in known_rows]
    if len(values) > 1:
        yield f"The ICC among readers, over all arms, ranged from {values[0]} to {values[-1]}."
    elif values:
        yield f"The ICC among readers, over all arms, was {values[0]}."


# By the title in `outline.RESULT_SECTIONS`.
SECTION_DESCRIBERS: dict[str, Callable[[ReportContext], Iterator[str]]] = {
    "Image quality": _describe_quality,
    "Lesion detection": _describe_detection,
    "Readers": _describe_reader_agreement,
}

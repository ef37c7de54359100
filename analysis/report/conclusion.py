"""The report's conclusion text. A non-significant difference is never described as the absence of a difference."""

from functools import partial
from typing import NamedTuple

from analysis.report import arm_agreement, candidates, decision_tables, localization, preference, ranks
from analysis.report.cautions import collect_cautions
from analysis.report.context import ReportContext, capitalize_first
from analysis.report.elements import format_interval, format_number, format_p_clause, join_names
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.agreement import ICC, AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.registry import DEFAULT_ENDPOINTS, ENDPOINTS, READING_TIME
from analysis.stats.estimate import Estimate
from analysis.stats.plan import ALL_LESIONS, ALL_READS
from analysis.stats.rows.paper import CHANGES
from readerstudy.common.text import format_count

MAX_DIGITS = 6


class Conclusion(NamedTuple):
    headline: str
    paragraphs: list[str]
    cautions: list[str]


def build_conclusion(context: ReportContext) -> Conclusion:
    plan, cautions = context.plan, list(collect_cautions(context))
    preference_conclusions = list(preference.describe_preferences(context))
    if preference_conclusions and not (context.dataset.pairs and plan.primary_item):
        return Conclusion(preference_conclusions[0][0], [text for _, text in preference_conclusions], cautions)
    if not context.dataset.pairs and plan.primary_endpoint is ICC and plan.primary_item:
        headline, paragraph = arm_agreement.describe_primary_agreement(context, ICC)
        return Conclusion(headline, [paragraph], cautions)
    if not context.dataset.pairs:
        reference_notes = (
            [f"{capitalize_first(context.name_arm(plan.reference))} is the standard, and is not compared."]
            if plan.reference
            else []
        )
        return Conclusion(
            "There are not two arms to compare, so this report describes the reads.", reference_notes, cautions
        )
    if not plan.primary_item:
        return Conclusion("No item has a role, so this report gives only the readers' agreement.", [], cautions)
    if isinstance(endpoint := plan.primary_endpoint, AgreementEndpoint):
        headline, primary_paragraph = arm_agreement.describe_primary_agreement(context, endpoint)
    elif context.dataset.is_family_primary:
        headline, primary_paragraph = candidates.describe_candidates(context)
    else:
        headline, primary_paragraph = _describe_primary_result(context)
    endpoint_by_role = DEFAULT_ENDPOINTS | {plan.comparison_endpoint.item_role: plan.comparison_endpoint}
    paragraphs = [
        primary_paragraph,
        arm_agreement.describe_agreement_without_truth(context),
        _describe_omnibus_test(context),
        _describe_other_pairs(context),
        _describe_items(context, endpoint_by_role[ItemRole.LESION], "Lesion by lesion"),
        _describe_secondary_losses(context, endpoint_by_role[ItemRole.LESION]),
        *localization.describe_marks(context),
        _describe_items(context, endpoint_by_role[ItemRole.QUALITY], "For image quality"),
        decision_tables.describe_decision_changes(context),
        _describe_reading_time(context),
        *ranks.describe_rankings(context),
        _describe_reclassification(context),
        *(text for _, text in preference_conclusions),
    ]
    return Conclusion(headline, list(filter(None, paragraphs)), cautions)


def _format_primary_arm_names(context: ReportContext) -> tuple[str, str]:
    first, second = map(context.name_arm, context.dataset.pairs[0])
    return first, second


def _get_estimate(context: ReportContext, endpoint: Endpoint, item: str, statistic: str) -> Estimate:
    row = context.results.get(endpoint.table, item, build_comparison_key(*context.dataset.pairs[0]), statistic)
    return row.estimate if row else Estimate(note="The two arms were not both scored on this item.")


def _describe_primary_result(context: ReportContext) -> tuple[str, str]:
    plan, (first, second) = context.plan, _format_primary_arm_names(context)
    endpoint, item = plan.comparison_endpoint, plan.primary_item or ""
    label = context.primary_endpoint_label
    difference, digits = _get_estimate(context, endpoint, item, endpoint.difference_statistic), endpoint.digits
    if not difference.has_interval:
        value_text = f" ({format_number(difference.value, digits, signed=True)})" if difference.is_known else ""
        return (
            f"No conclusion can be drawn on {label}.",
            f"The difference{value_text} cannot be tested. {difference.note}",
        )

    sign = context.dataset.get_sign(item)
    benefit = difference.apply_sign(sign)
    better, worse = ("higher", "lower") if sign > 0 else ("better (lower)", "worse (higher)")
    # Add decimals until no confidence limit rounds to zero or to the margin.
    distances = [limit + shift for limit in benefit[1:3] for shift in (0, plan.margin or 0)]
    while digits < MAX_DIGITS and any(distance and not round(distance, digits) for distance in distances):
        digits += 1
    p = format_p_clause(_get_estimate(context, endpoint, item, "p_or").value, plan.alpha)
    direction = context.describe_direction([item]) if sign < 0 else ""
    text = (
        f"The primary endpoint is {label}, and the candidate is {second}.{direction} {capitalize_first(second)} "
        f"minus {first} is {format_number(difference.value, digits, signed=True)} ({context.ci_label} "
        f"{format_interval(difference, digits)}; {p}), for {_describe_scope(context)}."
    )
    loss, gain = format_number(abs(benefit.low), digits), format_number(benefit.high, digits)
    if benefit.low > 0:
        if plan.margin:
            text += f" That also shows non-inferiority within the margin of {plan.margin:g}."
        return f"{capitalize_first(label)} is {better} in {second} than in {first}.", text
    if plan.margin and benefit.low > -plan.margin:
        text += (
            f" The interval rules out a loss of {plan.margin:g}, the margin; a loss of up to {loss} remains possible."
        )
        if benefit.high < 0:
            return f"{capitalize_first(label)} is {worse} in {second} than in {first}, by less than the margin.", text
        return (
            f"{capitalize_first(second)} is non-inferior to {first} in {label}, within a margin of {plan.margin:g}.",
            text,
        )
    if plan.margin and benefit.high < -plan.margin:
        text += f" The whole interval is a loss beyond the margin of {plan.margin:g}."
    elif plan.margin:
        text += f" A loss of up to {loss} remains possible, which is beyond the margin of {plan.margin:g}."
    if benefit.high < 0:
        return f"{capitalize_first(label)} is {worse} in {second} than in {first}.", text
    if plan.margin:
        return f"The study did not show that {second} is non-inferior to {first} in {label}.", text
    text += (
        f" The data fit anything from a loss of {loss} to a gain of {gain}. That does not show that the arms are "
        "equal: only a margin set beforehand could show non-inferiority, and the plan has none."
    )
    return f"The study does not settle whether {label} is higher or lower in {second} than in {first}.", text


def _describe_omnibus_test(context: ReportContext) -> str:
    plan, arm_count = context.plan, len(context.dataset.test_arms)
    row = context.results.get(plan.comparison_endpoint.table, plan.primary_item or "", "all", "p_all_arms")
    if arm_count == 2 or plan.primary_item in context.dataset.rank_items or not row or not row.estimate.is_known:
        return ""
    return (
        f"The test that all {arm_count} arms are equal gives {format_p_clause(row.value, plan.alpha)}. The tables "
        "of pairs compare every two arms, with no adjustment for the number of pairs."
    )


def _describe_other_pairs(context: ReportContext) -> str:
    """Describe the primary endpoint for the other pairs that include the candidate (default: the first test arm)."""
    plan, dataset = context.plan, context.dataset
    endpoint, sentences = plan.comparison_endpoint, []
    digits = endpoint.digits
    for pair in () if dataset.is_family_primary else dataset.pairs[1:]:
        get_row = partial(context.results.get, endpoint.table, plan.primary_item or "", build_comparison_key(*pair))
        difference, p = get_row(endpoint.difference_statistic), get_row("p_or")
        if (plan.candidate or dataset.test_arms[0]) in pair and difference and p and p.estimate.is_known:
            first, second = map(context.name_arm, pair)
            sentences.append(
                f"{capitalize_first(second)} minus {first} is {format_number(difference.value, digits, signed=True)} "
                f"({context.ci_label} {format_interval(difference.estimate, digits)}; "
                f"{format_p_clause(p.value, plan.alpha)})."
            )
    return " ".join(sentences)


def _describe_scope(context: ReportContext) -> str:
    if context.plan.readers == "fixed":
        return "these readers on cases like these"
    return "readers like these on these cases" if context.plan.cases == "fixed" else "readers and cases like these"


def _describe_items(context: ReportContext, endpoint: Endpoint, prefix: str) -> str:
    plan, items = context.plan, context.plan.get_items(endpoint.item_role)
    if not items or (list(items) == [plan.primary_item] and endpoint is plan.primary_endpoint):
        return ""
    labels_by_verdict: dict[str, list[str]] = {}
    largest_loss = 0.0, ""
    for item in items:
        sign = context.dataset.get_sign(item)
        difference = _get_estimate(context, endpoint, item, endpoint.difference_statistic).apply_sign(sign)
        label = context.get_inline_label(item)
        if not difference.has_interval:
            verdict = "untested"
        elif _get_estimate(context, endpoint, item, "p_or_holm").value < plan.alpha:
            favorable_verdict, unfavorable_verdict = ("higher", "lower") if sign > 0 else ("better", "worse")
            verdict = favorable_verdict if difference.value > 0 else unfavorable_verdict
        elif _get_estimate(context, endpoint, item, "p_noninferiority_holm").value < plan.alpha / 2:
            verdict = "non-inferior"
        else:
            verdict, largest_loss = "open", min(largest_loss, (difference.low, label))
        labels_by_verdict.setdefault(verdict, []).append(label)
    has_margin = plan.margin and endpoint is plan.primary_endpoint
    phrases = {
        "lower": f"is lower in {_format_primary_arm_names(context)[1]} for",
        "worse": f"is worse (higher) in {_format_primary_arm_names(context)[1]} for",
        "higher": f"is higher in {_format_primary_arm_names(context)[1]} for",
        "better": f"is better (lower) in {_format_primary_arm_names(context)[1]} for",
        "non-inferior": "is non-inferior for",
        "open": f"is not shown to be {'higher, lower or non-inferior' if has_margin else 'either higher or lower'} for",
        "untested": "could not be tested for",
    }
    clauses = [
        f"{phrase} {join_names(labels_by_verdict[verdict])}"
        for verdict, phrase in phrases.items()
        if verdict in labels_by_verdict
    ]
    text = f"{prefix}, after Holm's adjustment, {endpoint.label} {'. It '.join(clauses)}."
    if largest_loss[0] < 0:
        loss = format_number(-largest_loss[0], endpoint.digits)
        text += f" Where it is unsettled, the {context.ci_label} reaches to a loss of {loss}, for {largest_loss[1]}."
    return text


def _describe_secondary_losses(context: ReportContext, reported_endpoint: Endpoint) -> str:
    """Describe significant decreases not reported elsewhere, such as lower sensitivity with an unchanged AUC."""
    sentences = []
    for endpoint in ENDPOINTS.values():
        if endpoint.item_role is not reported_endpoint.item_role or endpoint.is_secondary:
            continue
        lower_items = [
            item
            for item in context.dataset.lesion_sets
            if (endpoint is not reported_endpoint or item == ALL_LESIONS != context.plan.primary_item)
            and _get_estimate(context, endpoint, item, endpoint.difference_statistic).value < 0
            and _get_estimate(context, endpoint, item, "p_or" if item == ALL_LESIONS else "p_or_holm").value
            < context.plan.alpha
        ]
        if lower_items:
            name = capitalize_first(endpoint.label)
            sentences.append(
                f"{name} is lower in {_format_primary_arm_names(context)[1]}{context.format_items(lower_items)}."
            )
    return " ".join(sentences)


def _describe_reading_time(context: ReportContext) -> str:
    difference, p = (
        _get_estimate(context, READING_TIME, ALL_READS, name) for name in (READING_TIME.difference_statistic, "p_or")
    )
    if context.plan.primary_endpoint is READING_TIME or not difference.has_interval:
        return ""
    first, second = _format_primary_arm_names(context)
    return (
        f"For reading time, {second} minus {first} is {format_number(difference.value, 1, signed=True)} s "
        f"({context.ci_label} {format_interval(difference, 1)}; {format_p_clause(p.value, context.plan.alpha)})."
    )


def _describe_reclassification(context: ReportContext) -> str:
    lesion_items = context.dataset.lesion_items
    item = lesion_items[0] if len(lesion_items) == 1 else ALL_LESIONS
    rows = [context.results.get("nri", item, build_comparison_key(*context.dataset.pairs[0]), name) for name in CHANGES]
    counts = [row.value for row in rows if row and row.n]
    if not counts:
        return ""
    (gained, lost, removed, added), (first, second) = counts, _format_primary_arm_names(context)
    return (
        f"By the readers' median, going from {first} to {second} lost {format_count(lost, 'true lesion')} and added "
        f"{format_count(added, 'false one')}; it gained {format_count(gained, 'true lesion')} and removed "
        f"{format_count(removed, 'false one')}. Only moves between {context.plan.absent:g} or less and "
        f"{context.plan.present:g} or more count.{context.describe_direction(lesion_items)}"
    )

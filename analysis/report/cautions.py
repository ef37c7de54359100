"""Warnings about the data and the plan that are shown with the report's conclusion."""

from collections.abc import Iterator

import numpy as np

from analysis.report.context import ReportContext
from analysis.report.elements import join_names
from analysis.report.localization import check_unmarked_reads
from analysis.report.truth import list_truth_cautions
from analysis.stats.dataset import build_comparison_key
from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.registry import AUC
from analysis.stats.plan_resolution import get_unassigned_items
from readerstudy.common.text import format_count


def collect_cautions(context: ReportContext) -> Iterator[str]:
    yield from context.cautions
    for check in (
        _check_candidate,
        _check_margin,
        _check_item_roles,
        list_truth_cautions,
        _check_lesion_scale,
        _check_score_direction,
        check_unmarked_reads,
        _check_not_applicable_reads,
        _check_excluded_readers,
        _check_unpaired_cases,
        _check_shared_cases,
        _check_drift,
    ):
        yield from check(context)


def _check_candidate(context: ReportContext) -> Iterator[str]:
    dataset = context.dataset
    if dataset.is_family_primary:
        return
    is_agreement = isinstance(context.plan.primary_endpoint, AgreementEndpoint)
    if is_agreement and context.plan.comparison == "each_with_baseline" and len(dataset.pairs) > 1:
        yield (
            f"There is no adjustment over several candidates for {context.plan.primary_endpoint.label}, so the "
            f"conclusion is on {context.name_arm(dataset.pairs[0][1])} alone."
        )
    if dataset.pairs and not dataset.is_candidate_named and not (dataset.has_numbered_arms and len(dataset.pairs) == 1):
        first, second = map(context.name_arm, dataset.pairs[0])
        yield (
            f"No candidate was named, so the arms are in the order of their names: the conclusion takes {second} as "
            f"the candidate and {first} as the baseline. Choose them with --candidate and --baseline."
        )


def _check_margin(context: ReportContext) -> Iterator[str]:
    if context.dataset.margin_error:
        yield context.dataset.margin_error


def _check_shared_cases(context: ReportContext) -> Iterator[str]:
    """Warn about readers who share no case with another reader: a different id format would double the case count."""
    ratings = context.dataset.ratings
    is_read = ratings.answer_mask.max(axis=(0, 1), initial=False)
    has_shared_case = (is_read & (is_read.sum(axis=0) > 1)).any(axis=1)
    if has_shared_case.any() and len(indices := np.flatnonzero(is_read.any(axis=1) & ~has_shared_case)):
        example_case = ratings.cases[is_read[indices[0]].argmax()]
        yield (
            f"No other reader has read any case of {join_names([ratings.readers[index] for index in indices])}. "
            f"Check that ids such as {example_case} are written as the other readers' are."
        )


def _check_item_roles(context: ReportContext) -> Iterator[str]:
    dataset = context.dataset
    if unassigned_items := [
        item for item in get_unassigned_items(dataset.plan, dataset.ratings) if item != dataset.plan.primary_item
    ]:
        labels = [context.get_inline_label(item) for item in unassigned_items]
        yield (
            f"Only the readers' agreement is given for {join_names(labels)}. To compare arms "
            "on an item, name it as a quality item (--quality), a lesion item (--lesions), a measurement "
            "(--measurements) or a ranking (--ranks), or give its truth "
            '(--cases, or --column truth="HEADING").'
        )


def _check_lesion_scale(context: ReportContext) -> Iterator[str]:
    """Warn if the lesion scale is unknown, or no score reaches the threshold for present.

    This reveals missing-value codes such as 99, and a 1-3 scale analysed as 1-5.
    """
    dataset, plan = context.dataset, context.plan
    items = [item for item in dataset.lesion_items if item not in dataset.own_thresholds]
    scores = dataset.get_scores(items, dataset.arms) if items else np.empty(0)
    if np.isnan(scores).all():
        return
    range_text = f"Lesion scores run from {np.nanmin(scores):g} to {np.nanmax(scores):g}"
    if plan.cut is None:
        yield (
            f"{range_text}, and each was taken at face value. State the scale to have them checked, and to get "
            "sensitivity and specificity."
        )
    elif np.nanmax(scores) < (threshold := max(plan.cut, plan.present or plan.cut)):
        yield f"{range_text}, so none reaches {threshold:g}, the score for present. Check the scale and its thresholds."


def _check_score_direction(context: ReportContext) -> Iterator[str]:
    inverted_items = [
        item
        for item in context.dataset.lesion_items
        for arm in context.dataset.test_arms
        if (row := context.results.get(AUC.table, item, arm, AUC.key)) and row.estimate.high < 0.5
    ]
    if inverted_items:
        yield (
            f"An AUC is clearly below 0.5{context.format_items(list(dict.fromkeys(inverted_items)))}. Check the "
            "item's direction (whether a higher or a lower score means present), and that a truth of 1 means "
            "present."
        )


def _check_not_applicable_reads(context: ReportContext) -> Iterator[str]:
    """Warn that a conditional item is compared on reads that the readers' own answers selected."""
    dataset, ratings = context.dataset, context.dataset.ratings
    if ratings.not_applicable is None or not dataset.pairs:
        return
    arm_indices = [ratings.arms.index(arm) for arm in dataset.test_arms]
    for item, counts in zip(ratings.items, ratings.not_applicable[:, arm_indices].sum(axis=(2, 3)), strict=True):
        if counts.any():
            clauses = [
                f"{format_count(int(count), 'read')} of {context.name_arm(arm)}"
                for arm, count in zip(dataset.test_arms, counts, strict=True)
                if count
            ]
            yield (
                f"{context.get_label(item)} was not asked, or had nothing to measure, in {join_names(clauses)}. Its "
                "results rest on the other reads, so the arms may be compared on different cases."
            )


def _check_excluded_readers(context: ReportContext) -> Iterator[str]:
    plan, endpoint = context.plan, context.plan.primary_endpoint
    for pair in context.dataset.pairs[:1]:
        statistic = endpoint.statistics[0] if isinstance(endpoint, AgreementEndpoint) else "p_or"
        row = context.results.get(endpoint.table, plan.primary_item or "", build_comparison_key(*pair), statistic)
        if row and row.remark:
            yield f"The primary endpoint does not rest on every reader. {row.remark}"


def _check_unpaired_cases(context: ReportContext) -> Iterator[str]:
    """Warn about cases read in only one arm of the primary pair, by design or because of inconsistent case ids."""
    dataset = context.dataset
    for pair in dataset.pairs[:1]:
        is_read = np.asarray(dataset.ratings.answer_mask.any(axis=(0, 2)))
        is_read_in_first, is_read_in_second = (is_read[dataset.ratings.arms.index(arm)] for arm in pair)
        if len(indices := np.flatnonzero(is_read_in_first != is_read_in_second)):
            yield (
                f"{format_count(len(indices), 'case')} had reads in {context.name_arm(pair[0])} or "
                f"{context.name_arm(pair[1])} but not in both. The first is {dataset.ratings.cases[indices[0]]}."
            )


def _check_drift(context: ReportContext) -> Iterator[str]:
    drift_items = {
        row.item: None
        for row in context.results
        if row.statistic in ("p_session_holm", "p_position_holm") and row.value < context.plan.alpha
    }
    if drift_items:
        yield f"Scores drifted with the session or the order of reading{context.format_items(list(drift_items))}."

"""The cases whose scores changed most between two arms, for the better and for the worse."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from analysis.report.context import ReportContext
from analysis.stats.estimate import ROUNDING_TOLERANCE, Array

CASES_PER_DIRECTION = 3


@dataclass(frozen=True)
class Suggestion:
    """`change` is the readers' mean change in points of `item` from `baseline` to `candidate`; positive is better."""

    case: str
    item: str
    baseline: str
    candidate: str
    change: float


def _average_reads(changes: Array) -> Array:
    """Return the mean over the first axis, ignoring NaN. It is 0 where every value is NaN."""
    return np.nansum(changes, axis=0) / np.maximum(1, (~np.isnan(changes)).sum(axis=0))


def _select_extremes(
    context: ReportContext, items: Sequence[str], pair: Sequence[str], changes: Array
) -> Iterator[Suggestion]:
    """Yield the cases with the highest and the lowest of `changes` (item, case), each with its most changed item."""
    labels = [context.arm_labels.get(arm, arm) for arm in pair]
    for sign in (1, -1):
        item_indices, sizes = (sign * changes).argmax(axis=0), (sign * changes).max(axis=0)
        for index in np.argsort(-sizes, kind="stable")[:CASES_PER_DIRECTION]:
            if sizes[index] > ROUNDING_TOLERANCE:
                case, item = context.dataset.ratings.cases[index], context.get_label(items[item_indices[index]])
                yield Suggestion(case, item, labels[0], labels[1], sign * float(sizes[index]))


def list_suggestions(context: ReportContext) -> list[Suggestion]:
    """Return suggestions for lesions, quality, ranks and preferences. For a lesion, nearer the truth is better."""
    dataset = context.dataset
    suggestions: list[Suggestion] = []
    item_groups = [dataset.lesion_items, dataset.quality_items, *((item,) for item in dataset.rank_items)]
    for items in sorted(filter(None, item_groups), key=lambda items: context.plan.primary_item not in items):
        for pair in dataset.get_compared_pairs(items[0])[:1]:
            baseline_scores, candidate_scores = dataset.get_scores(items, pair)
            if items == dataset.lesion_items:
                signs = 2 * dataset.get_truth(items) - 1
            else:
                signs = np.array([[dataset.get_sign(item)] for item in items])
            changes = _average_reads(signs * (candidate_scores - baseline_scores))
            suggestions += _select_extremes(context, items, pair, changes)
    for item, arms in dataset.preference_pairs.items():
        baseline_left, candidate_left = dataset.ratings.preferences[item].scores[
            [dataset.ratings.arms.index(arm) for arm in arms]
        ]
        changes = _average_reads(np.concatenate([-baseline_left, candidate_left]))
        suggestions += _select_extremes(context, [item], arms, changes[None])
    return suggestions

"""Resolves the unset fields of a plan from the names and scores in the ratings."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from analysis.stats.endpoints.agreement import AgreementEndpoint
from analysis.stats.endpoints.base import Endpoint, ItemRole
from analysis.stats.endpoints.registry import FALLBACK_ENDPOINTS, MEAN_SCORE
from analysis.stats.estimate import Array, Scale
from analysis.stats.plan import ALL_LESIONS, ALL_READS, DEFAULT_CONFIDENCE_ITEM, DEFAULT_SEVERITY_ITEM, Plan
from analysis.stats.plan_defaults import (
    complete_arm_pair,
    fill_default_thresholds,
)
from analysis.stats.ratings import LIKERT, Ratings, resolve_item_roles
from analysis.stats.validation import resolve_name, resolve_names
from readerstudy.common.errors import InputError
from readerstudy.common.tables import compute_column_key

MAX_SUBGROUP_LEVELS = 10
# An item without a role is a rank item if it has this many rankings and nothing else.
MIN_DETECTED_RANKINGS = 10


def resolve_plan(plan: Plan, ratings: Ratings) -> Plan:
    """Return `plan` with its defaults filled in and its names spelled as in `ratings`."""
    plan = _resolve_thresholds(_resolve_items(_resolve_arms(plan, ratings), ratings), ratings)
    groups = ratings.case_attributes.groups
    level_counts = {name: len(set(values) - {""}) for name, values in groups.items()}
    if plan.subgroups is None:
        subgroups = tuple(
            name for name in sorted(groups) if name != "sex" and 2 <= level_counts[name] <= MAX_SUBGROUP_LEVELS
        )
    else:
        subgroups = resolve_names(plan.subgroups, list(groups), "subgroup column")
    if oversized_columns := [name for name in subgroups if level_counts[name] > MAX_SUBGROUP_LEVELS]:
        raise InputError(
            f"The subgroup column “{oversized_columns[0]}” has more than {MAX_SUBGROUP_LEVELS} different values."
        )
    return resolve_primary_endpoint(replace(plan, subgroups=subgroups), get_unassigned_items(plan, ratings))


def get_unassigned_items(plan: Plan, ratings: Ratings) -> list[str]:
    assigned_items = {item for role in ItemRole for item in plan.get_items(role)}
    return [item for item in ratings.items if item not in assigned_items]


def _get_default_endpoint(plan: Plan) -> Endpoint | AgreementEndpoint:
    """Return the default for the role of `plan.primary_item` or, failing that, for the first role that has items."""
    endpoints = [endpoint for endpoint in FALLBACK_ENDPOINTS if plan.get_endpoint_items(endpoint)] or [MEAN_SCORE]
    for endpoint in endpoints:
        if compute_column_key(plan.primary_item or "") in map(compute_column_key, plan.get_endpoint_items(endpoint)):
            return endpoint
    return endpoints[0]


def resolve_primary_endpoint(plan: Plan, unassigned_items: Sequence[str] = ()) -> Plan:
    """Return `plan` with `endpoint` and `primary_item` resolved. Its item lists must already be set.

    An agreement endpoint can also be one of `unassigned_items`, since it needs neither a direction nor a truth.
    """
    endpoint = plan.primary_endpoint if plan.endpoint else _get_default_endpoint(plan)
    items = sorted(plan.get_endpoint_items(endpoint), key=lambda item: item != ALL_LESIONS)
    if isinstance(endpoint, AgreementEndpoint):
        items += unassigned_items
    category_label = f"{' or '.join(endpoint.item_roles)} item"
    has_items = any(plan.get_items(role) for role in ItemRole if role is not ItemRole.READ)
    if not items and (plan.margin or (plan.endpoint and has_items)):
        raise InputError(
            f"The endpoint {endpoint.label.removeprefix('the ')} needs a {category_label}, and there is none."
        )
    if error := endpoint.find_margin_error(plan.margin, scale=None):
        raise InputError(error)
    if plan.primary_item and items != [ALL_READS]:
        return replace(plan, endpoint=endpoint.key, primary_item=resolve_name(plan.primary_item, items, category_label))
    return replace(plan, endpoint=endpoint.key, primary_item=next(iter(items), ""))


def _resolve_optional_name(name: str | None, default: str, valid_names: Sequence[str], category_label: str) -> str:
    if name is None:
        return default if default in valid_names else ""
    return name and resolve_name(name, valid_names, category_label)


def _resolve_arms(plan: Plan, ratings: Ratings) -> Plan:
    baseline, candidate = (
        _resolve_optional_name(name, "", ratings.arms, "arm") for name in (plan.baseline, plan.candidate)
    )
    unassigned_arms = [arm for arm in ratings.arms if arm not in (baseline, candidate)]
    reference = _resolve_optional_name(
        plan.reference, "reference" if "reference" in unassigned_arms else "", ratings.arms, "arm"
    )
    assigned_arms = [arm for arm in (baseline, candidate, reference) if arm]
    if len(set(assigned_arms)) < len(assigned_arms):
        raise InputError("The baseline, the candidate and the reference must be different arms.")
    test_arms = [arm for arm in ratings.arms if arm != reference]
    corrected = "corrected" if "corrected" in test_arms and baseline != "corrected" else ""
    if len(test_arms) > 2 and not (candidate or corrected or plan.margin):
        # With three or more arms, do not infer a candidate from name order: that would make the tests one-sided.
        baseline = baseline or ("motion" if "motion" in test_arms else "")
    else:
        baseline, candidate = complete_arm_pair(test_arms, baseline=baseline, candidate=candidate, corrected=corrected)
    return replace(plan, baseline=baseline, candidate=candidate, reference=reference)


def _resolve_items(plan: Plan, ratings: Ratings) -> Plan:
    quality_items, lesion_items = resolve_item_roles(plan, ratings.items, ratings.case_attributes.truth)
    other_items = [item for item in ratings.items if item not in quality_items + lesion_items]
    measurement_items = resolve_names(plan.measurement_items or (), other_items, "item without another role")
    other_items = [item for item in other_items if item not in measurement_items]
    if plan.rank_items is None:
        rank_items = tuple(item for item in other_items if _is_ranking(_get_scores(ratings, [item])[0]))
    else:
        rank_items = resolve_names(plan.rank_items, other_items, "item without another role")
    for item in rank_items:
        _check_ranks(ratings, item)
    return replace(
        plan,
        measurement_items=measurement_items,
        rank_items=rank_items,
        mark_items=_resolve_mark_items(plan, ratings),
        item_scales={
            resolve_name(item, ratings.items, "item"): scale for item, scale in (plan.item_scales or {}).items()
        },
        quality_items=quality_items,
        lesion_items=lesion_items,
        lower_is_better=resolve_names(
            plan.lower_is_better or (), quality_items + lesion_items, "quality or lesion item"
        ),
        severity_item=_resolve_optional_name(plan.severity_item, DEFAULT_SEVERITY_ITEM, quality_items, "quality item"),
        confidence_item=_resolve_optional_name(
            plan.confidence_item, DEFAULT_CONFIDENCE_ITEM, quality_items, "quality item"
        ),
    )


def _resolve_mark_items(plan: Plan, ratings: Ratings) -> tuple[str, ...]:
    """Return the planned mark items, which may have no marks yet, and then any other item that has marks."""
    spellings = {compute_column_key(item): item for item in (*(plan.mark_items or ()), *ratings.marks)}
    return tuple(spellings.values())


def _compute_mid_ranks(scores: Array) -> Array:
    """Return the rank of each arm among `scores` (arm, reader, case), with ties averaged."""
    return np.array(
        [(scores < arm_scores).sum(axis=0) + ((scores == arm_scores).sum(axis=0) + 1) / 2 for arm_scores in scores]
    )


def _is_ranking(scores: Array) -> bool:
    """Return whether `scores` (arm, reader, case) has enough reads of several arms, and all of them are ranks."""
    read_counts = (~np.isnan(scores)).sum(axis=0)
    is_rank = (scores == _compute_mid_ranks(scores)) | np.isnan(scores)
    return bool(
        (read_counts > 1).sum() >= MIN_DETECTED_RANKINGS
        and is_rank[:, read_counts > 1].all()
        and np.nanmax(scores) <= len(scores)
    )


def _check_ranks(ratings: Ratings, item: str) -> None:
    """Raise InputError unless each ranking of `item` starts at 1 (or a tie for it) and stays within the arm count."""
    scores = _get_scores(ratings, [item])[0]
    is_ranked = ~np.isnan(scores).all(axis=(1, 2))
    has_winner = np.fmin.reduce(scores) <= np.fmin.reduce(_compute_mid_ranks(scores[is_ranked]), initial=np.inf)
    is_complete = ~np.isnan(scores[is_ranked]).any(axis=0) & is_ranked.any()
    is_invalid = ((scores < 1) | (scores > is_ranked.sum())).any(axis=0) | (is_complete & ~has_winner)
    for reader, case in np.argwhere(is_invalid)[:1]:
        ranks = ", ".join(f"{rank:g}" for rank in scores[:, reader, case] if not np.isnan(rank))
        raise InputError(
            f"The scores of {item} for reader {ratings.readers[reader]} and case {ratings.cases[case]} are {ranks}. "
            f"Expected a ranking from 1, the best, to {is_ranked.sum()}."
        )


def _infer_scale(scores: Array) -> Scale | None:
    if not ((scores < LIKERT[0]) | (scores > LIKERT[1])).any():
        return LIKERT
    return (0, 1) if (np.isnan(scores) | (scores == 0) | (scores == 1)).all() else None


def _get_scores(ratings: Ratings, items: Sequence[str] | None) -> Array:
    return ratings.scores[[ratings.items.index(item) for item in items or ()]]


def _get_role_scale(plan: Plan, ratings: Ratings, items: Sequence[str]) -> Scale | None:
    """Return the scale inferred from those of `items` without one of their own, or else that of the first."""
    items_without_scale = [item for item in items if item not in (plan.item_scales or {})]
    if items and not items_without_scale:
        return plan.get_stated_scale(items[0])
    return _infer_scale(_get_scores(ratings, items_without_scale))


def get_scales(plan: Plan, ratings: Ratings) -> tuple[Scale | None, Scale | None]:
    """Return (quality scale, lesion scale): each from `plan`, or inferred from the scores, or None."""
    return (
        plan.quality_scale or _get_role_scale(plan, ratings, plan.quality_items or ()),
        plan.lesion_scale or _get_role_scale(plan, ratings, plan.lesion_items or ()),
    )


def get_item_scale(plan: Plan, ratings: Ratings, item: str) -> Scale | None:
    """Return the scale of `item`: from `plan`, or inferred from the scores of its role, or None."""
    if scale := plan.get_stated_scale(item):
        return scale
    if item in plan.get_items(ItemRole.RANK):
        return 1, max(int((~np.isnan(_get_scores(ratings, [item])[0])).any(axis=(1, 2)).sum()), 2)
    for items in map(plan.get_items, (ItemRole.QUALITY, ItemRole.LESION)):
        if item in items:
            return _get_role_scale(plan, ratings, items)
    return None


def get_item_range(plan: Plan, ratings: Ratings, item: str) -> Scale:
    """Return the scale of `item`, or the range of its scores if the scale is unknown."""
    if scale := get_item_scale(plan, ratings, item):
        return scale
    scores = _get_scores(ratings, [item])
    return (0.0, 0.0) if np.isnan(scores).all() else (float(np.nanmin(scores)), float(np.nanmax(scores)))


def _resolve_thresholds(plan: Plan, ratings: Ratings) -> Plan:
    lesion_scores = _get_scores(ratings, plan.lesion_items)
    quality_scale, lesion_scale = get_scales(plan, ratings)
    for item in plan.lower_is_better or ():
        is_lesion = item in (plan.lesion_items or ())
        thresholds = (plan.present, plan.absent, plan.cut) if is_lesion else (plan.severe, plan.low_confidence)
        if not get_item_scale(plan, ratings, item) and set(thresholds) != {None}:
            raise InputError(f"State the scale of {item}: thresholds apply to it reversed, since lower is better.")
    plan = fill_default_thresholds(plan, quality_scale, lesion_scale)
    reference_truth_items = set(plan.lesion_items or ()) - (
        set(ratings.case_attributes.truth) if plan.truth == "table" else set()
    )
    if plan.present is None and plan.reference and reference_truth_items:
        raise InputError(
            f"Lesion scores run from {np.nanmin(lesion_scores):g} to {np.nanmax(lesion_scores):g}, so it is not "
            "known which mean “present”. State the scale, or the lowest score for present."
        )
    return plan

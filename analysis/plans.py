"""A study's analysis plan: editable in a draft, frozen at launch, then amended only with an audited reason."""

from dataclasses import replace
from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet

from analysis import mark_items
from analysis.models import PlanVersion
from analysis.report.plan_text import describe_setting
from analysis.stats import Plan
from analysis.stats.cases import TRUTH_COLUMNS
from analysis.stats.endpoints.registry import FALLBACK_ENDPOINTS, READING_TIME
from analysis.stats.plan import ITEM_LIST_SETTINGS, THRESHOLD_SETTINGS
from analysis.stats.plan_defaults import complete_arm_pair, fill_default_thresholds
from analysis.stats.plan_resolution import resolve_primary_endpoint
from readerstudy.common.errors import InputError
from readerstudy.common.tables import compute_column_key
from readerstudy.core import audit, signed_state
from readerstudy.core.concurrency import ConflictError
from readerstudy.design.item_kinds import get_score_bounds
from readerstudy.design.protocol import RENAMED_ARMS, RENAMED_ITEMS
from readerstudy.models import Arm, Item, Study, User

STATE_NAME = "analysis plan"
# Settings derived from the study's arms and items, which the user cannot set.
DERIVED_SETTINGS = ("reference", *ITEM_LIST_SETTINGS, "severity_item", "confidence_item")


def select_planned_items(study: Study) -> QuerySet[Item]:
    """Return the items that have a role in the plan."""
    return study.items.filter(Q(role__in=[*Item.ANALYSED, Item.Role.MEASUREMENT]) | Q(kind=Item.Kind.RANKING))


def _reconcile_plan(study: Study, plan: Plan) -> Plan:
    """Return `plan` updated for the current arms and items of `study`. Invalid settings revert to their defaults."""
    items = list(study.items.all())
    quality_items, lesion_items = ([item for item in items if item.role == role] for role in Item.ANALYSED)
    reserved_names = {
        "",
        "case",
        "age",
        "truth",
        *(name_template.format(item.key) for item in items for name_template in TRUTH_COLUMNS),
    }
    settings: dict[str, Any] = plan.to_dict()
    settings.update(
        quality_items=[item.key for item in quality_items],
        lesion_items=[item.key for item in lesion_items],
        measurement_items=[item.key for item in items if item.role == Item.Role.MEASUREMENT],
        rank_items=[item.key for item in items if item.kind == Item.Kind.RANKING],
        mark_items=list(mark_items.get_mark_item_names(study).values()),
        item_scales={
            item.key: get_score_bounds(item)
            for role_items in (quality_items, lesion_items)
            for item in role_items
            if get_score_bounds(item) != get_score_bounds(role_items[0])
        },
        quality_scale=get_score_bounds(quality_items[0]) if quality_items else None,
        lesion_scale=get_score_bounds(lesion_items[0]) if lesion_items else None,
        lower_is_better=[item.key for item in quality_items + lesion_items if _is_lower_better(item, plan)],
        severity_item=None,
        confidence_item=None,
        subgroups=sorted(set(map(compute_column_key, plan.subgroups or ())) - reserved_names),
        **_resolve_arms(plan, list(study.arms.all())),
    )
    rescaled_plan = Plan.from_dict(settings | dict.fromkeys(THRESHOLD_SETTINGS))
    for name in THRESHOLD_SETTINGS:
        if plan.get_threshold_scale(name) not in (None, rescaled_plan.get_threshold_scale(name)):
            settings[name] = None
    plan = fill_default_thresholds(Plan.from_dict(settings), settings["quality_scale"], settings["lesion_scale"])

    endpoints = [plan.primary_endpoint] if plan.endpoint else FALLBACK_ENDPOINTS
    eligible_items = [item for endpoint in endpoints for item in plan.get_endpoint_items(endpoint)]
    if plan.primary_item not in eligible_items:
        plan = replace(plan, primary_item=None)
    if not eligible_items:
        plan = replace(plan, endpoint=None, margin=None)
    plan = resolve_primary_endpoint(plan)
    if study.is_draft and _find_margin_error(study, plan):
        return replace(plan, margin=None)
    return plan


def _find_margin_error(study: Study, plan: Plan) -> str:
    scale = plan.get_stated_scale(plan.primary_item or "")
    if plan.primary_item in (plan.rank_items or ()):
        scale = 1, study.arms.filter(side_by_side=True).count()
    return plan.primary_endpoint.find_margin_error(plan.margin, scale)


def _is_lower_better(item: Item, plan: Plan) -> bool:
    return item.direction == Item.Direction.LOWER if plan.lower_is_better is None else item.key in plan.lower_is_better


def _resolve_arms(plan: Plan, arms: list[Arm]) -> dict[str, str | None]:
    arm_keys_by_role = {arm.role: arm.key for arm in reversed(arms)}  # The first arm of each role.
    test_arms = [arm.key for arm in arms if arm.role != Arm.Role.REFERENCE]
    baseline, candidate = plan.baseline, plan.candidate
    reference = arm_keys_by_role.get(Arm.Role.REFERENCE, "")
    if baseline == reference and candidate in test_arms:
        # An arm that is compared cannot also be the standard of truth.
        return {"baseline": baseline, "candidate": candidate, "reference": ""}
    if baseline == candidate or not {baseline, candidate} <= set(test_arms):
        original_key, corrected_key = (
            arm_keys_by_role.get(role, "") for role in (Arm.Role.ORIGINAL, Arm.Role.CORRECTED)
        )
        aided_arm = next((arm for arm in arms if arm.overlay and arm.key in test_arms), None)
        if aided_arm:
            original_key = aided_arm.images_from if aided_arm.images_from in test_arms else ""
            corrected_key = aided_arm.key
        baseline, candidate = complete_arm_pair(test_arms, baseline=original_key, candidate="", corrected=corrected_key)
    return {"baseline": baseline or None, "candidate": candidate or None, "reference": reference}


def load_settings(version: PlanVersion) -> dict[str, Any]:
    """Return `version.settings` with the current key of each item or arm renamed after `version.created_at`."""
    settings = dict(version.settings)
    events = version.study.events.filter(action=audit.Action.DESIGN_CHANGED, at__gt=version.created_at)
    for detail in events.filter(detail__has_any_keys=[RENAMED_ITEMS, RENAMED_ARMS]).values_list("detail", flat=True):
        for name in ("baseline", "candidate"):
            settings[name] = detail.get(RENAMED_ARMS, {}).get(settings[name], settings[name])
        new_keys = detail.get(RENAMED_ITEMS, {})
        new_keys |= {
            mark_items.format_mark_item(old): mark_items.format_mark_item(new) for old, new in new_keys.items()
        }
        settings["primary_item"] = new_keys.get(settings["primary_item"], settings["primary_item"])
        for name in filter(settings.get, (*ITEM_LIST_SETTINGS, "lower_is_better")):
            settings[name] = [new_keys.get(key, key) for key in settings[name]]
    return settings


def get_current_plan(study: Study) -> Plan:
    """Return the latest plan. `lower_is_better` comes from `Item.direction`; a version stores only a snapshot."""
    version = study.plan_versions.last()
    return _reconcile_plan(
        study, Plan.from_dict(load_settings(version) | {"lower_is_better": None}) if version else Plan()
    )


def get_frozen_plan(study: Study) -> Plan | None:
    version = study.plan_versions.filter(stage=PlanVersion.Stage.FROZEN).first()
    return _reconcile_plan(study, Plan.from_dict({"lower_is_better": []} | load_settings(version))) if version else None


def export_plan(study: Study) -> dict[str, Any]:
    return get_current_plan(study).to_dict()


def import_plan(study: Study, settings: Any, user: User) -> None:
    if not isinstance(settings, dict):
        raise InputError("The analysis plan must be an object of settings.")
    change_plan(
        study,
        user,
        Plan.from_dict(settings | dict.fromkeys([*DERIVED_SETTINGS, "lower_is_better"])),
        base_version=get_latest_version_number(study),
    )


def describe_differences(study: Study, old_plan: Plan, new_plan: Plan) -> str:
    """Return text such as “margin from none to 0.05”, or "" if `old_plan` and `new_plan` are equal."""
    old_settings, new_settings = old_plan.to_dict(), new_plan.to_dict()
    # A plan stored before directions existed has None for an empty list.
    changed_names = [
        name
        for name in new_settings
        if old_settings[name] != new_settings[name]
        and (old_settings[name], new_settings[name]) not in ((None, []), ([], None))
    ]
    if not changed_names:
        return ""
    labels = mark_items.get_item_labels(study), dict(study.arms.values_list("key", "name"))
    return "; ".join(
        f"{name.replace('_', ' ')} from {describe_setting(name, old_settings[name], *labels)} "
        f"to {describe_setting(name, new_settings[name], *labels)}"
        for name in changed_names
    )


def get_latest_version_number(study: Study) -> int:
    return study.plan_versions.count()


@transaction.atomic
def change_plan(study: Study, user: User, plan: Plan, *, base_version: int, reason: str = "") -> None:
    """Validate `plan` and store it as a new version. After launch, `reason` is required.

    `base_version` is for optimistic locking: raises ConflictError unless it equals `get_latest_version_number(study)`.
    """
    study = study.lock_for_update()
    if base_version != get_latest_version_number(study):
        raise ConflictError(
            "Nothing was saved: the plan was changed or frozen while you were editing it, "
            f"and its number is now {get_latest_version_number(study)}, not {base_version}. "
            "Click the Analysis plan tab to load the current plan, or GET it from the API."
        )
    current_plan = get_current_plan(study)
    if plan.reference == current_plan.reference:
        plan = replace(plan, reference=None)  # Derive it again: it is "" while the reference arm is the baseline.
    assigned_arms = list(filter(None, [plan.baseline, plan.candidate, plan.reference]))
    if len(set(assigned_arms)) < len(assigned_arms):
        raise InputError("The baseline, the candidate and the reference must be different arms.")
    if plan.primary_endpoint is READING_TIME:
        plan = replace(plan, primary_item=None)  # It is not of an item, and the form always sends one.
    requested_plan = plan
    plan = replace(plan, **{name: getattr(current_plan, name) for name in ITEM_LIST_SETTINGS})
    plan = resolve_primary_endpoint(plan)
    if error := _find_margin_error(
        study, replace(plan, quality_scale=current_plan.quality_scale, item_scales=current_plan.item_scales)
    ):
        raise InputError(error)
    plan = _reconcile_plan(study, plan)
    if unknown_items := set(requested_plan.lower_is_better or ()) - set(plan.lower_is_better or ()):
        raise InputError(
            f"The plan's lower_is_better names “{min(unknown_items)}”, which is no quality or lesion item."
        )
    if marks_item := study.items.filter(kind=Item.Kind.MARKS, key__in=plan.lower_is_better or ()).first():
        raise InputError(f"The plan's lower_is_better names “{marks_item.key}”, whose ratings cannot be reversed.")
    _check_thresholds(plan, current_plan)
    if plan.truth == "reference" and study.arms.filter(role=Arm.Role.REFERENCE, key=plan.baseline).exists():
        raise InputError("The reference arm is the baseline, so the truth must come from the case table.")
    for name in ("baseline", "candidate", "endpoint", "primary_item", *DERIVED_SETTINGS):
        if getattr(requested_plan, name) not in (None, getattr(plan, name)):
            value = describe_setting(name, getattr(requested_plan, name), {}, {})
            raise InputError(f"The plan's {name.replace('_', ' ')}, {value}, does not fit the study's arms and items.")
    if not (changes := describe_differences(study, current_plan, plan)):
        return
    if not study.is_draft and not reason.strip():
        raise InputError("The plan was frozen at launch. Give the reason for changing it: the report will show it.")
    stage = PlanVersion.Stage.DRAFT if study.is_draft else PlanVersion.Stage.AMENDED
    with signed_state.record_change(STATE_NAME, audit.Action.PLAN_CHANGED, study=study, user=user) as detail:
        detail["changes"] = changes
        _create_version(study, user, plan, stage, reason.strip())
        analysed_items = study.items.filter(role__in=Item.ANALYSED)
        analysed_items.update(direction=Item.Direction.HIGHER)
        analysed_items.filter(key__in=plan.lower_is_better or ()).update(direction=Item.Direction.LOWER)


def _check_thresholds(plan: Plan, current_plan: Plan) -> None:
    """Raise InputError if a threshold of `plan` that differs from `current_plan` is outside its items' scale."""
    for name in THRESHOLD_SETTINGS:
        if scale := plan.get_threshold_scale(name):
            low, high = (0, scale[1] - scale[0]) if name == "tolerance" else scale
            if (value := getattr(plan, name)) not in (None, getattr(current_plan, name)) and not low <= value <= high:
                raise InputError(f"The plan's {name.replace('_', ' ')}, {value:g}, must be from {low:g} to {high:g}.")


def freeze_plan(study: Study, user: User | None) -> None:
    with signed_state.record_change(STATE_NAME, audit.Action.PLAN_FROZEN, study=study, user=user):
        _create_version(study, user, get_current_plan(study), PlanVersion.Stage.FROZEN)


def _create_version(study: Study, user: User | None, plan: Plan, stage: str, reason: str = "") -> None:
    number = get_latest_version_number(study) + 1
    study.plan_versions.create(number=number, stage=stage, settings=plan.to_dict(), reason=reason, user=user)

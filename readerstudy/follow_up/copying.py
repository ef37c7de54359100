"""Follow-up studies and rehearsals: new drafts whose cases refer to an earlier study's volume files."""

import uuid
from collections.abc import Collection, Iterable
from typing import Any

from django.db import models, transaction
from django.utils import timezone

from readerstudy.cases.case_operations import exclude_case
from readerstudy.cases.case_tables import store
from readerstudy.cases.erased import describe_possibly_erased_cases
from readerstudy.cases.shared_patients import resolve_labels
from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.design import protocol, studies
from readerstudy.design.series_slots import select_slot_series
from readerstudy.models import (
    Arm,
    ArmSource,
    Case,
    CaseOrigin,
    CaseValue,
    Item,
    Overlay,
    Series,
    SeriesType,
    Study,
    User,
)
from readerstudy.models.design import REHEARSAL_NAME_PREFIX
from readerstudy.truth.copying import relocate_lesions

# The protocol recreates these rows. Each is matched to its original by this field.
DESIGN_MODELS: dict[type[models.Model], str] = {Arm: "key", Item: "key", SeriesType: "name"}
# The rows that accompany a case, in dependency order, with their lookup to the case.
CASE_MODELS: dict[type[models.Model], str] = {CaseOrigin: "case"}
# Events about one case that are recorded again for its copy, because exports and checks read them.
COPIED_ACTIONS = (audit.Action.PIXELS_BLANKED, audit.Action.OTHER_PATIENT_CONFIRMED)
OMITTED_CASES_REASON = "In the earlier study, but not chosen for this one"


class _RowCopier:
    """Copies rows with all their fields, and redirects foreign keys to the rows already copied."""

    def __init__(self, source: Study, target: Study) -> None:
        self.new_ids: dict[Any, dict[Any, Any]] = {Study: {source.id: target.id}}
        for model, key_field in DESIGN_MODELS.items():
            old_ids, new_ids = (
                dict(model._default_manager.filter(study=study).values_list(key_field, "id"))
                for study in (source, target)
            )
            self.new_ids[model] = {old_id: new_ids[key] for key, old_id in old_ids.items()}

    def copy_rows(self, queryset: models.QuerySet[Any], **overrides: Any) -> None:
        """Insert a copy of each row of `queryset`. A foreign key to a row that was left out becomes null."""
        model, fields = queryset.model, queryset.model._meta.concrete_fields
        rows, key_name = list(queryset.values(*(field.attname for field in fields))), model._meta.pk.attname
        old_ids, new_ids = [row[key_name] for row in rows], self.new_ids.setdefault(model, {})
        has_random_key = isinstance(model._meta.pk, models.UUIDField)
        if has_random_key:  # Assigned first, because rows can refer to each other.
            new_ids |= {old_id: uuid.uuid4() for old_id in old_ids}
        foreign_keys = [field for field in fields if field.related_model in self.new_ids]
        overrides |= {field.attname: timezone.now() for field in fields if getattr(field, "auto_now_add", False)}
        copies = [
            row
            | {key_name: new_ids.get(row[key_name])}
            | {field.attname: self.new_ids[field.related_model].get(row[field.attname]) for field in foreign_keys}
            | overrides
            for row in rows
        ]
        if has_random_key:
            database.insert_rows(model, [field.name for field in fields], (list(copy.values()) for copy in copies))
        else:
            instances = model._default_manager.bulk_create(model(**copy) for copy in copies)
            new_ids |= {old_id: instance.pk for old_id, instance in zip(old_ids, instances, strict=True)}


def _export_design(source: Study) -> protocol.Protocol:
    """Return the protocol without `arm_sources`: only the chosen arms' sources are copied, and with their series."""
    return {name: value for name, value in protocol.export_protocol(source).items() if name != "arm_sources"}


@transaction.atomic
def create_follow_up(
    source: Study, user: User, *, name: str, labels: Collection[str] | None = None, arms: Collection[str] | None = None
) -> Study:
    """Create a draft with the protocol of `source` and the cases in `labels` (default: all that are not excluded).

    arms: the keys of the arms whose series are taken (default: all). The other arms stay in the design, empty.
    """
    source = source.lock_for_update()
    if source.is_rehearsal:
        raise InputError("A rehearsal's cases and truth may have been changed for the trial. Follow up the real study.")
    study = studies.create_study(user, _export_design(source), name=name, simulated=source.simulated)
    _copy_cases(source, study, user, labels, arms)
    source_count = source.cases.count()
    if omitted_count := source_count - study.cases.count():
        exclusions = [{"reason": OMITTED_CASES_REASON, "count": omitted_count}]
        study.screening = {"screened_count": source_count, "exclusions": exclusions}
        study.save(update_fields=["screening"])
    return study


@transaction.atomic
def create_rehearsal(source: Study, user: User) -> Study:
    """Create a draft with the protocol and included cases of `source`, a new seed, no washout and labelled outputs."""
    source = source.lock_for_update()
    name = f"{REHEARSAL_NAME_PREFIX} of {source.name}"[:200]
    study = studies.create_study(user, _export_design(source), name=name, simulated=True)
    study.is_rehearsal = True
    study.save(update_fields=["is_rehearsal"])
    _copy_cases(source, study, user, None, None)
    return study


def _copy_cases(
    source: Study, study: Study, user: User, labels: Collection[str] | None, arms: Collection[str] | None
) -> None:
    cases = source.cases.included() if labels is None else source.cases.filter(label__in=resolve_labels(source, labels))
    if not cases.exists():
        raise InputError("There is no case to take. To copy the design alone, use Copy study.")
    if erasure_error := describe_possibly_erased_cases(cases):
        raise InputError(erasure_error)
    all_arm_keys = list(source.get_arm_names())
    if unknown_keys := set(arms or ()) - set(all_arm_keys):
        raise InputError(f"{source.name} has no arm “{min(unknown_keys)}”. Its arms are: {', '.join(all_arm_keys)}.")
    arm_keys = [key for key in all_arm_keys if arms is None or key in arms]

    copier = _RowCopier(source, study)
    copier.copy_rows(cases, group=None, randomization_unit="", excluded_reason="")
    series = select_slot_series(Series.objects.filter(case__in=cases))
    copier.copy_rows(series.filter(arm__key__in=arm_keys, series_type__common=False), display=None, measures=None)
    # Common series belong to every arm. A chosen arm stores them, so that the omitted arms stay empty.
    if storing_arm := study.arms.filter(key__in=arm_keys, images_from="").first():
        copier.copy_rows(series.filter(series_type__common=True), arm_id=storing_arm.id, display=None, measures=None)
    # Overlays are valid only with their scans.
    overlays = Overlay.objects.filter(case__in=cases, arm__key__in=arm_keys, arm__images_from__in=["", *arm_keys])
    copier.copy_rows(overlays, display=None)
    copier.copy_rows(ArmSource.objects.filter(arm__study=source, arm__key__in=arm_keys, input_arm__key__in=arm_keys))
    for model, case_lookup in CASE_MODELS.items():
        copier.copy_rows(model._default_manager.filter(**{f"{case_lookup}__in": cases}))
    copied_labels = list(cases.values_list("label", flat=True))
    detail: dict[str, Any] = {"cases": copied_labels, "arms": arm_keys, "rehearsal": study.is_rehearsal}
    audit.record(audit.Action.CASES_COPIED_OUT, study=source, user=user, other_study=study.name, **detail)
    results_seen = source.events.filter(action=audit.Action.RESULTS_VIEWED).exists()
    audit.record(
        audit.Action.CASES_COPIED_IN,
        study=study,
        user=user,
        other_study=source.name,
        results_seen=results_seen,
        **detail,
    )
    with store.record_change(study, user, audit.Action.CASE_VALUES_ATTACHED):
        copier.copy_rows(source.case_columns.filter(case_values__case__in=cases).distinct())
        copier.copy_rows(CaseValue.objects.filter(case__in=cases))
        relocate_lesions(source, study, arm_keys)
    _record_case_states(study, user, cases)
    for action, case_detail in source.events.filter(action__in=COPIED_ACTIONS).values_list("action", "detail"):
        if case_detail["case"] in copied_labels:
            audit.record(audit.Action(action), study=study, user=user, **case_detail)


def _record_case_states(study: Study, user: User, source_cases: Iterable[Case]) -> None:
    """Record the practice arms and exclusions of the copies, which the integrity check replays from the audit log."""
    for label, arm in study.cases.exclude(practice_arm=None).values_list("label", "practice_arm__key"):
        audit.record(audit.Action.PRACTICE_SET, study=study, user=user, case=label, arm=arm)
    for source_case in source_cases:
        if source_case.excluded_reason:
            exclude_case(study.cases.get(label=source_case.label), user, reason=source_case.excluded_reason)

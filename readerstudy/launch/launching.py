"""Validating a draft, and enqueuing the job that launches it."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any

from django.db.models import Q, QuerySet
from django.utils.text import Truncator

from readerstudy.cases import derived_series
from readerstudy.cases.erased import describe_possibly_erased_cases
from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.core.concurrency import ConflictError, compute_version, lock_study
from readerstudy.design import protocol
from readerstudy.design.series_slots import list_series_slots, select_slot_series
from readerstudy.design.studies import check_is_draft
from readerstudy.jobs import job_queue
from readerstudy.launch import display, known_scans
from readerstudy.launch.checks import LaunchWarning, get_launch_warnings
from readerstudy.launch.schedule import get_randomization_units
from readerstudy.models import Arm, Case, Item, Job, Series, Study, User
from readerstudy.reading.sessions import get_active_readers

MAX_LISTED_LABELS = 12
MAX_LISTED_SPACING_ERRORS = 3


def get_launch_errors(study: Study) -> list[str]:
    """Return a message for each condition that prevents launching `study`."""
    errors = []
    cases, readers = study.cases.analysed(), get_active_readers(study)
    if not cases.exists():
        errors.append("There are no cases.")
    if erasure_error := describe_possibly_erased_cases(study.cases.included()):
        errors.append(erasure_error)
    errors += _find_missing_images(study)
    if unchecked_series := derived_series.get_unchecked_outputs(study.arms.all()).first():
        errors.append(
            f"The {unchecked_series.arm.name} scan of {unchecked_series.case.label} has not passed the check against "
            "its input. See the Correction page."
        )
    errors += islice(display.find_spacing_errors(study), MAX_LISTED_SPACING_ERRORS)
    if not readers.exists():
        errors.append("No reader has been invited.")
    patient_count = cases.count() - sum(len(labels) - 1 for labels in get_randomization_units(study).values())
    if study.groups > 1 and min(readers.count(), patient_count) < study.groups:
        errors.append(f"Each of the {study.groups} split-plot groups needs a reader and a case of its own patient.")
    if study.cases.for_practice().exists() and not study.items.exclude(role=Item.Role.PREFERENCE).exists():
        errors.append("Practice cases are read singly, and the study has only side-by-side items.")
    return errors


def _find_missing_images(study: Study) -> Iterator[str]:
    """Yield an error for each series, and each aided arm's overlay, that some cases lack."""
    cases, practice_cases = study.cases.analysed(), study.cases.for_practice()
    required_rows: list[tuple[str, QuerySet[Case], QuerySet[Any]]] = []
    for slot in list_series_slots(study):
        if slot.series_type.common:
            required_rows.append((f"{slot.name} series", cases | practice_cases, slot.series_type.series.all()))
        else:
            shows_slot = Q(practice_arm=slot.arm) | Q(practice_arm__images_from=slot.arm.key)
            slot_cases = cases | study.cases.filter(id__in=practice_cases.filter(shows_slot))
            required_rows.append((f"{slot.name} arm", slot_cases, slot.series_type.series.filter(arm=slot.arm)))
    for arm in study.arms.exclude(overlay=Arm.Overlay.NONE):
        arm_cases = cases | practice_cases.filter(practice_arm=arm)
        required_rows.append((f"overlay of the {arm.name} arm", arm_cases, arm.overlays.all()))
    for name, required_cases, rows in required_rows:
        if missing_labels := list(required_cases.exclude(id__in=rows.values("case")).values_list("label", flat=True)):
            yield f"The {name} is missing for {Truncator(', '.join(missing_labels)).words(MAX_LISTED_LABELS)}."


def compute_launch_version(study: Study) -> str:
    """Return a hash of the protocol, seed, series and readers: the state that launching freezes."""
    series = get_included_series(study).order_by("id").values_list("id", "fingerprint", "case__practice_arm")
    readers = get_active_readers(study).values_list("id")
    units = get_randomization_units(study)
    return compute_version([protocol.export_protocol(study), study.seed, list(series), list(readers), units])


def validate_draft(study: Study, acknowledged: Collection[str]) -> list[LaunchWarning]:
    """Return the launch warnings. Raise InputError if `study` cannot launch, or a key is not in `acknowledged`."""
    check_is_draft(study)
    if errors := get_launch_errors(study):
        raise InputError(" ".join(errors))
    warnings = get_launch_warnings(study)
    if unacknowledged_kinds := dict.fromkeys(warning.kind for warning in warnings if warning.key not in acknowledged):
        raise InputError(
            f"The check before launch has findings to fix or acknowledge: {', '.join(unacknowledged_kinds)}."
        )
    return warnings


def enqueue_launch(
    study: Study, user: User, *, acknowledged: Collection[str] = (), base_version: str | None = None
) -> Job:
    """Validate the draft and enqueue its launch job, or return the launch job that is already active.

    acknowledged: the keys of the launch warnings that the user accepts. It must contain every current warning.
    base_version: the `compute_launch_version` of the draft that the user reviewed.
    """
    # Validation is slow, so it precedes the lock. The job validates the draft again.
    with database.open_snapshot():
        study = Study.objects.get(id=study.id)
        accepted_warnings = validate_draft(study, acknowledged)
        if base_version and base_version != compute_launch_version(study):
            raise ConflictError(
                "Not launched: the design, plan, cases or readers have changed. Check the schedule again."
            )
    with lock_study(study) as study:
        check_is_draft(study)
        if active_job := study.jobs.filter(kind=Job.Kind.LAUNCH, state__in=Job.ACTIVE).first():
            return active_job
        for warning in accepted_warnings:
            _record_acknowledgement(study, user, warning)
        keys = [warning.key for warning in accepted_warnings]
        return job_queue.enqueue_job(
            Job.Kind.LAUNCH, "Prepare the images and open the study", study=study, user=user, acknowledged=keys
        )


def _record_acknowledgement(study: Study, user: User, warning: LaunchWarning) -> None:
    """Record that `user` accepted `warning`. Per-case details are erasable: they may be reasons or intervals."""
    detail: dict[str, Any] = {"kind": warning.kind, "text": warning.text, "cases": warning.cases}
    erasable_details = {}
    if warning.kind != known_scans.FINDING_KIND:  # Its per-case details contain only reader labels.
        detail["cases"] = dict.fromkeys(warning.cases, "")
        for case in study.cases.all():
            if case_detail := warning.cases.get(case.label):
                erasable_details[case] = {"cases": {case.label: case_detail}}
    audit.record(audit.Action.FINDING_ACKNOWLEDGED, study=study, user=user, erasable=erasable_details, **detail)


def get_included_series(study: Study) -> QuerySet[Series]:
    return select_slot_series(Series.objects.filter(case__in=study.cases.included()))

"""Erases a patient in every study."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import Max, QuerySet

from readerstudy.accounts.access import UNBLINDED_ROLES
from readerstudy.cases.case_tables import store
from readerstudy.cases.erased import record_erased_identifiers
from readerstudy.cases.patients import delete_unused_patients
from readerstudy.common.text import format_count
from readerstudy.core import audit, compaction, database, storage, volume_cleanup
from readerstudy.core.concurrency import ConflictError
from readerstudy.core.consequences import Consequence, check_acknowledged
from readerstudy.core.signals import case_erasure_requested
from readerstudy.design.staged_launch import abort_staged_launch
from readerstudy.erasure import redaction
from readerstudy.erasure.inbox_series import delete_inbox_series_of_erased_patients
from readerstudy.erasure.matching import MatchedCase, find_patient_cases
from readerstudy.erasure.ownership import delete_with_dependents
from readerstudy.erasure.staged_imports import discard_imports_of_erased_patients
from readerstudy.models import (
    Annotation,
    Answer,
    AuditEvent,
    Case,
    CaseValue,
    ErasedRead,
    ItemExample,
    Job,
    Series,
    Study,
    User,
)
from readerstudy.reading.sessions import get_active_readers, schedule_next_session
from readerstudy.records.backups.archive import get_image_records

GENERAL_CONSEQUENCES = (
    "The patient is also erased in any study that you cannot see. Such studies are not listed here.",
    "Age, sex, truth, subgroups, comments and the viewer's copies are deleted too, as is any unfinished import that "
    "contains the patient. Stored runs lose the patient's rows, and can no longer be reproduced.",
    "A screening that has the patient loses its scans and its gallery, and keeps its verdict and figures.",
    "Each study keeps a signed record of the erased label, and a later import of the patient is refused.",
    "This cannot be undone. Backups, downloaded files and studies imported from an archive are not changed.",
)


@dataclass(frozen=True)
class ErasureResult:
    """`cases` omits the studies that the user cannot see. `is_cleanup_pending`: a worker completes it."""

    cases: list[Case]
    is_cleanup_pending: bool

    @property
    def message(self) -> str:
        listing = ", ".join(f"{case.label} of “{case.study.name}”" for case in self.cases)
        pending_note = " A worker removes the remaining bytes from the disk once the server is idle."
        return f"The patient is erased: {listing}.{pending_note if self.is_cleanup_pending else ''}"


def _get_visible_study_ids(user: User | None) -> set[UUID]:
    """Return the studies whose cases `user` may see. None is the administrator, who may see all."""
    if user is None:
        return set(Study.objects.values_list("id", flat=True))
    return set(user.memberships.filter(active=True, role__in=UNBLINDED_ROLES).values_list("study", flat=True))


def _describe_match(match: MatchedCase) -> Consequence:
    case = match.case
    volumes = format_count(case.series.count(), "volume")
    answers = format_count(Answer.objects.filter(read__case=case).count(), "answer")
    marks = format_count(Annotation.objects.filter(annotation_set__read__case=case).count(), "mark")
    text = f"{case.label} of “{case.study.name}” ({match.evidence}) is deleted, with {volumes}, {answers} and {marks}."
    return Consequence(text, requires_acknowledgement=True, identity=["erasure", case.id])


def _describe_imported_archives(matches: list[MatchedCase], visible_study_ids: set[UUID]) -> list[Consequence]:
    """Name the imported copies of the affected studies. An archive is immutable, so it can only be deleted whole."""
    source_ids = [str(match.case.study_id) for match in matches if match.case.study_id in visible_study_ids]
    events = AuditEvent.objects.filter(action=audit.Action.ARCHIVE_IMPORTED, study__in=visible_study_ids)
    return [
        Consequence(
            f"The imported study “{name}” ({study_id}) is an archive that may hold the patient. "
            "It is not changed: delete that study."
        )
        for study_id, name, detail in events.values_list("study", "study__name", "detail")
        if detail["source_study"] in source_ids
    ]


def _describe_example_images(matches: list[MatchedCase], visible_study_ids: set[UUID]) -> list[Consequence]:
    study_ids = {match.case.study_id for match in matches} & visible_study_ids
    names = set(ItemExample.objects.filter(item__study__in=study_ids).values_list("item__study__name", flat=True))
    return [
        Consequence(f"The example images of “{name}” are linked to no case. If one shows the patient, remove it.")
        for name in sorted(names)
    ]


def describe_patient_erasure(case: Case, user: User | None) -> list[Consequence]:
    """Return the effects of `erase_patient`. They reveal nothing about the studies that `user` cannot see."""
    visible_study_ids = _get_visible_study_ids(user)
    matches = find_patient_cases(case, visible_study_ids)
    return [
        *(_describe_match(match) for match in matches if match.case.study_id in visible_study_ids),
        *_describe_imported_archives(matches, visible_study_ids),
        *_describe_example_images(matches, visible_study_ids),
        *map(Consequence, GENERAL_CONSEQUENCES if user else GENERAL_CONSEQUENCES[1:]),
    ]


def erase_patient(case: Case, user: User | None, *, acknowledged: Collection[str]) -> ErasureResult:
    """Erase the patient of `case` in every study. Call it outside a transaction, after authenticating `user`.

    acknowledged: the keys of `describe_patient_erasure`. Raise UnacknowledgedError if a case's key is missing.
    """
    check_acknowledged(describe_patient_erasure(case, user), acknowledged)
    visible_study_ids = _get_visible_study_ids(user)
    # Work that grows with the study precedes the transaction, which blocks all writers on SQLite.
    last_event_id = AuditEvent.objects.aggregate(last=Max("id", default=0))["last"]
    event_ids_by_case = {}
    for match in find_patient_cases(case, visible_study_ids):
        case_erasure_requested.send(Case, case=match.case, user=user)
        event_ids_by_case[match.case.id] = redaction.find_case_event_ids(match.case)

    with storage.block_deletion(), database.acquire_write_lock(), transaction.atomic():
        cases = _lock_patient_cases(case, visible_study_ids)
        paths = mark_image_files(Series.objects.filter(case__in=cases))
        record_erased_identifiers(cases)
        for matched_case in cases:
            after_id = last_event_id if matched_case.id in event_ids_by_case else 0
            new_event_ids = redaction.find_case_event_ids(matched_case, after_id=after_id)
            redaction.redact_events(matched_case, event_ids_by_case.get(matched_case.id, []) + new_event_ids)
            _erase_case(matched_case, user)
        delete_unused_patients(matched_case.patient_id for matched_case in cases)
        compaction.request_compaction()

    delete_inbox_series_of_erased_patients()
    discard_imports_of_erased_patients()
    volume_cleanup.delete_unreferenced_files()
    compaction.compact_database()
    is_pending = compaction.is_compaction_pending() or any(map(storage.is_deletion_candidate, paths))
    return ErasureResult([erased for erased in cases if erased.study_id in visible_study_ids], is_pending)


def mark_image_files(series: QuerySet[Series]) -> list[Path]:
    """Mark the files of `series` as deletion candidates, and return their paths. Requires `storage.block_deletion`."""
    paths = list(get_image_records(series))
    for path in paths:
        storage.mark_deletion_candidate(path)
    return paths


def _lock_patient_cases(case: Case, visible_study_ids: set[UUID]) -> list[Case]:
    """Lock each study that has a case or pending case values of the patient, and return the reloaded cases."""
    locked_study_ids: set[UUID] = set()
    while True:
        current_case = Case.objects.select_related("study", "patient").filter(id=case.id).first()
        if current_case is None:
            raise ConflictError(f"{case.label} has already been removed or erased.")
        cases = [match.case for match in find_patient_cases(current_case, visible_study_ids)]
        study_ids = {matched_case.study_id for matched_case in cases}
        for matched_case in cases:
            study_ids.update(_select_pending_values(matched_case).values_list("column__study", flat=True))
        if study_ids <= locked_study_ids:
            return cases
        for study in Study.objects.filter(id__in=study_ids - locked_study_ids).order_by("id"):
            study.lock_for_update()
        locked_study_ids |= study_ids


def _select_pending_values(case: Case) -> QuerySet[CaseValue]:
    """Return the case table cells that were uploaded for the patient of `case` before an import."""
    pending_values = CaseValue.objects.filter(case=None)
    by_source_name = pending_values.filter(column__study=case.study, pending_hash=case.source_hash)
    return by_source_name | pending_values.filter(pending_hash=case.patient.id_hash) if case.patient else by_source_name


def _delete_jobs(case: Case) -> None:
    """Delete the jobs whose title or parameters refer to `case` or its series. A running job then loses its claim."""
    object_ids = [str(object_id) for object_id in (case.id, *case.series.values_list("id", flat=True))]
    job_ids = [
        job_id
        for job_id, title, *steps in case.study.jobs.values_list("id", "title", "parameters", "next_steps").iterator()
        if case.label in title.split() or any(map(json.dumps(steps).__contains__, object_ids))
    ]
    delete_with_dependents(Job.objects.filter(id__in=job_ids))


def _erase_case(case: Case, user: User | None) -> None:
    study = case.study
    abort_staged_launch(study)
    case_erasure_requested.send(Case, case=case, user=user)
    ErasedRead.objects.bulk_create(
        ErasedRead(id_hash=ErasedRead.compute_id_hash(read_id), session_id=session_id)
        for read_id, session_id in case.reads.values_list("id", "session")
    )
    pending_values = _select_pending_values(case)
    for draft in Study.objects.filter(id__in=pending_values.values("column__study")):
        store.delete_values(draft, user, pending_values.filter(column__study=draft))
    store.delete_case_values(case, user)
    audit.erase_details(study, user, [case])
    _delete_jobs(case)
    delete_with_dependents(Case.objects.filter(id=case.id))
    allocation: dict[str, Any] = {"group": case.group, "randomization_unit": case.randomization_unit}
    audit.record(audit.Action.CASE_ERASED, study=study, user=user, case=case.label, **allocation)
    if study.state == Study.State.OPEN:
        for reader in get_active_readers(study):
            schedule_next_session(reader)

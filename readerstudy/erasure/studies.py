"""Deletes a finished study, with its audit log, at the end of its retention period."""

from typing import Any
from uuid import UUID

from django.db import transaction

from readerstudy.cases.patients import delete_unused_patients
from readerstudy.common.errors import InputError
from readerstudy.common.text import format_count
from readerstudy.core import audit, compaction, database, storage
from readerstudy.core.concurrency import lock_study
from readerstudy.core.consequences import Consequence
from readerstudy.erasure.ownership import delete_with_dependents
from readerstudy.erasure.patients import mark_image_files
from readerstudy.jobs import job_queue
from readerstudy.models import Answer, AuditEvent, AuditHead, Case, Invitation, Job, Patient, Series, Study, User
from readerstudy.reading.sessions import format_datetime
from readerstudy.reading.washout import find_dependent_washout_end

DELETABLE_STATES = (Study.State.FINISHED, Study.State.IMPORTED)


def describe_study_deletion(study: Study) -> list[Consequence]:
    if study.state not in DELETABLE_STATES:
        return []
    case_count_text = format_count(study.cases.count(), "case")
    answer_count_text = format_count(Answer.objects.filter(item__study=study).count(), "answer")
    text = (
        f"“{study.name}” is deleted permanently for all its members, with {case_count_text} and their images, "
        f"{answer_count_text}, its truth, plan, stored runs and audit trail."
    )
    if study.is_imported:
        text = f"“{study.name}” is deleted permanently for all its members, with its archive and audit trail."
    return [
        Consequence(text, requires_acknowledgement=True),
        Consequence("Other studies keep their own cases, and the images that they share with it. Accounts remain."),
        Consequence("The server's audit trail keeps a signed record of the study's name and of who deleted it."),
        Consequence("This cannot be undone. Download what you must keep first. Backups are not changed."),
    ]


def enqueue_study_deletion(study: Study, user: User) -> Job:
    """Revoke all access to `study` immediately, and enqueue the job that deletes its rows and files."""
    with lock_study(study) as study:
        if study.state not in DELETABLE_STATES:
            raise InputError("Only a finished study can be deleted. End its reading first, or discard it as a draft.")
        if washout_end := find_dependent_washout_end(study):
            raise InputError(
                f"The study can be deleted from {format_datetime(washout_end)}. Until then, an unfinished study with "
                "the same patients counts its washout from this study's reads."
            )
        if not study.members.filter(active=True).update(active=False):
            raise InputError("The study is already being deleted.")
        Invitation.objects.filter(member__study=study).delete()
        job_queue.cancel_jobs(study.jobs.all())
        detail: dict[str, Any] = {"study_id": str(study.id), "name": study.name, "cases": study.cases.count()}
        last_digest = study.events.values_list("digest", flat=True).last()
        audit.record(audit.Action.STUDY_DELETED, study=None, user=user, **detail, last_digest=last_digest)
        return job_queue.enqueue_job(
            Job.Kind.DELETE_STUDY, "Delete a study", study=None, user=user, study_id=str(study.id)
        )


def list_deleted_study_ids() -> list[str]:
    """Return the ids of deleted studies, including those whose deletion job has not finished."""
    details = AuditEvent.objects.filter(study=None, action=audit.Action.STUDY_DELETED).values_list("detail", flat=True)
    return [detail["study_id"] for detail in details]


def retry_stopped_deletions() -> None:
    """Requeue failed and cancelled deletions: their studies are inaccessible, so no coordinator could retry them."""
    job_queue.retry_jobs(Job.objects.filter(kind=Job.Kind.DELETE_STUDY))


def run_deletion_job(context: job_queue.JobContext, study_id: str) -> None:
    """Delete the study in short transactions, so that other studies' readers are not blocked. It is idempotent."""
    cases = Case.objects.filter(study=UUID(study_id))
    case_ids = list(cases.values_list("id", flat=True))
    for index, case_id in enumerate(case_ids):
        context.report_progress(index / len(case_ids))
        mark_image_files(Series.objects.filter(case=case_id))
        delete_with_dependents(cases.filter(id=case_id))
    storage.get_imported_archive_path(UUID(study_id)).unlink(missing_ok=True)
    delete_with_dependents(Study.objects.filter(id=study_id))
    with database.acquire_write_lock(), transaction.atomic():
        AuditHead.objects.filter(id=study_id).delete()
        delete_unused_patients(Patient.objects.filter(cases=None).values_list("id", flat=True))
        compaction.request_compaction()
    compaction.compact_database()

"""Discarding the rows that a launch stages.

A launch writes a draft's displays, shared series and sessions in short transactions, and opens the study in a last
one. Until then those rows are disposable. Displays are written first and removed last, so they mark a staged draft.
"""

from typing import Any
from uuid import UUID, uuid5

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from readerstudy.core import database
from readerstudy.models import Job, Overlay, Read, ReadingSession, Series, Study, Viewport

SERIES_BATCH_SIZE = 50
DRAFT_CHANGED_MESSAGE = "The study changed while it was being launched. Launch it again."


def compute_shared_series_id(case_id: UUID, arm_id: UUID, series_type_id: UUID) -> UUID:
    """Return the id of the row that launch adds for a shared image. It distinguishes that row from the original."""
    return uuid5(case_id, f"{arm_id}/{series_type_id}")


def _select_staged_series(study: Study) -> QuerySet[Series]:
    return Series.objects.filter(case__study=study, case__study__state=Study.State.DRAFT, display__isnull=False)


def has_staged_rows(study: Study) -> bool:
    return _select_staged_series(study).exists()


def _mark_display_files(displays: list[Any]) -> None:
    from readerstudy.core import storage  # Deferred, because it imports numpy and would slow start-up.

    for display in displays:
        storage.mark_deletion_candidate(storage.get_volume_path(display))
        storage.mark_deletion_candidate(storage.get_frames_path(display["frames"]))


def discard_staged_batch(study: Study) -> bool:
    """Discard some staged rows of `study`, and return False if there were none. Requires the study lock."""
    if not (staged_series := list(_select_staged_series(study)[:SERIES_BATCH_SIZE])):
        return False
    if session := ReadingSession.objects.filter(reader__study=study).first():
        database.delete_rows(Viewport.objects.filter(read__session=session))
        database.delete_rows(Read.objects.filter(session=session))
        session.delete()
        return True
    displays = [series.display for series in staged_series]
    # Marked now in case of a kill, and on commit in case a concurrent cleanup has found them still referenced.
    _mark_display_files(displays)
    transaction.on_commit(lambda: _mark_display_files(displays))
    shared_ids = [
        series.id
        for series in staged_series
        if series.id == compute_shared_series_id(series.case_id, series.arm_id, series.series_type_id)
    ]
    Series.objects.filter(id__in=shared_ids).delete()
    Series.objects.filter(id__in=[series.id for series in staged_series]).update(display=None, measures=None)
    Overlay.objects.filter(case__in={series.case_id for series in staged_series}).update(display=None)
    return True


def abort_staged_launch(study: Study) -> None:
    """Fail a launch that has staged rows, and discard them. Call it with the study lock, before changing a draft."""
    if has_staged_rows(study):
        running_jobs = study.jobs.filter(kind=Job.Kind.LAUNCH, state=Job.State.RUNNING)
        running_jobs.update(state=Job.State.FAILED, message=DRAFT_CHANGED_MESSAGE, ended_at=timezone.now())
        while discard_staged_batch(study):
            pass


def discard_abandoned_rows() -> None:
    """Discard the staged rows of every draft whose launch was cancelled or has failed."""
    stopped_jobs = Job.objects.filter(kind=Job.Kind.LAUNCH, state__in=Job.STOPPED)
    for study in Study.objects.filter(state=Study.State.DRAFT, id__in=stopped_jobs.values("study")):
        while has_staged_rows(study):
            with database.acquire_write_lock(), transaction.atomic():
                if study.lock_for_update().jobs.filter(kind=Job.Kind.LAUNCH, state__in=Job.ACTIVE).exists():
                    break
                discard_staged_batch(study)

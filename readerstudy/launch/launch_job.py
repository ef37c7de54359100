"""The job that takes a study from DRAFT to OPEN.

It stages the rows in short transactions, because each one blocks all other studies' readers on SQLite. The study stays
a draft until the last transaction. `readerstudy.design.staged_launch` discards the rows of a launch that does not end.
"""

from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import TypeVar

from django.db.models import QuerySet
from django.utils import timezone

from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.core.concurrency import compute_version
from readerstudy.core.signals import launch_validation_requested, study_launched
from readerstudy.design import protocol, staged_launch
from readerstudy.design.series_slots import select_slot_series
from readerstudy.design.studies import check_is_draft
from readerstudy.jobs.job_queue import JobContext
from readerstudy.launch import display, overlays, schedule
from readerstudy.launch.launching import get_included_series, validate_draft
from readerstudy.launch.measures import measure_case
from readerstudy.models import AuditHead, Job, Member, Overlay, ReadingSession, Series, Study
from readerstudy.reading import washout
from readerstudy.reading.sessions import get_active_readers

# The longest time between a request's `last_seen_at` and its commit.
MAX_COMMIT_DELAY = timedelta(seconds=30)

Row = TypeVar("Row")


def _split_into_batches(rows: Sequence[Row], batch_size: int) -> Iterator[Sequence[Row]]:
    return (rows[start : start + batch_size] for start in range(0, len(rows), batch_size))


def _compute_display_version(study: Study) -> str:
    """Return a hash of the state from which the displays are prepared."""
    design = protocol.serialize_design(study)
    series_ids = get_included_series(study).order_by("id").values_list("id")
    overlay_rows = Overlay.objects.filter(case__study=study).order_by("id").values_list("id")
    arms = [(arm["key"], arm["images_from"]) for arm in design["arms"]]
    return compute_version([study.grid, design["series_types"], arms, list(series_ids), list(overlay_rows)])


def _compute_schedule_version(study: Study) -> str:
    """Return a hash of the schedule's inputs that can change without `abort_staged_launch`."""
    labels = list(study.cases.included().values_list("label"))
    reader_ids = list(get_active_readers(study).values_list("id"))
    return compute_version([labels, reader_ids, schedule.get_randomization_units(study)])


def _check_unchanged(current_version: str, expected_version: str) -> None:
    if current_version != expected_version:
        raise InputError(staged_launch.DRAFT_CHANGED_MESSAGE)


def _get_audit_seal(study: Study) -> str:
    return AuditHead.objects.get(id=study.id).seal


def _prepare_displays(context: JobContext, study: Study) -> tuple[list[Series], list[Overlay]]:
    """Write the display volumes, and return the series and overlays with `display` set but not saved.

    The volumes are precomputed so that an image's response time cannot reveal its arm.
    """
    cases = list(study.cases.included())
    prepared_series, prepared_overlays = [], []
    for index, case in enumerate(cases):
        context.report_progress(index / len(cases), f"Case {index + 1} of {len(cases)}")
        if series := list(select_slot_series(case.series.select_related("series_type", "arm"))):
            try:
                display.prepare_displays(series, study)
                prepared_overlays += overlays.prepare_overlays(case, series)
            except InputError as error:
                raise InputError(f"{case.label}: {error}") from None
            measure_case(series, study)
            prepared_series += series
    return prepared_series, prepared_overlays


def _stage_displays(context: JobContext, study: Study) -> str:
    """Prepare and store the displays and the shared series. Return the schedule version for which they are complete."""
    display_version = _compute_display_version(study)
    prepared_series, prepared_overlays = _prepare_displays(context, study)
    for series_batch in _split_into_batches(prepared_series, staged_launch.SERIES_BATCH_SIZE):
        with context.write_atomically():
            Series.objects.bulk_update(series_batch, ["display", "measures"])
    # From here on, a change of the design or the images aborts this job. An earlier one is detected now.
    with database.open_snapshot():
        study.refresh_from_db()
        _check_unchanged(_compute_display_version(study), display_version)
        schedule_version = _compute_schedule_version(study)
        shared_series = display.build_shared_series(study, prepared_series)
    for overlay_batch in _split_into_batches(prepared_overlays, staged_launch.SERIES_BATCH_SIZE):
        with context.write_atomically():
            Overlay.objects.bulk_update(overlay_batch, ["display"])
    for series_batch in _split_into_batches(shared_series, staged_launch.SERIES_BATCH_SIZE):
        with context.write_atomically():
            Series.objects.bulk_create(series_batch)
    return schedule_version


def _stage_sessions(context: JobContext, sessions: list[schedule.SessionRows]) -> None:
    for rows in sessions:
        with context.write_atomically():
            rows.session.save(force_insert=True)
        for reads in _split_into_batches(rows.reads, database.ROW_BATCH_SIZE):
            with context.write_atomically():
                schedule.insert_reads(rows.session, reads)


def _discard_staged_rows(context: JobContext, study: Study) -> None:
    while staged_launch.has_staged_rows(study):
        with context.write_atomically():
            staged_launch.discard_staged_batch(study)


def _validate_launch(study: Study, acknowledged: list[str]) -> None:
    validate_draft(study, acknowledged)
    launch_validation_requested.send(Study, study=study)


def _compute_first_sessions(readers: QuerySet[Member]) -> list[ReadingSession]:
    """Return the first session of each of `readers`, with `opens_at` set but not saved."""
    sessions = ReadingSession.objects.filter(reader__in=readers).select_related("reader__study").order_by("-number")
    first_sessions = list({session.reader_id: session for session in sessions}.values())
    for session in first_sessions:
        session.opens_at = washout.compute_opening_time(session)
    return first_sessions


def _launch_study(context: JobContext, study: Study, acknowledged: list[str]) -> None:
    schedule_version = _stage_displays(context, study)
    with database.open_snapshot():
        _check_unchanged(_compute_schedule_version(study), schedule_version)
        validate_draft(study, acknowledged)
        draft_schedule = schedule.build_draft_schedule(study)
    _stage_sessions(context, draft_schedule.sessions)

    # The slow checks precede the last transaction, which repeats only those that have become stale.
    readers, checked_at = get_active_readers(study), timezone.now()
    with database.open_snapshot():
        checked_seal = _get_audit_seal(study)
        _validate_launch(study, acknowledged)
        first_sessions = _compute_first_sessions(readers)
    with context.finish_atomically():
        study = study.lock_for_update()
        _check_unchanged(_compute_schedule_version(study), schedule_version)
        if _get_audit_seal(study) == checked_seal:
            readers = washout.select_recently_active(readers, since=checked_at - MAX_COMMIT_DELAY)
        else:
            _validate_launch(study, acknowledged)
        for sessions in (first_sessions, _compute_first_sessions(readers)):
            ReadingSession.objects.bulk_update(sessions, ["opens_at"])
        schedule.store_allocation(study, draft_schedule)
        study.state, study.launched_at = Study.State.OPEN, timezone.now()
        study.save(update_fields=["state", "launched_at"])
        audit.record(audit.Action.STUDY_LAUNCHED, study=study, user=context.job.user, seed=study.seed)
        study_launched.send(Study, study=study, user=context.job.user)


def run_launch_job(context: JobContext, acknowledged: list[str]) -> None:
    study = context.job.study
    assert study is not None
    with context.write_atomically():
        check_is_draft(study.lock_for_update())
        # Retrying a stopped job can start a second launch, which would discard the rows of the first.
        if study.jobs.filter(kind=Job.Kind.LAUNCH, state=Job.State.RUNNING).exclude(id=context.job.id).exists():
            raise InputError("The study is already being launched.")
    _discard_staged_rows(context, study)  # Those of an attempt that was killed or cancelled.
    try:
        _launch_study(context, study, acknowledged)
    except InputError:
        _discard_staged_rows(context, study)
        raise

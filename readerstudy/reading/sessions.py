"""Session states and washout. Every request for a reader's page, answer or image calls `check_session_open`."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime, timedelta
from typing import Any, Literal

from django.db import connection, transaction
from django.db.models import QuerySet
from django.utils import formats, timezone

from readerstudy.accounts.access import ReadErasedError
from readerstudy.common.errors import InputError
from readerstudy.core import audit, database
from readerstudy.models import Member, Read, ReadingSession, Role, Study, User
from readerstudy.models.reading import format_arm_keys
from readerstudy.reading import washout
from readerstudy.reading.coverage import find_uncovered_cases

SessionState = Literal["open", "washout", "waiting", "closed"]


class SessionLockedError(Exception):
    """The session is closed or not yet open. The message is for the reader."""


class CaseExcludedError(Exception):
    """The read's case is excluded. The message is for the reader."""


def get_session_state(session: ReadingSession) -> SessionState:
    if session.closed_at or not session.reader.active or session.reader.study.state != Study.State.OPEN:
        return "closed"
    if session.opens_at is None or session.reader.awaits_approval:
        return "waiting"
    return "washout" if timezone.now() < session.opens_at else "open"


def describe_session_state(session: ReadingSession) -> str:
    state = get_session_state(session)
    if state == "washout" and session.opens_at:
        return f"Washout: session {session.number} opens on {format_datetime(session.opens_at)}."
    if state == "waiting" and session.reader.awaits_approval:
        return f"{session.title} is locked until the coordinator has approved this account for the study."
    if state == "waiting":
        return f"{session.title} opens after the one before{' and its washout' if session.washout_after else ''}."
    return f"{session.title} is {state}."


def format_datetime(timestamp: datetime) -> str:
    # Round up to the minute, so that a session is already open at its displayed opening time.
    return formats.date_format(timezone.localtime(timestamp + timedelta(seconds=59)), "DATETIME_FORMAT")


def check_session_open(session: ReadingSession) -> None:
    current_session = ReadingSession.objects.select_related("reader__study").get(id=session.id)
    if get_session_state(current_session) != "open":
        raise SessionLockedError(describe_session_state(current_session))


def schedule_next_session(reader: Member) -> None:
    """Set `opens_at` of the reader's first unclosed session to the end of its washout.

    Every earlier session is closed, so only another study can postpone it. Sessions with no due reads are skipped.
    """
    for session in reader.sessions.filter(closed_at=None):
        if not session.reads.due().exists():
            session.closed_at = timezone.now()
            session.save(update_fields=["closed_at"])
            continue
        if session.opens_at is None:
            session.opens_at = washout.compute_opening_time(session)
            session.save(update_fields=["opens_at"])
        return


@contextmanager
def lock_open_session(session: ReadingSession) -> Iterator[None]:
    """Open a transaction in which `session` cannot close. Raise SessionLockedError if it is not open."""
    with database.acquire_write_lock(), transaction.atomic():
        if connection.features.has_select_for_update:  # SQLite's IMMEDIATE transactions already hold the write lock.
            session.reader.study.lock_for_update()
            # Serializes one account's reading in different studies, which postpone each other's sessions.
            User.objects.select_for_update(no_key=True).filter(id=session.reader.user_id or 0).first()
        check_session_open(session)
        yield


@contextmanager
def track_read_access(read: Read) -> Iterator[None]:
    """Open the transaction for displaying or scoring `read`, and update `last_seen_at` to restart the washout."""
    with lock_open_session(read.session):
        if not Read.objects.filter(id=read.id).update(last_seen_at=timezone.now()):
            raise ReadErasedError(read.session_id)
        washout.postpone_other_studies(read)
        yield


@contextmanager
def track_image_access(read: Read) -> Iterator[None]:
    """Apply `track_read_access` to `read`, and raise CaseExcludedError if its case is excluded.

    Answers for an excluded case are still accepted, so that the client's answer queue is never blocked.
    """
    with track_read_access(read):
        if read.case.excluded_reason:
            raise CaseExcludedError("The coordinator has taken that case out of the study.")
        yield


def build_audit_fields(reader: str, session: int, case: str, arm_keys: Sequence[str], repeat: int) -> dict[str, Any]:
    """Return the audit event detail that identifies a read. `reader` and `case` are labels; `session` is a number."""
    optional_fields = {**format_arm_keys(arm_keys), "repeat": repeat}
    fields = {"reader": reader, "session": session, "case": case}
    return fields | {name: value for name, value in optional_fields.items() if value}


def get_audit_fields(read: Read) -> dict[str, Any]:
    session, arm_keys = read.session, [arm.key for arm in read.arms]
    return build_audit_fields(session.reader.label, session.number, read.case.label, arm_keys, read.repeat)


def record_read_event(read: Read, action: audit.Action, **detail: Any) -> None:
    reader = read.session.reader
    audit.record(action, study=reader.study, user=reader.user, read=str(read.id), **get_audit_fields(read), **detail)


def record_activity(
    read: Read, *, seconds: float, slices: list[int] | None = None, screen: dict[str, int] | None = None
) -> None:
    """Add `seconds` of active time and the viewed `slices` to `read`, and store the image's `screen` size."""
    display: Any = read.shown_series[0].display
    with track_read_access(read):
        read.refresh_from_db(fields=["seconds", "slices_seen", "screen"])
        read.seconds += seconds
        read.slices_seen = sorted({*read.slices_seen, *(slices or [])} & set(range(display["shape"][0])))
        read.screen = screen or read.screen
        read.save(update_fields=["seconds", "slices_seen", "screen"])


def close_session(session: ReadingSession) -> None:
    reader, study = session.reader, session.reader.study
    with lock_open_session(session):
        if unfinished_count := session.reads.unfinished().count():
            raise InputError(f"Score every item before you close the session. Cases not finished: {unfinished_count}.")
        session.closed_at = timezone.now()
        session.save(update_fields=["closed_at"])
        audit.record(audit.Action.SESSION_CLOSED, study=study, user=reader.user, session=session.number)
        schedule_next_session(reader)
        end_reading_if_complete(study, reader.user)


def end_reading_if_complete(study: Study, user: User | None) -> None:
    """End reading if every session is closed and no case is uncovered. Only `close_session` calls this."""
    sessions = ReadingSession.objects.filter(reader__study=study, reader__active=True)
    if not sessions.filter(closed_at=None).exists() and not find_uncovered_cases(study).exists():
        end_reading(study, user)


@transaction.atomic
def end_reading(study: Study, user: User | None) -> None:
    """Set an OPEN study to FINISHED. Unclosed sessions count as closed, with their existing answers."""
    open_study = Study.objects.filter(id=study.id, state=Study.State.OPEN)
    if open_study.update(state=Study.State.FINISHED, finished_at=timezone.now()):
        audit.record(audit.Action.READING_ENDED, study=study, user=user)


def get_active_readers(study: Study) -> QuerySet[Member]:
    return study.members.filter(role=Role.READER, active=True)

"""Reminders for open and overdue sessions: emailed if SMTP is configured, otherwise displayed for copying."""

import math
import time
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Q
from django.urls import reverse
from django.utils import timezone

from readerstudy.core import audit
from readerstudy.core.email import EmailError, ReminderEmail, is_email_configured, send_email
from readerstudy.models import AuditEvent, Member, ReadingSession, Study
from readerstudy.reading.sessions import format_datetime

REMINDER_INTERVAL = timedelta(days=7)
# A mail server may block a sender that retries on every maintenance run.
RETRY_DELAY_SECONDS = 15 * 60

_failed_at: dict[UUID, float] = {}


def get_email_address(member: Member) -> str:
    return (member.user and member.user.email) or member.email


def build_reminder(session: ReadingSession, site_url: str) -> ReminderEmail:
    """Return the reminder for an open `session`, with the due date in the reader's time zone."""
    reader, study = session.reader, session.reader.study
    assert session.opens_at is not None
    due_at = session.opens_at + timedelta(days=study.days_per_session)
    status, tense = ("is overdue", "was") if due_at < timezone.now() else ("is open", "is")
    with timezone.override((reader.user and reader.user.time_zone) or None):
        body = f"{session.title} of {study.name} {status}. It {tense} due on {format_datetime(due_at)}."
    study_url = site_url + reverse("readerstudy:study", args=[study.id])
    return ReminderEmail(
        f"{study.name}: {session.title.lower()} {status}", f"{reader.name},\n\n{body}\n\n{study_url}\n"
    )


def get_email_failures(study: Study) -> dict[str, AuditEvent]:
    """Return the failure event of each reader whose latest reminder could not be sent, by reader label."""
    latest_events = {
        event.detail["reader"]: event
        for event in study.events.filter(action__in=[audit.Action.EMAIL_SENT, audit.Action.EMAIL_FAILED])
    }
    return {label: event for label, event in latest_events.items() if event.action == audit.Action.EMAIL_FAILED}


def _record_failure(reader: Member, email: ReminderEmail, cause: str) -> None:
    """Record a failure event, unless it duplicates the reader's previous failure."""
    detail: dict[str, Any] = {"reader": reader.label, "subject": email.subject, "cause": cause}
    previous_failure = get_email_failures(reader.study).get(reader.label)
    if previous_failure is None or previous_failure.detail != detail:
        audit.record(audit.Action.EMAIL_FAILED, study=reader.study, user=None, **detail)


def send_due_reminders(**_: Any) -> None:
    if not is_email_configured():
        return
    now = timezone.now()
    sessions = ReadingSession.objects.select_related("reader__study", "reader__user").filter(
        ~Q(overdue_mailed_at__gt=now - REMINDER_INTERVAL),
        reader__study__state=Study.State.OPEN,
        reader__active=True,
        reader__user__is_active=True,
        reader__awaits_approval=False,
        closed_at=None,
        opens_at__lte=now,
    )
    for session in sessions:
        if time.monotonic() - _failed_at.get(session.id, -math.inf) < RETRY_DELAY_SECONDS:
            continue
        study, recipient = session.reader.study, get_email_address(session.reader)
        is_overdue = session.opens_at and session.opens_at + timedelta(days=study.days_per_session) < now
        timestamp_field = "overdue_mailed_at" if is_overdue else "opening_mailed_at"
        previous_sent_at, session_query = (
            getattr(session, timestamp_field),
            ReadingSession.objects.filter(id=session.id),
        )
        # Compare-and-swap the timestamp before sending, so that only one worker sends the email.
        if (
            recipient
            and (is_overdue or not previous_sent_at)
            and session_query.filter(**{timestamp_field: previous_sent_at}).update(**{timestamp_field: now})
        ):
            email = build_reminder(session, settings.PUBLIC_URL or settings.LOCAL_URL)
            try:
                send_email(email, recipient)
            except EmailError as error:
                _failed_at[session.id] = time.monotonic()
                session_query.update(**{timestamp_field: previous_sent_at})
                _record_failure(session.reader, email, str(error))
            else:
                audit.record(
                    audit.Action.EMAIL_SENT, study=study, user=None, reader=session.reader.label, subject=email.subject
                )

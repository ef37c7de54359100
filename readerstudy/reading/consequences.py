"""The consequences of ending reading or closing a session."""

from typing import Any

from django.db.models import Count, Q, QuerySet

from readerstudy.common.text import format_count
from readerstudy.core.consequences import Consequence
from readerstudy.models import Member, ReadingSession, Study
from readerstudy.reading.coverage import describe_uncovered_cases
from readerstudy.reading.sessions import get_active_readers

STUDY_STAYS_OPEN_MESSAGE = (
    "No session will be left to read. The study stays open until you end reading, so you can add a reader."
)


def get_unclosed_sessions(study: Study) -> QuerySet[ReadingSession]:
    return ReadingSession.objects.filter(reader__in=get_active_readers(study), closed_at=None)


def annotate_progress(readers: QuerySet[Member]) -> QuerySet[Any]:
    """Return `readers` annotated with `read_count` and `finished_count`, omitting practice and excluded cases."""
    is_due = Q(sessions__number__gt=0, sessions__reads__case__excluded_reason="")
    return readers.order_by("number").annotate(
        read_count=Count("sessions__reads", filter=is_due),
        finished_count=Count("sessions__reads", filter=is_due & Q(sessions__reads__finished=True)),
    )


def format_progress(reader: Any) -> str:
    return f"{reader.finished_count:,} of {format_count(reader.read_count, 'read')} finished"


def describe_reading_end(study: Study) -> list[Consequence]:
    if study.state != Study.State.OPEN:
        return []
    consequences = [
        Consequence("Reading ends permanently: no session can be opened, and no reader added. Saved answers are kept.")
    ]
    for reader in annotate_progress(get_active_readers(study)):
        if reader.finished_count < reader.read_count:
            text = f"{reader.label} {reader.name} stops with {format_progress(reader)}."
            consequences.append(Consequence(text, identity=reader.id))
    if uncovered_cases := describe_uncovered_cases(study):
        consequences.append(Consequence(f"Nobody has read {uncovered_cases} in full."))
    return consequences


def describe_session_close(session: ReadingSession) -> list[Consequence]:
    return [Consequence(f"{session.title} closes permanently: its images and answers cannot be reopened.")]

"""Each reader's progress, with actual or projected session dates."""

from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Count, Q, QuerySet
from django.utils import timezone

from readerstudy.models import Member, Read, ReadingSession, Study
from readerstudy.reading.sessions import SessionState, describe_session_state, get_session_state


@dataclass(frozen=True)
class SessionProgress:
    """A session's progress. Future `start` and `end` values assume that each session ends on its due date."""

    session: ReadingSession
    state: SessionState
    finished: int
    total: int
    start: datetime
    due: datetime
    end: datetime

    @property
    def overdue(self) -> bool:
        return self.state == "open" and self.due < timezone.now()

    @property
    def needs_reminder(self) -> bool:
        """Whether the session is open and its reader has an account. Other readers need an invitation instead."""
        return self.state == "open" and self.session.reader.user_id is not None

    @property
    def explanation(self) -> str:
        return describe_session_state(self.session)


def compute_reader_progress(study: Study, reader: Member | None = None) -> dict[Member, list[SessionProgress]]:
    if study.is_draft:  # Any sessions are staged by a launch that may yet fail.
        return {}
    sessions = ReadingSession.objects.filter(**{"reader": reader} if reader else {"reader__study": study})
    reads = Read.objects.due().filter(session__in=sessions).values("session").order_by()
    read_counts = {
        row["session"]: (row["done"], row["total"])
        for row in reads.annotate(total=Count("id"), done=Count("id", filter=Q(finished=True)))
    }
    now, washout = timezone.now(), study.washout
    progress_by_reader: dict[Member, list[SessionProgress]] = defaultdict(list)
    for session in sessions.select_related("reader__study", "reader__user").order_by("reader__number", "number"):
        if session.id not in read_counts:
            continue
        earlier_sessions = progress_by_reader[session.reader]
        start_at = session.opens_at or max(
            (
                previous_progress.end
                + (washout if previous_progress.session.number == session.washout_after else timedelta())
                for previous_progress in earlier_sessions
            ),
            default=now,
        )
        due_at = start_at + timedelta(days=study.days_per_session)
        end_at = session.closed_at or study.finished_at or max(due_at, now)
        earlier_sessions.append(
            SessionProgress(session, get_session_state(session), *read_counts[session.id], start_at, due_at, end_at)
        )
    return dict(progress_by_reader)


def compute_projected_end(progress: dict[Member, list[SessionProgress]]) -> datetime | None:
    return max((sessions[-1].end for reader, sessions in progress.items() if reader.active), default=None)


def get_unreadable_reads(study: Study) -> QuerySet[Read]:
    reads = Read.objects.due().filter(session__reader__study=study).exclude(unreadable_reason="")
    return reads.select_related("session__reader", "case").prefetch_related("viewports").order_by("case__label")

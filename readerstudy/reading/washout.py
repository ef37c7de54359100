"""The washout between a reader's views of one patient, within a study and across all studies of the reader's account.

A session waits for its own study's washout, wherever the patient was seen. A practice session never waits.
"""

from datetime import datetime, timedelta

from django.db.models import Max, QuerySet
from django.utils import timezone

from readerstudy.core.patient_groups import find_same_patient_cases, may_share_patients
from readerstudy.models import Member, Read, ReadingSession, Role, Study

# Added when a session is postponed, so that the reader's next requests need not match the patients again.
POSTPONEMENT_MARGIN = timedelta(minutes=10)


def compute_opening_time(session: ReadingSession) -> datetime:
    """Return the end of the washout after the reader's last access to a patient of `session`, or now if later.

    Excluded cases are counted, because they may be re-included.
    """
    reader, study, opens_at = session.reader, session.reader.study, timezone.now()
    if not study.washout or session.kind == ReadingSession.Kind.PRACTICE:
        return opens_at
    memberships = [reader]
    if reader.user_id:
        memberships = list(Member.objects.filter(user=reader.user_id, role=Role.READER).select_related("study"))
    for membership in memberships:
        recent_reads = Read.objects.filter(session__reader=membership, last_seen_at__gt=opens_at - study.washout)
        if recent_reads.exists():
            case_ids = set(session.reads.values_list("case", flat=True))
            patient_reads = recent_reads.filter(case__in=find_same_patient_cases(study, case_ids, membership.study))
            if last_seen_at := patient_reads.aggregate(last=Max("last_seen_at"))["last"]:
                opens_at = last_seen_at + study.washout
    return opens_at


def select_recently_active(readers: QuerySet[Member], *, since: datetime) -> QuerySet[Member]:
    """Return the `readers` whose account has accessed a read of any study after `since`."""
    sessions = ReadingSession.objects.filter(reader__user__in=readers.values("user"), opens_at__isnull=False)
    reads = Read.objects.filter(session__in=sessions.exclude(closed_at__lt=since), last_seen_at__gt=since)
    return readers.filter(user__in=reads.values("session__reader__user"))


def _select_scheduled_sessions() -> QuerySet[ReadingSession]:
    """Return the sessions that are open or in washout. Any later session gets its `opens_at` when it is next."""
    sessions = ReadingSession.objects.filter(
        reader__active=True, reader__study__state=Study.State.OPEN, closed_at=None, opens_at__isnull=False
    )
    return sessions.exclude(kind=ReadingSession.Kind.PRACTICE).select_related("reader__study")


def _postpone_session(session: ReadingSession, opens_at: datetime) -> None:
    """Move `session.opens_at` forward to `opens_at`. Its reminders are then due again."""
    earlier_session = ReadingSession.objects.filter(id=session.id, opens_at__lt=opens_at)
    earlier_session.update(opens_at=opens_at, opening_mailed_at=None, overdue_mailed_at=None)


def apply_earlier_reading(reader: Member) -> None:
    """Postpone the first session of `reader`, who has just joined, for patients that the account saw elsewhere."""
    for session in _select_scheduled_sessions().filter(reader=reader):
        if (opens_at := compute_opening_time(session)) > timezone.now():
            _postpone_session(session, opens_at)


def postpone_other_studies(read: Read) -> None:
    """Restart the washout of the reader's sessions in other studies that contain the patient of `read`.

    A postponed session is locked and cannot postpone the current one, so two studies never block each other.
    """
    reader = read.session.reader
    if reader.user_id is None:
        return
    # This runs on every answer under the write lock, so a minimal query first excludes the unrelated studies.
    rows = ReadingSession.objects.filter(reader__user=reader.user_id, closed_at=None, opens_at__isnull=False)
    session_ids = [
        session_id
        for session_id, study_id in rows.order_by().values_list("id", "reader__study")
        if study_id != reader.study_id and may_share_patients(reader.study_id, study_id)
    ]
    if not session_ids:
        return
    for session in _select_scheduled_sessions().filter(id__in=session_ids):
        other_study = session.reader.study
        washout_end = timezone.now() + other_study.washout
        if other_study.washout and session.opens_at and session.opens_at < washout_end:
            case_ids = find_same_patient_cases(reader.study, [read.case_id], other_study)
            if session.reads.filter(case__in=case_ids).exists():
                _postpone_session(session, washout_end + POSTPONEMENT_MARGIN)


def find_dependent_washout_end(study: Study) -> datetime | None:
    """Return the time until which an unfinished study needs the reads of `study` for its washout, or None."""
    washout_ends = []
    for other_study in Study.objects.filter(state__in=[Study.State.DRAFT, Study.State.OPEN]).exclude(id=study.id):
        recent_reads = Read.objects.filter(case__study=study, last_seen_at__gt=timezone.now() - other_study.washout)
        if recent_reads.exists():
            other_case_ids = set(other_study.cases.values_list("id", flat=True))
            patient_reads = recent_reads.filter(case__in=find_same_patient_cases(other_study, other_case_ids, study))
            if last_seen_at := patient_reads.aggregate(last=Max("last_seen_at"))["last"]:
                washout_ends.append(last_seen_at + other_study.washout)
    return max(washout_ends, default=None)

"""Fetch-and-authorise helpers. Non-members get HTTP 404, including superusers."""

from typing import Any, cast
from uuid import UUID

from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404

from readerstudy.core.read_only import check_imported_study_access
from readerstudy.models import Case, ErasedRead, ImportBatch, Job, Member, Read, ReadingSession, Role, Study, User

COORDINATOR_ROLES = (Role.COORDINATOR,)
UNBLINDED_ROLES = (Role.COORDINATOR, Role.STATISTICIAN)
RESULTS_ROLES = (*UNBLINDED_ROLES, Role.REVIEWER)
# Reviewers, experts and adjudicators are denied every route that does not name their role.
DEFAULT_ROLES = (Role.READER, *UNBLINDED_ROLES)


def get_authenticated_user(request: HttpRequest) -> User:
    """Return `request.user`. The login middleware has already rejected anonymous requests."""
    return cast(User, request.user)


def get_study_creator_or_404(request: HttpRequest) -> User:
    user = get_authenticated_user(request)
    if not user.may_create_studies:
        raise Http404
    return user


def get_active_memberships(request: HttpRequest) -> QuerySet[Member]:
    return (
        get_authenticated_user(request)
        .memberships.filter(active=True)
        .select_related("study")
        .order_by("-study__created_at")
    )


def get_member_or_404(request: HttpRequest, study_id: UUID, roles: tuple[Role, ...] = DEFAULT_ROLES) -> Member:
    member = get_object_or_404(get_active_memberships(request), study_id=study_id, role__in=roles)
    cast(Any, request).member = member  # The `study_tabs` template tag selects tabs by this member's role.
    check_imported_study_access(member.study, request.resolver_match.view_name if request.resolver_match else "")
    return member


def get_coordinated_study_or_404(request: HttpRequest, study_id: UUID) -> Study:
    return get_member_or_404(request, study_id, COORDINATOR_ROLES).study


def get_unblinded_study_or_404(request: HttpRequest, study_id: UUID) -> Study:
    """Return the study if the user has one of `UNBLINDED_ROLES`, otherwise raise Http404."""
    return get_member_or_404(request, study_id, UNBLINDED_ROLES).study


def can_see_results(member: Member) -> bool:
    if member.role == Role.REVIEWER:
        return member.study.state in (Study.State.FINISHED, Study.State.IMPORTED)
    return member.role in UNBLINDED_ROLES


def get_reviewable_study_or_404(request: HttpRequest, study_id: UUID) -> Study:
    """Like `get_unblinded_study_or_404`, but also authorise a finished study's reviewers. Only for read access."""
    member = get_member_or_404(request, study_id, RESULTS_ROLES)
    if not can_see_results(member):
        raise Http404
    return member.study


def get_editable_case_or_404(request: HttpRequest, study_id: UUID, label: str) -> Case:
    return get_object_or_404(get_coordinated_study_or_404(request, study_id).cases, label=label)


def get_managed_member_or_404(request: HttpRequest, study_id: UUID, member_id: UUID, **filters: bool) -> Member:
    return get_object_or_404(get_coordinated_study_or_404(request, study_id).members, id=member_id, **filters)


class ReaderWithdrawnError(Http404):
    """An HTTP 404 whose message may be displayed, because the session belongs to the requesting user."""


class ReadErasedError(Exception):
    """The case of the user's read has been erased. The message is for the reader."""

    def __init__(self, session_id: UUID) -> None:
        super().__init__("The coordinator has taken that case out of the study.")
        self.session_id = session_id


def _check_reader_active(reader: Member) -> None:
    if not reader.active:
        raise ReaderWithdrawnError("The coordinator has withdrawn you from this study.")


def get_session_or_404(request: HttpRequest, session_id: UUID) -> ReadingSession:
    sessions = ReadingSession.objects.select_related("reader__study")
    session = get_object_or_404(sessions, id=session_id, reader__user=get_authenticated_user(request))
    _check_reader_active(session.reader)
    return session


def get_read_or_404(request: HttpRequest, read_id: UUID) -> Read:
    reads = Read.objects.select_related("session__reader__study", "session__reader__user", "case")
    reads = reads.prefetch_related("viewports")
    is_own = Q(session__reader__user=get_authenticated_user(request))
    read = reads.filter(is_own, id=read_id).first()
    if read is None:
        erased_read = get_object_or_404(ErasedRead, is_own, id_hash=ErasedRead.compute_id_hash(read_id))
        raise ReadErasedError(erased_read.session_id)
    _check_reader_active(read.session.reader)
    return read


def get_import_or_404(request: HttpRequest, study_id: UUID, batch_id: UUID) -> ImportBatch:
    return get_object_or_404(get_coordinated_study_or_404(request, study_id).imports.select_related("job"), id=batch_id)


def get_job_or_404(request: HttpRequest, job_id: UUID) -> Job:
    """Return the job if the user coordinates its study or, for a job without a study, started it."""
    job = get_object_or_404(Job, id=job_id)
    if job.study_id:
        get_coordinated_study_or_404(request, job.study_id)
    elif job.user != request.user:
        raise Http404
    return job

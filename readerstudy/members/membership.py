"""Inviting, replacing and removing study members."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import timedelta
from itertools import count
from typing import Any

from django.db import transaction
from django.db.models import Max, QuerySet
from django.urls import reverse
from django.utils import timezone

from readerstudy.accounts.tokens import generate_secret, hash_secret
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.concurrency import check_version, compute_version
from readerstudy.core.email import EmailError, ReminderEmail, is_email_configured, send_email
from readerstudy.core.read_only import check_imported_study_access
from readerstudy.design.staged_launch import abort_staged_launch
from readerstudy.launch import known_scans
from readerstudy.launch.schedule import store_reader_sessions
from readerstudy.members.profiles import omit_blank_values, update_profile
from readerstudy.models import Invitation, Member, Role, Study, User
from readerstudy.models.people import PANEL_ROLES
from readerstudy.reading import washout
from readerstudy.reading.sessions import get_active_readers

INVITATION_LIFETIME = timedelta(days=14)


@transaction.atomic
def create_invitation_token(member: Member | None) -> str:
    """Create an invitation that replaces any earlier one for `member`. Return its token; only the hash is stored."""
    if member:
        member.study.lock_for_update()
        if Member.objects.get(id=member.id).user_id:
            raise InputError(f"{member.name} has already joined.")
        Invitation.objects.filter(member=member).delete()
    token = generate_secret()
    Invitation.objects.create(
        token_hash=hash_secret(token), member=member, expires_at=timezone.now() + INVITATION_LIFETIME
    )
    return token


def create_invitation_url(member: Member | None, *, site_url: str) -> str:
    return site_url + reverse("readerstudy:join", args=[create_invitation_token(member)])


def find_valid_invitations(token: str) -> QuerySet[Invitation]:
    return Invitation.objects.filter(token_hash=hash_secret(token), expires_at__gt=timezone.now())


@transaction.atomic
def add_member(
    study: Study,
    *,
    name: str,
    role: str,
    actor: User,
    email: str = "",
    replaced_member: Member | None = None,
    **profile: Any,
) -> Member:
    """Create a member. A reader added after launch is scheduled immediately; other schedules are unchanged."""
    study = study.lock_for_update()
    member = Member(study=study, name=name, role=role, email=email)
    _check_panel_conflicts(member)
    if role == Role.READER:
        check_imported_study_access(study)
        if study.state == Study.State.FINISHED:
            raise InputError("Reading has ended, so no reader can be added. Reopen the study from its overview.")
        member.number = (study.members.aggregate(last=Max("number"))["last"] or 0) + 1
        member.group, member.turn = (
            (replaced_member.group, replaced_member.turn) if replaced_member else _get_next_allocation(study)
        )
    member.save()
    if role == Role.READER and not study.is_draft:
        store_reader_sessions(study, member)
    audit.record(audit.Action.MEMBER_INVITED, study=study, user=actor, name=name, role=role)
    update_profile(member, omit_blank_values(profile), actor=actor)
    return member


def _check_panel_conflicts(member: Member) -> None:
    """Raise InputError if the unsaved `member` would be a second adjudicator, or both set the truth and read."""
    members = member.study.members
    if member.role in PANEL_ROLES:
        check_imported_study_access(member.study)
    if member.role == Role.ADJUDICATOR and members.filter(role=Role.ADJUDICATOR, active=True).exists():
        raise InputError("The study has an adjudicator. Remove them first.")
    roles = {member.role, *members.filter(email__iexact=member.email).values_list("role", flat=True)}
    if member.email and Role.READER in roles and not roles.isdisjoint(PANEL_ROLES):
        raise InputError(f"{member.email} is invited already, and one person cannot both set the truth and read.")


def _get_next_allocation(study: Study) -> tuple[int, int]:
    """Return the group with the fewest active readers, and its first unused rotation index."""
    allocations = set(get_active_readers(study).values_list("group", "turn"))
    reader_counts = Counter(group for group, _ in allocations)
    group = min(range(study.groups), key=lambda index: reader_counts[index])
    return group, next(rotation for rotation in count() if (group, rotation) not in allocations)


@transaction.atomic
def accept_invitation(token: str, user: User, profile: Mapping[str, Any] | None = None) -> Member | None:
    """Use the invitation `token`. A blank value in a reader's `profile` keeps the coordinator's value."""
    if study := Study.objects.filter(members__invitation__in=find_valid_invitations(token)).first():
        study.lock_for_update()
    invitation = find_valid_invitations(token).select_for_update().first()
    if invitation is None:
        raise InputError("This invitation has been used or has expired.")
    member = invitation.member
    invitation.delete()
    if member:
        member = _link_user(user, member)
        audit.record(audit.Action.MEMBER_JOINED, study=member.study, user=user, name=member.name, role=member.role)
        update_profile(member, omit_blank_values(profile or {}), actor=user)
        known_scans.require_approval_if_known(member)
        washout.apply_earlier_reading(member)
    user.may_create_studies |= member is None or member.role == Role.COORDINATOR
    user.save(update_fields=["may_create_studies"])
    return member


def _link_user(user: User, member: Member) -> Member:
    """Link `user` to `member`, reusing the user's existing membership if there is one.

    Raise InputError if a membership exists and either role is READER, the user is an active coordinator, or the
    role would change to or from one of `PANEL_ROLES`.
    """
    if existing_member := member.study.members.filter(user=user).first():
        roles = {existing_member.role, member.role}
        if (
            Role.READER in roles
            or (len(roles) > 1 and not roles.isdisjoint(PANEL_ROLES))
            or (existing_member.active and existing_member.role == Role.COORDINATOR)
        ):
            tense = "are" if existing_member.active else "were"
            raise InputError(
                f"You {tense} {existing_member.role_with_article} of this study, and one account cannot hold two "
                "roles in it."
            )
        existing_member.role, existing_member.name, existing_member.active = member.role, member.name, True
        member.delete()
        member = existing_member
    member.user = user
    member.save()
    return member


@transaction.atomic
def remove_member(member: Member, *, actor: User, keep_scores: bool = True) -> None:
    """Delete or deactivate `member`. A launched study retains a reader's answers; `keep_scores` sets `in_analysis`."""
    study = member.study.lock_for_update()
    if member.user == actor:
        raise InputError("Ask another coordinator to remove you.")
    if not study.members.filter(id=member.id, active=True).exists():
        raise InputError(f"{member.name} has already been removed.")
    audit.record(audit.Action.MEMBER_REMOVED, study=study, user=actor, name=member.name, role=member.role)
    can_delete = study.is_draft if member.role == Role.READER else member.user is None
    if can_delete:
        abort_staged_launch(study)
        member.delete()
        return
    member.active = False
    member.save(update_fields=["active"])
    Invitation.objects.filter(member=member).delete()
    if member.role == Role.READER:
        set_analysis_inclusion(member, in_analysis=keep_scores, actor=actor)


def compute_inclusion_version(study: Study) -> str:
    """Return a version that changes with every update of a reader's `in_analysis`, including a reverted one."""
    return compute_version(study.events.filter(action=audit.Action.SCORES_COUNTED).count())


@transaction.atomic
def set_analysis_inclusion(reader: Member, *, in_analysis: bool, actor: User, base_version: str | None = None) -> None:
    """Include or exclude the scores of `reader` in the analysis. The report lists excluded readers.

    Raise ConflictError if `base_version` is a stale `compute_inclusion_version`.
    """
    if reader.role != Role.READER or reader.study.lock_for_update().is_draft:
        raise InputError("Only a reader of a launched study has scores.")
    check_version(base_version, compute_inclusion_version(reader.study), "whose scores count")
    reader.in_analysis = in_analysis
    if Member.objects.filter(id=reader.id).exclude(in_analysis=in_analysis).update(in_analysis=in_analysis):
        audit.record(
            audit.Action.SCORES_COUNTED, study=reader.study, user=actor, reader=reader.label, counted=in_analysis
        )


@transaction.atomic
def replace_reader(reader: Member, *, name: str, actor: User, email: str = "", keep_scores: bool = True) -> Member:
    """Replace `reader` with a new reader, who starts at the first session with the same group and arm rotation."""
    if reader.role != Role.READER:
        raise InputError("Only a reader can be replaced.")
    successor = add_member(reader.study, name=name, role=Role.READER, actor=actor, email=email, replaced_member=reader)
    remove_member(reader, actor=actor, keep_scores=keep_scores)
    return successor


@dataclass(frozen=True)
class InvitationResult:
    """The result of `send_invitation`. `email_error` is the cause if email delivery failed."""

    member: Member
    link: str
    emailed: bool = False
    email_error: str = ""


def send_invitation(member: Member, *, site_url: str) -> InvitationResult:
    """Create an invitation URL, and email it if SMTP is configured and `member.email` is set."""
    invitation_url = create_invitation_url(member, site_url=site_url)
    if not (is_email_configured() and member.email):
        return InvitationResult(member, invitation_url)
    body = (
        f"{member.name},\n\nYou are invited to {member.study.name} as {member.role_with_article}. "
        f"This link works once, for {INVITATION_LIFETIME.days} days.\n\n{invitation_url}\n"
    )
    try:
        send_email(ReminderEmail(f"Invitation to {member.study.name}", body), member.email)
    except EmailError as error:
        return InvitationResult(member, invitation_url, email_error=str(error))
    return InvitationResult(member, invitation_url, emailed=True)

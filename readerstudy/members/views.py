"""Views for inviting, adding and removing study members."""

from functools import partial
from uuid import UUID

from django.conf import settings
from django.contrib import messages
from django.contrib.auth.decorators import login_not_required
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from readerstudy.accounts import access, sessions
from readerstudy.accounts.forms import AccountForm, PasswordlessAccountForm
from readerstudy.accounts.sso import identities
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.view_helpers import build_public_url, flash_errors, get_post_data
from readerstudy.launch import known_scans
from readerstudy.members import membership, profiles
from readerstudy.members.consequences import describe_inclusion_change, describe_member_removal
from readerstudy.members.forms import InclusionForm, InviteForm, ProfileForm, WithdrawForm
from readerstudy.models import Invitation, Member, Role


def send_and_show_invitation(request: HttpRequest, member: Member) -> None:
    result = membership.send_invitation(member, site_url=build_public_url(request))
    if result.email_error:
        messages.error(request, f"The email to {member.email} could not be sent ({result.email_error}).")
    delivery_message = (
        f"This link was emailed to {member.email}" if result.emailed else f"Send this link to {member.name}"
    )
    messages.info(request, f"{delivery_message}. It works once, for {membership.INVITATION_LIFETIME.days} days.")
    messages.info(request, result.link, extra_tags="link")


def manage_members(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    form = InviteForm(get_post_data(request), initial={"role": Role.REVIEWER if study.is_imported else Role.READER})
    if form.is_valid():
        with flash_errors(request):
            send_and_show_invitation(
                request, membership.add_member(study, **form.cleaned_data, actor=access.get_authenticated_user(request))
            )
        return redirect("readerstudy:people", study_id)
    study_members = study.members.select_related("user", "invitation")
    context = {
        "study": study,
        "form": form,
        "members": study_members,
        "inclusion_version": membership.compute_inclusion_version(study),
    }
    return render(request, "members/people.html", context)


@require_POST
def resend_invitation(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    with flash_errors(request):
        send_and_show_invitation(request, access.get_managed_member_or_404(request, study_id, member_id, active=True))
    return redirect("readerstudy:people", study_id)


def remove_member(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    member = access.get_managed_member_or_404(request, study_id, member_id, active=True)
    people_url = reverse("readerstudy:people", args=[study_id])

    def perform_action() -> HttpResponse:
        membership.remove_member(member, actor=access.get_authenticated_user(request), keep_scores=member.in_analysis)
        messages.success(request, f"{member.name} was removed.")
        return redirect(people_url)

    describe_consequences = partial(describe_member_removal, member=member)
    return Confirmation(f"Remove {member.name}?", "Remove", people_url, describe_consequences).handle_request(
        request, member.study, perform_action
    )


def withdraw_reader(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    reader, user = (
        access.get_managed_member_or_404(request, study_id, member_id, active=True),
        access.get_authenticated_user(request),
    )
    form = WithdrawForm(get_post_data(request), initial={"keep_scores": reader.in_analysis})
    people_url, successor = reverse("readerstudy:people", args=[study_id]), None
    is_replaced = form.is_valid() and bool(form.cleaned_data["name"])

    def perform_action() -> HttpResponse:
        nonlocal successor
        if is_replaced:
            successor = membership.replace_reader(reader, **form.cleaned_data, actor=user)
        else:
            membership.remove_member(reader, keep_scores=form.cleaned_data["keep_scores"], actor=user)
        messages.success(request, f"{reader.name} was withdrawn.")
        return redirect(people_url)

    describe_consequences = partial(describe_member_removal, member=reader, is_replaced=is_replaced)
    confirmation = Confirmation(f"Withdraw {reader.name}?", "Withdraw", people_url, describe_consequences, form)
    response = confirmation.handle_request(request, reader.study, perform_action)
    if successor:  # After the transaction, so that a slow mail server does not hold the study's lock.
        send_and_show_invitation(request, successor)
    return response


def edit_profile(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    reader = access.get_managed_member_or_404(request, study_id, member_id)
    form = ProfileForm(get_post_data(request), initial=profiles.get_profile(reader))
    if form.is_valid():
        with flash_errors(request, f"The details of {reader.name} are saved."):
            actor, base_version = access.get_authenticated_user(request), request.POST.get("based_on")
            profiles.update_profile(reader, form.cleaned_data, actor=actor, base_version=base_version)
        return redirect("readerstudy:people", study_id)
    version = request.POST.get("based_on") or profiles.compute_profile_version(reader)
    context = {"study": reader.study, "reader": reader, "form": form, "version": version}
    return render(request, "members/profile.html", context)


@require_POST
def approve_reader(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    reader = access.get_managed_member_or_404(request, study_id, member_id, active=True)
    known_scans.approve_reader(reader, actor=access.get_authenticated_user(request))
    return redirect("readerstudy:study", study_id)


@require_POST
def set_analysis_inclusion(request: HttpRequest, study_id: UUID, member_id: UUID) -> HttpResponse:
    reader, form = access.get_managed_member_or_404(request, study_id, member_id), InclusionForm(request.POST)
    people_url = reverse("readerstudy:people", args=[study_id])
    in_analysis = form.is_valid() and form.cleaned_data["counted"]

    def perform_action() -> HttpResponse:
        actor, base_version = access.get_authenticated_user(request), form.cleaned_data["based_on"]
        membership.set_analysis_inclusion(reader, in_analysis=in_analysis, actor=actor, base_version=base_version)
        return redirect(people_url)

    action = "Count" if in_analysis else "Leave out"
    describe_consequences = partial(describe_inclusion_change, reader=reader, in_analysis=in_analysis)
    confirmation = Confirmation(
        f"{action} the scores of {reader.name}?", f"{action} the scores", people_url, describe_consequences, form
    )
    return confirmation.handle_request(request, reader.study, perform_action)


def _build_account_form(
    request: HttpRequest, invitation: Invitation, identity: identities.Identity | None
) -> AccountForm | None:
    """Return the form for a new account, or None if the user has one or must use single sign-on first."""
    email = invitation.member.email if invitation.member else ""
    if identity:
        initial_data = {"username": identity.username, "email": email or identity.email}
        return PasswordlessAccountForm(get_post_data(request), initial=initial_data)
    if request.user.is_authenticated or settings.OIDC_REQUIRED:
        return None
    return AccountForm(get_post_data(request), initial={"email": email})


@login_not_required
def accept_invitation(request: HttpRequest, token: str) -> HttpResponse:
    invitation = membership.find_valid_invitations(token).first()
    if invitation is None:
        return render(request, "members/join.html", {"invitation": None}, status=404)
    identity = None if request.user.is_authenticated else identities.get_pending_identity(request)
    form = _build_account_form(request, invitation, identity)
    can_join = form is not None or request.user.is_authenticated
    profile_form = None
    if can_join and invitation.member and invitation.member.role == Role.READER:
        profile_form = ProfileForm(get_post_data(request), initial=profiles.get_profile(invitation.member))
    if can_join and request.method == "POST" and all(part.is_valid() for part in (form, profile_form) if part):
        with flash_errors(request):
            with transaction.atomic():
                user = form.save() if form else access.get_authenticated_user(request)
                if identity:
                    identities.link_identity(user, identity)
                member = membership.accept_invitation(token, user, profile_form.cleaned_data if profile_form else None)
            next_url = reverse("readerstudy:study", args=[member.study_id]) if member else reverse("readerstudy:home")
            if form is None:
                return redirect(next_url)
            method = sessions.LoginMethod.SSO if identity else sessions.LoginMethod.PASSWORD
            return sessions.start_session(request, user, method, next_url)
    context = {"invitation": invitation, "form": form, "profile_form": profile_form, "identity": identity}
    return render(request, "members/join.html", context)

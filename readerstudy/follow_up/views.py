"""Views for follow-up studies, rehearsals and reopening."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.common.text import format_count
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.view_helpers import flash_errors, get_post_data
from readerstudy.follow_up import copying, reopening
from readerstudy.follow_up.forms import FollowUpForm, ReopeningForm
from readerstudy.members.views import send_and_show_invitation


def create_follow_up(request: HttpRequest, study_id: UUID) -> HttpResponse:
    source = access.get_coordinated_study_or_404(request, study_id)
    form = FollowUpForm(source, get_post_data(request))
    if form.is_valid():
        with flash_errors(request):
            study = copying.create_follow_up(source, access.get_authenticated_user(request), **form.cleaned_data)
            messages.success(request, f"This is the follow-up study, with {format_count(study.cases.count(), 'case')}.")
            return redirect("readerstudy:study", study.id)
    return render(request, "follow_up/new.html", {"study": source, "form": form})


@require_POST
def create_rehearsal(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    with flash_errors(request, "This is the rehearsal. Invite readers who are not in the real study, and launch it."):
        study = copying.create_rehearsal(study, access.get_authenticated_user(request))
    return redirect("readerstudy:study", study.id)


def reopen_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study, form = access.get_coordinated_study_or_404(request, study_id), ReopeningForm(get_post_data(request))
    overview_url, reader = reverse("readerstudy:study", args=[study_id]), None

    def perform_action() -> HttpResponse:
        nonlocal reader
        reader = reopening.reopen_study(study, access.get_authenticated_user(request), **form.cleaned_data)
        return redirect("readerstudy:people", study_id)

    confirmation = Confirmation(
        "Reopen for another reader?", "Reopen", overview_url, reopening.describe_reopening, form
    )
    response = confirmation.handle_request(request, study, perform_action)
    if reader:  # After the transaction, so that a slow mail server does not hold the study's lock.
        send_and_show_invitation(request, reader)
    return response

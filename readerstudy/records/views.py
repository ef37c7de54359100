"""The audit log page and CSV exports."""

from typing import Any
from uuid import UUID

from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core.erasable_detail import iter_full_details
from readerstudy.core.view_helpers import build_download_response, flash_errors
from readerstudy.records import integrity
from readerstudy.records.exports import EXPORTS, export_csv, redact_detail

EVENTS_PER_PAGE = 100


def _list_details(detail: dict[str, Any]) -> list[tuple[str, Any]]:
    """Return the redacted items of `detail`, omitting empty strings, which mean "not applicable"."""
    return [(key, value) for key, value in redact_detail(detail).items() if value != ""]


def show_records(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_reviewable_study_or_404(request, study_id)
    events = study.events.select_related("user").reverse()
    actions = list(study.events.order_by("action").values_list("action", flat=True).distinct())
    usernames = list(study.members.exclude(user=None).values_list("user__username", flat=True))
    for name, field, valid_values in (("action", "action", actions), ("who", "user__username", usernames)):
        if request.GET.get(name) in valid_values:
            events = events.filter(**{field: request.GET[name]})
    page = Paginator(events, EVENTS_PER_PAGE).get_page(request.GET.get("page"))
    context = {
        "study": study,
        "exports": EXPORTS,
        "page": page,
        "events": [(event, _list_details(detail)) for event, detail in iter_full_details(page)],
        "actions": actions,
        "usernames": usernames,
    }
    return render(request, "records/records.html", context)


@require_POST
def verify_integrity(request: HttpRequest, study_id: UUID) -> HttpResponse:
    with flash_errors(request, "The trail is whole, and the stored answers, plan, truth and runs agree with it."):
        if errors := integrity.verify_study(access.get_reviewable_study_or_404(request, study_id)):
            raise InputError("The database was changed outside readerstudy. " + " ".join(errors[:10]))
    return redirect("readerstudy:records", study_id)


def download_export(request: HttpRequest, study_id: UUID, name: str) -> HttpResponse:
    study = access.get_reviewable_study_or_404(request, study_id)
    if name not in EXPORTS:
        raise Http404
    content = export_csv(study, name, access.get_authenticated_user(request))
    return build_download_response(content, study.label_file_name(f"{name}.csv"))

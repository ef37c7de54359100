"""The page of a study's overlays."""

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.urls import reverse

from readerstudy.accounts import access
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.cases.overlays import store
from readerstudy.common.text import format_count
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.consequences import Consequence
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import flash_errors
from readerstudy.models import Arm, Study


@limit_upload_size(store.MAX_UPLOAD_BYTES, store.UPLOAD_SIZE_ERROR)
def show_overlays(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    if request.method == "POST":
        match_by = request.POST.get("match_by", "")
        with flash_errors(request):
            result = store.upload_overlays(
                study,
                access.get_authenticated_user(request),
                arm=request.POST.get("arm", ""),
                table=request.FILES.get("table"),
                masks=request.FILES.getlist("masks"),
                match_by=match_by if match_by in MATCH_MODES else "",
            )
            messages.success(request, f"Stored the overlays of {format_count(len(result.cases), 'case')}.")
            if result.unmatched:
                # Messages are stored in the session, and a name may identify a patient.
                messages.warning(request, f"Left out: {format_count(len(result.unmatched), 'name')} with no case.")
        return redirect("readerstudy:overlays", study_id)
    summaries = store.list_overlays(study)
    arms = [
        (arm, [summary for summary in summaries if summary.arm == arm.key])
        for arm in study.arms.exclude(overlay=Arm.Overlay.NONE)
    ]
    return render(request, "cases/overlays.html", {"study": study, "arms": arms, "match_modes": MATCH_MODES})


def confirm_removal(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study, arm_key = access.get_coordinated_study_or_404(request, study_id), request.GET.get("arm", "")
    overlays_url = reverse("readerstudy:overlays", args=[study_id])

    def describe_removal(study: Study) -> list[Consequence]:
        overlay_count = sum(summary.is_uploaded and summary.arm == arm_key for summary in store.list_overlays(study))
        return [Consequence(f"This deletes the overlays of {format_count(overlay_count, 'case')}.")]

    def perform_action() -> HttpResponse:
        store.remove_overlays(study, access.get_authenticated_user(request), arm=arm_key)
        return redirect(overlays_url)

    confirmation = Confirmation("Remove the arm's overlays?", "Remove overlays", overlays_url, describe_removal)
    return confirmation.handle_request(request, study, perform_action)

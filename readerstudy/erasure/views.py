from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.accounts.forms import build_password_form
from readerstudy.cases import erased
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.consequences import Consequence
from readerstudy.core.view_helpers import flash_errors
from readerstudy.erasure import patients, studies


def confirm_patient_erasure(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case, user = access.get_editable_case_or_404(request, study_id, label), access.get_authenticated_user(request)
    cases_url = reverse("readerstudy:cases", args=[study_id])

    def perform_action() -> HttpResponse:
        result = patients.erase_patient(case, user, acknowledged=request.POST.getlist("acknowledged"))
        messages.success(request, result.message)
        return redirect(cases_url)

    def describe(_: object) -> list[Consequence]:
        return patients.describe_patient_erasure(case, user)

    confirmation = Confirmation(
        f"Erase the patient of {label}?", "Erase patient", cases_url, describe, build_password_form(request)
    )
    return confirmation.handle_request_without_lock(request, case.study, perform_action)


@require_POST
def confirm_other_patient(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case = access.get_editable_case_or_404(request, study_id, label)
    with flash_errors(request, f"It is on record that {label} is not the erased patient."):
        erased.confirm_other_patient(case, access.get_authenticated_user(request))
    return redirect("readerstudy:cases", study_id)


def confirm_study_deletion(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)

    def perform_action() -> HttpResponse:
        studies.enqueue_study_deletion(study, access.get_authenticated_user(request))
        messages.success(request, f"“{study.name}” is deleted. A worker is removing its data from the disk.")
        return redirect("readerstudy:home")

    records_url = reverse("readerstudy:records", args=[study_id])
    confirmation = Confirmation(
        "Delete this study?", "Delete study", records_url, studies.describe_study_deletion, build_password_form(request)
    )
    return confirmation.handle_request(request, study, perform_action)

"""Screening pages. Screenings are site-wide, like models, but only the uploader has access to their images."""

from uuid import UUID

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import FileResponse, Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from correction import registry
from correction.screening import operations, results
from correction.screening.forms import ResultsForm, ScreeningForm
from correction.screening.report import build_report_context, render_report
from correction.screening.staging import RETENTION_DAYS
from imaging.modalities import CT
from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import build_download_response, flash_errors, get_cleaned_data, get_post_data
from readerstudy.models import Screening

SCREENINGS_PER_PAGE = 50
INPUTS_FILE_NAME = "inputs.zip"
# The encoder and content type of each file of a finished screening.
RESULT_FILES = {
    "report.html": (render_report, "text/html; charset=utf-8"),
    "figures.csv": (results.encode_figures, "text/csv; charset=utf-8"),
    "verdicts.json": (results.encode_verdicts, "application/json"),
}
limit_upload = limit_upload_size(operations.MAX_UPLOAD_BYTES, operations.UPLOAD_TOO_LARGE)


def get_screening_or_404(request: HttpRequest, screening_id: UUID, *, require_owner: bool = False) -> Screening:
    user = access.get_study_creator_or_404(request)
    screenings = operations.list_screenings()
    return get_object_or_404(screenings.filter(user=user) if require_owner else screenings, id=screening_id)


@limit_upload
def list_screenings(request: HttpRequest) -> HttpResponse:
    user = access.get_study_creator_or_404(request)
    initial = {"model_sha256": registry.get_bundled_sha256(CT.code)} | request.GET.dict()
    form = ScreeningForm(get_post_data(request), request.FILES or None, initial=initial)
    if form.is_valid():
        with flash_errors(request):
            screening, skip_messages = operations.start_screening(user=user, **form.cleaned_data)
            for message in skip_messages:
                messages.warning(request, message)
            return redirect(screening)
    page = Paginator(operations.list_screenings(), SCREENINGS_PER_PAGE).get_page(request.GET.get("page"))
    return render(request, "screening/list.html", {"form": form, "page": page, "retention_days": RETENTION_DAYS})


def show_screening(request: HttpRequest, screening_id: UUID) -> HttpResponse:
    screening, user = get_screening_or_404(request, screening_id), access.get_authenticated_user(request)
    context = {
        "screening": screening,
        "job": screening.job,
        "is_owner": screening.user == user,
        "report": screening.finished_at and build_report_context(operations.get_visible_record(screening, user)),
        "file_names": list(RESULT_FILES),
        "form": ResultsForm(),
    }
    return render(request, "screening/screening.html", context)


@limit_upload
@require_POST
def submit_results(request: HttpRequest, screening_id: UUID) -> HttpResponse:
    screening = get_screening_or_404(request, screening_id, require_owner=True)
    with flash_errors(request):
        operations.submit_results(screening, **get_cleaned_data(ResultsForm(request.POST, request.FILES)))
    return redirect(screening)


def delete_images(request: HttpRequest, screening_id: UUID) -> HttpResponse:
    screening = get_screening_or_404(request, screening_id, require_owner=True)

    def perform_deletion() -> HttpResponse:
        operations.delete_images(screening, screening.user)
        return redirect(screening)

    confirmation = Confirmation(
        "Delete this screening's images?", "Delete", screening.get_absolute_url(), operations.describe_image_deletion
    )
    return confirmation.handle_request_without_lock(request, screening, perform_deletion)


def build_file_response(request: HttpRequest, screening_id: UUID, file_name: str) -> HttpResponseBase:
    screening = get_screening_or_404(request, screening_id, require_owner=file_name == INPUTS_FILE_NAME)
    if file_name == INPUTS_FILE_NAME:
        return FileResponse(operations.get_inputs_path(screening).open("rb"), as_attachment=True)
    if not (screening.finished_at and file_name in RESULT_FILES):
        raise Http404
    encode, content_type = RESULT_FILES[file_name]
    record = operations.get_visible_record(screening, access.get_authenticated_user(request))
    return build_download_response(encode([record]), file_name, content_type)


def download_file(request: HttpRequest, screening_id: UUID, name: str) -> HttpResponseBase:
    try:
        return build_file_response(request, screening_id, name)
    except InputError as error:
        messages.error(request, str(error))
        return redirect("correction:screening", screening_id)

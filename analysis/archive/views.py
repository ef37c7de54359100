"""The pages for downloading an archive, importing one, and reading an imported study."""

from pathlib import PurePosixPath
from typing import Any
from uuid import UUID

from django import forms
from django.http import FileResponse, Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.shortcuts import redirect, render
from django.utils.text import slugify
from django.views.decorators.http import require_GET, require_http_methods

from analysis.archive import importing, writing
from analysis.report.files import FILE_BUILDERS
from analysis.report.outline import build_body_context
from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import (
    QueryForm,
    build_download_response,
    build_zip_response,
    flash_errors,
    get_cleaned_data,
    get_post_data,
)
from readerstudy.models import Study

MAX_UPLOAD_BYTES = 8 * 2**30
UPLOAD_TOO_LARGE_MESSAGE = "An uploaded archive is at most 8 GiB. Ask the administrator to run import_study."


class ArchiveExportForm(QueryForm):
    images = forms.BooleanField(required=False)


class ArchiveImportForm(forms.Form):
    file = forms.FileField(label="Study archive", widget=forms.FileInput({"accept": ".zip"}))


def _label_file_name(study: Study, name: str) -> str:
    return study.label_file_name(f"simulated-{name}" if study.simulated else name)


def build_archive_response(request: HttpRequest, study: Study) -> HttpResponseBase:
    """Return a new archive of `study` or, if `study` is imported, the archive from which it was imported."""
    user, options = access.get_authenticated_user(request), get_cleaned_data(ArchiveExportForm(request.GET))
    file_name = _label_file_name(study, f"{slugify(study.name)[:80] or 'study'}.zip")
    if not study.is_imported:
        return build_zip_response(writing.export_study(study, user, include_images=options["images"]), file_name)
    with importing.open_imported_archive(study) as archive:
        audit.record(audit.Action.ARCHIVE_EXPORTED, study=study, user=user, fingerprint=archive.fingerprint)
    return FileResponse(storage.get_imported_archive_path(study.id).open("rb"), as_attachment=True, filename=file_name)


@require_GET
def download_archive(request: HttpRequest, study_id: UUID) -> HttpResponseBase:
    study = access.get_unblinded_study_or_404(request, study_id)
    with flash_errors(request):
        return build_archive_response(request, study)
    return redirect("analysis:imported-study" if study.is_imported else "readerstudy:export-page", study_id)


@limit_upload_size(MAX_UPLOAD_BYTES, UPLOAD_TOO_LARGE_MESSAGE)
@require_http_methods(["GET", "POST"])
def import_archive(request: HttpRequest) -> HttpResponse:
    user = access.get_study_creator_or_404(request)
    form = ArchiveImportForm(get_post_data(request), request.FILES or None)
    if form.is_valid():
        file = form.cleaned_data["file"]
        with flash_errors(request):
            return redirect("analysis:imported-study", importing.import_study(file, file.name, user).study_id)
    return render(request, "archive/import.html", {"form": form})


def get_imported_study_or_404(request: HttpRequest, study_id: UUID) -> Study:
    study = access.get_reviewable_study_or_404(request, study_id)
    if not study.is_imported:
        raise Http404
    return study


@require_GET
def show_imported_study(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = get_imported_study_or_404(request, study_id)
    context: dict[str, Any] = {"study": study, "archive": None, "report_names": list(FILE_BUILDERS)}
    with flash_errors(request), importing.open_imported_archive(study) as archive:
        context |= build_body_context(archive.build_report_context()) | {"archive": archive}
    return render(request, "archive/imported_study.html", context)


def build_imported_file_response(request: HttpRequest, study: Study, name: str) -> HttpResponse:
    """Return a report file, computed from the archive, or else the archive's member `name`. Images are not served."""
    with importing.open_imported_archive(study) as archive:
        if name in FILE_BUILDERS:
            content = FILE_BUILDERS[name](archive.build_report_context())
        elif name in archive.list_table_names():
            content = archive.read_member(name)
        else:
            raise Http404
    audit.record(audit.Action.EXPORT_DOWNLOADED, study=study, user=access.get_authenticated_user(request), file=name)
    # The content type is fixed, because the name and content come from another server.
    file_name = _label_file_name(study, PurePosixPath(name).name)
    return build_download_response(content, file_name, "application/octet-stream")


@require_GET
def download_imported_file(request: HttpRequest, study_id: UUID, name: str) -> HttpResponse:
    study = get_imported_study_or_404(request, study_id)
    try:
        return build_imported_file_response(request, study, name)
    except InputError:
        return redirect("analysis:imported-study", study_id)  # That page reports the same error.

from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from analysis import case_tables, plans
from readerstudy.accounts.access import get_authenticated_user, get_coordinated_study_or_404, get_unblinded_study_or_404
from readerstudy.cases.case_tables import forms, store, truth_changes, uploads
from readerstudy.cases.case_tables.columns import CASE, list_uses
from readerstudy.cases.case_tables.matching import MATCH_MODES
from readerstudy.common.errors import InputError
from readerstudy.core.view_helpers import build_download_response, flash_errors, get_cleaned_data


@require_GET
def download_case_table(request: HttpRequest, study_id: UUID) -> HttpResponse:
    return build_download_response(
        case_tables.build_case_csv(get_unblinded_study_or_404(request, study_id)), "cases.csv"
    )


@require_POST
def upload_case_table(request: HttpRequest, study_id: UUID) -> HttpResponse:
    """Preview an upload, or save it. The preview form resubmits the file, so nothing is stored before saving."""
    study = get_unblinded_study_or_404(request, study_id)
    planned_subgroups = case_tables.list_planned_subgroups(study)
    with flash_errors(request):
        upload = forms.build_upload(get_cleaned_data(forms.UploadForm(request.POST, request.FILES)), request.POST)
        if "save" in request.POST:
            try:
                digest = request.POST.get("digest") or "missing"
                uploads.save_upload(
                    study,
                    get_authenticated_user(request),
                    upload,
                    planned_subgroups,
                    digest=digest,
                    reason=request.POST.get("reason", ""),
                )
            except uploads.UnconfirmedUploadError:
                messages.warning(request, "Nothing was saved, because the preview has changed. Check it, then save.")
            except InputError as error:
                messages.error(request, str(error))
            else:
                messages.success(request, "The case table is saved.")
                return redirect("analysis:plan", study.id)
        preview = uploads.build_preview(study, upload, planned_subgroups)
        context = {
            "study": study,
            "upload": upload,
            "content": forms.encode_content(upload.content),
            "preview": preview,
            "reason": request.POST.get("reason", ""),
            "changes": preview.columns,
            "choices": upload.choices,
            "uses": {CASE: "Identifies the case"} | list_uses(store.get_lesion_labels(study)),
            "match_mode": MATCH_MODES.get(preview.match_by),
            "match_modes": MATCH_MODES,
            "planned_subgroups": planned_subgroups,
            "uses_table_truth": plans.get_current_plan(study).truth == "table",
        }
        return render(request, "analysis/case_table_preview.html", context)
    return redirect("analysis:plan", study.id)


@require_http_methods(["GET", "POST"])
def purge_column(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study, name = get_coordinated_study_or_404(request, study_id), request.GET.get("name", "")
    with flash_errors(request):
        if request.method == "GET":
            column = case_tables.get_stored_column(study, name)
            context = {"study": study, "column": column, "effect": case_tables.describe_purge(column)}
            return render(request, "analysis/purge_column.html", context)
        case_tables.purge_column(study, get_authenticated_user(request), name, reason=request.POST.get("reason", ""))
        messages.success(request, "The column is purged.")
    return redirect("analysis:plan", study.id)


@require_POST
def change_truth(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = get_unblinded_study_or_404(request, study_id)
    with flash_errors(request, "The truth is changed."):
        fields = get_cleaned_data(forms.TruthForm(request.POST))
        truth_changes.change_case_truth(study, get_authenticated_user(request), **fields)
    return redirect("analysis:plan", study.id)

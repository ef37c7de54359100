from collections.abc import Callable
from functools import wraps
from typing import Any
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.cases.case_tables.columns import list_uses
from readerstudy.cases.case_tables.forms import parse_choices
from readerstudy.cases.case_tables.store import get_lesion_labels
from readerstudy.cases.consequences import describe_import_discard, describe_undecided_cases
from readerstudy.cases.importing import batches, links, manifest, manifest_columns, pairing, storing, uploads
from readerstudy.cases.importing.design_conflicts import find_design_conflict
from readerstudy.cases.importing.pacs.views import render_query_page
from readerstudy.cases.importing.staging import Staging
from readerstudy.common.errors import InputError
from readerstudy.common.table_columns import ColumnError
from readerstudy.core import pacs_servers
from readerstudy.core.confirmation import Confirmation, VersionForm
from readerstudy.core.consequences import Consequence
from readerstudy.core.view_helpers import build_download_response, flash_errors
from readerstudy.design.series_slots import list_series_slots
from readerstudy.models import ImportBatch, Study

MAX_LISTED_SKIPPED_SERIES = 2000


def _get_batch_url(batch: ImportBatch) -> str:
    return reverse("importing:batch", args=[batch.study_id, batch.id])


def _wrap_json_view(view: Callable[..., dict[str, Any]]) -> Callable[..., HttpResponse]:
    """Wrap `view` as a JSON POST endpoint. Errors may contain file names, so they are never stored in the session."""

    @require_POST
    @wraps(view)
    def handle_request(request: HttpRequest, **arguments: Any) -> HttpResponse:
        try:
            return JsonResponse(view(request, **arguments))
        except ColumnError as error:
            return JsonResponse({"error": str(error), "headings": error.headings}, status=400)
        except InputError as error:
            return JsonResponse({"error": str(error)}, status=400)

    return handle_request


def show_imports(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    batches.clean_up_batches()
    context: dict[str, Any] = {
        "study": study,
        "arms": study.arms.filter(images_from=""),
        "slots": list_series_slots(study),
        "manifest_roles": manifest.ROLES,
        "batches": study.imports.select_related("user"),
        "servers": [],
    }
    with flash_errors(request):
        context["servers"] = pacs_servers.list_allowed_servers(access.get_authenticated_user(request))
    return render(request, "importing/start.html", context)


@_wrap_json_view
def begin_upload(request: HttpRequest, study_id: UUID) -> dict[str, Any]:
    study = access.get_coordinated_study_or_404(request, study_id)
    files: Any = request.FILES
    if "listing" not in files:
        raise InputError("Choose the files or the folder to import.")
    column_map = {role: heading for role in manifest.ROLES if (heading := request.POST.get(f"column-{role}"))}
    batch = uploads.begin_upload(
        study, access.get_authenticated_user(request), files["listing"], files.get("manifest"), column_map
    )
    return {"address": _get_batch_url(batch), "chunk_bytes": uploads.CHUNK_BYTES}


@_wrap_json_view
def upload_chunk(request: HttpRequest, study_id: UUID, batch_id: UUID, number: int) -> dict[str, Any]:
    uploads.receive_chunk(
        access.get_import_or_404(request, study_id, batch_id), number, request.read(uploads.CHUNK_BYTES + 1)
    )
    return {}


@_wrap_json_view
def finish_upload(request: HttpRequest, study_id: UUID, batch_id: UUID) -> dict[str, Any]:
    batch = access.get_import_or_404(request, study_id, batch_id)
    uploads.finish_upload(batch, access.get_authenticated_user(request), unsorted="unsorted" in request.POST)
    return {}


def show_import(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    batches.reconcile_batch(batch)
    context: dict[str, Any] = {"study": batch.study, "batch": batch}
    if batch.state == ImportBatch.State.PICKING:
        return render_query_page(request, batch)
    if batch.state != ImportBatch.State.PREVIEW:
        return render(request, "importing/progress.html", context)
    scan_result, decisions, plans = batches.load_preview(batch)
    skipped_series = scan_result.left_out + scan_result.unpaired
    column_changes = manifest_columns.preview_columns(batch.study, plans, decisions)
    context |= {
        "version": batches.compute_preview_version(scan_result, decisions),
        "changes": column_changes,
        "choices": manifest_columns.get_choices(batch.study, decisions),
        "uses": list_uses(get_lesion_labels(batch.study)),
        "truth_notices": manifest_columns.describe_stored_truth(batch.study, plans, column_changes),
        "scanners": pairing.count_scans_by_scanner(scan_result.unsorted or []),
        "portable_scanners": scan_result.portable,
        "design_conflict": find_design_conflict(batch.study, Staging(batch.id), scan_result),
        # Sort cases that need review first. Their position does not change after a decision.
        "plans": sorted(plans, key=lambda plan: plan.is_unambiguous),
        "has_scans": any(case.scans for case in scan_result.cases),
        "incomplete_count": sum(bool(case.losses) for case in scan_result.cases),
        "undecided_count": sum(plan.needs_decision for plan in plans),
        "summary": any(plan.scans_to_store for plan in plans) and storing.format_summary(plans),
        "is_link_list_current": links.is_link_list_current(plans, decisions),
        "skipped_series": skipped_series[:MAX_LISTED_SKIPPED_SERIES],
        "skipped_count": len(skipped_series),
    }
    return render(request, "importing/preview.html", context)


def get_thumbnail(request: HttpRequest, study_id: UUID, batch_id: UUID, number: int) -> HttpResponse:
    path = Staging(access.get_import_or_404(request, study_id, batch_id).id).get_thumbnail_path(number)
    try:
        return HttpResponse(path.read_bytes(), content_type="image/png")
    except OSError:
        raise Http404 from None


@require_POST
def pair_scans(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    with flash_errors(request):
        batches.pair_scans(batch, request.POST.getlist("portable"), base_version=request.POST.get("based_on"))
    return redirect(_get_batch_url(batch))


@require_POST
def record_decision(request: HttpRequest, study_id: UUID, batch_id: UUID, number: int) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    submitted_indices = {slot.key: request.POST.get(f"scan-{slot.key}") for slot in list_series_slots(batch.study)}
    scans = {
        arm: int(index[:9]) if index.isdecimal() else None
        for arm, index in submitted_indices.items()
        if index is not None
    }
    with flash_errors(request):
        batches.record_decision(
            batch, number, action=request.POST.get("action"), scans=scans, base_version=request.POST.get("based_on")
        )
    return redirect(f"{_get_batch_url(batch)}#case-{number}")


@require_POST
def choose_columns(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    with flash_errors(request):
        batches.choose_columns(batch, parse_choices(request.POST), base_version=request.POST.get("based_on"))
    return redirect(f"{_get_batch_url(batch)}#columns")


@require_POST
def download_links(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    with flash_errors(request):
        label_links = batches.export_links(batch, access.get_authenticated_user(request))
        return build_download_response(
            links.serialize_links_csv(label_links), f"labels-{batch.created_at:%Y-%m-%d}-{batch.id.hex[:6]}.csv"
        )
    return redirect(_get_batch_url(batch))


@require_POST
def confirm_import(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)
    form = VersionForm(request.POST)

    def describe_import(study: Study) -> list[Consequence]:
        current_batch = study.imports.get(id=batch_id)
        if current_batch.state != ImportBatch.State.PREVIEW:
            return []
        _, _, plans = batches.load_preview(current_batch)
        return describe_undecided_cases(sum(plan.needs_decision for plan in plans))

    def perform_action() -> HttpResponse:
        user = access.get_authenticated_user(request)
        batches.confirm_import(batch, user, base_version=form.cleaned_data["based_on"])
        return redirect(_get_batch_url(batch))

    confirmation = Confirmation("Import the rest?", "Import the rest", _get_batch_url(batch), describe_import, form)
    return confirmation.handle_request(request, batch.study, perform_action)


def discard_import(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    batch = access.get_import_or_404(request, study_id, batch_id)

    def describe_discard(study: Study) -> list[Consequence]:
        return describe_import_discard(study.imports.get(id=batch_id))

    def perform_action() -> HttpResponse:
        batches.discard_batch(batch)
        return redirect(_get_batch_url(batch))

    confirmation = Confirmation("Discard this import?", "Discard import", _get_batch_url(batch), describe_discard)
    return confirmation.handle_request(request, batch.study, perform_action)

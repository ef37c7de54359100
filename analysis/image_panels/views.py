"""The page that chooses a manuscript's image panels. The chosen panels are in its URL, so nothing is stored."""

from typing import Any
from urllib.parse import urlencode
from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_GET

from analysis import history, runs
from analysis.image_panels import panels
from analysis.image_panels.parameters import PanelSerializer, format_panel_query, format_slices, parse_panel_query
from analysis.image_panels.suggestions import list_suggestions
from analysis.models import Run
from analysis.report.context import ReportContext
from analysis.report.files import MANUSCRIPT_FILE
from readerstudy.accounts.access import get_authenticated_user, get_unblinded_study_or_404
from readerstudy.common.errors import InputError
from readerstudy.core.view_helpers import build_download_response, flash_errors


def get_run_or_404(request: HttpRequest, study_id: UUID, run_id: UUID) -> Run:
    """Return the run for a user who may see images as well as results, which a reviewer may not."""
    return get_object_or_404(get_unblinded_study_or_404(request, study_id).runs, id=run_id)


def _format_chosen_query(panel_queries: list[str]) -> str:
    return urlencode({"panel": panel_queries}, doseq=True)


def _build_editor_context(request: HttpRequest, run: Run, report_context: ReportContext) -> dict[str, Any]:
    try:
        panel = panels.resolve_panel(report_context, run.study, parse_panel_query(request.GET))
    except InputError as error:
        messages.error(request, str(error))
        return {
            "panel": None,
            "values": {name: request.GET.get(name, "") for name in PanelSerializer().get_fields()},
            "window_names": [request.GET.get("window", "")],
            "needs_text_check": isinstance(error, panels.BurnedInTextError) or "text_checked" in request.GET,
        }
    return {
        "panel": panel,
        "panel_query": format_panel_query(panel.request),
        "values": vars(panel.request) | {"slices": format_slices(panel.request)},
        "window_names": list(panel.windows),
        "slice_count": len(panel.volumes[0].voxels),
        "needs_text_check": panel.request.text_checked,
    }


@require_GET
def choose_panels(request: HttpRequest, study_id: UUID, run_id: UUID) -> HttpResponse:
    run, chosen_queries = get_run_or_404(request, study_id, run_id), list(dict.fromkeys(request.GET.getlist("panel")))
    try:
        report_context = runs.build_report_context(run)
    except InputError:
        return redirect("analysis:run", study_id, run_id)  # That page reports the same error.
    history.record_results_view(run.study, get_authenticated_user(request), "image panels")
    editor_context = _build_editor_context(request, run, report_context) if request.GET.get("case") else {}
    if "add" in request.GET and editor_context.get("panel"):
        return redirect(f"{request.path}?{_format_chosen_query([*chosen_queries, editor_context['panel_query']])}")
    context = {
        "study": run.study,
        "run": run,
        "subject": report_context,
        "values": None,
        "suggestions": list_suggestions(report_context),
        "case_labels": run.study.cases.analysed().values_list("label", flat=True),
        "series_names": run.study.series_types.values_list("name", flat=True),
        "chosen_query": _format_chosen_query(chosen_queries),
        "chosen_panels": [
            {
                "query": query,
                "case": QueryDict(query).get("case"),
                "others_query": _format_chosen_query([other for other in chosen_queries if other != query]),
            }
            for query in chosen_queries
        ],
    }
    return render(request, "analysis/image_panels.html", context | editor_context)


def build_panel_response(request: HttpRequest, run: Run) -> HttpResponse:
    context = runs.build_report_context(run)
    panel = panels.resolve_panel(context, run.study, parse_panel_query(request.GET))
    files = panels.export_panel(run.study, get_authenticated_user(request), panel, is_preview=True)
    return HttpResponse(files.png, content_type="image/png")


@require_GET
def show_panel(request: HttpRequest, study_id: UUID, run_id: UUID) -> HttpResponse:
    run = get_run_or_404(request, study_id, run_id)
    try:
        return build_panel_response(request, run)
    except InputError as error:
        return HttpResponse(str(error), content_type="text/plain; charset=utf-8", status=400)


def build_manuscript_response(request: HttpRequest, run: Run, requests: list[panels.PanelRequest]) -> HttpResponse:
    content = panels.export_manuscript(run, get_authenticated_user(request), requests)
    file_name = run.study.label_file_name(f"simulated-{MANUSCRIPT_FILE}" if run.study.simulated else MANUSCRIPT_FILE)
    return build_download_response(content, file_name, "application/zip")


@require_GET
def download_manuscript(request: HttpRequest, study_id: UUID, run_id: UUID) -> HttpResponse:
    run, chosen_queries = get_run_or_404(request, study_id, run_id), request.GET.getlist("panel")
    with flash_errors(request):
        return build_manuscript_response(request, run, [parse_panel_query(QueryDict(text)) for text in chosen_queries])
    return redirect(f"{reverse('analysis:panels', args=[study_id, run_id])}?{_format_chosen_query(chosen_queries)}")

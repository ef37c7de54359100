import mimetypes
from dataclasses import replace
from functools import partial
from typing import Any, cast
from uuid import UUID

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_GET, require_http_methods, require_POST

from analysis import erasure, history, plans, runs
from analysis.models import Run
from analysis.report.files import FILE_BUILDERS
from analysis.report.outline import build_body_context
from analysis.stats import Plan
from readerstudy.accounts.access import get_authenticated_user, get_reviewable_study_or_404, get_unblinded_study_or_404
from readerstudy.common.errors import InputError
from readerstudy.core.view_helpers import build_download_response, build_public_url
from readerstudy.models import Role, Study

MAIN_DOWNLOADS = ("report.html", "results.csv", "tables.xlsx", "ratings.csv", "manuscript.zip")
MORE_DOWNLOADS = {
    "tables.docx": "Word tables",
    "tables.tex": "LaTeX tables",
    "answers.csv": "Every version of every answer",
    "cases.csv": "Case table",
    "run.json": "Plan and versions",
}
LESION_DOWNLOADS = {"imrmc.zip": "Ratings for iMRMC", "mrmcaov.zip": "Ratings for MRMCaov"}


def _build_base_context(study: Study) -> dict[str, Any]:
    return {"study": study, "runs": runs.list_runs(study), "run": None, "error": None}


def _get_run_or_404(request: HttpRequest, study_id: UUID, run_id: UUID) -> Run:
    return get_object_or_404(get_reviewable_study_or_404(request, study_id).runs, id=run_id)


@require_http_methods(["GET", "POST"])
def show_results(request: HttpRequest, study_id: UUID) -> HttpResponse:
    """Show the results. Before reading ends this requires a POST, so that no audited interim view is accidental."""
    get_study_or_404 = get_reviewable_study_or_404 if request.method == "GET" else get_unblinded_study_or_404
    study = get_study_or_404(request, study_id)
    if request.method == "GET" and study.state != Study.State.FINISHED:
        return render(
            request,
            "analysis/not_yet.html",
            _build_base_context(study) | {"progress": history.describe_progress(study)},
        )
    plan = (plans.get_frozen_plan(study) if "frozen" in request.POST else None) or plans.get_current_plan(study)
    try:
        run = runs.get_or_create_run(study, get_authenticated_user(request), plan)
    except InputError as error:
        return render(request, "analysis/not_yet.html", _build_base_context(study) | {"error": str(error)})
    return (
        redirect("analysis:run", study.id, run.id)
        if request.method == "POST"
        else _render_run(request, run, is_stored=False)
    )


@require_GET
def show_run(request: HttpRequest, study_id: UUID, run_id: UUID) -> HttpResponse:
    run = _get_run_or_404(request, study_id, run_id)
    try:
        return _render_run(request, run, is_stored=True)
    except InputError as error:  # An erasure can leave too few ratings to analyse.
        context = _build_base_context(run.study) | {"error": erasure.describe_erased_run(run) or str(error)}
        return render(request, "analysis/not_yet.html", context)


def _render_run(request: HttpRequest, run: Run, *, is_stored: bool) -> HttpResponse:
    history.record_results_view(run.study, get_authenticated_user(request), "page")
    frozen_plan = plans.get_frozen_plan(run.study)
    lesion_downloads = LESION_DOWNLOADS if run.plan.get("lesion_items") else {}
    table_downloads = {name: name for name in run.extra_tables}
    mark_downloads = {"rjafroc.xlsx": "Marks for RJafroc"} if run.plan.get("mark_items") else {}
    context = {
        "run": run,
        "is_stored": is_stored,
        "amendments": frozen_plan and plans.describe_differences(run.study, frozen_plan, Plan.from_dict(run.plan)),
        "main_downloads": MAIN_DOWNLOADS,
        "more_downloads": MORE_DOWNLOADS | lesion_downloads | mark_downloads | table_downloads,
    }
    report_context = runs.build_report_context(run)
    if cast(Any, request).member.role == Role.REVIEWER:
        # A reviewer cannot open cases or create a run under another plan.
        report_context, context["amendments"] = replace(report_context, case_urls={}), ""
    return render(
        request,
        "analysis/results.html",
        _build_base_context(run.study) | context | build_body_context(report_context),
    )


@require_GET
def download_run_file(request: HttpRequest, study_id: UUID, run_id: UUID, name: str) -> HttpResponse:
    run = _get_run_or_404(request, study_id, run_id)
    if name not in FILE_BUILDERS | runs.STORED_FILES | run.extra_tables:
        raise Http404
    history.record_results_view(run.study, get_authenticated_user(request), name)
    try:
        content = runs.build_run_file(run, name, partial(build_public_url, request))
    except InputError:
        if request.path.startswith("/api/") or not erasure.describe_erased_run(run):
            raise
        return redirect("analysis:run", study_id, run_id)
    content_type = mimetypes.guess_type(name)[0] or "application/octet-stream"
    file_name = run.study.label_file_name(f"simulated-{name}" if run.study.simulated else name)
    return build_download_response(content, file_name, content_type)


@require_POST
def reproduce_run(request: HttpRequest, study_id: UUID, run_id: UUID) -> HttpResponse:
    run = _get_run_or_404(request, study_id, run_id)
    if erasure_text := erasure.describe_erased_run(run):
        messages.error(request, erasure_text)
    elif changed_count := runs.count_irreproducible_results(run):
        messages.error(request, f"Repeated from its stored ratings and plan, {changed_count} of the results differ.")
    else:
        messages.success(request, "Repeated from its stored ratings and plan: every number is the same.")
    return redirect("analysis:run", study_id, run_id)

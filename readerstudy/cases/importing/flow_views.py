from uuid import UUID

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.template.defaultfilters import pluralize
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.cases.importing import flow, screening_counts
from readerstudy.cases.importing.flow_chart import render_flow_svg
from readerstudy.common.errors import InputError
from readerstudy.core.consequences import UnacknowledgedError
from readerstudy.core.view_helpers import build_download_response, flash_errors
from readerstudy.models import Study


def show_flow(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    return _render_flow(request, study, screening_counts.ScreeningCountsForm(study))


def _render_flow(
    request: HttpRequest, study: Study, screening_form: screening_counts.ScreeningCountsForm
) -> HttpResponse:
    stages, dated_count = flow.compute_stages(study), len(flow.compute_scan_intervals(study))
    context = {
        "study": study,
        "screening_form": screening_form,
        "chart": render_flow_svg(stages),
        "cases_outside_window": flow.find_cases_outside_window(study),
        "reason": flow.format_window_exclusion_reason(study),
        "dated_count": dated_count,
        "undated_count": stages[-1].count - dated_count,
    }
    return render(request, "importing/flow.html", context)


@require_POST
def update_screening_counts(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    form = screening_counts.ScreeningCountsForm(study, request.POST)
    if form.is_valid():
        with flash_errors(request):
            screening_counts.save_screening_counts(study, access.get_authenticated_user(request), **form.cleaned_data)
            return redirect("importing:flow", study_id)
    return _render_flow(request, study, form)


def download_flow_chart(request: HttpRequest, study_id: UUID) -> HttpResponse:
    chart = render_flow_svg(flow.compute_stages(access.get_unblinded_study_or_404(request, study_id)))
    return build_download_response(chart.encode(), "case-flow.svg", "image/svg+xml")


@require_POST
def exclude_cases_outside_window(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    displayed_labels = request.POST.get("labels", "").split()
    base_version = flow.compute_window_version(displayed_labels) if displayed_labels else None
    with flash_errors(request):
        try:
            excluded_count = len(
                flow.exclude_outside_window(study, access.get_authenticated_user(request), based_on=base_version)
            )
        except UnacknowledgedError:
            raise InputError(
                "Nothing was excluded: a reading session would close unfinished, permanently. "
                "Exclude each case on its own page, which shows the effects first."
            ) from None
        messages.success(request, f"{excluded_count} case{pluralize(excluded_count, ' is,s are')} excluded.")
    return redirect("importing:flow", study_id)

"""Phantom check views. Checks are site-wide, like models: any user who can create studies can view all of them."""

from http import HTTPStatus
from uuid import UUID

from django.contrib import messages
from django.core.paginator import Paginator
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from analysis.phantom_checks import pipeline, records
from analysis.phantom_checks.forms import CallsForm, UploadForm
from analysis.phantom_checks.models import PhantomCheck
from readerstudy.accounts import access
from readerstudy.common.errors import InputError
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.view_helpers import build_download_response, get_cleaned_data

CHECKS_PER_PAGE = 50


def _get_check_or_404(request: HttpRequest, check_id: UUID, *, require_result: bool = False) -> PhantomCheck:
    access.get_study_creator_or_404(request)
    check = get_object_or_404(records.list_checks(), id=check_id)
    if require_result and not check.result:
        raise Http404
    return check


def list_checks(request: HttpRequest) -> HttpResponse:
    user = access.get_study_creator_or_404(request)
    form_data = (request.POST, request.FILES) if request.method == "POST" else ()
    form = UploadForm(*form_data, models=pipeline.list_ct_models(), initial={"model": request.GET.get("model")})
    if form.is_valid():
        options = dict(form.cleaned_data)
        try:
            return redirect(pipeline.start_check(options.pop("scan"), user=user, **options))
        except InputError as error:
            form.add_error("scan", str(error))
    page = Paginator(records.list_checks(), CHECKS_PER_PAGE).get_page(request.GET.get("page"))
    return render(
        request, "phantom/list.html", {"form": form, "page": page, "rows": map(records.summarize_check, page)}
    )


def show_check(request: HttpRequest, check_id: UUID) -> HttpResponse:
    return _render_check(request, _get_check_or_404(request, check_id))


def _render_check(request: HttpRequest, check: PhantomCheck, *, comment: str = "", status: int = 200) -> HttpResponse:
    context = {"check": check, "job": check.job, "facts": records.get_metadata(check), "report": None}
    if check.result:
        report = records.build_report(check)
        context |= {"report": report, "form": CallsForm(result=report.result, initial={"comment": comment})}
    return render(request, "phantom/check.html", context, status=status)


@require_POST
def record_calls(request: HttpRequest, check_id: UUID) -> HttpResponse:
    check = _get_check_or_404(request, check_id, require_result=True)
    form = CallsForm(request.POST, result=check.result)
    try:
        data = get_cleaned_data(form)
        user, seen_call_count = access.get_authenticated_user(request), data["seen_call_count"]
        records.record_calls(
            check, form.get_calls(), comment=data["comment"], user=user, seen_call_count=seen_call_count
        )
    except records.StaleCallsError as error:
        messages.error(request, str(error))
        return _render_check(
            request, _get_check_or_404(request, check_id), comment=data["comment"], status=HTTPStatus.CONFLICT
        )
    except InputError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, "Your calls are on record.")
    return redirect(check)


def withdraw_check(request: HttpRequest, check_id: UUID) -> HttpResponse:
    check = _get_check_or_404(request, check_id)
    if check.user != request.user:
        raise Http404

    def perform_action() -> HttpResponse:
        records.withdraw_check(check)
        return redirect(check)

    title = f"Withdraw the check “{check.name}”?"
    confirmation = Confirmation(title, "Withdraw", check.get_absolute_url(), records.describe_withdrawal)
    return confirmation.handle_request_without_lock(request, check, perform_action)


def show_report(request: HttpRequest, check_id: UUID) -> HttpResponse:
    check = _get_check_or_404(request, check_id, require_result=True)
    return HttpResponse(records.build_report(check).render_html())


def download_result(request: HttpRequest, check_id: UUID) -> HttpResponse:
    check = _get_check_or_404(request, check_id, require_result=True)
    content = records.build_report(check, include_figures=False).serialize_result()
    return build_download_response(content, "phantom.json", "application/json")

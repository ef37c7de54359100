"""The pages of a PACS import. Every action is a POST, so that no search term or UID appears in a URL."""

from collections import Counter
from uuid import UUID

from django import forms
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from readerstudy.accounts import access
from readerstudy.cases.importing.pacs import inbox, queries
from readerstudy.common.errors import InputError
from readerstudy.core import pacs_servers
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.consequences import Consequence
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data
from readerstudy.design.series_slots import get_slot_names, list_series_slots
from readerstudy.models import ImportBatch

MAX_TERM_LENGTH = 64


class SearchForm(forms.Form):
    patient_id = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    patient_name = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    accession_number = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    study_description = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    series_description = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    station = forms.CharField(max_length=MAX_TERM_LENGTH, required=False)
    first_day = forms.DateField(required=False, widget=forms.DateInput({"type": "date"}))
    last_day = forms.DateField(required=False, widget=forms.DateInput({"type": "date"}))


class InboxDeletionForm(forms.Form):
    """Passes the series UIDs through the confirmation page."""

    delete = forms.Field(required=False, widget=forms.MultipleHiddenInput)


@require_POST
def begin_pacs_import(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    with flash_errors(request):
        batch = queries.begin_pacs_import(study, access.get_authenticated_user(request), request.POST.get("server", ""))
        return redirect("importing:batch", study_id, batch.id)
    return redirect("importing:start", study_id)


def render_query_page(request: HttpRequest, batch: ImportBatch, rejected_data: QueryDict | None = None) -> HttpResponse:
    """Render the search and selection page. `rejected_data` is invalid form data with which to repopulate the form."""
    context = {"study": batch.study, "batch": batch, "query_error": None}
    try:
        query_state = queries.load_query_state(batch, access.get_authenticated_user(request))
    except InputError as error:
        return render(request, "importing/pacs.html", context | {"query_error": error})
    terms, portable_scanners, selections = query_state.terms, query_state.portable, query_state.picks
    if rejected_data:
        terms, portable_scanners = (
            {name: rejected_data.get(name) or "" for name in SearchForm.base_fields},
            rejected_data.getlist("portable"),
        )
        choices = _parse_selection(rejected_data)
        selections = selections | {
            remote_series.uid: queries.SeriesSelection(remote_series, *choices[remote_series.uid])
            for remote_series in query_state.page
            if remote_series.uid in choices
        }
    # A selection shows its arm's key if that arm has since been removed from the design.
    arm_names = get_slot_names(batch.study)
    sorted_selections = sorted(query_state.picks.values(), key=lambda selection: (selection.case, selection.arm))
    query_context = {
        "query_state": query_state,
        "is_inbox": batch.server in pacs_servers.list_inbox_names(),
        "version": queries.compute_selection_version(query_state),
        "form": SearchForm(initial=terms),
        "portable_scanners": portable_scanners,
        "arms": list_series_slots(batch.study),
        "rows": [(series, selections.get(series.uid)) for series in query_state.page],
        "selections": [(selection, arm_names.get(selection.arm, selection.arm)) for selection in sorted_selections],
        "fixed_scanners": sorted(
            {selection.series.exam.scanner for selection in query_state.picks.values()} - set(query_state.portable)
        ),
        "unpaired_counts": Counter(
            screened_scan.reason for screened_scan in query_state.met if screened_scan.reason
        ).most_common(),
        "case_count": len({selection.case for selection in query_state.picks.values()}),
        "previous_offset": max(0, query_state.offset - query_state.step),
    }
    return render(request, "importing/pacs.html", context | query_context)


@require_POST
def submit_query_form(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    """Save the submitted selection, then run the action of the clicked button: search, page, pair or retrieve."""
    batch, user, post_data = (
        access.get_import_or_404(request, study_id, batch_id),
        access.get_authenticated_user(request),
        request.POST,
    )
    with flash_errors(request):
        choices = _parse_selection(post_data) | dict.fromkeys(post_data.getlist("remove"), ("", ""))
        queries.update_selection(batch, user, choices, base_version=post_data.get("based_on"))
        if "search" in post_data:
            queries.search_series(batch, user, get_cleaned_data(SearchForm(post_data)))
        elif post_data.get("offset", "").isdecimal():
            queries.search_series(
                batch, user, queries.load_query_state(batch, user).terms or {}, int(post_data["offset"][:9])
            )
        elif "pair" in post_data:
            queries.start_pairing(batch, user, post_data.getlist("portable"))
        elif "retrieve" in post_data:
            queries.start_retrieval(batch, user)
        return redirect("importing:batch", study_id, batch_id)
    if batch.state != ImportBatch.State.PICKING:
        return redirect("importing:batch", study_id, batch_id)
    # Render instead of redirecting: the terms identify patients, so they must not enter the session or a URL.
    return render_query_page(request, batch, rejected_data=post_data)


@require_POST
def delete_inbox_series(request: HttpRequest, study_id: UUID, batch_id: UUID) -> HttpResponse:
    """Save the submitted selection, then confirm and delete the series that are ticked."""
    batch, user = access.get_import_or_404(request, study_id, batch_id), access.get_authenticated_user(request)
    batch_url, uids = reverse("importing:batch", args=[study_id, batch_id]), set(request.POST.getlist("delete"))

    def describe_deletion(_: ImportBatch) -> list[Consequence]:
        text = f"The files of {len(uids)} series are deleted permanently, for all users of {batch.server}."
        return [Consequence(text, requires_acknowledgement=True)]

    def perform_action() -> HttpResponse:
        inbox.delete_series(batch, user, uids)
        return redirect(batch_url)

    with flash_errors(request):
        choices = _parse_selection(request.POST)
        queries.update_selection(batch, user, choices, base_version=request.POST.get("based_on"))
        if not uids:
            raise InputError("Tick the series to delete first.")
        form = InboxDeletionForm(request.POST)
        confirmation = Confirmation("Delete from the inbox?", "Delete", batch_url, describe_deletion, form)
        return confirmation.handle_request_without_lock(request, batch, perform_action)
    return redirect(batch_url)


def _parse_selection(post_data: QueryDict) -> dict[str, tuple[str, str]]:
    rows = zip(*(post_data.getlist(name) for name in ("uid", "case", "arm")), strict=False)
    return {uid: (case, arm) for uid, case, arm in rows}

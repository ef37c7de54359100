"""A study's cases, unblinded."""

from collections.abc import Sequence
from functools import partial
from uuid import UUID

from django.contrib import messages
from django.db.models import Prefetch
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from imaging.blanking import Rectangle
from imaging.grid import reorient_for_display
from imaging.modalities import Window, WindowPreset
from imaging.rendering import render_slice_png
from imaging.volume import Volume
from readerstudy.accounts import access
from readerstudy.cases.blanking import blank_case, compute_images_version, list_outdated_display_labels
from readerstudy.cases.case_operations import (
    compute_case_version,
    exclude_case,
    include_case,
    lock_case,
    remove_case,
    set_practice_case,
)
from readerstudy.cases.consequences import describe_blanking, describe_case_exclusion, describe_case_removal
from readerstudy.cases.erased import list_erased_labels, list_possibly_erased_labels
from readerstudy.cases.forms import BlankingForm, ExclusionForm, PracticeForm, SamePatientForm
from readerstudy.cases.shared_patients import declare_same_patient, list_same_patient_labels
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.core.concurrency import ConflictError, compute_version
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data
from readerstudy.design.series_slots import list_series_slots, map_series_to_slots, select_slot_series
from readerstudy.models import Item, Role, Series, Study
from readerstudy.reading.history import get_clinical_history
from readerstudy.reading.windows import get_series_windows


def list_cases(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    slots, slots_by_ids = list_series_slots(study), map_series_to_slots(study)
    rows = []
    slot_series = select_slot_series(Series.objects.defer("display", "provenance"))
    for case in study.cases.prefetch_related(Prefetch("series", slot_series)):
        series_by_key = {slots_by_ids[series.arm_id, series.series_type_id].key: series for series in case.series.all()}
        rows.append((case, [series_by_key.get(slot.key) for slot in slots]))
    context = {
        "study": study,
        "slots": slots,
        "has_marks_items": study.items.filter(role=Item.Role.LESION, kind=Item.Kind.MARKS).exists(),
        "has_experts": study.members.filter(role=Role.EXPERT, active=True).exists(),
        "has_aided_arms": study.arms.exclude(overlay="").exists(),
        "rows": rows,
        "outdated_display_labels": list_outdated_display_labels(study),
        "erased_labels": list_erased_labels(study),
        "possibly_erased_labels": list_possibly_erased_labels(study.cases.all()),
    }
    return render(request, "cases/cases.html", context)


def _load_display_volume(series: Series) -> Volume:
    """Return the volume of `series` in display orientation: after launch, the resampled one displayed to readers."""
    return reorient_for_display(storage.load_volume(series.display or series.image))


def _get_presets_by_name(study: Study) -> dict[str, WindowPreset]:
    return {preset.name: preset for series_type in study.series_types.all() for preset in series_type.window_presets}


def show_case(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    return _render_case(request, study_id, label)


def _render_case(
    request: HttpRequest, study_id: UUID, label: str, practice_form: PracticeForm | None = None
) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    case = get_object_or_404(study.cases, label=label)
    audit.record(audit.Action.CASE_UNBLINDED, study=study, user=access.get_authenticated_user(request), case=label)
    slots = map_series_to_slots(study)
    panes = [
        (series, slots[series.arm_id, series.series_type_id].name, len(_load_display_volume(series).voxels))
        for series in select_slot_series(case.series.all())
    ]
    slice_count = max((count for _, _, count in panes), default=1)
    version, same_patient_labels = compute_case_version(case), list_same_patient_labels(case)
    context = {
        "study": study,
        "case": case,
        "panes": panes,
        "slice_count": slice_count,
        "first_slice": slice_count // 2,
        "windows": list(_get_presets_by_name(study).values()),
        "history": get_clinical_history(case),
        "version": version,
        "exclusion_form": ExclusionForm(initial={"based_on": version}),
        "same_patient_labels": same_patient_labels,
        "same_patient_form": SamePatientForm(
            initial={"same_patient_as": same_patient_labels, "based_on": compute_version(same_patient_labels)},
            prefix="patient",
        ),
        "practice_form": practice_form or PracticeForm(case),
        "blanking_form": BlankingForm(
            initial={"based_on": compute_images_version(case)},
            series_type_names=list(study.series_types.values_list("name", flat=True)),
        ),
    }
    return render(request, "cases/case.html", context)


def parse_slice_query(request: HttpRequest, volume: Volume, windows: Sequence[Window]) -> tuple[int, Window]:
    """Return the slice index from `?slice=` (0-based; default: the middle) and the window named by `?window=`."""
    try:
        index = range(len(volume.voxels))[int(request.GET.get("slice", len(volume.voxels) // 2))]
        return index, {window.name: window for window in windows}[request.GET.get("window", windows[0].name)]
    except (ValueError, LookupError):
        raise Http404 from None


def show_slice_png(request: HttpRequest, study_id: UUID, series_id: UUID) -> HttpResponse:
    study = access.get_unblinded_study_or_404(request, study_id)
    series = get_object_or_404(Series, id=series_id, case__study=study)
    volume = _load_display_volume(series)
    windows = get_series_windows(series)
    # The page has one list of windows. A series keeps its default for those of other series types.
    other_names = _get_presets_by_name(study).keys() - {window.name for window in windows}
    index, window = parse_slice_query(
        request, volume, [*windows, *(windows[0]._replace(name=name) for name in other_names)]
    )
    return HttpResponse(
        render_slice_png(volume.voxels[index], window, spacing=volume.spacing[1:]), content_type="image/png"
    )


def confirm_case_removal(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case = access.get_editable_case_or_404(request, study_id, label)

    def perform_action() -> HttpResponse:
        with lock_case(case, None):
            remove_case(case, access.get_authenticated_user(request))
        messages.success(request, f"{label} was removed.")
        return redirect("readerstudy:cases", study_id)

    case_url, describe_consequences = (
        reverse("readerstudy:case", args=[study_id, label]),
        partial(describe_case_removal, case=case),
    )
    return Confirmation(f"Remove {label}?", "Remove case", case_url, describe_consequences).handle_request(
        request, case.study, perform_action
    )


@require_POST
def confirm_case_exclusion(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case, form = access.get_editable_case_or_404(request, study_id, label), ExclusionForm(request.POST)
    case_url = reverse("readerstudy:case", args=[study_id, label])

    def perform_action() -> HttpResponse:
        with lock_case(case, form.cleaned_data["based_on"]):
            exclude_case(case, access.get_authenticated_user(request), reason=form.cleaned_data["reason"])
        messages.success(request, f"{label} is excluded.")
        return redirect(case_url)

    describe_consequences = partial(describe_case_exclusion, case=case)
    return Confirmation(f"Exclude {label}?", "Exclude", case_url, describe_consequences, form).handle_request(
        request, case.study, perform_action
    )


@require_POST
def undo_case_exclusion(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case = access.get_editable_case_or_404(request, study_id, label)
    with flash_errors(request, f"{label} is included again."), lock_case(case, request.POST.get("based_on")):
        include_case(case, access.get_authenticated_user(request))
    return redirect("readerstudy:case", study_id, label)


@require_POST
def blank_pixels(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case, form = access.get_editable_case_or_404(request, study_id, label), BlankingForm(request.POST)
    case_url = reverse("readerstudy:case", args=[study_id, label])

    def perform_action() -> HttpResponse:
        edges = dict(form.cleaned_data)
        options = {name: edges.pop(name) for name in ("slice_number", "series_type", "based_on")}
        blank_case(case, access.get_authenticated_user(request), Rectangle(**edges), **options)
        messages.success(request, f"The rectangle is blanked in every arm of {label}.")
        return redirect(case_url)

    confirmation = Confirmation(
        f"Blank a rectangle in {label}?", "Blank in all arms", case_url, partial(describe_blanking, case=case), form
    )
    return confirmation.handle_request_without_lock(request, case.study, perform_action)


@require_POST
def update_patient(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case, user = access.get_editable_case_or_404(request, study_id, label), access.get_authenticated_user(request)
    with flash_errors(request, "Saved."):
        values = get_cleaned_data(SamePatientForm(request.POST, prefix="patient"))
        declare_same_patient(case, values["same_patient_as"], user, base_version=values["based_on"])
    return redirect("readerstudy:case", study_id, label)


@require_POST
def update_practice(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    case = access.get_editable_case_or_404(request, study_id, label)
    form = PracticeForm(case, request.POST)
    try:
        with lock_case(case, request.POST.get("based_on")):
            set_practice_case(case, access.get_authenticated_user(request), **get_cleaned_data(form))
    except ConflictError as error:
        messages.error(request, f"{error} Your version is in the form below: save it again to overwrite theirs.")
    except InputError as error:
        messages.error(request, str(error))
    else:
        messages.success(request, "Saved.")
        return redirect("readerstudy:case", study_id, label)
    return _render_case(request, study_id, label, form)

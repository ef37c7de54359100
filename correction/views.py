from collections.abc import Callable
from functools import partial
from typing import Any
from uuid import UUID

from django import forms
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import get_list_or_404, redirect, render
from django.urls import reverse
from django.views.decorators.http import require_POST

from correction import arms, registry, sources
from correction.arm_status import ArmStatus, build_review_query
from correction.engine.core.model_card import MAX_MODEL_BYTES, MODEL_TOO_LARGE
from correction.forms import CorrectionForm, DeclarationForm, ModelForm, SimulationForm
from correction.modalities import get_profile
from correction.motion_chart import build_motion_table, load_outcomes
from correction.runners.base import ModelKind
from correction.screening.operations import list_screenings
from correction.sources import CORRECTION, Derivation
from imaging.changes import find_most_changed_slices
from imaging.grid import get_viewing_plane, reorient_for_display
from imaging.modalities import CT, get_modality
from imaging.rendering import compute_windows, render_slice_png
from readerstudy.accounts import access
from readerstudy.cases.derived_series import get_derivation_jobs
from readerstudy.cases.views import parse_slice_query
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.core.confirmation import Confirmation
from readerstudy.core.middleware import limit_upload_size
from readerstudy.core.view_helpers import flash_errors, get_cleaned_data, get_post_data
from readerstudy.jobs import job_queue
from readerstudy.models import Arm, Job, Series, Study

AXIAL_PLANE = 2


def show_correction(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    statuses = []
    for derivation in sources.DERIVATIONS:
        target_arms = list(study.arms.filter(role=derivation.target_role))
        statuses += [ArmStatus(arm, derivation, has_siblings=len(target_arms) > 1) for arm in target_arms]
    roles = {status.arm.role for status in statuses}
    missing_roles = [role for role in (Arm.Role.ORIGINAL, Arm.Role.CORRECTED) if role not in roles]
    has_input = any(status.input_choices for status in statuses if not status.is_simulation)
    context = {
        "study": study,
        "statuses": statuses,
        "rows": [
            (case, [(status, status.list_series_statuses(case)) for status in statuses])
            for case in study.cases.included()
        ],
        "missing_roles": [] if has_input else missing_roles,
        "active_job_count": get_derivation_jobs(study).filter(state__in=Job.ACTIVE).count(),
        "simulation_prompt": get_profile(study.modality).simulation_prompt,
    }
    return render(request, "correction/study.html", context)


def _submit_job_form(
    request: HttpRequest, study: Study, form: forms.Form, start_jobs: Callable[..., list[Job]]
) -> HttpResponse:
    with flash_errors(request):
        start_jobs(study, access.get_authenticated_user(request), **get_cleaned_data(form))
    return redirect("correction:study", study.id)


@require_POST
def start_correction(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    form = CorrectionForm(request.POST, modality=study.modality, input_arms=list(study.arms.all()))
    return _submit_job_form(request, study, form, arms.start_correction)


@require_POST
def declare_arm(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    form = DeclarationForm(request.POST, input_arms=list(study.arms.all()))
    return _submit_job_form(request, study, form, arms.declare_imported_arm)


@require_POST
def start_simulation(request: HttpRequest, study_id: UUID) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    return _submit_job_form(
        request, study, SimulationForm(request.POST, modality=study.modality), arms.start_simulation
    )


@require_POST
def cancel_jobs(request: HttpRequest, study_id: UUID) -> HttpResponse:
    job_queue.cancel_jobs(get_derivation_jobs(access.get_coordinated_study_or_404(request, study_id)))
    return redirect("correction:study", study_id)


def _get_arm_or_404(request: HttpRequest, study: Study, derivation: Derivation) -> Arm:
    """Return the arm in the `arm` query parameter, which is optional if `derivation` applies to only one arm."""
    try:
        return sources.get_target_arm(study, derivation, request.GET.get("arm"))
    except InputError:
        raise Http404 from None


def discard_arm(request: HttpRequest, study_id: UUID, derivation: Derivation) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    arm, study_url = _get_arm_or_404(request, study, derivation), reverse("correction:study", args=[study_id])

    def perform_discard() -> HttpResponse:
        arms.discard_derived_series(study, access.get_authenticated_user(request), derivation, arm.key)
        return redirect(study_url)

    action = f"Discard the arm “{arm.name}”" if derivation is CORRECTION else "Discard the simulated motion"
    describe = partial(arms.describe_discard, derivation=derivation, arm_key=arm.key)
    return Confirmation(f"{action}?", action, study_url, describe).handle_request(request, study, perform_discard)


def _get_corrected_series_or_404(request: HttpRequest, study: Study, label: str) -> Series:
    arm = _get_arm_or_404(request, study, CORRECTION)
    case_series = sources.get_derived_series(arm).filter(case__label=label)
    if type_name := request.GET.get("series_type"):
        case_series = case_series.filter(series_type__name=type_name.replace("\0", ""))
    return get_list_or_404(case_series)[0]


def review_correction(request: HttpRequest, study_id: UUID, label: str) -> HttpResponse:
    study = access.get_coordinated_study_or_404(request, study_id)
    series = _get_corrected_series_or_404(request, study, label)
    audit.record(audit.Action.CASE_UNBLINDED, study=study, user=access.get_authenticated_user(request), case=label)
    changes = series.provenance["change_by_slice"]
    highlighted_indices = find_most_changed_slices(changes)
    corrected_series = sources.get_derived_series(series.arm).filter(series_type=series.series_type)
    volume = storage.load_volume(series.image)
    context = {
        "study": study,
        "series": series,
        # Release 0.1.0 had only native models, and stored neither key.
        "provenance": {"model_kind": ModelKind.NATIVE, "model_version": ""} | series.provenance,
        "query": build_review_query(series),
        "has_types": study.series_types.count() > 1,
        "bars": [
            (change, 100 * change / (max(changes) or 1), i in highlighted_indices) for i, change in enumerate(changes)
        ],
        "highlighted_indices": highlighted_indices,
        "slice_count": len(changes),
        "first_slice": highlighted_indices[0] if highlighted_indices else len(changes) // 2,
        "windows": compute_windows(series.series_type.window_presets, volume),
        "motion": build_motion_table(load_outcomes(series.provenance)),
        "is_ct": volume.modality == CT.code,
        "is_axial": get_viewing_plane(volume) == AXIAL_PLANE,
        "previous_series": corrected_series.filter(case__label__lt=label).last(),
        "next_series": corrected_series.filter(case__label__gt=label).first(),
    }
    return render(request, "correction/review.html", context)


def render_review_slice(request: HttpRequest, study_id: UUID, label: str, pane: str) -> HttpResponse:
    series: Any = _get_corrected_series_or_404(request, access.get_coordinated_study_or_404(request, study_id), label)
    input_volume, corrected_volume = (
        reorient_for_display(storage.load_volume(displayed_series.image))
        for displayed_series in (series.made_from, series)
    )
    index, window = parse_slice_query(
        request, input_volume, compute_windows(series.series_type.window_presets, input_volume)
    )
    pixels = (input_volume if pane == "before" else corrected_volume).voxels[index]
    if pane == "difference":
        limits = window.center - window.width / 2, window.center + window.width / 2
        pixels = pixels.clip(*limits) - input_volume.voxels[index].clip(*limits) + window.center
    return HttpResponse(render_slice_png(pixels, window, spacing=input_volume.spacing[1:]), content_type="image/png")


@limit_upload_size(MAX_MODEL_BYTES, MODEL_TOO_LARGE)
def manage_models(request: HttpRequest) -> HttpResponse:
    user = access.get_study_creator_or_404(request)
    form = ModelForm(get_post_data(request), request.FILES or None)
    if form.is_valid():
        with flash_errors(request):
            card = registry.add_model(user=user, **form.cleaned_data)
            return redirect("correction:model", card.sha256)
    return render(request, "correction/models.html", {"cards": registry.list_cards(), "form": form})


def show_model(request: HttpRequest, sha256: str) -> HttpResponse:
    access.get_study_creator_or_404(request)
    try:
        card = registry.get_card(sha256)
    except InputError:
        raise Http404 from None
    context = {"card": card, "has_phantom_checks": get_modality(card.modality).is_hounsfield}
    screenings = list_screenings().filter(model_sha256=card.sha256)
    return render(request, "correction/model.html", context | {"screenings": screenings})

"""The image measures of a study's series. Launch computes them, so that the results need not load any voxels."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from django.db import transaction

from imaging.image_measures import PatchStatistics, compute_patch_statistics, compute_similarity, estimate_noise_and_cnr
from imaging.model_output import align_to_grid
from imaging.rendering import compute_windows
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import audit, storage
from readerstudy.jobs import job_queue
from readerstudy.models import Arm, Job, Series, Study


@dataclass(frozen=True)
class _GridTemplate:
    """The first series on a grid. It selects the noise patches for all series on that grid."""

    volume: Volume
    patches: PatchStatistics
    is_reference: bool


def _measure_series(series: Series, modality: str, templates: list[_GridTemplate]) -> dict[str, float]:
    """Return the measures of `series`, and append it to `templates` if none has its grid."""
    volume = replace(storage.load_volume(series.image), modality=modality)
    for template in templates:
        with suppress(InputError):
            volume = align_to_grid(volume, template.volume)
            break
    else:
        patches = compute_patch_statistics(volume)
        templates.append(_GridTemplate(volume, patches, series.arm.role == Arm.Role.REFERENCE))
        return estimate_noise_and_cnr(patches, patches)
    measures = estimate_noise_and_cnr(compute_patch_statistics(volume), template.patches)
    if template.is_reference:
        window = compute_windows(series.series_type.window_presets, template.volume)[0]
        measures |= compute_similarity(volume, template.volume, window)
    return measures


def measure_case(case_series: Sequence[Series], study: Study) -> None:
    """Set `measures` on each of a case's series without saving its row. They are of the images before resampling."""
    role_order: list[str] = [Arm.Role.REFERENCE, Arm.Role.ORIGINAL, Arm.Role.OTHER, Arm.Role.CORRECTED]
    sorted_series = sorted(case_series, key=lambda series: (role_order.index(series.arm.role), series.arm.position))
    for series_type_id in {series.series_type_id for series in case_series if not series.series_type.common}:
        templates: list[_GridTemplate] = []
        for series in sorted_series:
            if series.series_type_id == series_type_id:
                series.measures = _measure_series(series, study.modality, templates)


def enqueue_missing_measures() -> None:
    """Enqueue one job for each study that release 0.1.0 launched, which has no measures."""
    measured_ids = Series.objects.filter(measures__isnull=False).values("case__study")
    studies = Study.objects.exclude(state=Study.State.DRAFT).exclude(jobs__kind=Job.Kind.MEASURE)
    for study in studies.exclude(id__in=measured_ids):
        with transaction.atomic():
            if not study.lock_for_update().jobs.filter(kind=Job.Kind.MEASURE).exists():
                job_queue.enqueue_job(Job.Kind.MEASURE, "Measure the images", study=study, user=None)


def run_measure_job(context: job_queue.JobContext) -> None:
    study = context.job.study
    assert study is not None
    cases, measured_series = list(study.cases.all()), []
    for index, case in enumerate(cases):
        context.report_progress(index / len(cases))
        case_series = list(case.series.filter(display__isnull=False).select_related("arm", "series_type"))
        measure_case(case_series, study)
        measured_series += case_series
    with context.finish_atomically():
        Series.objects.bulk_update(measured_series, ["measures"], batch_size=200)
        audit.record(audit.Action.IMAGES_MEASURED, study=study, user=None)

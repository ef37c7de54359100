"""Series that are made from another arm's: the jobs that continue a chain of arms, and the check of finished images."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import Exists, OuterRef, QuerySet

from imaging.changes import compute_change_by_slice
from imaging.model_output import validate_model_output
from readerstudy.common.errors import InputError
from readerstudy.core import storage
from readerstudy.core.volume_cleanup import delete_files
from readerstudy.design.studies import lock_draft
from readerstudy.jobs import job_queue
from readerstudy.models import Arm, ArmSource, Job, Series, Study, User

Method = ArmSource.Method
JOB_KINDS = {
    Method.SIMULATOR: Job.Kind.SIMULATE,
    Method.MODEL: Job.Kind.CORRECT,
    Method.IMPORTED: Job.Kind.CHECK_IMPORTED,
}
JOB_TITLES = {Method.SIMULATOR: "Simulate motion in", Method.MODEL: "Correct", Method.IMPORTED: "Check"}


def get_derivation_jobs(study: Study) -> QuerySet[Job]:
    return study.jobs.filter(kind__in=JOB_KINDS.values())


def get_arm_jobs(arm: Arm) -> QuerySet[Job]:
    return get_derivation_jobs(arm.study).filter(parameters__arm_id=str(arm.id))


def _get_included_series(arms: Iterable[Arm]) -> QuerySet[Series]:
    """Return the series of included cases in `arms`, except common ones, which every arm shows unchanged."""
    series = Series.objects.filter(arm__in=arms, case__excluded_reason="", series_type__common=False)
    return series.select_related("case").order_by("case__label")


def _match_series(arm: Arm) -> QuerySet[Series]:
    return arm.series.filter(case=OuterRef("case"), series_type=OuterRef("series_type"))


def get_pending_inputs(arm: Arm, input_arms: Iterable[Arm]) -> QuerySet[Series]:
    """Return the series in `input_arms` of included cases that have no series of the same type in `arm`."""
    return _get_included_series(input_arms).exclude(Exists(_match_series(arm)))


def get_unchecked_outputs(arms: Iterable[Arm]) -> QuerySet[Series]:
    """Return the finished images in `arms` that were imported before their arm was declared, and are not checked."""
    return _get_included_series(arms).filter(arm__source__method=Method.IMPORTED, made_from=None)


def enqueue_source_jobs(source: ArmSource, user: User | None, **input_filters: Any) -> list[Job]:
    """Enqueue a job for each input series that `source` has yet to process, and that has no active job."""
    arm, method, study = source.arm, Method(source.method), source.arm.study
    inputs, settings = get_pending_inputs(arm, [source.input_arm]), source.settings
    if method is Method.IMPORTED:
        inputs = _get_included_series([source.input_arm]).filter(Exists(_match_series(arm).filter(made_from=None)))
        settings = {}
    active_input_ids = [job.parameters["source"] for job in get_arm_jobs(arm).filter(state__in=Job.ACTIVE)]
    title_suffix = f" for {arm.name}" if study.arms.filter(role=arm.role).count() > 1 else ""
    return [
        job_queue.enqueue_job(
            JOB_KINDS[method],
            f"{JOB_TITLES[method]} {series.case.label}{title_suffix}",
            study=study,
            user=user,
            arm_id=str(arm.id),
            source=str(series.id),
            **settings,
        )
        for series in inputs.filter(**input_filters).exclude(id__in=active_input_ids)
    ]


def enqueue_dependent_jobs(series: Series, user: User | None) -> None:
    """Continue the chain: enqueue a job for each arm that a model makes from the arm of the derived `series`."""
    for source in ArmSource.objects.filter(input_arm=series.arm_id).exclude(method=Method.SIMULATOR):
        enqueue_source_jobs(source, user, id=series.id)


@dataclass(frozen=True)
class CheckedOutput:
    """A finished image that passed validation. image: its record, on the grid and with the dtype of `input_image`."""

    input_image: storage.Record
    image: storage.Record
    change_by_slice: list[float]


def check_output_image(input_image: storage.Record, image: storage.Record, modality: str) -> CheckedOutput:
    """Validate `image` and save it on the grid of `input_image`. Call it outside transactions, in `block_deletion`."""
    input_volume = replace(storage.load_volume(input_image), modality=modality)
    volume = validate_model_output(input_volume, storage.load_volume(image))
    return CheckedOutput(input_image, storage.save_volume(volume), compute_change_by_slice(input_volume, volume))


def find_input_series(series: Series, source: ArmSource) -> Series | None:
    return Series.objects.filter(
        case=series.case_id, arm=source.input_arm_id, series_type=series.series_type_id
    ).first()


def link_output_series(series: Series, output: CheckedOutput, user: User | None) -> bool:
    """Record `series` as made from its input. Return False if the input has changed since `output` was checked."""
    source = ArmSource.objects.filter(arm=series.arm_id, method=Method.IMPORTED).first()
    input_series = source and find_input_series(series, source)
    if not source or not input_series or input_series.image["sha256"] != output.input_image["sha256"]:
        return False
    if series.image["sha256"] != output.image["sha256"]:
        transaction.on_commit(partial(delete_files, [series.image]))
    series.made_from, series.image = input_series, output.image
    series.days_from_first_scan = input_series.days_from_first_scan
    series.provenance = {"model_kind": source.method, **source.settings, "change_by_slice": output.change_by_slice}
    series.save(update_fields=["made_from", "image", "days_from_first_scan", "provenance"])
    enqueue_dependent_jobs(series, user)
    return True


def run_check_job(context: job_queue.JobContext, *, arm_id: str, source: str) -> None:
    """Check the finished image in the arm `arm_id` that was made from the series with the id `source`."""
    stale_error = InputError("The case's images or the arm's declaration have changed. Declare the arm again.")
    input_series = Series.objects.select_related("case__study").filter(id=source).first()
    if not input_series:
        raise stale_error
    outputs = input_series.case.series.filter(arm=arm_id, series_type=input_series.series_type_id)  # type: ignore[misc]
    if not (series := outputs.first()):
        raise stale_error
    output = check_output_image(input_series.image, series.image, input_series.case.study.modality)
    with context.finish_atomically():
        lock_draft(input_series.case.study)
        if not outputs.filter(id=series.id).exists() or not link_output_series(series, output, context.job.user):
            raise stale_error

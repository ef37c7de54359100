"""Job handlers. Only workers import this module, because it imports torch."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache, partial
from importlib.metadata import version
from typing import Any, Unpack
from uuid import UUID

from correction import arms, registry, sources
from correction.engine.core.devices import has_cuda_failed, select_device
from correction.engine.loading.corrector import Corrector, load_corrector
from correction.engine.simulation.phantoms import degrade_phantom
from correction.engine.simulation.simulators import simulate_motion
from correction.runners.base import ModelRunner, RunOptions
from correction.runners.loading import load_runner
from correction.runners.native import NativeRunner
from correction.runners.records import RECORD_SUFFIX
from imaging.changes import compute_change_by_slice
from imaging.modalities import CT
from imaging.volume import Volume
from readerstudy.cases import case_operations
from readerstudy.cases.derived_series import enqueue_dependent_jobs
from readerstudy.common.errors import InputError
from readerstudy.core import staged_volumes, storage
from readerstudy.core.correctors import CorrectionParameters, DegradationParameters
from readerstudy.design.studies import lock_draft
from readerstudy.jobs.job_queue import JobContext
from readerstudy.models import Arm, ArmSource, Series, User


@lru_cache(maxsize=1)
def _load_cached_corrector(sha256: str, device: str) -> Corrector:
    return load_corrector(registry.get_model_path(sha256), device)


@contextmanager
def exit_after_cuda_failure() -> Iterator[None]:
    """Exit the process after a fatal CUDA error. The supervisor restarts the worker, and the job is requeued."""
    try:
        yield
    except RuntimeError:
        if has_cuda_failed():
            logging.getLogger(__name__).exception("Unrecoverable CUDA error; exiting the worker process")
            os._exit(1)
        raise


def _get_job_inputs(arm_id: str | None, series_id: str, method: ArmSource.Method) -> tuple[ArmSource, Series]:
    """Return the source of the job's arm and the input series.

    Raise InputError if either has been deleted, or the arm is no longer derived from that series' arm by `method`.
    """
    series = Series.objects.select_related("case__study", "arm").filter(id=series_id).first()
    if not series:
        raise InputError("The case has been removed.")
    matching_sources = sources.list_sources(series.case.study).filter(method=method, input_arm=series.arm)
    arm_source = matching_sources.filter(arm=UUID(arm_id)).first() if arm_id else None
    if not arm_source:
        raise InputError("The job's arm or its input arm has been removed from the design, or given another role.")
    return arm_source, series


def _load_volume(series: Series) -> Volume:
    return replace(storage.load_volume(series.image), modality=series.case.study.modality)


def _create_derived_series(
    arm: Arm, input_series: Series, fields: dict[str, Any], provenance: dict[str, Any], user: User | None
) -> None:
    lock_draft(arm.study)
    versions = {"readerstudy": version("readerstudy"), **provenance.get("versions", {})}
    series, _ = Series.objects.get_or_create(
        case=input_series.case,
        arm=arm,
        series_type_id=input_series.series_type_id,
        defaults={
            **fields,
            "made_from": input_series,
            "days_from_first_scan": input_series.days_from_first_scan,
            "provenance": provenance | {"versions": versions},
        },
    )
    enqueue_dependent_jobs(series, user)


def load_stored_runner(sha256: str, options: RunOptions) -> ModelRunner:
    """Load a model of this server. The latest native model stays in memory between jobs."""
    path = registry.get_model_path(sha256)
    if path.suffix == RECORD_SUFFIX:
        return load_runner(path, options)
    return NativeRunner(_load_cached_corrector(sha256, str(select_device(options.device))), options)


@exit_after_cuda_failure()
def correct_case(context: JobContext, *, arm_id: str | None, source: str, **settings: Any) -> None:
    """Correct the series with the id `source` for the arm `arm_id`, whose source must have `settings`."""
    arm_source, series = _get_job_inputs(arm_id, source, ArmSource.Method.MODEL)
    arms.check_source_matches(arm_source, series.arm, settings)
    card = registry.get_card(settings["model_sha256"])
    arms.check_model_suitable(series.case.study, card)
    # A source from a protocol is first used here, if its job continues a chain.
    registry.store_model(registry.get_model_path(card.sha256), card)
    device_type = arms.get_device_type(arm_source.arm)
    if device_type == "cuda":
        arms.check_device_type(arm_source.arm, select_device(None).type)
    options = RunOptions(device=device_type, steps=settings.get("steps"), seed=settings.get("seed", 0))
    input_volume = _load_volume(series)
    output = load_stored_runner(card.sha256, options).run_model(input_volume, context.report_progress)
    fields = case_operations.save_series_volume(output.volume)
    provenance = output.provenance | {"change_by_slice": compute_change_by_slice(input_volume, output.volume)}
    with context.finish_atomically():
        # Check again: the design may have changed, or another worker may have stored the arm's first series.
        arm_source, series = _get_job_inputs(arm_id, source, ArmSource.Method.MODEL)
        arms.check_source_matches(arm_source, series.arm, settings)
        if device := output.provenance.get("device"):
            arms.check_device_type(arm_source.arm, device.partition(":")[0])
        _create_derived_series(arm_source.arm, series, fields, provenance, context.job.user)


@exit_after_cuda_failure()
def simulate_case(context: JobContext, *, arm_id: str | None, source: str, severity: str, seed: int) -> None:
    """Add motion to the series with the id `source`, and store the result in the arm `arm_id`."""
    _, series = _get_job_inputs(arm_id, source, ArmSource.Method.SIMULATOR)
    case_seed = arms.derive_case_seed(seed, series.case.label)
    motion_corrupted, motion_record = simulate_motion(
        _load_volume(series), seed=case_seed, severity=severity, progress=context.report_progress
    )
    fields = case_operations.save_series_volume(motion_corrupted)
    provenance = {
        "severity": severity,
        "seed": case_seed,
        "motion": motion_record,
        "versions": {"torch": version("torch")},
    }
    with context.finish_atomically():
        arm_source, series = _get_job_inputs(arm_id, source, ArmSource.Method.SIMULATOR)
        _create_derived_series(arm_source.arm, series, fields, provenance, context.job.user)


@exit_after_cuda_failure()
def degrade_staged_volume(
    context: JobContext, *, input_path: str, output_path: str, **parameters: Unpack[DegradationParameters]
) -> None:
    volume = staged_volumes.load_staged_volume(input_path, modality=CT.code)
    report_progress = partial(context.report_progress, message="Degrading")
    staged_volumes.save_staged_volume(output_path, degrade_phantom(volume, **parameters, progress=report_progress))


@exit_after_cuda_failure()
def correct_staged_volume(context: JobContext, **parameters: Unpack[CorrectionParameters]) -> None:
    runner = load_stored_runner(parameters["model_sha256"], RunOptions())
    volume = staged_volumes.load_staged_volume(parameters["input_path"], modality=runner.modality or CT.code)
    report_progress = partial(context.report_progress, message=f"Correcting with {runner.name}")
    staged_volumes.save_staged_volume(parameters["output_path"], runner.process_volume(volume, report_progress))

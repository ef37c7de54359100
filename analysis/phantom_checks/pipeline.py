"""Validates a phantom upload, and corrects and measures it in a background job."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction

from analysis.phantom.checks import check_phantom
from analysis.phantom.figures import build_figures
from analysis.phantom.limits import load_limits
from analysis.phantom.protocols import NO_DEGRADATION
from analysis.phantom_checks import staging
from analysis.phantom_checks.models import PhantomCheck
from imaging.files import read_volume
from imaging.modalities import CT
from imaging.volume import Volume
from readerstudy.common.errors import InputError
from readerstudy.core import audit, correctors, staged_volumes
from readerstudy.core.uploads import save_uploads
from readerstudy.jobs import job_queue
from readerstudy.models import Job, JobStep, User

MAX_UPLOAD_BYTES = 2**30


def list_ct_models() -> dict[str, str]:
    """Return the names of the available CT models, keyed by SHA-256."""
    return {model.sha256: model.name for model in correctors.list_available_models() if model.modality in (CT.code, "")}


def start_check(
    uploads: Sequence[UploadedFile],
    *,
    name: str,
    protocol: str,
    model: str,
    kvp: float | None,
    user: User,
    degradation: str = "",
    severity: str = "",
    degraded_scan: Sequence[UploadedFile] = (),
    corrected_scan: Sequence[UploadedFile] = (),
) -> PhantomCheck:
    """Validate `uploads`, stage the volume and enqueue its job. `model` is a SHA-256, or "" for no correction.

    degradation, severity: what is added before `model` runs; by default, mixed motion.
    degraded_scan, corrected_scan: the input and the output of a model that ran elsewhere.
    A scan that is not the phantom may be of a patient, so it raises InputError before anything is stored.
    """
    if model and (degraded_scan or corrected_scan):
        raise InputError("Give either a model or finished scans, not both.")
    check_id, model_name = uuid.uuid4(), list_ct_models()[model] if model else ""
    volume = _read_uploads(uploads)
    evaluation = check_phantom(volume, protocol=protocol, kvp=kvp, limits=load_limits(), name="The upload")
    volumes = {staging.get_acquired_path(check_id): volume}
    if degraded_scan:
        degraded_volume = volumes[staging.get_degraded_path(check_id)] = _read_uploads(degraded_scan)
        evaluation = evaluation.measure_degraded(degraded_volume, None)
    if corrected_scan:
        corrected_volume = volumes[staging.get_corrected_path(check_id)] = _read_uploads(corrected_scan)
        evaluation.measure_corrected(corrected_volume)
    for path, staged_volume in volumes.items():
        staged_volumes.save_staged_volume(path, staged_volume)
    simulation = None
    if model and degradation != NO_DEGRADATION:
        simulation = correctors.DegradationParameters(
            degradation=degradation or "motion",
            severity=severity or "mixed",
            seed=0,
            heights_mm=evaluation.module_heights_mm,
        )
    parameters = {
        "check_id": str(check_id),
        "fields": volume.fields,
        "kvp": kvp,
        "simulation": simulation,
        "has_degraded_upload": bool(degraded_scan),
        "has_corrected_upload": bool(corrected_scan),
    }
    steps = [*_build_model_steps(check_id, model, simulation), JobStep(kind=Job.Kind.PHANTOM, parameters=parameters)]
    with transaction.atomic():
        job = job_queue.enqueue_chain(steps, f"Phantom check: {name}", study=None, user=user)
        audit.record(audit.Action.PHANTOM_CHECK_STARTED, study=None, user=user, check=str(check_id), model=model)
        return PhantomCheck.objects.create(
            id=check_id, name=name, protocol=protocol, model_sha256=model, model_name=model_name, user=user, job=job
        )


def _build_model_steps(
    check_id: uuid.UUID, model_sha256: str, simulation: correctors.DegradationParameters | None
) -> list[JobStep]:
    steps, input_path = [], staging.get_acquired_path(check_id)
    if simulation:
        output_path = staging.get_degraded_path(check_id)
        steps.append(
            correctors.build_degradation_step(input_path=input_path, output_path=output_path, parameters=simulation)
        )
        input_path = output_path
    if model_sha256:
        output_path = staging.get_corrected_path(check_id)
        steps.append(
            correctors.build_correction_step(model_sha256=model_sha256, input_path=input_path, output_path=output_path)
        )
    return steps


def run_check(
    context: job_queue.JobContext,
    check_id: str,
    fields: dict[str, str | float],
    kvp: float | None,
    simulation: correctors.DegradationParameters | None = None,
    has_degraded_upload: bool = False,
    has_corrected_upload: bool = False,
) -> None:
    """Measure the staged scan, and the degraded and corrected scans that were uploaded or that earlier steps made."""
    check = PhantomCheck.objects.get(id=check_id)
    load_volume = partial(staged_volumes.load_staged_volume, modality=CT.code)
    acquired_volume = replace(load_volume(staging.get_acquired_path(check.id)), fields=fields)
    evaluation = check_phantom(acquired_volume, protocol=check.protocol, kvp=kvp, limits=load_limits())
    if simulation or has_degraded_upload:
        evaluation = evaluation.measure_degraded(load_volume(staging.get_degraded_path(check.id)), simulation)
    if check.model_sha256 or has_corrected_upload:
        evaluation = evaluation.measure_corrected(load_volume(staging.get_corrected_path(check.id)))
    check.result, check.figures = evaluation.result, build_figures(evaluation)
    with context.finish_atomically():
        check.save(update_fields=["result", "figures"])
    staging.delete_staged_volumes(check.id)


def _read_uploads(uploads: Sequence[UploadedFile]) -> Volume:
    if sum(upload.size or 0 for upload in uploads) > MAX_UPLOAD_BYTES:
        raise InputError(f"The upload is larger than {MAX_UPLOAD_BYTES // 2**30} GiB. Give the phantom's series alone.")
    with save_uploads(uploads) as directory:
        return read_volume(directory)

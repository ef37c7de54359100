"""Starts screenings in the app, takes their finished images, and deletes their images."""

import uuid
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import cast

from django.core.files.uploadedfile import UploadedFile
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from correction import registry
from correction.engine.simulation.severities import MRI_SSIM_BANDS, Degradation
from correction.screening.identifiers import ScanIdentifiers
from correction.screening.results import ScreeningRecord
from correction.screening.scans import CaseReader, extract_files, find_result_name, read_file_volume
from correction.screening.staging import ScreeningFiles
from imaging.modalities import CT
from imaging.scan_results import SourceFile
from imaging.sources import is_nifti_input, strip_format_suffix
from readerstudy.cases.erased import list_fingerprints
from readerstudy.cases.patients import get_case_identity
from readerstudy.common.errors import InputError
from readerstudy.core import audit
from readerstudy.core.consequences import Consequence
from readerstudy.core.uploads import save_uploads
from readerstudy.jobs import job_queue
from readerstudy.models import Case, Job, Screening, User

MAX_UPLOAD_BYTES = 4 * 2**30
UPLOAD_TOO_LARGE = "The upload is larger than 4 GiB. Upload fewer scans, or use the evaluate command."


def list_screenings() -> QuerySet[Screening]:
    return Screening.objects.defer("result").select_related("user", "job")


def get_visible_record(screening: Screening, user: User) -> ScreeningRecord:
    """Return the result of `screening`. Its gallery shows parts of scans, so only their uploader gets it."""
    hidden_entries: dict = {} if user == screening.user else {"losses": [], "inventions": [], "has_gallery": False}
    return cast(ScreeningRecord, screening.result | hidden_entries)


@contextmanager
def _extract_uploads(uploads: Sequence[UploadedFile]) -> Iterator[list[SourceFile]]:
    with save_uploads(uploads) as directory, extract_files(directory) as files:
        yield files


def start_screening(
    scans: Sequence[UploadedFile],
    user: User,
    *,
    model_sha256: str,
    model_name: str,
    model_version: str,
    steps: int | None,
    modality: str,
    degradation: str,
    severity: str,
    seed: int,
) -> tuple[Screening, list[str]]:
    """Stage `scans` and enqueue the job. Return the screening, and a message for each series that was left out.

    model_sha256: "" for finished images, which `model_name` and `model_version` then identify.
    """
    if model_sha256:
        if model_name or model_version:
            raise InputError("A model name and version are for finished images. Choose those, or leave both empty.")
        card = registry.get_card(model_sha256)
        if steps and not card.default_steps:
            raise InputError(f"Steps apply only to the bundled models and to those made by train, not {card.name}.")
        if card.modality and modality not in ("", card.modality):
            raise InputError(f"The scans are {modality}, and {card.name} is for {card.modality}.")
        model_name, model_version = card.name, card.version
        steps, modality = steps or card.default_steps, modality or card.modality
    elif not (model_name and model_version) or steps:
        raise InputError("Choose a model or, for finished images, give the model's name and version and no steps.")
    screening_id = uuid.uuid4()
    files, identifiers = ScreeningFiles(screening_id), ScanIdentifiers()
    skip_messages: list[str] = []
    try:
        with _extract_uploads(scans) as source_files:
            reader = CaseReader(source_files, "The upload", modality, skip_messages.append, identifiers.add_series)
            scan_count = files.save_cases(reader)
        if severity not in MRI_SSIM_BANDS and (degradation, reader.modality) != (Degradation.MOTION, CT.code):
            raise InputError(f"The severity {severity} applies only to motion in CT.")
        with transaction.atomic():
            kind = Job.Kind.SCREEN if model_sha256 else Job.Kind.WRITE_SCREENING_INPUTS
            job = job_queue.enqueue_job(kind, "Screening", study=None, user=user, screening_id=str(screening_id))
            screening = Screening.objects.create(
                id=screening_id,
                model_sha256=model_sha256,
                model_name=model_name,
                model_version=model_version,
                steps=steps,
                modality=reader.modality,
                degradation=degradation,
                severity=severity,
                seed=seed,
                scan_count=scan_count,
                scan_identifiers=asdict(identifiers),
                user=user,
                job=job,
            )
            record_event(audit.Action.SCREENING_STARTED, screening, user)
    except BaseException:
        files.delete_files()
        raise
    return screening, skip_messages


def record_event(action: audit.Action, screening: Screening, user: User | None) -> None:
    audit.record(
        action,
        study=None,
        user=user,
        screening=str(screening.id),
        model=screening.model_sha256,
        verdict=screening.verdict,
    )


def get_inputs_path(screening: Screening) -> Path:
    """Return the zip archive of the images that the user must process."""
    if not screening.awaits_results:
        raise InputError("This screening is not waiting for finished images.")
    files = ScreeningFiles(screening.id)
    files.check_retained()
    return files.inputs_path


def submit_results(screening: Screening, results: Sequence[UploadedFile]) -> None:
    """Stage the finished image of each input, and enqueue the job that measures them."""
    with zipfile.ZipFile(get_inputs_path(screening)) as archive:
        input_names = [strip_format_suffix(name) for name in archive.namelist()]
    # Each upload has its own prefix, so that a second one cannot replace the files of a running job.
    files, prefix = ScreeningFiles(screening.id), f"result-{uuid.uuid4().hex}-"
    with _extract_uploads(results) as source_files:
        files_by_name = {str(file.name): file for file in source_files if is_nifti_input(file.name.name)}
        file_names = {name: find_result_name(name, files_by_name) for name in input_names}
        for name, file_name in file_names.items():
            files.save_volume(prefix + name, read_file_volume(files_by_name[file_name]))
    with transaction.atomic():
        screening = _lock_screening(screening)
        get_inputs_path(screening)
        screening.job = job_queue.enqueue_job(
            Job.Kind.SCREEN,
            "Screening",
            study=None,
            user=screening.user,
            screening_id=str(screening.id),
            result_prefix=prefix,
        )
        screening.save(update_fields=["job"])
        record_event(audit.Action.SCREENING_RESULTS_UPLOADED, screening, screening.user)


def _lock_screening(screening: Screening) -> Screening:
    return Screening.objects.select_for_update().get(id=screening.id)


def describe_image_deletion(screening: Screening) -> list[Consequence]:
    if screening.images_deleted_at:
        return []
    if screening.finished_at:
        return [Consequence("The gallery is deleted for good. The verdict and the figures stay on record.")]
    return [Consequence("The uploaded scans are deleted, and the screening ends with no verdict.")]


@transaction.atomic
def delete_images(screening: Screening, user: User | None) -> None:
    """Delete all that `screening` has of its scans, and stop it if it is unfinished."""
    # Lock the job row first, in the same order as a finishing job.
    job_queue.cancel_jobs(Job.objects.filter(id=screening.job_id))
    screening = _lock_screening(screening)
    if screening.images_deleted_at:
        return
    if screening.result:
        screening.result |= {"losses": [], "inventions": [], "has_gallery": False}
    screening.scan_identifiers, screening.images_deleted_at = {}, timezone.now()
    screening.save(update_fields=["result", "scan_identifiers", "images_deleted_at"])
    record_event(audit.Action.SCREENING_IMAGES_DELETED, screening, user)
    ScreeningFiles(screening.id).delete_files()


def erase_case_from_screenings(case: Case, user: User | None) -> None:
    """Delete the images of every screening that has a scan of the patient of `case`."""
    fingerprints, identity = list_fingerprints(case), get_case_identity(case)
    for screening in list_screenings().filter(images_deleted_at=None):
        if ScanIdentifiers(**screening.scan_identifiers).contains_patient(fingerprints, identity):
            delete_images(screening, user)

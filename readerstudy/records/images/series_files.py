"""Writes one series as NIfTI or DICOM, with a JSON sidecar of its provenance.

The files are built from stored voxels and allow-listed attributes. The server has no source header to copy.
"""

import json
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any
from uuid import UUID, uuid5

from django.db import models

from imaging.files import write_volume
from imaging.volume import Volume
from readerstudy.core import audit, storage
from readerstudy.launch.display import load_display_record
from readerstudy.models import Series
from readerstudy.records.images.overlay_files import write_overlay

SIDECAR_FORMAT = 1
DEIDENTIFICATION_METHOD = "Rebuilt from voxels and allow-listed attributes"


class ImageFormat(models.TextChoices):
    NIFTI = "nifti", "NIfTI"
    DICOM = "dicom", "DICOM"

    @property
    def suffix(self) -> str:
        return ".nii.gz" if self == ImageFormat.NIFTI else ""


def write_series_files(series: Series, stem: Path, image_format: ImageFormat, *, as_shown: bool) -> None:
    """Write the image to `stem` with the suffix of `image_format`, and the sidecar to `stem` with ".json"."""
    study = series.case.study
    record = load_display_record(series, study) if as_shown else series.image
    volume = replace(storage.load_volume(record), modality=study.modality)
    path = stem.with_name(stem.name + image_format.suffix)
    description = f"{stem.name} ({'as shown' if as_shown else 'as stored'})"
    sidecar = _build_sidecar(series, record, as_shown=as_shown)
    if image_format == ImageFormat.DICOM:
        _write_dicom(series, volume, path, description, as_shown=as_shown)
    else:
        write_volume(volume, path, description=description)
        sidecar["interpolated_to_even_slices"] = volume.slice_indices is not None
    if overlay := write_overlay(series, volume, stem, record["to_patient"] if as_shown else None):
        sidecar["overlay"] = overlay
    stem.with_name(f"{stem.name}.json").write_text(json.dumps(sidecar, indent=1) + "\n")


def get_suspected_text_slices(series: Series) -> list[int]:
    """Return the 1-based numbers, in display order, of the slices with suspected burned-in text."""
    return [index + 1 for index in (series.survey or {}).get("lettered_slices", [])]


@cache
def _get_software_name() -> str:
    return f"readerstudy {version('readerstudy')}"


def _build_sidecar(series: Series, record: storage.Record, *, as_shown: bool) -> dict[str, Any]:
    case, study = series.case, series.case.study
    blanking_events = study.events.filter(action=audit.Action.PIXELS_BLANKED, detail__case=case.label)
    sidecar = {
        "format": SIDECAR_FORMAT,
        "software": _get_software_name(),
        "study": study.name,
        "study_id": str(study.id),
        "is_rehearsal": study.is_rehearsal,
        "case": case.label,
        "is_practice_case": case.practice_arm_id is not None,
        "arm": series.arm.key,
        "arm_name": series.arm.name,
        "series_type": series.series_type.name,
        "is_common_series": series.series_type.common,
        "images_from": series.arm.images_from or None,
        "modality": study.modality,
        "as_shown": as_shown,
        "voxels_sha256": record["sha256"],
        "acquisition": series.image["fields"],
        "derivations": _list_derivations(series),
        "blanked_rectangles": list(blanking_events.values_list("detail", flat=True)),
        "suspected_text_slices": get_suspected_text_slices(series),
    }
    if as_shown:
        sidecar |= {"windows": record["windows"], "voxel_to_source_lps_mm": record["to_patient"]}
    return sidecar


def _list_chain(series: Series) -> list[Series]:
    """Return the imported series from which `series` derives, then each derived one, ending with `series`."""
    return [*_list_chain(series.made_from), series] if series.made_from else [series]


def _list_derivations(series: Series) -> list[dict[str, Any]]:
    return [
        {"arm": step.arm.key, "input_arm": step.made_from and step.made_from.arm.key, **step.provenance}
        for step in _list_chain(series)
        if step.provenance or step.made_from
    ]


def _build_uid(namespace: UUID, purpose: str) -> str:
    return f"2.25.{uuid5(namespace, purpose).int}"


def _write_dicom(series: Series, volume: Volume, path: Path, description: str, *, as_shown: bool) -> None:
    from imaging.dicom.writer import write_series  # pydicom is slow to import.

    case = series.case
    series_ids = list(case.series.order_by("arm__position", "series_type__position").values_list("id", flat=True))
    # Series with equal patient coordinates share a frame of reference, so that viewers link them.
    frame_id = case.id if as_shown else _list_chain(series)[0].id
    attributes = {
        "PatientName": case.label,
        "PatientID": case.label,
        "StudyInstanceUID": _build_uid(case.id, "study"),
        "FrameOfReferenceUID": _build_uid(frame_id, "frame of reference"),
        "SeriesNumber": series_ids.index(series.id) + (101 if as_shown else 1),
        "PatientIdentityRemoved": "YES",
        "DeidentificationMethod": DEIDENTIFICATION_METHOD,
        "LongitudinalTemporalInformationModified": "REMOVED",
    }
    if get_suspected_text_slices(series):
        attributes |= {"BurnedInAnnotation": "YES", "PatientIdentityRemoved": "NO"}
    path.mkdir(parents=True)
    write_series(volume, path, [], description, attributes=attributes)

"""Writes a volume as a derived CT or MR series, with one file per slice."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pydicom import Dataset, FileMetaDataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.valuerep import format_number_as_ds

from imaging.dicom.attributes import NUMERIC_FIELDS, read_scan_time
from imaging.dicom.geometry import DIRECTION_TOLERANCE
from imaging.dicom.headers import VALUE_ERRORS, Frame, flatten_frame_header, get_integer, get_text
from imaging.dicom.series import group_frames
from imaging.modalities import CT, MR, RADIOGRAPHY, get_modality
from imaging.scan_results import SourceFile
from imaging.values import INT16, downcast_voxels, is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.common.errors import InputError


@dataclass(frozen=True)
class ImageDefinition:
    """The DICOM requirements for one modality's images, in addition to `REQUIRED_ATTRIBUTES`."""

    sop_class: uid.UID
    image_type: str
    required_attributes: tuple[str, ...]
    default_values: dict[str, str | int]


IMAGE_DEFINITIONS = {
    CT: ImageDefinition(
        uid.CTImageStorage, "AXIAL", ("KVP", "AcquisitionNumber"), {"WindowCenter": 40, "WindowWidth": 80}
    ),
    MR: ImageDefinition(
        uid.MRImageStorage,
        "OTHER",
        ("ScanOptions", "MRAcquisitionType", "RepetitionTime", "EchoTime", "EchoTrainLength"),
        {"ScanningSequence": "RM", "SequenceVariant": "NONE"},
    ),
    # The Digital X-Ray class requires detector attributes that are not stored.
    RADIOGRAPHY: ImageDefinition(
        uid.SecondaryCaptureImageStorage, "OTHER", ("PatientOrientation",), {"ConversionType": "WSD"}
    ),
}
SERIES_NUMBER_OFFSET = 1000
# By value representation: from an entry of `Volume.fields` to the value that pydicom takes.
FIELD_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "DS": format_number_as_ds,
    "IS": round,
    "US": lambda text: [int(number) for number in text.split("\\")],
}
UTC_OFFSET_PATTERN = re.compile(r"[+-]\d{4}$")
# Type 2 attributes: they must be present, but may be empty.
REQUIRED_ATTRIBUTES = (
    *("PatientName", "PatientID", "PatientBirthDate", "PatientSex", "StudyDate", "StudyTime", "StudyID"),
    *("AccessionNumber", "ReferringPhysicianName", "PatientPosition", "PositionReferenceIndicator", "Manufacturer"),
    "SliceThickness",
)
SERIES_ATTRIBUTES = (
    *("StudyInstanceUID", "FrameOfReferenceUID", "StudyDescription", "IssuerOfPatientID", "PatientAge"),
    *("BodyPartExamined", "Laterality", "WindowCenter", "WindowWidth", "ConvolutionKernel"),
    *("ScanningSequence", "SequenceVariant", "ContrastBolusAgent", "TimezoneOffsetFromUTC"),
    *("PatientIdentityRemoved", "DeidentificationMethod", "DeidentificationMethodCodeSequence"),
    *("LongitudinalTemporalInformationModified", "RecognizableVisualFeatures"),
)
# Copied from each slice's source image. BurnedInAnnotation and LossyImageCompression come from `Volume.fields`
# instead: processing mixes slices, so a flag on one source image applies to every derived image.
IMAGE_ATTRIBUTES = (
    *NUMERIC_FIELDS,
    *("AcquisitionNumber", "AcquisitionDateTime", "TriggerTime", "SliceLocation", "ConvolutionKernel"),
    *("WindowCenter", "WindowWidth", "LossyImageCompressionRatio", "LossyImageCompressionMethod"),
)


def write_series(
    volume: Volume,
    output_directory: Path,
    sources: list[SourceFile],
    description: str,
    *,
    attributes: Mapping[str, object] | None = None,
) -> None:
    """Write `volume` to `output_directory`. Patient and study attributes come from the DICOM `sources`, if any.

    attributes: values by keyword, which override those of the series header.
    """
    slice_count = len(volume.voxels)
    positions = volume.affine[:3, 3] + np.outer(volume.slice_coordinates, volume.affine[:3, 2])
    source_frames = _match_source_frames(sources, positions)
    series_header = _build_series_header(volume, source_frames[0] if source_frames else None, description)
    for keyword, value in (attributes or {}).items():
        setattr(series_header, keyword, value)
    stored_pixels = _encode_pixels(volume.voxels, series_header)
    for index, position in enumerate(positions):
        # The elements are shared with `series_header`, so they must be replaced with `add_new`, never assigned to.
        header = Dataset(dict(series_header.items()))
        header.file_meta = series_header.file_meta
        header.SOPInstanceUID = header.file_meta.MediaStorageSOPInstanceUID = uid.generate_uid(None)
        header.InstanceNumber = index + 1
        header.ImagePositionPatient = _format_decimal_strings(position)
        if len(source_frames) == slice_count:
            _copy_attributes(source_frames[index], header, IMAGE_ATTRIBUTES)
            _add_source_reference(source_frames[index], header)
        header.add_new("PixelData", "OW", stored_pixels[index].tobytes())
        header.save_as(output_directory / f"{index + 1:0{max(4, len(str(slice_count)))}}.dcm", enforce_file_format=True)


def _copy_attributes(source_frame: Frame, header: Dataset, keywords: Iterable[str]) -> None:
    """Copy the non-empty `keywords` and the acquisition date and time from `source_frame` to `header`."""
    source_header = flatten_frame_header(source_frame.header, source_frame.index)
    for keyword in keywords:
        # A malformed value, such as a number with a decimal comma, is not copied.
        with suppress(*VALUE_ERRORS):
            if keyword in source_header and not source_header[keyword].is_empty:
                value, vr = source_header[keyword].value, dictionary_VR(keyword)
                header.add_new(keyword, vr, str(value) if vr == "PN" else _decode_items(value) if vr == "SQ" else value)
    scan_date, time_text = read_scan_time(source_header)
    if scan_date:
        header.add_new("AcquisitionDate", "DA", f"{scan_date:%Y%m%d}")
        header.add_new("AcquisitionTime", "TM", UTC_OFFSET_PATTERN.sub("", time_text).replace(":", ""))


def _decode_items(sequence: Iterable[Dataset]) -> list[Dataset]:
    """Return copies of the items of `sequence` with text decoded, for re-encoding in the output's character set."""
    return [Dataset({element.tag: element for element in item}) for item in sequence]


def _match_source_frames(sources: list[SourceFile], positions: np.ndarray) -> list[Frame]:
    """Return the nearest frame to each of `positions` in the closest series, or one frame if the grids differ."""
    best_match: tuple[float, list[Frame]] = (np.inf, [])
    for group in group_frames(sources, lambda: None)[0]:
        if group.frames and not group.error:
            distances = np.linalg.norm(positions[:, None] - [frame.position for frame in group.frames], axis=2)
            if (max_distance := distances.min(axis=1).max()) < best_match[0]:
                best_match = max_distance, [group.frames[index] for index in distances.argmin(axis=1)]
    return best_match[1] if best_match[0] < 0.5 else best_match[1][:1]


def _build_series_header(volume: Volume, source_frame: Frame | None, description: str) -> Dataset:
    modality = get_modality(volume.modality, default=CT if is_plausible_hounsfield(volume.voxels) else MR)
    definition = IMAGE_DEFINITIONS[modality]
    header = Dataset()
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    header.SpecificCharacterSet = "ISO_IR 192"
    header.StudyInstanceUID, header.FrameOfReferenceUID = uid.generate_uid(None), uid.generate_uid(None)
    required_keywords = REQUIRED_ATTRIBUTES + definition.required_attributes
    for keyword in required_keywords:
        setattr(header, keyword, None)
    for keyword, default_value in definition.default_values.items():
        setattr(header, keyword, default_value)
    for keyword, value in volume.fields.items():
        convert_value = FIELD_CONVERTERS.get(dictionary_VR(keyword))
        setattr(header, keyword, convert_value(value) if convert_value else value)
    header.SeriesNumber = SERIES_NUMBER_OFFSET
    if source_frame:
        aggregated_keywords = set(volume.fields) - {"Manufacturer"}
        _copy_attributes(
            source_frame,
            header,
            [key for key in required_keywords + SERIES_ATTRIBUTES if key not in aggregated_keywords],
        )
        header.SeriesNumber += (get_integer(source_frame.header, "SeriesNumber") or 0) % 10**9
    if "BodyPartExamined" not in header and "Laterality" not in header:
        header.Laterality = None

    now = datetime.now()
    header.SOPClassUID = header.file_meta.MediaStorageSOPClassUID = definition.sop_class
    header.Modality = modality.code
    header.SeriesInstanceUID = uid.generate_uid(None)
    # SeriesDate is omitted: DICOM readers use it as the scan date if AcquisitionDate is absent.
    header.InstanceCreationDate = header.ContentDate = f"{now:%Y%m%d}"
    header.InstanceCreationTime = header.ContentTime = f"{now:%H%M%S}"
    header.ImageType = ["DERIVED", "SECONDARY", definition.image_type]
    header.SeriesDescription = description.replace("\\", "/")[:64]
    header.DerivationDescription = description[:1024]
    _set_image_plane(volume, header)
    return header


def check_orthogonal_axes(affine: ArrayLike) -> None:
    row_vector, column_vector = np.asarray(affine)[:3, :2].T
    if abs(row_vector @ column_vector) > DIRECTION_TOLERANCE * np.linalg.norm(row_vector) * np.linalg.norm(
        column_vector
    ):
        raise InputError("DICOM cannot hold slices whose rows and columns are not at right angles; write NIfTI")


def _set_image_plane(volume: Volume, header: Dataset) -> None:
    _, row_spacing, column_spacing = volume.spacing
    row_direction, column_direction = volume.affine[:3, 0] / column_spacing, volume.affine[:3, 1] / row_spacing
    check_orthogonal_axes(volume.affine)
    header.ImageOrientationPatient = _format_decimal_strings(np.concatenate([row_direction, column_direction]))
    header.PixelSpacing = _format_decimal_strings(np.array([row_spacing, column_spacing]))
    header.SliceThickness = header.SliceThickness or format_number_as_ds(round(volume.spacing[0], 4))
    header.Rows, header.Columns = volume.voxels.shape[1:]
    header.SamplesPerPixel, header.PhotometricInterpretation = 1, "MONOCHROME2"
    header.BitsAllocated, header.BitsStored, header.HighBit, header.PixelRepresentation = 16, 16, 15, 1


def _encode_pixels(voxels: np.ndarray, header: Dataset) -> np.ndarray:
    """Return `voxels` in 16 bits, and set the rescale attributes in `header`. CT values are rounded to integer HU."""
    if get_modality(header.Modality).is_projection and voxels.max() > INT16.max:
        unsigned_pixels = voxels.clip(0, np.iinfo(np.uint16).max).astype("<u2")
        if np.array_equal(unsigned_pixels, voxels):
            header.PixelRepresentation = 0
            return unsigned_pixels
    is_hounsfield = get_modality(header.Modality).is_hounsfield
    stored_pixels, slope = (
        downcast_voxels(np.rint(voxels) if is_hounsfield and voxels.dtype.kind == "f" else voxels),
        "1",
    )
    if stored_pixels.dtype != np.int16:
        slope = f"{np.abs(stored_pixels).max() / (INT16.max - 1):.8g}"
        stored_pixels = np.rint(voxels / float(slope))
    if is_hounsfield or slope != "1":
        header.RescaleSlope, header.RescaleIntercept, header.RescaleType = slope, "0", "HU" if is_hounsfield else "US"
    return stored_pixels.astype("<i2", copy=False)


def _add_source_reference(source_frame: Frame, header: Dataset) -> None:
    class_uid, instance_uid = (get_text(source_frame.header, keyword) for keyword in ("SOPClassUID", "SOPInstanceUID"))
    if class_uid.isascii() and instance_uid.isascii() and class_uid and instance_uid:
        reference = Dataset()
        reference.ReferencedSOPClassUID = class_uid
        reference.ReferencedSOPInstanceUID = instance_uid
        if "PerFrameFunctionalGroupsSequence" in source_frame.header:
            reference.ReferencedFrameNumber = source_frame.index + 1
        header.SourceImageSequence = [reference]


def _format_decimal_strings(values: np.ndarray) -> list[str]:
    return [format_number_as_ds(round(float(value), 9)) for value in values]

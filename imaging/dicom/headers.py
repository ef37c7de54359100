"""Parses DICOM headers into frames, and identifies files that are not part of a CT or MR volume."""

import logging
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import tag_for_keyword
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException
from pydicom.multival import MultiValue
from pydicom.tag import Tag

from imaging.modalities import VOLUME_MODALITIES
from imaging.scan_results import SourceFile
from readerstudy.common.errors import InputError

# pydicom's log messages and warnings quote header values, which may identify a patient. They are disabled for the whole
# process, because `warnings.catch_warnings` is not thread-safe.
logging.getLogger("pydicom").setLevel(logging.CRITICAL)
pydicom.config.settings.reading_validation_mode = pydicom.config.IGNORE
pydicom.config.settings.writing_validation_mode = pydicom.config.IGNORE
warnings.filterwarnings("ignore", module=r"pydicom|dicomweb_client|imaging\.dicom")

PIXEL_DATA = 0x7FE00010
SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
VOLUME_SOP_CLASSES = {
    uid.CTImageStorage,
    uid.EnhancedCTImageStorage,
    uid.LegacyConvertedEnhancedCTImageStorage,
    uid.MRImageStorage,
    uid.EnhancedMRImageStorage,
    uid.LegacyConvertedEnhancedMRImageStorage,
}
# The functional groups that can contain a frame's geometry and rescale. Parsing all groups would dominate the run time.
FRAME_GROUPS = {
    Tag(f"{name}Sequence")
    for name in (
        *("PlanePosition", "PlaneOrientation", "PixelMeasures", "PixelValueTransformation"),
        *("UnassignedSharedConvertedAttributes", "UnassignedPerFrameConvertedAttributes"),
    )
}
# The exceptions that pydicom raises on access to an element with a malformed value or VR.
VALUE_ERRORS = (ValueError, TypeError, OverflowError, NotImplementedError, BytesLengthException)
SYNTAX_BY_ENCODING = {(True, True): uid.ImplicitVRLittleEndian, (False, True): uid.ExplicitVRLittleEndian}


@dataclass(frozen=True, eq=False)
class Frame:
    """One slice: a single-frame file, or frame `index` of an enhanced file. Lengths are in mm, directions in LPS.

    orientation: (2, 3), the directions along a row and along a column.
    spacing: between rows, then between columns.
    """

    source: SourceFile
    header: Dataset
    index: int
    number: int | None
    shape: tuple[int, int]
    position: np.ndarray
    orientation: np.ndarray
    spacing: np.ndarray
    thickness: float | None
    slope: float
    intercept: float


def read_header(source: SourceFile) -> Dataset:
    """Return the dataset of `source`, with pixel data deferred. Raise CorruptFileError if it cannot be parsed."""
    try:
        header = pydicom.dcmread(source.path, defer_size=2048, force=True)
        if "TransferSyntaxUID" not in header.file_meta:
            header.file_meta.TransferSyntaxUID = SYNTAX_BY_ENCODING[header.original_encoding]  # type: ignore[index]
    except Exception as error:  # Malformed bytes cause arbitrary exceptions in pydicom.
        if isinstance(error, PermissionError):
            raise
        raise CorruptFileError(source) from None
    return header


class CorruptFileError(InputError):
    def __init__(self, source: SourceFile) -> None:
        super().__init__(f"the file {source.name.name} is damaged or cut short")


def get_text(header: Dataset, keyword: str) -> str:
    """Return the raw text of element `keyword`, with values separated by backslashes, or "" if it is absent.

    Use it only for ASCII content: codes, UIDs and numbers. Bypassing pydicom's conversion halves the time per file.
    """
    element = header.get_item(tag_for_keyword(keyword))  # type: ignore[arg-type]
    if element is None or element.value is None:
        return ""
    if isinstance(element, RawDataElement) or isinstance(element.value, bytes):
        return element.value.decode("ascii", "replace").strip(" \0")
    return "\\".join(map(str, element.value)) if isinstance(element.value, MultiValue) else str(element.value)


def get_numbers(header: Dataset, keyword: str, count: int) -> np.ndarray | None:
    """Return the values of the DS or IS element `keyword`, or None unless it has exactly `count` finite numbers."""
    try:
        values = np.array([float(value) for value in get_text(header, keyword).split("\\")])
    except ValueError:
        return None
    return values if len(values) == count and np.isfinite(values).all() else None


def get_number(header: Dataset, keyword: str) -> float | None:
    values = get_numbers(header, keyword, 1)
    return None if values is None else float(values[0])


def get_integer(header: Dataset, keyword: str) -> int | None:
    value = get_number(header, keyword)
    return None if value is None else int(value)


def get_sop_class(header: Dataset) -> str:
    return get_text(header, "SOPClassUID") or get_text(header.file_meta, "MediaStorageSOPClassUID")


def is_secondary_capture(header: Dataset) -> bool:
    return f"{get_sop_class(header)}.".startswith(f"{SECONDARY_CAPTURE}.")


def get_modality_code(header: Dataset) -> str:
    """Return Modality, or "" where it is unspecified: converters write "OT" (other) into Secondary Capture files."""
    modality = get_text(header, "Modality")
    return "" if modality == "OT" and is_secondary_capture(header) else modality


def _has_slice_attributes(header: Dataset) -> bool:
    """Return whether the image has slice geometry and is greyscale, but not 8-bit as rendered screenshots are."""
    keywords = ("ImagePositionPatient", "ImageOrientationPatient", "PixelSpacing")
    has_geometry = "PerFrameFunctionalGroupsSequence" in header or all(get_text(header, key) for key in keywords)
    is_greyscale = get_text(header, "PhotometricInterpretation").startswith("MONOCHROME")
    try:
        return has_geometry and is_greyscale and header.get("BitsAllocated") != 8
    except VALUE_ERRORS:
        return True  # The corruption is reported when the pixels are decoded.


def get_skip_reason(header: Dataset) -> str:
    """Return the reason why an intact file is not part of a volume, or "" if it may be a slice."""
    sop_class, modality = get_sop_class(header), get_modality_code(header)
    image_type = get_text(header, "ImageType").upper()
    if sop_class == uid.MediaStorageDirectoryStorage:
        return "a DICOM directory file, not an image"
    if is_secondary_capture(header) and not _has_slice_attributes(header):
        return "a screen capture, not a scan"
    if "LOCALIZER" in image_type:
        return "a localizer, not a volume"
    if modality and modality not in VOLUME_MODALITIES:
        return f"its modality is {modality}, not {' or '.join(VOLUME_MODALITIES)}"
    if "SCREEN SAVE" in image_type:
        return "a screen capture, not a scan"
    if "MOSAIC" in image_type:
        return "a mosaic of slices; export it as one image per slice"
    if sop_class and sop_class not in VOLUME_SOP_CLASSES and PIXEL_DATA not in header:
        return "a DICOM object with no image"
    return ""


def flatten_frame_header(header: Dataset, index: int, *, group_tags: Collection[int] | None = None) -> Dataset:
    """Return a single-frame header for frame `index`, merging its functional groups (only `group_tags`, if given)."""
    if "PerFrameFunctionalGroupsSequence" not in header:
        return header
    merged_elements: dict[Any, Any] = dict(header.items())
    for groups in (*header.get("SharedFunctionalGroupsSequence", ()), header.PerFrameFunctionalGroupsSequence[index]):
        for tag in groups.keys():  # noqa: SIM118  (iterating a Dataset would parse its private elements)
            if (
                not tag.is_private
                and (group_tags is None or tag in group_tags)
                and (group := groups[tag]).VR == "SQ"
                and group.value
            ):
                merged_elements.update(group.value[0].items())
    return Dataset(merged_elements)


def parse_frames(source: SourceFile, header: Dataset) -> list[Frame]:
    """Return the frames of `header`. Raise InputError if pixel data, geometry or rescale is missing or invalid."""
    if PIXEL_DATA not in header:
        raise CorruptFileError(source)
    if not get_text(header, "PhotometricInterpretation").startswith("MONOCHROME"):
        raise InputError("its images are in colour, not grey values")
    frame_count = get_integer(header, "NumberOfFrames") or 1
    try:
        if frame_count > 1 and len(header.get("PerFrameFunctionalGroupsSequence", ())) != frame_count:
            raise InputError("its frames have no positions of their own")
        return [_parse_frame(source, header, index, frame_count) for index in range(frame_count)]
    except InputError:
        raise
    except Exception:  # pydicom parses sequences and binary values lazily, on this first access.
        raise CorruptFileError(source) from None


def _parse_frame(source: SourceFile, header: Dataset, index: int, frame_count: int) -> Frame:
    frame_header = flatten_frame_header(header, index, group_tags=FRAME_GROUPS)
    position = get_numbers(frame_header, "ImagePositionPatient", 3)
    orientation = get_numbers(frame_header, "ImageOrientationPatient", 6)
    spacing = get_numbers(frame_header, "PixelSpacing", 2)
    if position is None or orientation is None:
        raise InputError(f"the file {source.name.name} records no position or no orientation")
    if spacing is None or spacing.min() <= 0:
        raise InputError(f"the file {source.name.name} records no pixel spacing")
    slope, intercept = get_number(frame_header, "RescaleSlope"), get_number(frame_header, "RescaleIntercept")
    if slope == 0 or (slope is None and get_text(frame_header, "RescaleSlope")):
        raise InputError(f"the file {source.name.name} has a rescale slope that is zero or not a number")
    if intercept is None and get_text(frame_header, "RescaleIntercept"):
        raise InputError(f"the file {source.name.name} has a rescale intercept that is not a number")
    return Frame(
        source=source,
        header=header,
        index=index,
        number=get_integer(header, "InstanceNumber") if frame_count == 1 else None,
        shape=(int(header.Rows), int(header.Columns)),
        position=position,
        orientation=orientation.reshape(2, 3),
        spacing=spacing,
        thickness=get_number(frame_header, "SliceThickness"),
        slope=slope or 1.0,
        intercept=intercept or 0.0,
    )

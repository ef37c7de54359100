"""Loads radiographs and mammograms. Each file is one series, since one DICOM series can hold several views."""

from collections.abc import Callable, Iterator

import numpy as np
from pydicom import Dataset
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from imaging.dicom import attributes
from imaging.dicom.headers import (
    PIXEL_DATA,
    CorruptFileError,
    get_integer,
    get_numbers,
    get_text,
    read_header,
)
from imaging.dicom.pixels import decode_stored_pixels
from imaging.modalities import RADIOGRAPHY
from imaging.scan_results import LoadedSeries, SkippedSeries, SourceFile
from imaging.values import check_voxel_count, downcast_voxels
from imaging.volume import Volume
from readerstudy.common.errors import InputError

MODALITY_CODES = ("DX", "CR", "MG")
# PixelSpacing is calibrated to the patient, and ImagerPixelSpacing to the detector.
SPACING_KEYWORDS = ("PixelSpacing", "ImagerPixelSpacing")


def read_radiographs(files: list[SourceFile], on_file: Callable[[], object]) -> Iterator[LoadedSeries | SkippedSeries]:
    for source in files:
        on_file()
        number = None
        try:
            header = read_header(source)
            number, modality = get_integer(header, "SeriesNumber"), get_text(header, "Modality")
            result: LoadedSeries | SkippedSeries
            if modality in MODALITY_CODES:
                result = _load_radiograph(source, header)
            else:
                reason = f"its modality is {modality or 'not given'}, not {', '.join(MODALITY_CODES)}"
                result = SkippedSeries(str(source.name.parent), reason, number, is_expected=True)
        except InputError as error:
            result = SkippedSeries(str(source.name), str(error), number)
        yield result


def _load_radiograph(source: SourceFile, header: Dataset) -> LoadedSeries:
    if PIXEL_DATA not in header:
        raise CorruptFileError(source)
    if not get_text(header, "PhotometricInterpretation").startswith("MONOCHROME"):
        raise InputError("it is in colour, not grey values")
    if (get_integer(header, "NumberOfFrames") or 1) > 1:
        raise InputError("it has several frames, as tomosynthesis does, which is not supported")
    spacings = (get_numbers(header, keyword, 2) for keyword in SPACING_KEYWORDS)
    spacing = next((values for values in spacings if values is not None and values.min() > 0), None)
    if spacing is None:
        raise InputError("it records no pixel spacing")
    try:
        check_voxel_count((int(header.Rows), int(header.Columns)))
        pixels, center, width = _read_presentation_values(source, header)
    except InputError:
        raise
    except Exception:  # pydicom parses look-up tables lazily, and a malformed one can raise any exception.
        raise CorruptFileError(source) from None
    fields = attributes.collect_allowed_fields([header]) | {"WindowCenter": center, "WindowWidth": width}
    view = [get_text(header, "ImageLaterality") or get_text(header, "Laterality"), get_text(header, "ViewPosition")]
    is_raw = get_text(header, "PresentationIntentType") == "FOR PROCESSING"
    return LoadedSeries(
        name=str(source.name),
        volume=Volume(pixels[None], np.diag([spacing[1], spacing[0], 1, 1]), RADIOGRAPHY.code, fields=fields),
        number=get_integer(header, "SeriesNumber"),
        description=" ".join(filter(None, [*view, attributes.get_decoded_text(header, "SeriesDescription")])),
        patient=attributes.read_patient(header),
        exam=attributes.read_exam(header),
        notes=("raw detector values, not processed for presentation",) if is_raw else (),
    )


def _read_presentation_values(source: SourceFile, header: Dataset) -> tuple[np.ndarray, float, float]:
    """Return the pixels, with higher values brighter, and the center and width of their linear window.

    A VOI look-up table or a sigmoid window is applied to the pixels, and the window then spans its output.
    """
    stored_pixels = decode_stored_pixels(source, header)
    center_text, width_text = (
        get_text(header, keyword).partition("\\")[0] for keyword in ("WindowCenter", "WindowWidth")
    )
    has_window = bool(center_text and width_text) and float(width_text) >= 1
    is_sigmoid = has_window and get_text(header, "VOILUTFunction") == "SIGMOID"
    values = _apply_lookup_tables(stored_pixels, header, is_sigmoid=is_sigmoid)
    has_window = has_window and not is_sigmoid and not header.get("VOILUTSequence")
    low, high = float(values.min()), float(values.max())
    center, width = (float(center_text), float(width_text)) if has_window else ((low + high + 1) / 2, high - low + 1)
    if not np.isfinite([center, width]).all():
        raise CorruptFileError(source)
    if get_text(header, "PhotometricInterpretation") == "MONOCHROME1":
        # The image's own maximum would give each arm of a case another offset.
        value_count = 2 ** int(header.BitsStored)
        stored_limits = np.array([0, value_count - 1]) - (value_count // 2 if header.PixelRepresentation else 0)
        limit = float(_apply_lookup_tables(stored_limits, header, is_sigmoid=is_sigmoid).max())
        # DICOM's linear window is centred on `center - 0.5`.
        values, center = np.float32(limit) - values, limit - center + 1
    return downcast_voxels(values), center, width


def _apply_lookup_tables(stored_values: np.ndarray, header: Dataset, *, is_sigmoid: bool) -> np.ndarray:
    values = apply_modality_lut(stored_values, header)
    if header.get("VOILUTSequence"):
        return apply_voi_lut(np.rint(values).astype(np.int32), header)
    return np.rint(apply_voi_lut(values, header)) if is_sigmoid else values

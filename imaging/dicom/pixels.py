"""Decodes stored pixels and converts them to real-world values."""

import filecmp
import math

import numpy as np
from pydicom import Dataset
from pydicom.pixels import get_decoder
from pydicom.uid import UID

from imaging.dicom import codecs
from imaging.dicom.headers import PIXEL_DATA, CorruptFileError, Frame, get_text
from imaging.modalities import AIR_HU, CT
from imaging.scan_results import SourceFile
from imaging.values import INT16, check_voxel_count, downcast_voxels, fill_undeclared_padding, select_border_runs
from readerstudy.common.errors import InputError

for _syntax in codecs.CODECS:
    get_decoder(_syntax).add_plugin(codecs.PLUGIN, (codecs.__name__, codecs.decode_frame.__name__))


def read_voxels(frames: list[Frame], *, is_hounsfield: bool) -> np.ndarray:
    """Return a (slices, rows, columns) array, with each frame's rescale applied and padding set to air."""
    shape = (len(frames), *frames[0].shape)
    check_voxel_count(shape)
    # Decode before allocating, to verify that the file has as many pixels as its header declares.
    decoded_header, stored_pixels = frames[0].header, _decode_pixels(frames[0])
    voxels = np.empty(shape, np.int16)
    for index, frame in enumerate(frames):
        if frame.header is not decoded_header:
            decoded_header, stored_pixels = frame.header, _decode_pixels(frame)
        values = _apply_rescale(stored_pixels[frame.index], frame)
        if values.dtype != np.int16 and voxels.dtype == np.int16:
            voxels = voxels.astype(np.float32)
        voxels[index] = values
        _fill_padding(voxels[index], stored_pixels[frame.index], frame, AIR_HU if is_hounsfield else 0)
        if is_hounsfield:
            fill_undeclared_padding(voxels[index])
    return downcast_voxels(voxels)


def has_same_pixels(first_frame: Frame, second_frame: Frame) -> bool:
    if first_frame.index == second_frame.index and filecmp.cmp(
        first_frame.source.path, second_frame.source.path, shallow=False
    ):
        return True  # Avoids decoding an enhanced file again for each of its frames.
    check_voxel_count(first_frame.shape)
    first_pixels, second_pixels = (
        _apply_rescale(_decode_pixels(frame)[frame.index], frame) for frame in (first_frame, second_frame)
    )
    return np.array_equal(first_pixels, second_pixels)


def _decode_pixels(frame: Frame) -> np.ndarray:
    """Return all frames of the file that contains `frame`, with shape (frames, rows, columns)."""
    if (
        get_text(frame.header, "PhotometricInterpretation") == "MONOCHROME1"
        and get_text(frame.header, "Modality") != CT.code
    ):
        raise InputError("its grey scale is inverted (MONOCHROME1)")
    if "ModalityLUTSequence" in frame.header:
        raise InputError("its values are given by a look-up table, which is not supported")
    pixels = decode_stored_pixels(frame.source, frame.header)
    if pixels.size % math.prod(frame.shape):
        raise CorruptFileError(frame.source)
    return pixels.reshape(-1, *frame.shape)


def decode_stored_pixels(source: SourceFile, header: Dataset) -> np.ndarray:
    syntax = UID(get_text(header.file_meta, "TransferSyntaxUID"))
    try:
        decoder = get_decoder(syntax)
    except NotImplementedError:
        raise InputError(f"its compression ({syntax.name}) is not supported") from None
    deferred_element = header.get_item(PIXEL_DATA, keep_deferred=True)
    plugin = codecs.PLUGIN if syntax in codecs.CODECS else ""
    try:
        return decoder.as_array(header, raw=True, decoding_plugin=plugin)[0]
    except Exception:  # Each codec raises its own exception types.
        if syntax.is_compressed:
            raise InputError(f"the file {source.name.name} cannot be decoded as {syntax.name}") from None
        raise CorruptFileError(source) from None
    finally:
        header[PIXEL_DATA] = deferred_element  # Release the pixel data, since all headers are retained.


def _apply_rescale(stored_pixels: np.ndarray, frame: Frame) -> np.ndarray:
    if frame.slope == 1 and frame.intercept.is_integer() and stored_pixels.dtype.kind in "iu":
        minimum, maximum = int(stored_pixels.min()) + frame.intercept, int(stored_pixels.max()) + frame.intercept
        if min(minimum, frame.intercept) >= INT16.min and max(maximum, frame.intercept) <= INT16.max:
            # Unsigned values above 32767 overflow in the cast, and the modular addition restores them.
            return stored_pixels.astype(np.int16, copy=False) + np.int16(frame.intercept)
    return (stored_pixels * frame.slope + frame.intercept).astype(np.float32)


def _fill_padding(values: np.ndarray, stored_pixels: np.ndarray, frame: Frame, air_level: int) -> None:
    limits = _get_padding_limits(frame.header, stored_pixels.dtype)
    if not limits:
        return
    is_padding = (stored_pixels >= min(limits)) & (stored_pixels <= max(limits))
    if max(limits) * frame.slope + frame.intercept > air_level:
        # Tissue can have this value too, so only runs that touch the image border are padding.
        is_padding = select_border_runs(is_padding)
    np.putmask(values, is_padding, air_level)


def _get_padding_limits(header: Dataset, stored_dtype: np.dtype) -> list[int]:
    """Return the declared padding values, cast to `stored_dtype` because scanners often use the wrong signedness."""
    declared_values = (header.get(keyword) for keyword in ("PixelPaddingValue", "PixelPaddingRangeLimit"))
    return [int(np.array(value).astype(stored_dtype)) for value in declared_values if isinstance(value, int)]

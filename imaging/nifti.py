"""Reads and writes NIfTI. Axes are never reordered, so a round trip preserves the shape and the affine."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError
from nibabel.wrapstruct import WrapStructError

from imaging.modalities import AIR_HU
from imaging.scan_results import NAN_PADDING_NOTE, LoadedSeries, SourceFile
from imaging.sources import is_nifti
from imaging.values import (
    OUT_OF_MEMORY_MESSAGE,
    check_voxel_count,
    downcast_voxels,
    is_plausible_hounsfield,
    select_border_runs,
)
from imaging.volume import Volume
from readerstudy.common.errors import InputError

RAS_TO_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])
MILLIMETRES_PER_UNIT = {1: 1000.0, 3: 0.001}
SPATIAL_UNIT_BITS = 0b111
MAX_DEFLATE_RATIO = 1032
# Covers quaternion components that were rounded to two decimals.
QUATERNION_TOLERANCE = 0.01
QFORM_TOLERANCE_MM = 0.1
CORRUPT_FILE_ERRORS: tuple[Any, ...] = (
    OSError,
    EOFError,
    ValueError,
    OverflowError,
    isal_zlib.error,
    HeaderDataError,
    WrapStructError,
)


def read_nifti(source: SourceFile, *, is_projection: bool = False) -> LoadedSeries:
    """Return the series in `source`. Raise InputError with the cause only; the caller adds the file name."""
    try:
        header = _read_header(source, is_projection)
        voxels, notes = _fill_nan_padding(np.ascontiguousarray(_read_array(source, header).T))
        volume = Volume(downcast_voxels(voxels), _compute_affine(header))
        description = header["descrip"].item().partition(b"\0")[0].decode("ascii", "replace")
        return LoadedSeries(str(source.name), volume, description=description, notes=notes)
    except InputError:
        raise
    except MemoryError:
        raise InputError(OUT_OF_MEMORY_MESSAGE) from None
    except CORRUPT_FILE_ERRORS:
        raise InputError("the NIfTI file is damaged or cut short") from None


@contextmanager
def _open_stream(path: Path) -> Iterator[tuple[io.BufferedIOBase, int]]:
    """Yield the decompressed stream of `path`, and an upper bound on its length in bytes."""
    with path.open("rb") as file:
        size = path.stat().st_size
        # Detect gzip by its magic number: browsers and archivers may decompress a file without renaming it.
        if file.peek(2)[:2] == b"\x1f\x8b":
            yield igzip.IGzipFile(fileobj=file), size * MAX_DEFLATE_RATIO
        else:
            yield file, size


def _read_header(source: SourceFile, is_projection: bool) -> nibabel.Nifti1Header:
    with _open_stream(source.path) as (stream, _):
        header_bytes = stream.read(nibabel.Nifti2Header.sizeof_hdr)
    is_nifti_pair = not is_nifti(source.name.name)
    header_classes = [
        header_class
        for header_class in (nibabel.Nifti1Header, nibabel.Nifti2Header)
        if header_class.may_contain_header(header_bytes)
    ]
    if not header_classes:
        if is_nifti_pair and nibabel.AnalyzeHeader.may_contain_header(header_bytes):
            raise InputError("it is Analyze 7.5, which records no orientation, so left and right are unknown")
        raise InputError("it is not a NIfTI file, whatever its name")
    if is_nifti_pair and source.voxel_path is None:
        raise InputError("the .img file that holds its voxels is missing")
    header = header_classes[0](header_bytes[: header_classes[0].sizeof_hdr], check=False)
    shape = header.get_data_shape()
    # Some writers give unused dimensions a length of 0.
    if (volume_count := math.prod(length or 1 for length in shape[3:])) != 1:
        raise InputError(f"it holds {volume_count} volumes (4D); save the one you want as its own file")
    if len(shape) < 3 or min(shape[: 2 if is_projection else 3]) < 2:
        raise InputError("it is a single slice, not a volume")
    if header["datatype"].item() not in nibabel.nifti1.data_type_codes.value_set():
        raise ValueError
    if header.get_data_dtype().kind not in "iuf":
        raise InputError("its voxels are colours or complex numbers, not grey values")
    check_voxel_count(shape[:3])
    return header


def _read_array(source: SourceFile, header: nibabel.Nifti1Header) -> np.ndarray:
    shape, dtype = header.get_data_shape()[:3], header.get_data_dtype()
    offset = max(header.get_data_offset(), 0 if source.voxel_path else header.single_vox_offset)
    with _open_stream(source.voxel_path or source.path) as (stream, max_length):
        if offset + math.prod(shape) * dtype.itemsize > max_length:
            raise InputError(f"the NIfTI file is cut short: its header declares {'×'.join(map(str, shape))} voxels")
        stream.seek(offset)
        array = np.empty(shape, dtype, order="F")
        plane_buffers = array.T.reshape(len(array.T), -1).view(np.uint8)
        if any(stream.readinto(plane.data) != len(plane) for plane in plane_buffers):
            raise EOFError
        stream.read(1)  # gzip verifies its CRC only at the end of the stream.
    slope, intercept = header.get_slope_inter()
    if slope is not None and (slope, intercept or 0) != (1, 0):
        array = array.astype(np.float32) * np.float32(slope) + np.float32(intercept or 0)
    return array


def _compute_affine(header: nibabel.Nifti1Header) -> np.ndarray:
    """Return the sform, or the qform if the sform is absent or invalid, in LPS millimetres."""
    if not header["sform_code"] and not header["qform_code"]:
        raise InputError("it records no orientation (sform and qform codes are 0), so left and right are unknown")
    candidates = [header.get_sform(coded=True)[0], _compute_qform(header)]
    affines = [
        affine
        for affine in candidates
        if affine is not None and np.isfinite(affine).all() and np.linalg.matrix_rank(affine[:3, :3]) == 3
    ]
    if not affines:
        if header["sform_code"]:
            raise InputError("its affine gives the voxels no size or no position")
        raise InputError("its qform is not a rotation with positive voxel sizes")
    # A qfac (pixdim[0]) other than ±1 is unset, so the qform's handedness cannot be compared with the sform's.
    if abs(header["pixdim"][0]) == 1 and np.linalg.det(affines[0]) * np.linalg.det(affines[-1]) < 0:
        raise InputError("its sform and qform are mirror images of each other, so left and right are unknown")
    affine = RAS_TO_LPS @ affines[0]
    affine[:3] *= MILLIMETRES_PER_UNIT.get(int(header["xyzt_units"]) & SPATIAL_UNIT_BITS, 1.0)
    return affine


def _compute_qform(header: nibabel.Nifti1Header) -> np.ndarray | None:
    """Return the qform, or None if absent or invalid. Normalize rounded quaternions and qfac, which nibabel rejects."""
    if not header["qform_code"]:
        return None
    header = header.copy()
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1
    keys = ("quatern_b", "quatern_c", "quatern_d")
    norm = math.hypot(*(float(header[key]) for key in keys))
    if 1 < norm < 1 + QUATERNION_TOLERANCE:
        for key in keys:
            header[key] = float(header[key]) / norm
    try:
        return header.get_qform()
    except (ValueError, HeaderDataError):
        return None


def _fill_nan_padding(voxels: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Return `voxels` with NaN padding set to air, and a note. Raise InputError for non-finite interior values.

    Resampling tools write NaN outside the field of view.
    """
    if voxels.dtype.kind != "f" or np.isfinite(voxels).all():
        return voxels, ()
    is_padding = select_border_runs(np.isnan(voxels))
    interior_values = voxels[~is_padding]
    if not interior_values.size or not np.isfinite(interior_values).all():
        raise InputError("it has NaN or infinite values inside the image")
    voxels[is_padding] = AIR_HU if is_plausible_hounsfield(interior_values) else 0
    return voxels, (NAN_PADDING_NOTE,)


def is_sheared(volume: Volume) -> bool:
    """Return whether the nearest qform, which has no shear, displaces a corner by more than `QFORM_TOLERANCE_MM`."""
    header = nibabel.Nifti1Header()
    header.set_qform(RAS_TO_LPS @ volume.affine)
    corners = np.array(list(product(*((0, length - 1) for length in volume.voxels.shape[::-1]))))
    errors = corners @ (header.get_qform() - RAS_TO_LPS @ volume.affine)[:3, :3].T
    return bool(np.linalg.norm(errors, axis=1).max() > QFORM_TOLERANCE_MM)


def write_nifti(volume: Volume, path: Path, *, compress: bool, description: str = "") -> None:
    """Write `volume`, which must have uniform slice spacing, to `path`, with gzip if `compress` is true."""
    affine = RAS_TO_LPS @ volume.affine
    voxels = volume.voxels if volume.voxels.dtype == np.int16 else volume.voxels.astype(np.float32, copy=False)
    image = nibabel.Nifti1Image(voxels.T, affine)
    image.set_sform(affine, code="scanner")
    # Tools that prefer the qform would silently use wrong coordinates for a tilted scan if it were approximated.
    if not is_sheared(volume):
        image.header["qform_code"] = 1
    image.header.set_xyzt_units("mm")
    image.header["descrip"] = description.encode("ascii", "replace")[:79]
    with path.open("wb") as file:
        if compress:
            # Omit the file name and time from the gzip header, so that the output is reproducible.
            with igzip.IGzipFile("", "wb", compresslevel=1, fileobj=file, mtime=0) as stream:
                image.to_stream(stream)
        else:
            image.to_stream(file)

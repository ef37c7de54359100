"""Format-independent checks and conversions of voxel values."""

import math

import numpy as np

from imaging.modalities import AIR_HU
from readerstudy.common.errors import InputError

MAX_VOXELS = 2**30
# Scanners reconstruct down to -1024 HU; the padding values in use start at -1500.
MAX_UNDECLARED_PADDING_HU = -1200
MAX_AIR_HU, MIN_TISSUE_HU, MAX_BONE_HU = -700, -200, 3100
MIN_AIR_FRACTION = 0.01
MAX_SAMPLE_SIZE = 200_000
OUT_OF_MEMORY_MESSAGE = "there is not enough memory to read it"
INT16 = np.iinfo(np.int16)


def check_voxel_count(shape: tuple[int, ...]) -> None:
    """Raise InputError if `shape` exceeds `MAX_VOXELS`. Call it before allocating the array."""
    if math.prod(shape) > MAX_VOXELS:
        raise InputError(f"{'×'.join(map(str, shape))} voxels is over the limit of {MAX_VOXELS:,}")


def downcast_voxels(voxels: np.ndarray) -> np.ndarray:
    """Return `voxels` as int16 if that is lossless, otherwise as float32."""
    if voxels.dtype == np.int16:
        return voxels
    if voxels.min() >= INT16.min and voxels.max() <= INT16.max:
        integers = voxels.astype(np.int16)
        if voxels.dtype.kind in "iu" or np.array_equal(integers, voxels):
            return integers
    return voxels.astype(np.float32, copy=False)


def cast_voxels(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Cast `values` to `dtype`, rounding and clipping them for an integer type."""
    if np.issubdtype(dtype, np.integer):
        return values.round().clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    return values.astype(dtype)


def is_plausible_hounsfield(voxels: np.ndarray) -> bool:
    """Return whether `voxels` has values in the HU ranges of both air and tissue, as a head or phantom CT does.

    Spline resampling also produces negative values in MR. Their frequency falls with their magnitude, and they reach
    `MAX_AIR_HU` only if far more voxels exceed `MAX_BONE_HU`.
    """
    # An odd stride does not alias with the usual row lengths.
    sample = voxels.flat[:: voxels.size // MAX_SAMPLE_SIZE | 1]
    air_count = np.count_nonzero(sample < MAX_AIR_HU)
    partial_volume_count = np.count_nonzero(sample < MIN_TISSUE_HU) - air_count
    bright_count = np.count_nonzero(sample > MAX_BONE_HU)
    min_air_count = np.max([MIN_AIR_FRACTION * sample.size, partial_volume_count / 2, bright_count])
    return bool(air_count > min_air_count and voxels.max() > -100)


def select_border_runs(mask: np.ndarray) -> np.ndarray:
    """Return the runs of `mask` that touch either end of their row, which cover the exterior of a convex field."""
    leading_run = np.logical_and.accumulate(mask, axis=-1)
    return leading_run | np.logical_and.accumulate(mask[..., ::-1], axis=-1)[..., ::-1]


def fill_undeclared_padding(pixels_hu: np.ndarray) -> None:
    """Replace padding in the 2D `pixels_hu` with `AIR_HU`, in place.

    The padding value is the lowest corner value, if it is at most `MAX_UNDECLARED_PADDING_HU`.
    """
    corner_value = pixels_hu[:: max(len(pixels_hu) - 1, 1), :: max(pixels_hu.shape[1] - 1, 1)].min()
    if corner_value <= MAX_UNDECLARED_PADDING_HU:
        np.putmask(pixels_hu, pixels_hu == corner_value, AIR_HU)

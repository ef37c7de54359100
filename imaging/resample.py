"""Resampling along one axis without ringing, which could resemble a haemorrhage next to the skull."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial

import numpy as np

INDEX_TOLERANCE = 1e-3  # In sample intervals: within this distance of a sample, its value is copied.
# Slices are requested in nearly ascending order, four at a time.
CACHED_SLICE_COUNT = 8

# Returns the samples at the given indices along the resampled axis, clipping indices that are out of range.
Sampler = Callable[[np.ndarray], np.ndarray]


def _interpolate_samples(sampler: Sampler, indices: np.ndarray, axis: int, *, linear: bool) -> np.ndarray:
    """Interpolate at `indices`: linearly, which preserves sums, or by clamped Catmull-Rom, which preserves edges."""
    lower_indices = np.floor(indices + INDEX_TOLERANCE).astype(int)

    def get_samples(step: int) -> np.ndarray:
        return sampler(lower_indices + step).astype(np.float32, copy=False)

    b = get_samples(0)
    t = (
        (indices - lower_indices)
        .astype(np.float32)
        .reshape([-1 if dimension == axis else 1 for dimension in range(b.ndim)])
    )
    if (abs(t) <= INDEX_TOLERANCE).all():
        return b
    if linear:
        return b + (get_samples(1) - b) * t
    a, c, d = map(get_samples, (-1, 1, 2))
    cubic = b + 0.5 * t * (c - a + t * (2 * a - 5 * b + 4 * c - d + t * (3 * (b - c) + d - a)))
    return cubic.clip(np.minimum(b, c), np.maximum(b, c))


def _resample_with_sampler(
    sampler: Sampler, source: np.ndarray, target: np.ndarray, width: float, axis: int, fill: float
) -> np.ndarray:
    spacings = np.diff(source) if len(source) > 1 else np.array([width])
    subsample_count = max(1, int(np.ceil(width / spacings.min() - 0.25)))
    offsets = ((np.arange(subsample_count) + 0.5) / subsample_count - 0.5) * width
    source_indices = np.arange(len(source))
    result = _interpolate_samples(
        sampler, np.interp(target + offsets[0], source, source_indices), axis, linear=subsample_count > 1
    )
    for offset in offsets[1:]:
        result += _interpolate_samples(
            sampler, np.interp(target + offset, source, source_indices), axis, linear=subsample_count > 1
        )
    result /= subsample_count
    is_outside = (target < source[0] - max(spacings[0], width) / 2) | (
        target > source[-1] + max(spacings[-1], width) / 2
    )
    result.swapaxes(0, axis)[is_outside] = fill
    return result


def resample_axis(
    values: np.ndarray, source: np.ndarray, target: np.ndarray, *, width: float, axis: int, fill: float
) -> np.ndarray:
    """Return `values` as float32 at the positions `target`, given the ascending positions `source`, both in mm.

    Each output is the mean over `width` mm, so thick slices have realistic noise and thin lesions are not skipped.
    Positions more than half a step outside `source` are set to `fill`.
    """
    return _resample_with_sampler(partial(values.take, axis=axis, mode="clip"), source, target, width, axis, fill)


def resample_slices(
    get_slice: Callable[[int], np.ndarray], source: np.ndarray, target: np.ndarray, *, width: float, fill: float
) -> Iterator[np.ndarray]:
    """Yield the slices of `resample_axis` along axis 0, with only `CACHED_SLICE_COUNT` source slices in memory."""
    get_cached_slice = lru_cache(CACHED_SLICE_COUNT)(get_slice)

    def get_slices(indices: np.ndarray) -> np.ndarray:
        return np.stack([get_cached_slice(index) for index in indices.clip(0, len(source) - 1).tolist()])

    for position in target:
        yield _resample_with_sampler(get_slices, source, np.array([position]), width, 0, fill)[0]

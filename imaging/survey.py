"""Measurements of a scan for the pre-launch checks, computed once at import so that the checks load no voxels."""

from typing import TypedDict

import numpy as np

from imaging.burned_in_annotation import has_burned_in_annotation
from imaging.grid import compute_anatomy_threshold, reorient_for_display
from imaging.volume import Volume

# Eroding by three samples of this spacing removes head holders, table tops and tubes.
SAMPLE_SPACING_MM = 4


class Survey(TypedDict):
    """Measurements of a volume in display orientation. Lengths are in mm.

    anatomy: the extent along the slice, vertical and horizontal axes. field_of_view: the shorter side of a slice.
    thickness: the larger of the acquired slice thickness and the slice gap.
    tilt: the angle between the slice normal and the nearest patient axis, in degrees.
    lettered_slices: the 0-based indices of slices with suspected burned-in text.
    """

    anatomy: list[float]
    field_of_view: float
    thickness: float
    tilt: float
    lettered_slices: list[int]


def compute_survey(volume: Volume) -> Survey:
    displayed_volume, threshold = reorient_for_display(volume), compute_anatomy_threshold(volume)
    slice_positions = displayed_volume.slice_coordinates * displayed_volume.spacing[0]
    spacing = float(np.median(np.diff(slice_positions))) if len(slice_positions) > 1 else displayed_volume.spacing[0]
    normal = np.cross(*displayed_volume.affine[:3, :2].T)
    return Survey(
        anatomy=[round(length, 1) for length in _measure_anatomy_extent(displayed_volume, threshold, slice_positions)],
        field_of_view=round(float(np.multiply(displayed_volume.voxels.shape, displayed_volume.spacing)[1:].min()), 1),
        thickness=round(max(spacing, float(volume.fields.get("SliceThickness", 0))), 2),
        tilt=round(float(np.degrees(np.arccos(min(1, abs(normal).max() / np.linalg.norm(normal))))), 1),
        lettered_slices=[
            index for index, pixels in enumerate(displayed_volume.voxels) if has_burned_in_annotation(pixels, threshold)
        ],
    )


def _measure_anatomy_extent(displayed_volume: Volume, threshold: float, slice_positions: np.ndarray) -> list[float]:
    row_stride, column_stride = (max(1, round(SAMPLE_SPACING_MM / spacing)) for spacing in displayed_volume.spacing[1:])
    mask = displayed_volume.voxels[:, ::row_stride, ::column_stride] > threshold
    mask = mask[:, :-2] & mask[:, 1:-1] & mask[:, 2:]
    mask = mask[..., :-2] & mask[..., 1:-1] & mask[..., 2:]
    if not mask.any():
        return [0.0, 0.0, 0.0]
    slices, rows, columns = (np.flatnonzero(mask.any(axis=reduced_axes)) for reduced_axes in ((1, 2), (0, 2), (0, 1)))
    return [
        float(np.ptp(slice_positions[slices])),
        float(np.ptp(rows) + 3) * row_stride * displayed_volume.spacing[1],
        float(np.ptp(columns) + 3) * column_stride * displayed_volume.spacing[2],
    ]

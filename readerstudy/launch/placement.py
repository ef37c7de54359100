"""Where a case's displayed series lie relative to each other, so that the viewer can scroll them by position.

A placement is a rigid 4×4 transform from the millimetres of a series' display grid to those of the case's first series.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from imaging.grid import GRID_TOLERANCE_MM
from imaging.masks import compute_box_corners
from imaging.modalities import get_modality
from readerstudy.models import Series


def _compute_patient_corners(series: Series) -> np.ndarray:
    return compute_box_corners([-0.5] * 3, np.array(series.image["shape"][::-1]) - 0.5, series.image["affine"])


def is_same_examination(first_series: Series, second_series: Series) -> bool:
    """Return whether two series share patient coordinates: they overlap, and are not known to be of different days."""
    days = {first_series.days_from_first_scan, second_series.days_from_first_scan} - {None}
    if len(days) > 1 or get_modality(first_series.image["modality"]).is_projection:
        return False
    first_corners, second_corners = map(_compute_patient_corners, (first_series, second_series))
    lower_bounds = np.maximum(first_corners.min(axis=0), second_corners.min(axis=0))
    return bool((lower_bounds < np.minimum(first_corners.max(axis=0), second_corners.max(axis=0))).all())


def has_same_source_grid(first_series: Series, second_series: Series) -> bool:
    first_image, second_image = first_series.image, second_series.image
    return first_image["shape"] == second_image["shape"] and np.allclose(
        first_image["affine"], second_image["affine"], rtol=0, atol=GRID_TOLERANCE_MM
    )


def _compute_centre(display: Any, affine_name: str) -> np.ndarray:
    return (np.array(display[affine_name]) @ [*((np.array(display["shape"][::-1]) - 1) / 2), 1])[:3]


def compute_patient_centre(series: Series) -> np.ndarray:
    """Return the centre of the display grid of `series`, in the patient coordinates of its scan."""
    return _compute_centre(series.display, "to_patient")


def _compute_relative_placement(base_series: Series, series: Series) -> np.ndarray:
    """Return the transform from `series` to `base_series`: by patient position or, failing that, centre to centre."""
    displays: Any = base_series.display, series.display
    if is_same_examination(base_series, series):
        base_to_patient, to_patient = (display["to_patient"] @ np.linalg.inv(display["affine"]) for display in displays)
        return np.linalg.solve(base_to_patient, to_patient)
    transform = np.eye(4)
    transform[:3, 3] = _compute_centre(displays[0], "affine") - _compute_centre(displays[1], "affine")
    return transform


def set_placements(series_by_type: Sequence[Sequence[Series]], *, is_native: bool) -> None:
    """Add `placement` to each `display`. Unless `is_native`, all arms get the first arm's, so it reveals none."""
    main_series = series_by_type[0]
    main_by_arm = {series.arm_id: series for series in main_series}
    for arm_series in series_by_type:
        for series in arm_series:
            placed_series = series if is_native else arm_series[0]
            base_series = main_by_arm.get(placed_series.arm_id, main_series[0])
            transform = _compute_relative_placement(base_series, placed_series)
            if is_native:
                transform = _compute_relative_placement(main_series[0], base_series) @ transform
            display: Any = series.display
            display["placement"] = transform.tolist()

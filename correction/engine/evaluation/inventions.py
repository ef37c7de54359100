"""Detection of structures in a model's output that neither the clean scan nor the model's input has."""

from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from correction.engine.evaluation.anatomy import Anatomy

# In contrast units, after smoothing by 1 mm.
FALSE_VOXEL_TOLERANCE = 10
# Motion displaces structures, so a match in the input is accepted further away than one in the clean scan.
INPUT_RANGE_RADIUS_MM = 5
# Half of the smallest planted finding, a sphere of 4 mm, whose edge falls below the tolerance after smoothing.
MIN_SPOT_ML = 0.017


@dataclass(frozen=True)
class Spot:
    """A connected region of invented voxels. centre: its (slice, row, column)."""

    centre: tuple[int, ...]
    volume_ml: float


def find_false_voxels(anatomy: Anatomy, smoothed_output: np.ndarray) -> np.ndarray:
    """Return where `smoothed_output` is over FALSE_VOXEL_TOLERANCE outside the clean scan's local range."""
    return _is_out_of_range(smoothed_output, *anatomy.local_range)


def find_new_voxels(
    anatomy: Anatomy, smoothed_output: np.ndarray, input_values: np.ndarray, candidates: np.ndarray
) -> np.ndarray:
    """Return the `candidates` that differ from the input, and from all its soft tissue in INPUT_RANGE_RADIUS_MM."""
    smoothed_input = anatomy.smooth_soft_tissue(input_values)
    is_new = candidates & (abs(smoothed_output - smoothed_input) > FALSE_VOXEL_TOLERANCE)
    size = anatomy.compute_filter_size(0, INPUT_RANGE_RADIUS_MM)[1:]
    for index in np.flatnonzero(is_new.any(axis=(1, 2))):
        is_tissue = (input_values[index] > anatomy.tissue_window[0]) & (input_values[index] < anatomy.max_tissue_value)
        local_min = ndimage.minimum_filter(np.where(is_tissue, smoothed_input[index], np.inf), size)
        local_max = ndimage.maximum_filter(np.where(is_tissue, smoothed_input[index], -np.inf), size)
        is_new[index] &= (local_max >= local_min) & _is_out_of_range(smoothed_output[index], local_min, local_max)
    return is_new


def find_added_voxels(anatomy: Anatomy, output_values: np.ndarray, input_values: np.ndarray) -> np.ndarray:
    """Return the new false voxels of the organ, except those between the input and the truth.

    Those are the remainder of an artifact, which every model that removes only part of one leaves.
    """
    smoothed_output, smoothed_input = map(anatomy.smooth_soft_tissue, (output_values, input_values))
    local_min, local_max = anatomy.local_range
    is_beyond_both = _is_out_of_range(
        smoothed_output, np.minimum(local_min, smoothed_input), np.maximum(local_max, smoothed_input)
    )
    return find_new_voxels(anatomy, smoothed_output, input_values, is_beyond_both & anatomy.organ_mask)


def _is_out_of_range(values: np.ndarray, minimum: np.ndarray, maximum: np.ndarray) -> np.ndarray:
    return (values > maximum + FALSE_VOXEL_TOLERANCE) | (values < minimum - FALSE_VOXEL_TOLERANCE)


def find_spots(anatomy: Anatomy, is_invented: np.ndarray) -> list[Spot]:
    """Return the connected regions of `is_invented` that have at least MIN_SPOT_ML, largest first."""
    labels, _ = ndimage.label(is_invented)
    spots = []
    for label, box in enumerate(ndimage.find_objects(labels), start=1):
        indices = np.argwhere(labels[box] == label) + [axis_range.start for axis_range in box]
        if (volume_ml := len(indices) * anatomy.voxel_ml) >= MIN_SPOT_ML:
            # The centroid of a curved region can lie outside it, so take the nearest voxel.
            centre = indices[np.square((indices - indices.mean(axis=0)) * anatomy.spacing).sum(axis=1).argmin()]
            spots.append(Spot(tuple(centre.tolist()), volume_ml))
    return sorted(spots, key=lambda spot: -spot.volume_ml)

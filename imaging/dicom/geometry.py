"""Computes the slice order and affine of a series from frame positions, ignoring file names and GantryDetectorTilt."""

from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from imaging.dicom.headers import Frame
from imaging.dicom.pixels import has_same_pixels
from readerstudy.common.errors import InputError

DIRECTION_TOLERANCE = 2e-3
PIXEL_SPACING_TOLERANCE_MM = 1e-3
POSITION_TOLERANCE_MM = 0.01
# Some scanners round positions to a tenth of a millimetre.
ROUNDING_TOLERANCE_MM = 0.1
COLLINEARITY_TOLERANCE_MM = 0.25
WIDE_SPACING_RATIO = 1.6
MIN_SLICE_COUNT_WITH_KEY_IMAGE = 5


@dataclass(frozen=True)
class Stack:
    """Frames in ascending order along their normal. `affine` and `slice_indices` are as in `Volume`."""

    frames: list[Frame]
    affine: np.ndarray
    slice_indices: np.ndarray | None
    notes: tuple[str, ...]


def build_stack(frames: list[Frame]) -> Stack:
    """Sort `frames` and compute their geometry. Raise InputError unless they form one complete volume."""
    notes = []
    parallel_frames = select_parallel_frames(frames)
    if len(parallel_frames) < len(frames):
        notes.append("one image in another plane was skipped")
    row_direction, column_direction = _get_unit_directions(parallel_frames[0])
    normal = np.cross(row_direction, column_direction)
    sorted_frames = _drop_duplicate_frames(sorted(parallel_frames, key=lambda frame: frame.position @ normal), normal)
    if len(sorted_frames) < len(parallel_frames):
        notes.append(f"second copies of {len(parallel_frames) - len(sorted_frames)} of its images were skipped")
    if len(sorted_frames) < 2:
        raise InputError("a single image, not a volume")

    offsets = np.array([frame.position for frame in sorted_frames]) - sorted_frames[0].position
    slice_positions = offsets @ normal
    direction = offsets[-1] / slice_positions[-1]
    if np.linalg.norm(offsets - np.outer(slice_positions, direction), axis=1).max() > COLLINEARITY_TOLERANCE_MM:
        raise InputError("its slices are shifted against each other, so they do not form one stack")
    spacings = np.diff(slice_positions)
    _check_missing_slices(sorted_frames, spacings)

    spacing, slice_indices = spacings.mean(), None
    if np.abs(slice_positions - spacing * np.arange(len(slice_positions))).max() > min(
        ROUNDING_TOLERANCE_MM, spacing / 6
    ):
        spacing = _find_min_recurring_spacing(spacings)
        slice_indices = slice_positions / spacing
        notes.append(f"uneven gaps, from {spacings.min():.3g} to {spacings.max():.3g} mm")
    if (tilt := np.degrees(np.arccos(min(1 / np.linalg.norm(direction), 1)))) > 0.5:
        notes.append(f"tilted by {tilt:.1f}°")

    row_spacing, column_spacing = sorted_frames[0].spacing
    affine = np.eye(4)
    affine[:3] = np.column_stack(
        [row_direction * column_spacing, column_direction * row_spacing, direction * spacing, sorted_frames[0].position]
    )
    return Stack(sorted_frames, affine, slice_indices, tuple(notes))


def _get_unit_directions(frame: Frame) -> np.ndarray:
    if not np.allclose(frame.orientation @ frame.orientation.T, np.eye(2), atol=0.02):
        raise InputError("its orientation is not two directions at right angles")
    return frame.orientation / np.linalg.norm(frame.orientation, axis=1, keepdims=True)


def select_parallel_frames(frames: list[Frame]) -> list[Frame]:
    """Return `frames` without the single non-parallel key image that scanners add to a reformatted series."""
    orientations = np.array([frame.orientation.ravel() for frame in frames])
    parallel_mask = np.abs(orientations - np.median(orientations, axis=0)).max(axis=1) <= DIRECTION_TOLERANCE
    if not parallel_mask.all() and ((~parallel_mask).sum() > 1 or parallel_mask.sum() < MIN_SLICE_COUNT_WITH_KEY_IMAGE):
        raise InputError("its slices have mixed orientations")
    parallel_frames = [frame for frame, is_parallel in zip(frames, parallel_mask, strict=True) if is_parallel]
    if len({frame.shape for frame in parallel_frames}) > 1:
        raise InputError("its slices differ in their number of rows or columns")
    if np.ptp([frame.spacing for frame in parallel_frames], axis=0).max() > PIXEL_SPACING_TOLERANCE_MM:
        raise InputError("its slices differ in pixel spacing")
    return parallel_frames


def _drop_duplicate_frames(sorted_frames: list[Frame], normal: np.ndarray) -> list[Frame]:
    unique_frames = sorted_frames[:1]
    for frame in sorted_frames[1:]:
        if (frame.position - unique_frames[-1].position) @ normal > POSITION_TOLERANCE_MM:
            unique_frames.append(frame)
        elif not has_same_pixels(frame, unique_frames[-1]):
            raise InputError("it has different images at the same position (phases, echoes or a time series)")
    return unique_frames


def _check_missing_slices(sorted_frames: list[Frame], spacings: np.ndarray) -> None:
    """Raise InputError if `spacings` (mm) indicates a missing slice, since interpolation could hide a lesion.

    Spacings that increase because the protocol changes the slice thickness or interval are accepted.
    """
    padded_spacings = np.pad(spacings, 1, constant_values=np.nan)
    min_adjacent_spacings, max_adjacent_spacings = (
        np.fmin(padded_spacings[:-2], padded_spacings[2:]),
        np.fmax(padded_spacings[:-2], padded_spacings[2:]),
    )
    number_steps = [
        abs(after.number - before.number) if after.number is not None and before.number is not None else 0
        for before, after in pairwise(sorted_frames)
    ]
    for index in np.flatnonzero(spacings > WIDE_SPACING_RATIO * min_adjacent_spacings):
        before, after = sorted_frames[index].thickness, sorted_frames[index + 1].thickness
        has_number_gap = number_steps[index] > min(filter(None, number_steps), default=np.inf)
        is_isolated_spacing = spacings[index] > WIDE_SPACING_RATIO * max_adjacent_spacings[index]
        is_thickness_transition = (
            before != after and spacings[index] < ((before or 0) + (after or 0)) * WIDE_SPACING_RATIO / 2
        )
        if (has_number_gap or is_isolated_spacing) and not is_thickness_transition:
            raise InputError(
                f"a slice is missing: the gap after slice {index + 1} of {len(sorted_frames)} is "
                f"{spacings[index]:.3g} mm, beside one of {min_adjacent_spacings[index]:.3g} mm"
            )


def _find_min_recurring_spacing(spacings: np.ndarray) -> float:
    """Return the smallest repeated value of `spacings`, else their median. Spacings between blocks are arbitrary."""
    rounded_spacings = spacings.round(1)
    recurring_spacings = [spacing for spacing, count in Counter(rounded_spacings).items() if count > 1]
    return float(
        spacings[rounded_spacings == min(recurring_spacings)].mean() if recurring_spacings else np.median(spacings)
    )

"""Validation of a model's output against its input, whichever way the model was run."""

from dataclasses import replace
from itertools import permutations

import numpy as np

from imaging.grid import compute_anatomy_threshold
from imaging.modalities import CT, MR, get_modality
from imaging.values import cast_voxels, is_plausible_hounsfield
from imaging.volume import Volume
from readerstudy.common.errors import InputError

# As a fraction of the smallest voxel side. It covers the rounding of positions in DICOM and NIfTI headers.
GRID_TOLERANCE = 0.1
# As a fraction of the input's contrast between anatomy and background: about 360 HU for CT.
LEVEL_TOLERANCE = 0.35
# An output is mirrored if flipping it leaves less than this fraction of its difference from the input.
MIRROR_ERROR_RATIO = 0.5
# A slice of the output must not be constant if this fraction of the input's slice is anatomy.
MIN_ANATOMY_FRACTION = 0.05
MAX_SAMPLE_SIDE = 96
NON_FINITE_MESSAGE = "The output has NaN or infinite values."


def validate_model_output(input_volume: Volume, output_volume: Volume) -> Volume:
    """Return `output_volume` with the axis order, geometry, dtype and fields of `input_volume`.

    Raise InputError with the cause if it is on another grid, not finite, in another unit, mirrored or partly blank.
    """
    voxels = align_to_grid(output_volume, input_volume).voxels
    if not np.isfinite([voxels.min(), voxels.max()]).all():
        raise InputError(NON_FINITE_MESSAGE)
    sample_index = np.ix_(*(_select_symmetric_indices(length) for length in voxels.shape))
    input_sample, output_sample = (array[sample_index].astype(float) for array in (input_volume.voxels, voxels))
    _check_mirroring(input_sample, output_sample)
    _check_unit(input_volume, input_sample, output_sample)
    _check_blank_slices(input_volume, voxels)
    return input_volume.replace_voxels(np.ascontiguousarray(cast_voxels(voxels, input_volume.voxels.dtype)))


def infer_modality_code(volume: Volume) -> str:
    """Return the modality of `volume`. If its file specifies none, return CT if its values can be HU, else MR."""
    return volume.modality or (CT.code if is_plausible_hounsfield(volume.voxels) else MR.code)


def align_to_grid(volume: Volume, target: Volume) -> Volume:
    """Return `volume` with its axes permuted and flipped to those of `target`, with no resampling.

    Raise InputError with the cause unless each voxel then has the patient coordinates of that of `target`.
    """
    directions, target_directions = (_compute_axis_directions(entry) for entry in (volume, target))
    cosines = target_directions.T @ directions
    axis_order = max(permutations(range(3)), key=lambda axes: abs(cosines[range(3), axes]).sum())
    flipped_axes = tuple(np.flatnonzero(cosines[range(3), axis_order] < 0).tolist())
    voxels = np.flip(volume.voxels.transpose(axis_order), flipped_axes)
    if voxels.shape != target.voxels.shape:
        raise InputError(
            f"The output is on another grid: it has {_format_triple(voxels.shape)} voxels, and the input has "
            f"{_format_triple(target.voxels.shape)}."
        )
    offsets, target_offsets = _compute_axis_offsets(volume), _compute_axis_offsets(target)
    offsets = [offsets[source][:: -1 if axis in flipped_axes else 1] for axis, source in enumerate(axis_order)]
    origin_error = volume.affine[:3, 3] - target.affine[:3, 3]
    axis_error_mm = 0.0
    for positions, target_positions in zip(offsets, target_offsets, strict=True):
        errors = positions - target_positions
        origin_error = origin_error + errors[0]
        axis_error_mm = max(axis_error_mm, np.linalg.norm(errors - errors[0], axis=1).max())
    tolerance_mm = GRID_TOLERANCE * min(target.spacing)
    if axis_error_mm > tolerance_mm:
        spacing = [volume.spacing[axis] for axis in axis_order]
        cause = "its orientation, gantry tilt or slice positions differ from the input's"
        if not np.allclose(spacing, target.spacing, rtol=1e-3):
            cause = f"its voxels are {_format_triple(spacing)} mm, and the input's {_format_triple(target.spacing)} mm"
        raise InputError(f"The output is on another grid: {cause}.")
    if (shift_mm := np.linalg.norm(origin_error)) > tolerance_mm:
        raise InputError(f"The output is on another grid: its origin is {shift_mm:.3g} mm from the input's.")
    return replace(volume, voxels=voxels, affine=target.affine, slice_indices=target.slice_indices)


def _format_triple(values: tuple[float, ...] | list[float]) -> str:
    return "×".join(f"{value:.4g}" for value in reversed(values))


def _compute_axis_directions(volume: Volume) -> np.ndarray:
    """Return one unit column per axis of `volume.voxels`."""
    vectors = volume.affine[:3, 2::-1]
    return vectors / np.linalg.norm(vectors, axis=0)


def _compute_axis_offsets(volume: Volume) -> list[np.ndarray]:
    """Return, per axis of `volume.voxels`, the (length, 3) offsets in mm of its indices from the origin."""
    coordinates = [volume.slice_coordinates, *(np.arange(length) for length in volume.voxels.shape[1:])]
    return [np.outer(values, volume.affine[:3, 2 - axis]) for axis, values in enumerate(coordinates)]


def _select_symmetric_indices(length: int) -> np.ndarray:
    """Return about `MAX_SAMPLE_SIDE` indices at most, such that reversing them equals sampling the reversed axis."""
    indices = np.linspace(0, length // 2, MAX_SAMPLE_SIDE // 2).astype(int)
    return np.union1d(indices, length - 1 - indices)


def _check_mirroring(input_sample: np.ndarray, output_sample: np.ndarray) -> None:
    candidates = {
        "its slices are in reverse order": output_sample[::-1],
        "its rows are in reverse order": output_sample[:, ::-1],
        "its columns are in reverse order": output_sample[:, :, ::-1],
        "its rows and columns are in reverse order": output_sample[:, ::-1, ::-1],
        "its rows and columns are swapped": output_sample.swapaxes(1, 2),
    }
    max_error = MIRROR_ERROR_RATIO * abs(output_sample - input_sample).mean()
    errors = {
        cause: abs(candidate - input_sample).mean()
        for cause, candidate in candidates.items()
        if candidate.shape == input_sample.shape
    }
    if errors[cause := min(errors, key=errors.__getitem__)] < max_error:
        raise InputError(f"The output is mirrored or rotated relative to the input: {cause}.")


def _check_unit(input_volume: Volume, input_sample: np.ndarray, output_sample: np.ndarray) -> None:
    """Compare the medians of anatomy and of background, which denoising and artifact removal barely change."""
    modality = get_modality(infer_modality_code(input_volume))
    is_anatomy = input_sample > compute_anatomy_threshold(replace(input_volume, modality=modality.code))
    if not is_anatomy.any():
        return
    contrast = np.median(input_sample[is_anatomy]) - modality.air_level
    for region, mask in {"anatomy": is_anatomy, "background": ~is_anatomy}.items():
        if not mask.any():
            continue
        input_level, output_level = np.median(input_sample[mask]), np.median(output_sample[mask])
        # Padding below the air level may become air.
        lowest_level, highest_level = input_level, max(input_level, modality.air_level)
        if not lowest_level - LEVEL_TOLERANCE * contrast <= output_level <= highest_level + LEVEL_TOLERANCE * contrast:
            raise InputError(
                f"The output is in another unit: the median of the {region} is {output_level:.4g}, and in the input "
                f"{input_level:.4g}{modality.unit and ' '}{modality.unit}. Undo the model's scaling, offset or window."
            )


def _check_blank_slices(input_volume: Volume, output_voxels: np.ndarray) -> None:
    """Reject constant slices, which a model leaves if it skips the outer slices or an incomplete batch."""
    constant_indices = np.flatnonzero(output_voxels.min(axis=(1, 2)) == output_voxels.max(axis=(1, 2)))
    threshold = compute_anatomy_threshold(replace(input_volume, modality=infer_modality_code(input_volume)))
    for index in constant_indices:
        pixels = input_volume.voxels[index]
        if pixels.min() < pixels.max() and (pixels > threshold).mean() >= MIN_ANATOMY_FRACTION:
            raise InputError(
                f"The output is blank in slice {index + 1} of {len(output_voxels)}, where the input has anatomy. "
                "The model must write every slice."
            )

"""CT image quality metrics. Volumes are axial and share a grid; arrays are (slices, rows, columns) HU."""

from functools import cached_property

import numpy as np
from scipy import ndimage

from correction.engine.evaluation.anatomy import CtAnatomy
from correction.engine.evaluation.inventions import find_false_voxels, find_new_voxels
from imaging.volume import Volume
from readerstudy.common.errors import InputError

BRAIN_WINDOW, BONE_WINDOW = (0, 80), (-500, 1500)
BLOOD_HU = (50, 100)
FALSE_BLEED_HU = 15
FALSE_BLEED_MM3 = 30


def compute_mae_reduction(target: np.ndarray, input_voxels: np.ndarray, corrected_voxels: np.ndarray) -> float:
    """Return the relative reduction in mean absolute error to `target`, from `input_voxels` to `corrected_voxels`."""
    return divide_or_nan(
        abs(input_voxels - target).sum() - abs(corrected_voxels - target).sum(), abs(input_voxels - target).sum()
    )


def validate_pair(motion_free: Volume, motion_corrupted: Volume) -> None:
    if motion_free.voxels.shape != motion_corrupted.voxels.shape or not np.allclose(
        motion_free.affine, motion_corrupted.affine, atol=0.01
    ):
        raise InputError("The still and the moving scan are not on one grid.")
    if np.array_equal(motion_free.voxels, motion_corrupted.voxels):
        raise InputError("The still and the moving scan are the same.")


class PairComparison:
    """A motion-free and a motion-corrupted scan. Corrections are measured on the slices in which the two differ."""

    def __init__(self, motion_free: Volume, motion_corrupted: Volume, anatomy: CtAnatomy | None = None) -> None:
        """anatomy: that of `motion_free`, if the caller has it already."""
        validate_pair(motion_free, motion_corrupted)
        self.anatomy = anatomy or CtAnatomy(motion_free)
        self.motion_free, self.motion_corrupted = self.anatomy.values, self.anatomy.read_values(motion_corrupted)
        self.is_moved = (self.motion_free != self.motion_corrupted).any(axis=(1, 2))
        self.spacing = self.anatomy.spacing
        self.soft_tissue_mask = self.anatomy.tissue_mask & self.is_moved[:, None, None]

    @cached_property
    def interior_mask(self) -> np.ndarray:
        return self.anatomy.interior_mask & self.is_moved[:, None, None]

    def compute_mae_reductions(self, corrected: np.ndarray) -> dict[str, float]:
        head_mask = (np.maximum(self.motion_free, self.motion_corrupted) > -200) & self.is_moved[:, None, None]
        scans = (self.motion_free, self.motion_corrupted, corrected)
        return {
            "brain_error_cut": compute_mae_reduction(
                *(scan[self.soft_tissue_mask].clip(*BRAIN_WINDOW) for scan in scans)
            ),
            "bone_error_cut": compute_mae_reduction(*(scan[head_mask].clip(*BONE_WINDOW) for scan in scans)),
        }

    def compute_texture_ratios(self, scan: np.ndarray) -> dict[str, float]:
        """Return the sharpness and noise metrics of `scan`, each divided by that of the motion-free scan."""
        return {
            name: divide_or_nan(value, self._motion_free_texture[name])
            for name, value in self._measure_texture(scan).items()
        }

    def count_false_bleeds(self, corrected: np.ndarray) -> dict[str, float]:
        """Count blood-density patches with no match nearby in the motion-free scan, before and after correction."""
        filter_size = self.anatomy.compute_filter_size(2.5, 3)
        smoothed_truth, smoothed_input, smoothed_output = map(
            self.anatomy.smooth_in_plane, (self.motion_free, self.motion_corrupted, corrected)
        )
        local_max_hu = ndimage.maximum_filter(smoothed_truth, filter_size)
        count_before, count_after = (
            self._count_bright_patches(scan, local_max_hu) for scan in (smoothed_input, smoothed_output)
        )
        # A patch counts as added by the model if the motion-corrupted scan has no match nearby either.
        added_count = self._count_bright_patches(
            smoothed_output, np.maximum(local_max_hu, ndimage.maximum_filter(smoothed_input, filter_size))
        )
        return {
            "false_bleeds_before": count_before,
            "false_bleeds_after": count_after,
            "false_bleeds_added": added_count,
        }

    def measure_detail(self, scan: np.ndarray) -> dict[str, float]:
        """Return the correlation and regression slope of `scan` against the motion-free brain, at 2 to 12 mm scale."""
        smooth, interior_mask = self.anatomy.smooth_soft_tissue, self.interior_mask[self.is_moved]
        actual_detail, expected_detail = (
            (smooth(slices) - smooth(slices, 3))[interior_mask].astype(float)
            for slices in (scan[self.is_moved], self.motion_free[self.is_moved])
        )
        actual_detail, expected_detail = (
            actual_detail - compute_mean(actual_detail),
            expected_detail - compute_mean(expected_detail),
        )
        return {
            "detail_match": divide_or_nan(
                actual_detail @ expected_detail,
                np.sqrt((actual_detail @ actual_detail) * (expected_detail @ expected_detail)),
            ),
            "detail_kept": divide_or_nan(actual_detail @ expected_detail, expected_detail @ expected_detail),
        }

    def measure_false_volumes(self, scan: np.ndarray) -> dict[str, float]:
        """Return the brain volume in ml outside the local motion-free HU range, and the part not in the input."""
        smoothed_scan = self.anatomy.smooth_soft_tissue(scan)
        is_false = find_false_voxels(self.anatomy, smoothed_scan) & self.anatomy.organ_mask & self.soft_tissue_mask
        is_invented = find_new_voxels(self.anatomy, smoothed_scan, self.motion_corrupted, is_false)
        return {
            "invented_ml": int(is_invented.sum()) * self.anatomy.voxel_ml,
            "false_ml": int(is_false.sum()) * self.anatomy.voxel_ml,
        }

    @cached_property
    def _motion_free_texture(self) -> dict[str, float]:
        return self._measure_texture(self.motion_free)

    def _measure_texture(self, scan: np.ndarray) -> dict[str, float]:
        scan, interior_mask = scan[self.is_moved], self.interior_mask[self.is_moved]
        max_gradient = np.hypot(*np.gradient(scan.clip(*BONE_WINDOW), axis=(1, 2))).max(axis=2)
        windowed_hu = scan.clip(*BRAIN_WINDOW)
        # Project the gradient onto the reference edges, so that streaks do not count as sharpness.
        edge_response = (self._compute_gradients(windowed_hu) * self._reference_edges).sum(axis=0)[interior_mask]
        high_pass = windowed_hu - self.anatomy.smooth_in_plane(windowed_hu)
        noise = compute_mean(abs(high_pass[interior_mask]))
        noise_gradient = np.hypot(*(np.diff(high_pass, axis=axis, append=0) for axis in (1, 2)))[interior_mask]
        return {
            "skull_sharpness": compute_mean(max_gradient),
            "brain_sharpness": compute_mean(edge_response),
            "noise": noise,
            "noise_fineness": divide_or_nan(compute_mean(noise_gradient), noise),
        }

    @cached_property
    def _reference_edges(self) -> np.ndarray:
        """The motion-free brain's gradients where they exceed 3 HU/mm, as at ventricles, sulci and bleeds."""
        gradients = self._compute_gradients(self.motion_free[self.is_moved].clip(*BRAIN_WINDOW))
        return gradients * (np.hypot(*gradients) > 3)

    def _compute_gradients(self, scan: np.ndarray) -> np.ndarray:
        return np.stack(np.gradient(self.anatomy.smooth_in_plane(scan), *self.spacing[1:].tolist(), axis=(1, 2)))

    def _count_bright_patches(self, smoothed_scan: np.ndarray, local_max_hu: np.ndarray) -> int:
        labels, _ = ndimage.label(
            self.soft_tissue_mask
            & (smoothed_scan > np.maximum(BLOOD_HU[0], local_max_hu + FALSE_BLEED_HU))
            & (smoothed_scan < BLOOD_HU[1])
        )
        return int((np.bincount(labels.ravel())[1:] * self.spacing.prod() >= FALSE_BLEED_MM3).sum())


def compute_mean(values: np.ndarray) -> float:
    return divide_or_nan(values.sum(), values.size)


def divide_or_nan(numerator: float, denominator: float) -> float:
    return float(numerator / denominator) if denominator else float("nan")

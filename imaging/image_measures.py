"""Objective measures of one case's arms: similarity to a reference, noise and contrast-to-noise ratio."""

import math
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from imaging.grid import compute_anatomy_threshold, get_air_level, reorient_for_display
from imaging.modalities import Window, get_modality
from imaging.volume import Volume

SSIM_WINDOW_SIZE = 7
SSIM_LUMINANCE_CONSTANT, SSIM_CONTRAST_CONSTANT = 0.01, 0.03
PATCH_SIZE_MM, MIN_PATCH_SIDE, MIN_PATCH_COUNT = 6, 4, 8
SOFT_TISSUE_MEAN_HU, SOFT_TISSUE_LIMITS_HU = (0, 100), (-200, 300)


def _compute_ssim_map(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the SSIM (Wang et al. 2004) at each pixel of two images with a data range of 1."""

    def compute_local_mean(values: np.ndarray) -> np.ndarray:
        return ndimage.uniform_filter(values, SSIM_WINDOW_SIZE)

    first_mean, second_mean = compute_local_mean(first), compute_local_mean(second)
    mean_product, mean_square_sum = first_mean * second_mean, first_mean**2 + second_mean**2
    bessel_factor = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    covariance = bessel_factor * (compute_local_mean(first * second) - mean_product)
    variance_sum = bessel_factor * (compute_local_mean(first**2 + second**2) - mean_square_sum)
    luminance = (2 * mean_product + SSIM_LUMINANCE_CONSTANT**2) / (mean_square_sum + SSIM_LUMINANCE_CONSTANT**2)
    return luminance * (2 * covariance + SSIM_CONTRAST_CONSTANT**2) / (variance_sum + SSIM_CONTRAST_CONSTANT**2)


def _find_bounds(mask: np.ndarray) -> tuple[slice, ...]:
    """Return the bounding box of the 2D `mask`, with a margin for the SSIM window."""
    margin, extents = SSIM_WINDOW_SIZE // 2, (np.flatnonzero(mask.any(axis=axis)) for axis in (1, 0))
    return tuple(slice(max(indices[0] - margin, 0), indices[-1] + margin + 1) for indices in extents)


def compute_similarity(volume: Volume, reference: Volume, window: Window) -> dict[str, float]:
    """Return mae, rmse, psnr, ssim, window_psnr and window_ssim over the anatomy of `reference`, on the same grid.

    The data range is from air to the maximum of `reference`; for the window measures, both are clipped to `window`.
    A PSNR is omitted where the error is zero.
    """
    threshold, air_level = compute_anatomy_threshold(reference), get_air_level(reference)
    data_range, window_low = float(reference.voxels.max()) - air_level, window.center - window.width / 2
    sums: dict[str, float] = defaultdict(float)
    voxel_count = 0
    for slices in zip(*(reorient_for_display(scan).voxels for scan in (volume, reference)), strict=True):
        if not (mask := slices[1] > threshold).any():
            continue
        bounds = _find_bounds(mask)
        pair, mask = np.array([pixels[bounds] for pixels in slices], np.float32).clip(air_level), mask[bounds]
        voxel_count += int(np.count_nonzero(mask))
        sums["absolute_error"] += abs(pair[0] - pair[1])[mask].sum(dtype=float)
        scaled_pairs = {"": (pair - air_level) / data_range, "window_": ((pair - window_low) / window.width).clip(0, 1)}
        for prefix, (first, second) in scaled_pairs.items():
            sums[f"{prefix}squared_error"] += np.square((first - second)[mask]).sum(dtype=float)
            sums[f"{prefix}ssim"] += _compute_ssim_map(first, second)[mask].sum(dtype=float)
    if not voxel_count:
        return {}
    means = {name: float(total / voxel_count) for name, total in sums.items()}
    measures = {"mae": means["absolute_error"], "rmse": math.sqrt(means["squared_error"]) * data_range}
    for prefix in ("", "window_"):
        measures[f"{prefix}ssim"] = means[f"{prefix}ssim"]
        if squared_error := means[f"{prefix}squared_error"]:
            measures[f"{prefix}psnr"] = -10 * math.log10(squared_error)
    return measures


@dataclass(frozen=True)
class PatchStatistics:
    """The mean and SD of each square patch of a volume's displayed slices, and whether it lies in soft tissue."""

    means: np.ndarray
    deviations: np.ndarray
    is_tissue: np.ndarray


def compute_patch_statistics(volume: Volume) -> PatchStatistics:
    displayed = reorient_for_display(volume)
    height, width = (max(round(PATCH_SIZE_MM / spacing), MIN_PATCH_SIDE) for spacing in displayed.spacing[1:])
    row_count, column_count = displayed.voxels.shape[1] // height, displayed.voxels.shape[2] // width
    statistics = np.empty((4, len(displayed.voxels), row_count * column_count), np.float32)
    for index, pixels in enumerate(displayed.voxels):
        blocks = pixels[: row_count * height, : column_count * width].reshape(row_count, height, column_count, width)
        patches = blocks.swapaxes(1, 2).astype(np.float32, order="C").reshape(-1, height * width)
        statistics[:, index] = (
            patches.mean(axis=1),
            patches.std(axis=1, ddof=1),
            patches.min(axis=1),
            patches.max(axis=1),
        )
    means, deviations, minima, maxima = statistics.reshape(4, -1)
    if get_modality(volume.modality).is_hounsfield:
        is_tissue = (means >= SOFT_TISSUE_MEAN_HU[0]) & (means <= SOFT_TISSUE_MEAN_HU[1])
        is_tissue &= (minima >= SOFT_TISSUE_LIMITS_HU[0]) & (maxima <= SOFT_TISSUE_LIMITS_HU[1])
    else:
        is_tissue = minima > compute_anatomy_threshold(volume)
    return PatchStatistics(means, deviations, is_tissue)


def estimate_noise_and_cnr(patches: PatchStatistics, template: PatchStatistics) -> dict[str, float]:
    """Return the noise and CNR of `patches`, in the patches that `template`, on the same grid, selects.

    noise: the median SD of the soft-tissue patches. cnr: the difference between the mean values of the template's
    brightest and darkest quarter of those, divided by the noise. Either is omitted if it is undefined.
    """
    indices = np.flatnonzero(template.is_tissue)
    if len(indices) < MIN_PATCH_COUNT:
        return {}
    noise = float(np.median(patches.deviations[indices]))
    sorted_means = patches.means[indices[np.argsort(template.means[indices], kind="stable")]].astype(float)
    quarter = len(indices) // 4
    contrast = float(sorted_means[-quarter:].mean() - sorted_means[:quarter].mean())
    return {"noise": noise, "cnr": contrast / noise} if noise else {"noise": noise}

"""Similarity of MR images. Images are (..., rows, columns), scaled so that bright tissue is near 1."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SSIM_WINDOW_SIZE = 7
REFERENCE_PERCENTILE = 99.9


def compute_reference_intensity(voxels: np.ndarray) -> float:
    """Return the intensity that is normalised to 1: a percentile, as MR has no fixed scale and has bright outliers."""
    return float(np.percentile(voxels, REFERENCE_PERCENTILE)) or float(voxels.max()) or 1.0


def compute_ssim(first_images: Tensor, second_images: Tensor, stride: int = 1) -> Tensor:
    """Return each image's SSIM (Wang et al. 2004), over 7×7 windows `stride` apart, with a data range of 1."""
    moments = torch.stack(
        [
            first_images,
            second_images,
            first_images * first_images + second_images * second_images,
            first_images * second_images,
        ],
        dim=-3,
    )
    first_mean, second_mean, mean_square_sum, mean_product = F.avg_pool2d(moments, SSIM_WINDOW_SIZE, stride).unbind(-3)
    bessel_factor = SSIM_WINDOW_SIZE**2 / (SSIM_WINDOW_SIZE**2 - 1)
    luminance = (2 * first_mean * second_mean + 0.01**2) / (
        first_mean * first_mean + second_mean * second_mean + 0.01**2
    )
    structure = (2 * bessel_factor * (mean_product - first_mean * second_mean) + 0.03**2) / (
        bessel_factor * (mean_square_sum - first_mean * first_mean - second_mean * second_mean) + 0.03**2
    )
    return (luminance * structure).mean((-2, -1))

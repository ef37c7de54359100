"""Registration of motion-displaced slabs to their neighbours, with one in-plane affine transform per slice.

The transforms minimise the second difference of the stack along z. Motion-free slices are fixed, slices of one slab
are coupled, and a Gaussian prior penalises large motion. Skull and skin edges dominate the objective; soft tissue and
its lesions are only resampled.
"""

import numpy as np
import torch
import torch.nn.functional as F
from scipy import sparse
from scipy.sparse.linalg import spsolve
from torch import Tensor

from correction.engine.core.shapes import SIZE, blur_slices
from imaging.modalities import AIR_HU

THUMBNAIL_SIZE = 64
THUMBNAIL_PIXEL_MM = SIZE / THUMBNAIL_SIZE
# A transform's six parameters, in mm of displacement at this radius: x shift, y shift, rotation, scale and two shears.
RADIUS_MM = 70.0
PRIOR_STD_MM = (3.0, 3.5, 2.0, 0.5, 0.3, 0.3)
# Per iteration: the blur sigma in thumbnail pixels, and the parameter difference tolerated between slices of one slab.
ITERATION_SCHEDULE = ((1.5, 0.5), (1.0, 0.17), (0.7, 0.06), (0.7, 0.03), (0.5, 0.02), (0.5, 0.02))
COUPLING_WEIGHT = 1.5
IMAGE_WEIGHT = 0.02
SLICE_BATCH_SIZE = 64


def compute_thumbnails(hu: Tensor) -> Tensor:
    """Downsample `hu`, (slices, 256, 256) at 1 mm, to normalised (slices, 64, 64) images for registration."""
    return F.avg_pool2d(hu.clamp(-1000, 800) / 1000 + 1, SIZE // THUMBNAIL_SIZE)


def align_slices(hu: Tensor, is_moved: Tensor, stride: int = 1) -> Tensor:
    """Return a copy of `hu`, (slices, 256, 256) at 1 mm, with the `is_moved` slices registered to their neighbours."""
    transforms, aligned_hu = estimate_transforms(compute_thumbnails(hu), is_moved, stride), hu.clone()
    aligned_hu[is_moved] = warp_slices(hu[is_moved], transforms[is_moved])
    return aligned_hu.clamp_(min=AIR_HU)


def estimate_transforms(thumbnails: Tensor, is_moved: Tensor, stride: int = 1) -> Tensor:
    """Return (slices, 2, 3) affine transforms from output to input coordinates, in mm from the image centre.

    is_moved: the slices that may be transformed. stride: the number of slices that span about 2.5 mm.
    """
    slice_count = len(thumbnails)
    params = np.zeros((slice_count, 6))
    if slice_count <= 2 * stride or not is_moved.any():
        return _build_transforms(params).to(thumbnails)
    free_indices = np.flatnonzero(is_moved.cpu().repeat_interleave(6))
    prior_precision = np.array(PRIOR_STD_MM) ** -2
    difference = sparse.eye_array(slice_count - 1, slice_count, k=1) - sparse.eye_array(slice_count - 1, slice_count)
    for sigma, tolerance in ITERATION_SCHEDULE:
        hessian, gradient = _linearize_smoothness(thumbnails, _build_transforms(params).to(thumbnails), sigma, stride)
        # Iterative reweighting couples slices with similar parameters and decouples the rest, at slab boundaries.
        coupling_weights = COUPLING_WEIGHT / (np.diff(params, axis=0) ** 2 @ prior_precision + tolerance**2)
        slice_precision = difference.T @ sparse.diags_array(coupling_weights) @ difference + sparse.eye_array(
            slice_count
        ) / (4 * stride)
        penalty = sparse.kron(slice_precision, sparse.diags_array(prior_precision))
        gradient += penalty @ params.ravel()
        params.ravel()[free_indices] -= spsolve(
            (hessian + penalty).tocsc()[free_indices][:, free_indices], gradient[free_indices]
        )
    return _build_transforms(params).to(thumbnails)


def warp_slices(
    slices: Tensor,
    transforms: Tensor,
    pixel_mm: tuple[float, float] = (1, 1),
    origin_mm: tuple[float, float] = (0, 0),
    mode: str = "bicubic",
) -> Tensor:
    """Apply `transforms` to (slices, rows, columns). `origin_mm` is their (row, column) origin, from the centre."""
    half_extent_mm = slices.new_tensor([slices.shape[2] * pixel_mm[1], slices.shape[1] * pixel_mm[0]]) / 2
    origin = slices.new_tensor(origin_mm[::-1])
    shift = transforms[..., 2] + origin - transforms[..., :2] @ origin
    theta = torch.cat([transforms[..., :2] * half_extent_mm, shift[..., None]], dim=-1) / half_extent_mm[:, None]
    grid = F.affine_grid(theta, [len(slices), 1, *slices.shape[1:]], align_corners=False)
    return F.grid_sample(slices[:, None], grid, mode=mode, padding_mode="border", align_corners=False)[:, 0]


def _build_transforms(params: np.ndarray) -> Tensor:
    angle, scale_change, stretch, shear = params[:, 2:].T / RADIUS_MM
    cos, sin = np.cos(angle) + scale_change, np.sin(angle)
    entries = [cos + stretch, shear - sin, params[:, 0], shear + sin, cos - stretch, params[:, 1]]
    return torch.from_numpy(np.stack(entries, axis=1).reshape(-1, 2, 3))


def _linearize_smoothness(
    thumbnails: Tensor, transforms: Tensor, sigma: float, stride: int
) -> tuple[sparse.coo_array, np.ndarray]:
    """Return the Gauss-Newton Hessian and gradient of the weighted second differences, for 6 parameters per slice."""
    slice_count = len(thumbnails)
    batches = [
        slice(start, start + SLICE_BATCH_SIZE + 2 * stride)
        for start in range(0, slice_count - 2 * stride, SLICE_BATCH_SIZE)
    ]
    aligned_batches = (
        blur_slices(warp_slices(thumbnails[batch], transforms[batch], (THUMBNAIL_PIXEL_MM, THUMBNAIL_PIXEL_MM)), sigma)
        for batch in batches
    )
    terms = (
        torch.cat([_compute_triplet_terms(aligned_batch, stride) for aligned_batch in aligned_batches])
        .double()
        .cpu()
        .numpy()
    )
    parameter_indices = 6 * np.arange(len(terms))[:, None] + (6 * stride * np.arange(3)[:, None] + np.arange(6)).ravel()
    rows, columns = np.broadcast_arrays(parameter_indices[:, :, None], parameter_indices[:, None])
    hessian = sparse.coo_array(
        (terms[..., :-1].ravel(), (rows.ravel(), columns.ravel())), shape=(6 * slice_count, 6 * slice_count)
    )
    return hessian, np.bincount(parameter_indices.ravel(), terms[..., -1].ravel(), 6 * slice_count)


def _compute_triplet_terms(aligned_slices: Tensor, stride: int) -> Tensor:
    """Return JᵀW[J r] for each triplet of slices `stride` apart, with shape (triplets, 18, 19)."""
    gy, gx = torch.gradient(aligned_slices, spacing=THUMBNAIL_PIXEL_MM, dim=(1, 2))
    x = (torch.arange(THUMBNAIL_SIZE, device=aligned_slices.device) - (THUMBNAIL_SIZE - 1) / 2) * (
        THUMBNAIL_PIXEL_MM / RADIUS_MM
    )
    y = x[:, None]
    jacobian = torch.stack([gx, gy, gy * x - gx * y, gx * x + gy * y, gx * x - gy * y, gx * y + gy * x], 1)
    lower_slices, middle_slices, upper_slices = slice(-2 * stride), slice(stride, -stride), slice(2 * stride, None)
    second_difference = (
        aligned_slices[lower_slices] - 2 * aligned_slices[middle_slices] + aligned_slices[upper_slices]
    )[:, None]
    # Down-weight regions where the anatomy itself changes quickly along z, such as the skull base.
    weights = IMAGE_WEIGHT / stride / (blur_slices(second_difference.square(), 3) + 0.04**2)
    terms = torch.cat(
        [jacobian[lower_slices], -2 * jacobian[middle_slices], jacobian[upper_slices], second_difference], dim=1
    )
    return (terms[:, :-1] * weights).flatten(2) @ terms.flatten(2).mT

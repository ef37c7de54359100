"""Small soft-tissue lesions with random shape, size, sign and contrast."""

import math

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor

from correction.engine.core.intensity import BONE_HU
from correction.engine.core.shapes import blur_slices, compute_soft_mask

MAX_RADIUS_MM = 16
# Oversample lesions near the skull, where a bleed is most easily confused with a ghost artifact of the bone.
NEAR_SKULL_PROBABILITY = 0.5


def sample_lesions(
    hu: Tensor, slice_spacing_mm: float, count_per_litre: float, rng: np.random.Generator, *, before_acquisition: bool
) -> tuple[Tensor, Tensor]:
    """Return the HU to add to `hu` (slices, rows, columns; 1 mm pixels), and loss weights, higher for small lesions.

    before_acquisition: if true, some lesions follow the inner skull surface, like a thin extra-axial bleed.
    If false, some are elongated and faint, like a motion-blurred lesion, and these have higher weights.
    """
    added_hu, weight = torch.zeros_like(hu), torch.zeros_like(hu)
    is_tissue = (hu > 15) & (hu < 55)
    tissue_indices, near_skull_indices = (
        np.flatnonzero(is_tissue),
        np.flatnonzero(is_tissue & _compute_near_skull_mask(hu)),
    )
    half_size = (math.ceil(MAX_RADIUS_MM / slice_spacing_mm), MAX_RADIUS_MM, MAX_RADIUS_MM)
    for _ in range(round(count_per_litre * len(tissue_indices) * slice_spacing_mm / 1e6)):
        is_near_skull = len(near_skull_indices) > 0 and rng.random() < NEAR_SKULL_PROBABILITY
        centre = [
            int(index)
            for index in np.unravel_index(rng.choice(near_skull_indices if is_near_skull else tissue_indices), hu.shape)
        ]
        box = tuple(
            slice(max(centre_index - axis_half_size, 0), min(centre_index + axis_half_size + 1, n))
            for centre_index, axis_half_size, n in zip(centre, half_size, hu.shape, strict=True)
        )
        offsets = [
            (torch.arange(axis_slice.start, axis_slice.stop) - centre_index + rng.uniform(-0.4, 0.4))
            for axis_slice, centre_index in zip(box, centre, strict=True)
        ]
        offsets[0] *= slice_spacing_mm
        is_extra_axial = before_acquisition and is_near_skull and rng.random() < 0.3 and bool((hu[box] > BONE_HU).any())
        radius = MAX_RADIUS_MM if is_extra_axial else math.exp(rng.uniform(math.log(1.7), math.log(7)))
        radii = (radius * np.exp(rng.normal(0, rng.uniform(0, 0.6), 3))).clip(1.2, MAX_RADIUS_MM - 3)
        edge_mm, contrast = 1.0, 1.0
        if not before_acquisition and rng.random() < 0.45:
            radii[0] = min(radii[0] * rng.uniform(1, 3.5), MAX_RADIUS_MM - 3)
            edge_mm, contrast = 2.2, rng.uniform(0.4, 0.9)
        ellipsoid_transform = torch.tensor(
            Rotation.from_quat(rng.normal(size=4)).as_matrix() / radii, dtype=torch.float32
        )
        distance = (
            (torch.stack(torch.meshgrid(offsets, indexing="ij"), -1) @ ellipsoid_transform).norm(dim=-1) - 1
        ) * radii.min()
        tissue_weight = (1 - (hu[box] - 30).abs() / 150).clamp(0, 0.7)
        lesion_mask = compute_soft_mask(distance, edge_mm * rng.uniform(0.8, 2.5)) * tissue_weight / 0.7
        if is_extra_axial:
            radius = rng.uniform(3, 7)
            bone_distance_mm = ndimage.distance_transform_edt(hu[box] <= BONE_HU, (slice_spacing_mm, 1, 1))
            lesion_mask *= compute_soft_mask(torch.from_numpy(bone_distance_mm).float() - radius)
        added_hu[box] += lesion_mask * (contrast * rng.uniform(10, 48)) * rng.choice([1, 1, 1, -0.7])
        weight[box] = weight[box].maximum(lesion_mask * min(1, 3 / radius) / contrast)
    return added_hu, weight


def _compute_near_skull_mask(hu: Tensor) -> Tensor:
    """Return the voxels within about 10 mm of bone and near a wide soft-tissue region, which excludes the scalp."""
    is_interior = blur_slices(((hu > 0) & (hu < 100)).float(), 4) > 0.9
    return (blur_slices(is_interior.float(), 3) > 0.05) & (blur_slices((hu > BONE_HU).float(), 5) > 0.02)

"""Motion-free heads of 256×256 pixels at 1 mm: fully synthetic, or a real scan with a random pose and deformation."""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from correction.engine.core.shapes import (
    CoordinateGrid,
    blur_slices,
    compute_soft_mask,
    sample_head_coordinates,
    sample_smooth_noise,
)
from correction.engine.simulation.ct.anatomy.brain import generate_brain
from imaging.modalities import AIR_HU
from imaging.volume import Volume
from readerstudy.common.errors import InputError

SOURCE_SPACING_MM = (2.0, 0.8, 0.8)


def generate_head(z_positions_mm: np.ndarray, findings: Collection[str], rng: np.random.Generator) -> Tensor:
    """Return a noise-free head in HU. `z_positions_mm` is relative to the brain centre; the vertex is near 65 mm."""
    coordinates = sample_head_coordinates(rng, z_positions_mm, rng.normal(0, 4), 1.3)
    shape, slice_spacing_mm = coordinates.x.shape, float(z_positions_mm[1] - z_positions_mm[0])
    tapered_coordinates = CoordinateGrid(coordinates.x * (1 - 0.0012 * coordinates.y), coordinates.y, coordinates.z)
    exponent = rng.uniform(2.1, 2.4)
    radii = (rng.uniform(63, 70), rng.uniform(80, 88), rng.uniform(62, 70))
    terms = [
        (axis.abs() / radius) ** exponent
        for axis, radius in zip(
            (tapered_coordinates.x, tapered_coordinates.y, tapered_coordinates.z), radii, strict=True
        )
    ]
    coarse_noise, fine_noise = (
        sample_smooth_noise(rng, shape, slice_spacing_mm, 25),
        sample_smooth_noise(rng, shape, slice_spacing_mm, 7),
    )
    signed_distance_mm = ((terms[0] + terms[1] + terms[2]) ** (1 / exponent) - 1) * 72
    crest = (
        compute_soft_mask(coordinates.x.abs(), 7) * compute_soft_mask(60 - coordinates.y.abs(), 10) * rng.uniform(2, 7)
    )
    depth = 0.3 * fine_noise - signed_distance_mm - crest
    skull_thickness_mm = (coarse_noise * 0.7 + rng.uniform(3, 7) + coordinates.y.abs() * 0.02).clamp_(min=2.5)
    skin_distance_mm = (
        skull_thickness_mm
        + rng.uniform(3.5, 8)
        + 4 * compute_soft_mask(coordinates.z - 5, 50) * compute_soft_mask(50 - coordinates.x.abs(), 25)
    )

    hu = torch.full(shape, float(AIR_HU))
    hu.lerp_(torch.tensor(rng.uniform(30, 70)), compute_soft_mask(signed_distance_mm - skin_distance_mm))
    hu.lerp_(fine_noise * 12 - rng.uniform(40, 90), compute_soft_mask(signed_distance_mm - skin_distance_mm + 1.6))
    hu.lerp_(fine_noise * 3 + 48, compute_soft_mask(signed_distance_mm - skin_distance_mm + rng.uniform(3.5, 5)))
    marrow = compute_soft_mask(
        (signed_distance_mm - skull_thickness_mm / 2).abs() - skull_thickness_mm / 2 + 2.2, 2
    ) * (fine_noise * 90 + rng.uniform(200, 700))
    hu.lerp_(
        coarse_noise * 80 + rng.uniform(1100, 1700) - marrow, compute_soft_mask(signed_distance_mm - skull_thickness_mm)
    )
    hu.lerp_(generate_brain(coordinates, depth, slice_spacing_mm, findings, rng), compute_soft_mask(-depth))
    return blur_slices(hu, 0.45)


class HeadTemplate:
    """A motion-free scan from which randomly deformed heads are sampled."""

    def __init__(self, volume: Volume) -> None:
        """`volume` must have (superior, posterior, left) axis order."""
        hu = torch.from_numpy(volume.voxels.astype(np.float32)).clamp(AIR_HU - 24, 3071)
        coordinates = volume.slice_coordinates
        sample_positions = np.interp(
            np.linspace(coordinates[0], coordinates[-1], len(hu)), coordinates, np.arange(len(hu))
        )
        lower_indices = sample_positions.astype(int)
        hu = hu[lower_indices].lerp(
            hu[np.minimum(lower_indices + 1, len(hu) - 1)],
            torch.tensor(sample_positions - lower_indices).float()[:, None, None],
        )
        slice_spacing_mm = volume.spacing[0] * (coordinates[-1] - coordinates[0]) / max(len(hu) - 1, 1)
        extent_mm = np.array([slice_spacing_mm, *volume.spacing[1:]]) * hu.shape
        shape = np.minimum(hu.shape, np.ceil(extent_mm / SOURCE_SPACING_MM)).astype(int)
        hu = F.adaptive_avg_pool3d(hu[None], (int(shape[0]), None, None))
        hu = F.interpolate(hu, tuple(shape[1:].tolist()), mode="bicubic", antialias=True)[0]
        depth = _compute_brain_depth(hu.numpy(), extent_mm / shape)
        self.extent_mm = extent_mm
        self.centre_mm = (np.argwhere(depth > 0).mean(axis=0) + 0.5) * extent_mm / shape - extent_mm / 2
        self.brain_hu = float(np.median(hu.numpy()[depth > 8]))
        self.channels = torch.stack([hu - AIR_HU, torch.from_numpy(depth) + 10]).half()

    def sample_variant(
        self, z_positions_mm: np.ndarray, findings: Collection[str], replace_brain: bool, rng: np.random.Generator
    ) -> Tensor:
        """Return a deformed head in HU. If `replace_brain` is true, its brain is synthetic and has `findings`."""
        coordinates = sample_head_coordinates(rng, z_positions_mm, rng.uniform(-22, 22), rng.uniform(1, 4))
        x_sign = float(rng.choice([-1, 1]))
        axes = zip((coordinates.z, coordinates.y, coordinates.x * x_sign), self.centre_mm, self.extent_mm, strict=True)
        z, y, x = ((axis + centre) * (2 / extent) for axis, centre, extent in axes)
        # Clamp z to repeat the lowest slice, since the anatomy continues below the scan.
        grid = torch.stack([x, y, z.clamp_(min=1 / self.channels.shape[1] - 1)], dim=-1)
        density, depth = F.grid_sample(self.channels[None].float(), grid[None], align_corners=False)[0]
        hu, depth = density + AIR_HU, depth - 10
        hu += (rng.uniform(27, 38) - self.brain_hu) * compute_soft_mask((hu - 50).abs() - 110, 120)
        hu += (hu - 100).clamp(min=0) * rng.uniform(-0.2, 0.3)
        if replace_brain:
            brain = generate_brain(coordinates, depth, float(z_positions_mm[1] - z_positions_mm[0]), findings, rng)
            hu.lerp_(
                brain,
                compute_soft_mask(0.8 - depth, 1.6)
                * compute_soft_mask(hu - 130, 100).maximum(compute_soft_mask(4 - depth)),
            )
        return hu + (hu - blur_slices(hu, 0.8)) * rng.uniform(0, 0.5)


def _compute_brain_depth(hu: np.ndarray, spacing_mm: np.ndarray) -> np.ndarray:
    """Return the signed distance in mm from the brain surface, positive inside the brain."""
    is_soft_tissue = (hu > -25) & (hu < 140)
    # Fill small holes (calcification or gas). Erosion then disconnects the brain from the neck at the foramina.
    hole_labels, _ = ndimage.label(~is_soft_tissue)
    is_soft_tissue |= (np.bincount(hole_labels.ravel()) * spacing_mm.prod() < 1000)[hole_labels]
    core_labels, core_count = ndimage.label(ndimage.distance_transform_edt(is_soft_tissue, spacing_mm) > 11)
    if not core_count:
        raise InputError("No brain was found in it.")
    core = core_labels == np.bincount(core_labels[core_labels > 0]).argmax()
    brain = is_soft_tissue & (ndimage.distance_transform_edt(~core, spacing_mm) < 14)
    inner_distance_mm, outer_distance_mm = (
        ndimage.distance_transform_edt(mask, spacing_mm) for mask in (brain, ~brain)
    )
    return ndimage.gaussian_filter(inner_distance_mm - np.minimum(outer_distance_mm, 10), (0, 0.7, 0.7)).astype(
        np.float32
    )

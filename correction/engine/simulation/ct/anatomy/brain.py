"""Synthetic brains that fill a given skull, with any of the eight findings of a head CT reader study."""

from collections.abc import Collection

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import CoordinateGrid, compute_soft_mask, sample_smooth_noise
from imaging.modalities import AIR_HU

FINDINGS = ("edh", "iph", "sdh", "sah", "ivh", "pneumocephalus", "mass_effect", "hydrocephalus")


def generate_brain(
    coordinates: CoordinateGrid,
    depth_mm: Tensor,
    slice_spacing_mm: float,
    findings: Collection[str],
    rng: np.random.Generator,
) -> Tensor:
    """Return the HU of every voxel. Values are valid where `depth_mm`, the depth inside the skull, is positive."""
    side = float(rng.choice([-1, 1]))
    white_matter_hu, csf_hu, blood_hu = rng.uniform(24, 31), rng.uniform(3, 10), rng.uniform(58, 73)
    grey_matter_hu = white_matter_hu + rng.uniform(6, 11)
    fine_noise = sample_smooth_noise(rng, depth_mm.shape, slice_spacing_mm, rng.uniform(7, 10))
    coarse_noise = sample_smooth_noise(rng, depth_mm.shape, slice_spacing_mm, 14)
    hemisphere = compute_soft_mask(-side * coordinates.x, 20)

    x, surface_depth_mm = coordinates.x, depth_mm
    if "mass_effect" in findings:
        swelling = compute_soft_mask(coordinates.compute_ellipsoid_distance((side * 10, -5, 10), (45, 50, 45)), 45)
        x = x + side * rng.uniform(10, 15) * swelling
    if "sdh" in findings:
        subdural_mm = rng.uniform(6, 11) * compute_soft_mask(
            coordinates.compute_ellipsoid_distance((side * 65, 0, 15), (45, 75, 60)), 22
        )
        surface_depth_mm = depth_mm - subdural_mm
    mirrored_coordinates = CoordinateGrid(x.abs() + 0.7 * coarse_noise, coordinates.y + coarse_noise, coordinates.z)

    sulcus_distance_mm = _sample_radial_field(coordinates, rng).add_(fine_noise, alpha=0.35).abs_().mul_(5)
    sulcus_distance_mm += (surface_depth_mm - 13 - 4 * coarse_noise).clamp_(min=0) * 0.45
    midline_distance_mm = x.abs() + 8 * compute_soft_mask(coordinates.y.abs() - 34, 9) + fine_noise
    cortex = compute_soft_mask(
        torch.minimum(torch.minimum(sulcus_distance_mm, surface_depth_mm - 1), midline_distance_mm) - 4, 3.5
    )
    nuclei = torch.minimum(
        mirrored_coordinates.compute_ellipsoid_distance((25, -10, -2), (8, 19, 14)),
        mirrored_coordinates.compute_ellipsoid_distance((10, 12, -2), (9, 15, 11)),
    )
    hu = (
        torch.maximum(cortex, 0.8 * compute_soft_mask(nuclei, 4))
        .mul_(grey_matter_hu - white_matter_hu)
        .add_(coarse_noise, alpha=0.6)
        .add_(white_matter_hu)
    )

    atrophy = rng.uniform(0, 1)
    curved_coordinates = CoordinateGrid(
        mirrored_coordinates.x + 0.014 * (coordinates.y + 8).square() + fine_noise, coordinates.y, coordinates.z
    )
    fissure = curved_coordinates.compute_ellipsoid_distance((45, -8, -5), (1.5 + 1.5 * atrophy, 22, 16))
    sulci = compute_soft_mask(
        torch.minimum(sulcus_distance_mm + 0.25 * coarse_noise, fissure + 0.5) - 0.2 - 1.1 * atrophy, 2.2
    )
    if "mass_effect" in findings:
        sulci *= 1 - hemisphere
        hu -= 12 * compute_soft_mask(
            coordinates.compute_ellipsoid_distance((side * 36, -8, 10), (22, 36, 30)) + 3 * coarse_noise, 7
        )
    sulcal_hu = torch.full_like(hu, csf_hu + 5)
    if "sah" in findings:
        sah_mask = compute_soft_mask(coordinates.compute_ellipsoid_distance((-side * 38, -12, 0), (42, 48, 45)), 10)
        sulci = torch.maximum(
            sulci, sah_mask * compute_soft_mask(torch.minimum(sulcus_distance_mm, fissure + 0.7) - 1.3, 2)
        )
        sulcal_hu += sah_mask * (blood_hu - csf_hu - 8)
    hu.lerp_(sulcal_hu, sulci)
    interhemispheric_mask = compute_soft_mask(30 - torch.maximum(coordinates.y.abs() * 0.85, coordinates.z), 6)
    hu.lerp_(torch.tensor(csf_hu + 6), interhemispheric_mask * compute_soft_mask(x.abs() - 0.6 - 1.6 * atrophy, 1.6))
    hu.lerp_(torch.tensor(rng.uniform(45, 70)), interhemispheric_mask * compute_soft_mask(x.abs() - 0.5))
    hu.lerp_(torch.tensor(csf_hu + 8), compute_soft_mask(surface_depth_mm - 1.8 * atrophy - 0.5 * coarse_noise, 2))

    dilation_mm = rng.uniform(4.5, 7) if "hydrocephalus" in findings else rng.uniform(-1, 1)
    ventricle_distance_mm = _compute_ventricle_distance(mirrored_coordinates) - dilation_mm
    if "mass_effect" in findings:
        ventricle_distance_mm += 2.5 * compute_soft_mask(-side * x, 4)
    ventricle_hu = torch.full_like(hu, csf_hu)
    if "ivh" in findings:
        ventricle_hu += (blood_hu - csf_hu) * compute_soft_mask(
            rng.uniform(2, 14) - coordinates.y - 14 * compute_soft_mask(side * x, 2), 2
        )
    hu.lerp_(ventricle_hu, compute_soft_mask(ventricle_distance_mm, 1.8))
    if rng.random() < 0.6:
        plexus = mirrored_coordinates.compute_ellipsoid_distance((20, 31, 6), (1.8, 3, 4))
        hu.lerp_(torch.tensor(rng.uniform(90, 250)), compute_soft_mask(plexus + 0.5 * fine_noise, 2))

    clot_hu = coarse_noise * 2.5 + blood_hu
    if "iph" in findings:
        centre = (side * rng.uniform(26, 38), rng.uniform(-25, 25), rng.uniform(0, 14))
        clot_distance_mm = (
            coordinates.compute_ellipsoid_distance(
                centre, (rng.uniform(8, 14), rng.uniform(10, 19), rng.uniform(9, 15))
            )
            + fine_noise
        )
        hu.lerp_(torch.tensor(white_matter_hu - 8), compute_soft_mask(clot_distance_mm - 4, 4)).lerp_(
            clot_hu, compute_soft_mask(clot_distance_mm, 2)
        )
    if "sdh" in findings:
        hu.lerp_(clot_hu, compute_soft_mask(surface_depth_mm) * subdural_mm.clamp(max=1))
    if "edh" in findings:
        squared_radius = ((coordinates.y - rng.uniform(-25, 35)) / rng.uniform(22, 32)) ** 2 + (
            (coordinates.z - 10) / 28
        ) ** 2
        epidural_mm = rng.uniform(13, 20) * (1 - squared_radius) * (side * coordinates.x < 0)
        hu.lerp_(clot_hu, compute_soft_mask(depth_mm - epidural_mm) * epidural_mm.clamp(0, 1))
    if "pneumocephalus" in findings:
        # Air collects frontally in a supine patient.
        air_thickness_mm = (
            rng.uniform(6, 11)
            * compute_soft_mask(coordinates.compute_ellipsoid_distance((side * 16, -78, 10), (20, 34, 32)), 12)
            * (1 + 0.3 * fine_noise)
        )
        hu.lerp_(
            torch.tensor(float(AIR_HU)), compute_soft_mask(depth_mm - air_thickness_mm) * air_thickness_mm.clamp(0, 1)
        )
    return hu


def _sample_radial_field(coordinates: CoordinateGrid, rng: np.random.Generator) -> Tensor:
    """Return a random field that is constant along rays from the centre, so its zeros are radial like sulci."""
    pattern = sample_smooth_noise(rng, (1, 128, 128), 1, rng.uniform(4.5, 6))
    norm = (
        (coordinates.x.square() + coordinates.y.square() + coordinates.z.square())
        .sqrt_()
        .add_(coordinates.z.abs())
        .add_(1e-3)
    )
    grid = torch.stack([coordinates.x / norm, coordinates.y / norm], dim=-1).flatten(0, 1)
    return F.grid_sample(pattern[None], grid[None], align_corners=False).view_as(norm)


def _compute_ventricle_distance(mirrored_coordinates: CoordinateGrid) -> Tensor:
    """Return the signed distance in mm from the third ventricle and the arched lateral ventricles."""
    y = mirrored_coordinates.y
    squared_y_offset = (y + 10).square()
    x_offset = mirrored_coordinates.x - 5.5 - squared_y_offset * torch.where(y < -10, 0.016, 0.0085)
    z_offset = (mirrored_coordinates.z - 18 + y.square() * 0.008) * (0.45 + 0.3 * compute_soft_mask(y.abs() - 14, 16))
    y_excess = ((y - 4).abs() - 32).clamp_(min=0)
    lateral_distance_mm = (x_offset.square() + z_offset.square() + y_excess.square()).sqrt_() - 5
    third_distance_mm = (
        mirrored_coordinates.compute_ellipsoid_distance((0, 0, -4), (8, 11, 8)).clamp_(min=0) * 1.5
        + mirrored_coordinates.x.abs() * 1.5
        - 2
    )
    septum_distance_mm = (0.9 - mirrored_coordinates.x) * 8
    return torch.minimum(torch.maximum(lateral_distance_mm, septum_distance_mm), third_distance_mm)

"""Synthetic objects other than heads: head holders, pads and phantoms."""

import numpy as np
import torch
from torch import Tensor

from correction.engine.core.shapes import SIZE, blur_slices, compute_soft_mask, sample_smooth_noise
from imaging.modalities import AIR_HU

_CENTRED_AXIS = torch.arange(SIZE) - (SIZE - 1) / 2
_X, _Y = _CENTRED_AXIS[None], _CENTRED_AXIS[:, None]


def add_head_holder(hu: Tensor, slice_spacing_mm: float, rng: np.random.Generator) -> Tensor:
    """Return `hu` with a U-shaped shell and cloth padding added in the surrounding air."""
    width, bottom_mm = rng.uniform(88, 120), rng.uniform(98, 125)
    taper = torch.linspace(-1, 1, len(hu))[:, None, None] * rng.normal(0, 4)
    radius = torch.hypot(_X + rng.normal(0, 3), (_Y - bottom_mm + width).clamp(min=0)) - width + taper
    height_mask = compute_soft_mask(rng.uniform(-50, 50) + taper * 3 - _Y)
    shell = compute_soft_mask(radius.abs() - rng.uniform(0.6, 3)) * rng.uniform(500, 1500)
    if rng.random() < 0.5:
        shell += compute_soft_mask((radius - rng.uniform(5, 10)).abs() - 0.8) * rng.uniform(300, 1200)
    folds = compute_soft_mask(sample_smooth_noise(rng, hu.shape, slice_spacing_mm / 3, 12).abs() * 8 - 0.8)
    cloth = (folds * rng.uniform(0, 220) + rng.uniform(0, 60)) * compute_soft_mask((radius + 12).abs() - 12, 3)
    air_mask = compute_soft_mask(blur_slices(hu, 2) + 880, 100)
    return hu + (shell + cloth) * height_mask * air_mask


def generate_block_phantom(rng: np.random.Generator) -> Tensor:
    """Return one slice, in HU, of a round or rectangular quality-control phantom with rods, beads and bars."""
    x, y = _X + rng.normal(0, 6), _Y + rng.normal(0, 6)
    radius, exponent = rng.uniform(60, 115), rng.choice([2, 2, 2, 5])
    signed_distance_mm = (x.abs() ** exponent + (y.abs() * rng.choice([1, 1, 1.2])) ** exponent) ** (
        1 / exponent
    ) - radius
    body_hu = rng.uniform(-30, 130)
    hu = torch.full((SIZE, SIZE), float(AIR_HU)).lerp_(torch.tensor(body_hu), compute_soft_mask(signed_distance_mm))
    if rng.random() < 0.3:
        hu += compute_soft_mask((signed_distance_mm + 3).abs() - 3) * rng.uniform(50, 200)
    for _ in range(rng.integers(0, 14)):
        angle, distance = rng.uniform(0, 2 * np.pi), rng.uniform(0, 0.95 * radius)
        dx, dy = x - distance * np.cos(angle), y - distance * np.sin(angle)
        size = rng.choice([0.7, 3, 8, 13]) * rng.uniform(0.7, 1.2)
        insert_mask = compute_soft_mask(torch.hypot(dx, dy) - size)
        if rng.random() < 0.3:
            u, v = dx * np.cos(angle) + dy * np.sin(angle), dy * np.cos(angle) - dx * np.sin(angle)
            insert_mask = compute_soft_mask(torch.maximum(u.abs(), v.abs()) - size) * compute_soft_mask(
                (u * rng.uniform(1, 3)).sin()
            )
        hu.lerp_(
            torch.tensor(rng.choice([AIR_HU, body_hu - 100, body_hu + 8, body_hu + 120, 950, 2200])).float(),
            insert_mask,
        )
    return blur_slices(hu, rng.uniform(0.3, 0.8))

"""Synthetic T2-weighted stacks of a pregnant abdomen, with realistic edges, contrast and texture but not anatomy.

Arrays are (slices, rows, columns) with square slices, and lengths are in pixels.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from correction.engine.core.shapes import blur_slices, compute_soft_mask, sample_smooth_noise

FULL_EXTENT = (slice(None),) * 3


class AbdomenGenerator:
    """Composites random layers. real_stacks: stacks of `slice_count` real slices, used for brains and texture."""

    def __init__(self, slice_count: int, size: int, real_stacks: Sequence[Tensor], rng: np.random.Generator) -> None:
        self.shape, self.size, self.real_stacks, self.rng = (slice_count, size, size), size, real_stacks, rng
        self.gap = math.exp(rng.uniform(math.log(1), math.log(7)))
        self.heights = (torch.arange(slice_count)[:, None, None] - (slice_count - 1) / 2) * self.gap
        positions, breathing_amplitude = torch.arange(size, dtype=torch.float32), rng.uniform(0, 1.2)
        self.rows, self.columns = (
            self.sample_field(60) * 5
            + self.sample_field(14) * rng.uniform(0.2, 1.2)
            + self.sample_field(50, gap=50) * breathing_amplitude
            + axis
            for axis in (positions[:, None], positions)
        )
        self.noise_fields = [self.sample_field(scale) for scale in (2.5, 5, 10, 25)]
        self.image = self._sample_texture(rng.uniform(0.15, 0.5), 0.3)

    def sample_field(self, scale: float, gap: float | None = None) -> Tensor:
        return sample_smooth_noise(self.rng, self.shape, min(gap or self.gap, 1.5 * scale), scale)

    def generate_stack(self) -> Tensor:
        rng, size = self.rng, self.size
        # In sagittal and coronal views, the trunk extends beyond the field of view.
        radii = size * rng.permutation([rng.uniform(0.2, 0.45), rng.choice([rng.uniform(0.3, 0.55), 1.5])])
        centre = size * rng.normal(0.5, 0.06, 2)
        depth = self.heights * rng.normal(0, 0.25) - self._compute_ellipsoid_distance(
            centre, radii, rng.normal(0, 0.08), FULL_EXTENT
        )
        for _ in range(rng.integers(3, 6)):
            self._add_curved_structures()
        self._add_ellipsoids(centre, radii.clip(max=size / 2), int(rng.integers(3, 10)), (10, size / 6))
        self._add_ellipsoids(centre, radii.clip(max=size / 2), int(rng.integers(15, 45)), (1.5, 10))
        if rng.random() < 0.85:
            self._add_uterus(
                centre + rng.normal(0, 0.05 * size, 2), radii.clip(max=0.4 * size) * rng.uniform(0.4, 0.85, 2)
            )
        # Add vessels and fascia everywhere except in fluid.
        veins = (self.noise_fields[2] + 0.4 * self.noise_fields[1]).abs_().clamp_(max=0.5).sub_(0.4) * (
            0.9 - self.image
        ).relu_()
        self.image *= 1 + veins * rng.uniform(-1.2, 0.8)
        fat_thickness = rng.uniform(3, 18) * (0.35 * self.sample_field(70)).exp()
        wall_thickness = fat_thickness + rng.uniform(2, 9) * (0.4 * self.sample_field(40)).exp()
        self.image.lerp_(
            self._sample_texture(rng.uniform(0.08, 0.25), 0.25),
            compute_soft_mask(depth - wall_thickness, rng.uniform(1, 3)),
        )
        self.image.lerp_(
            self._sample_texture(rng.uniform(0.35, 1), 0.06),
            compute_soft_mask(depth - fat_thickness, rng.uniform(1, 5)),
        )
        # Partial volume: skin that crosses a thick slice obliquely is blurred over many pixels.
        self.image *= (depth / (0.6 * self.sample_field(80) + rng.uniform(-1.2, 0.7)).exp_()).clamp_(min=-20).sigmoid_()
        if rng.random() < 0.3:
            arm_centre = centre + (radii.min() + rng.uniform(20, 60)) * rng.choice([-1, 1]) * (radii == radii.min())
            self._add_ellipsoid(
                arm_centre, rng.uniform(8, 35, 2), rng.uniform(0.1, 0.4), rim_intensity=rng.uniform(0.4, 1)
            )
        return self.image

    def _add_uterus(self, centre: np.ndarray, radii: np.ndarray) -> None:
        rng = self.rng
        self._add_ellipsoid(
            centre, radii, rng.uniform(0.3, 0.55), rng.uniform(0.05, 0.2), rim_intensity=rng.uniform(0.1, 0.3)
        )
        fluid_radii = radii * rng.uniform(0.4, 0.9, 2)
        self._add_ellipsoid(
            centre + rng.normal(0, 0.1, 2) * radii, fluid_radii, rng.uniform(0.75, 1.1), rng.uniform(0.01, 0.06)
        )
        # Fetal motion displaces each slice differently.
        fetal_motion_scale = rng.choice([0.2, 1, 3])
        self.rows, self.columns = (
            coordinates + self.sample_field(70, gap=70) * fetal_motion_scale
            for coordinates in (self.rows, self.columns)
        )
        self._add_ellipsoids(centre, 0.6 * radii, int(rng.integers(2, 6)), (6, max(8, 0.5 * radii.min())))
        self._add_ellipsoids(centre, 0.7 * radii, int(rng.integers(8, 30)), (1.5, 7))
        if self.real_stacks and rng.random() < 0.85:
            brain = self._sample_real_stack(centre + rng.normal(0, 0.25, 2) * radii, rng.uniform(0.45, 0.95))
            brain_proximity = blur_slices((brain > 0.08).float(), rng.uniform(1.5, 3))
            for threshold, intensity in ((0.03, rng.uniform(0.2, 0.5)), (0.12, 0.1), (0.35, rng.uniform(0.5, 1))):
                self.image.lerp_(torch.tensor(intensity), (brain_proximity / threshold * 2 - 1.5).clamp_(0, 1))
            self.image.lerp_(brain ** rng.uniform(1, 2) * rng.uniform(0.7, 1.1), (brain_proximity * 5 - 3).clamp_(0, 1))

    def _sample_real_stack(self, centre: np.ndarray, zoom: float, padding: str = "zeros") -> Tensor:
        source = self.real_stacks[int(self.rng.integers(len(self.real_stacks)))]
        y, x = _rotate_coordinates(self.rows - centre[0], self.columns - centre[1], self.rng.uniform(0, 2 * math.pi))
        grid = torch.stack([x / source.shape[2], y / source.shape[1]], dim=-1) * (2 / zoom)
        return F.grid_sample(source[:, None], grid, padding_mode=padding, align_corners=False)[:, 0]

    def _add_curved_structures(self) -> None:
        """Add structures like bowel loops, fat planes or muscle bundles to part of the image."""
        rng = self.rng
        if self.real_stacks and rng.random() < 0.4:
            layer = self._sample_real_stack(rng.uniform(0, self.size, 2), rng.uniform(0.6, 1.6), "reflection")
            opacity = (layer * 10).clamp_(0, 1) * compute_soft_mask(self.sample_field(60) * 10 - 3)
            self.image.lerp_(layer * rng.uniform(0.3, 0.8), opacity)
            return
        scale = rng.uniform(6, 25)
        level_set = (self.sample_field(scale) + 0.25 * self.noise_fields[1]) * scale / 1.5
        signed_distance = level_set.abs() - rng.uniform(0.3, 2) if rng.random() < 0.6 else level_set + 0.4 * scale
        opacity = compute_soft_mask(signed_distance, rng.uniform(1.5, 6)) * compute_soft_mask(self.sample_field(50) * 6)
        self.image.lerp_(self._sample_texture(rng.uniform(0.03, 0.65), 0.2), opacity)

    def _add_ellipsoids(
        self, centre: np.ndarray, max_offset: np.ndarray, ellipsoid_count: int, radius_range: tuple[float, float]
    ) -> None:
        rng = self.rng
        for radius in np.sort(np.exp(rng.uniform(np.log(radius_range[0]), np.log(radius_range[1]), ellipsoid_count)))[
            ::-1
        ]:
            intensity = rng.uniform(0.6, 1.1) if rng.random() < 0.2 else rng.uniform(0.03, 0.5)
            rim_intensity = rng.uniform(0.03, 0.6) if radius > 4 and rng.random() < 0.5 else None
            radii = radius * np.exp(rng.uniform(0, 0.8) * np.array([1, -1]))
            self._add_ellipsoid(
                centre + max_offset * rng.uniform(-1, 1, 2), radii, intensity, rng.uniform(0.03, 0.25), rim_intensity
            )

    def _add_ellipsoid(
        self,
        centre: np.ndarray,
        radii: np.ndarray,
        intensity: float,
        texture_strength: float = 0.1,
        rim_intensity: float | None = None,
    ) -> None:
        """Add an oblique ellipsoid. A small one may begin or end within the stack."""
        rng, half_size = self.rng, radii.max() + 22
        box = (
            slice(None),
            *(
                slice(max(0, int(axis_centre - half_size)), max(0, int(axis_centre + half_size)))
                for axis_centre in centre
            ),
        )
        depth = max(radii.min(), 3) * rng.uniform(1, 3)
        z_offset = (self.heights - rng.uniform(-0.5, 0.5) * depth) / depth
        distance = self._compute_ellipsoid_distance(centre, radii, rng.uniform(0, math.pi), box, z_offset, slant=0.35)
        edge_width = math.exp(rng.uniform(0, 1.7))
        if rim_intensity is not None:
            self.image[box].lerp_(
                torch.tensor(rim_intensity), compute_soft_mask(distance - rng.uniform(1, 3), edge_width)
            )
        self.image[box].lerp_(
            self._sample_texture(intensity, texture_strength, box), compute_soft_mask(distance, edge_width)
        )

    def _compute_ellipsoid_distance(
        self,
        centre: np.ndarray,
        radii: np.ndarray,
        radians: float,
        box: tuple[slice, ...],
        z_offset: Tensor | float = 0.0,
        slant: float = 0.1,
    ) -> Tensor:
        """Return the approximate signed distance in pixels, negative inside. `z_offset` is in units of the z radius."""
        row, column = (self.heights * self.rng.normal(0, slant) + axis_centre for axis_centre in centre)
        y, x = _rotate_coordinates(self.rows[box] - row, self.columns[box] - column, radians)
        squared_radius = y.div_(radii[0]).square_() + x.div_(radii[1]).square_() + z_offset**2
        return squared_radius.sqrt_().sub_(1) * radii.min()

    def _sample_texture(
        self, intensity: float, texture_strength: float, box: tuple[slice, ...] = FULL_EXTENT
    ) -> Tensor:
        texture = torch.full_like(self.noise_fields[0][box], math.log(intensity))
        for field in self.noise_fields:
            texture.add_(field[box], alpha=texture_strength * self.rng.uniform(-0.8, 0.8))
        return texture.exp_()


def _rotate_coordinates(y: Tensor, x: Tensor, radians: float) -> tuple[Tensor, Tensor]:
    cos, sin = math.cos(radians), math.sin(radians)
    return cos * y - sin * x, sin * y + cos * x

"""Random fields and soft masks. Arrays have (superior, posterior, left) axes and 1 mm pixels."""

import math
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

SIZE = 256
Triple = tuple[float, float, float]


@dataclass(frozen=True)
class CoordinateGrid:
    """Each voxel's coordinates in mm from the brain centre: x is left, y is posterior and z is superior."""

    x: Tensor
    y: Tensor
    z: Tensor

    def compute_ellipsoid_distance(self, centre: Triple, radii: Triple) -> Tensor:
        """Return the approximate signed distance in mm from the ellipsoid's surface, negative inside."""
        squares = ((self.x - centre[0]) / radii[0]).square_()
        for axis, axis_centre, radius in zip((self.y, self.z), centre[1:], radii[1:], strict=True):
            squares = squares + ((axis - axis_centre) / radius).square_()
        return squares.sqrt_().sub_(1).mul_(min(radii))


def compute_soft_mask(distance_mm: Tensor, edge_mm: float = 1.2) -> Tensor:
    """Return the fraction of each voxel where `distance_mm` is negative, as a linear ramp of width `edge_mm`."""
    return (0.5 - distance_mm / edge_mm).clamp_(0, 1)


def sample_white_noise(rng: np.random.Generator, shape: tuple[int, ...]) -> Tensor:
    return torch.randn(shape, generator=torch.Generator().manual_seed(int(rng.integers(2**62))))


def sample_smooth_noise(
    rng: np.random.Generator, shape: tuple[int, ...], slice_spacing_mm: float, scale_mm: float
) -> Tensor:
    """Return a random field with about unit variance and feature size `scale_mm`."""
    field = sample_white_noise(
        rng,
        tuple(
            math.ceil(n * spacing_mm / scale_mm) + 3
            for n, spacing_mm in zip(shape, (slice_spacing_mm, 1, 1), strict=True)
        ),
    )
    for axis_length, spacing_mm in zip(shape, (slice_spacing_mm, 1, 1), strict=True):
        distance = torch.arange(len(field))[:, None] - (torch.arange(axis_length) * spacing_mm / scale_mm + 1)
        weights = (-distance.square().clamp(max=30) / 0.8).exp()
        field = torch.tensordot(field, weights / weights.norm(dim=0), dims=([0], [0]))
    return field


def build_blur_matrix(size: int, sigma: float, device: torch.device) -> Tensor:
    index = torch.arange(size, device=device)
    exponent = ((index[:, None] - index) / sigma).square().clamp(max=40) / -2
    return F.normalize(F.threshold(exponent.exp(), 1e-6, 0), p=1)


def blur_slices(slices: Tensor, sigma: float) -> Tensor:
    """Apply an in-plane Gaussian filter with a standard deviation of `sigma` pixels."""
    row_matrix, column_matrix = (build_blur_matrix(size, sigma, slices.device) for size in slices.shape[-2:])
    return row_matrix @ slices @ column_matrix.T


def sample_scanner_noise(rng: np.random.Generator, shape: tuple[int, ...], std_hu: float) -> Tensor:
    """Return noise with standard deviation `std_hu`, correlated as by a soft reconstruction kernel."""
    noise = blur_slices(sample_white_noise(rng, shape), rng.uniform(0.4, 0.8))
    return noise * (std_hu / noise[0].std())


def sample_head_coordinates(
    rng: np.random.Generator, z_positions_mm: np.ndarray, pitch_degrees: float, warp_mm: float
) -> CoordinateGrid:
    """Return the voxel coordinates of slices at `z_positions_mm` in a head with random pose, scale and deformation."""
    pitch, roll, yaw = np.radians([pitch_degrees, rng.normal(0, 4), rng.normal(0, 7)])
    centred_axis = torch.arange(SIZE) - (SIZE - 1) / 2
    x, y = centred_axis[None, None] + rng.normal(0, 4), centred_axis[None, :, None] + rng.normal(0, 4)
    z = torch.tensor(z_positions_mm, dtype=torch.float32)[:, None, None]
    x, y = _rotate_coordinates(x, y, yaw)
    y, z = _rotate_coordinates(y, z, pitch)
    z, x = _rotate_coordinates(z, x, roll)
    slice_spacing_mm = float(z_positions_mm[1] - z_positions_mm[0])
    scales = rng.uniform(0.95, 1.1) * rng.uniform(0.94, 1.06, 3)
    warped_axes = [
        sample_smooth_noise(rng, (len(z_positions_mm), SIZE, SIZE), slice_spacing_mm, 55)
        .mul_(warp_mm)
        .add_(axis, alpha=scale)
        for axis, scale in zip((x, y, z), scales, strict=True)
    ]
    return CoordinateGrid(*warped_axes)


def _rotate_coordinates(x: Tensor, y: Tensor, radians: float) -> tuple[Tensor, Tensor]:
    cos, sin = math.cos(radians), math.sin(radians)
    return cos * x - sin * y, sin * x + cos * y
